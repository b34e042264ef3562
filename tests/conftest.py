"""What every test shares: a closed environment, and real servers on loopback."""

import os
import shutil
import tempfile

import pytest

from eo_fill_flows import TELEMETRY_OFF
from tests import servers
from tests.tiny_project import write_tiny_project


def pytest_configure(config):
    """Before any import of Prefect, so that no test sees the developer's servers or keys."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "EO_FILL_"))]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="eo-fill-prefect-")
    config.add_cleanup(home.cleanup)
    os.environ.update(
        TELEMETRY_OFF,
        PREFECT_HOME=home.name,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
    )


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    with servers.prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    with servers.dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def session_flows(prefect_url):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from eo_fill_flows import flows

    yield flows
    APILogWorker.drain_all()
    EventsWorker.drain_all()


@pytest.fixture
def flows(session_flows, prefect_url, dask_cluster):
    """The flows, with the shared server and cluster configured here and for child processes."""
    with servers.configured(prefect_url, dask_cluster.address):
        yield session_flows


@pytest.fixture(scope="session")
def published_template(session_flows, prefect_url, dask_cluster, tmp_path_factory):
    file = write_tiny_project(tmp_path_factory.mktemp("published"))
    with servers.configured(prefect_url, dask_cluster.address):
        session_flows.run(file)
    return file


@pytest.fixture
def published(published_template, tmp_path):
    """The project file of a private copy of the tiny project, after its first run."""
    return shutil.copytree(published_template.parent, tmp_path / "project") / "project.toml"


@pytest.fixture
def cluster(dask_cluster, monkeypatch):
    monkeypatch.setenv("EO_FILL_SCHEDULER", dask_cluster.address)


@pytest.fixture
def no_training(cluster, published_template, monkeypatch):
    """The tiny project's first model stands in for any other, where its skill is no matter."""
    from eo_fill.operations import stages

    (manifest,) = published_template.parent.glob("models/*/manifest.json")

    def train(job, settings, record, roles):
        folder = settings.models_folder / manifest.parent.name
        if not folder.exists():
            shutil.copytree(manifest.parent, folder)
        return folder.name

    monkeypatch.setattr(stages, "train", train)
