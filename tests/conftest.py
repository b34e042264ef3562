"""What every test shares: a closed environment, and real servers on loopback."""

import os
import shutil
import socket
import tempfile
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest

from eo_fill.config.presets import PRESETS
from eo_fill_flows import TELEMETRY_OFF
from tests import servers
from tests.operating import direct
from tests.tiny_project import write_tiny_project

OWN_SETTINGS = ("PREFECT_", "AWS_", "EO_FILL_", "EARTHDATA_")


def pytest_configure(config):
    """Before any import of Prefect, so that no test sees the developer's servers or keys."""
    for name in [name for name in os.environ if name.startswith(OWN_SETTINGS)]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="eo-fill-prefect-")
    config.add_cleanup(home.cleanup)
    os.environ.update(
        TELEMETRY_OFF,
        PREFECT_HOME=home.name,
        NETRC=f"{home.name}/netrc",
        DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """A test that looks up any other host fails, before anything is sent."""
    look_up = socket.getaddrinfo

    def guarded(host, *more, **options):
        if host not in (None, "", "0.0.0.0", "127.0.0.1", "::1", "localhost", b"127.0.0.1"):
            pytest.fail(f"A test tried to reach {host}.")
        return look_up(host, *more, **options)

    with patch("socket.getaddrinfo", guarded):
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell, and the waits add up to half a minute."""
    with patch("os.fsync", os.fstat):
        yield


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Drawing the report's charts is a third of a tiny release. The product's tests draw them."""
    if request.path.parent.name in ("flows", "operations", "sources"):
        monkeypatch.setattr("eo_fill.product.report.page.embed_figure", lambda figure, text: text)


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


def turned_down(preset):
    """With few rounds in each of the method's fixed loops, and few terms and samples."""
    method = preset.method
    few_terms = {"most_terms": 64, "field_terms": 8, "joint_terms": 2}
    fewer = replace(
        method,
        regression=replace(method.regression, tuning_steps=2, tuning_cells=64, **few_terms),
        trees=replace(method.trees, rounds=10, cells=10_000),
        teacher=replace(method.teacher, steps=10),
        kriging=replace(method.kriging, tuning_steps=1, tuning_blocks=4),
    )
    folds = preset.folds and replace(preset.folds, counts=(1, 1))
    schedule = replace(preset.schedule, step_limits=(4, 4), batch_cells=1024)
    selection = preset.selection and replace(preset.selection, most_predictors=3, most_sets=2)
    return replace(preset, method=fewer, schedule=schedule, folds=folds, selection=selection)


@pytest.fixture(scope="session", autouse=True)
def quick_presets():
    with patch.dict(PRESETS, {name: turned_down(own) for name, own in PRESETS.items()}):
        yield


@pytest.fixture(scope="session")
def published_template(quick_presets, tmp_path_factory):
    file = write_tiny_project(tmp_path_factory.mktemp("published"))
    direct.run(file)
    return file


@pytest.fixture
def published(published_template, tmp_path):
    """The project file of a private copy of the tiny project, after its first run."""
    return shutil.copytree(published_template.parent, tmp_path / "project") / "project.toml"


@pytest.fixture
def no_training(published_template, monkeypatch):
    """The tiny project's first model stands in for any other, where its skill is no matter."""
    from eo_fill.operations import stages

    (manifest,) = published_template.parent.glob("models/*/manifest.json")

    def train(job, project, cube, roles):
        folder = project.models_folder / manifest.parent.name
        if not folder.exists():
            shutil.copytree(manifest.parent, folder)
        return folder.name

    monkeypatch.setattr(stages, "train", train)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes the tests that need the shared servers, so that they start once."""
    for item in items:
        uses_servers = {"prefect_url", "dask_cluster"} & set(item.fixturenames)
        group = "servers" if uses_servers else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_terminal_summary(terminalreporter):
    for reason, count in Counter(
        report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])
    ).items():
        terminalreporter.write_line(f"{count} not run. {reason}", yellow=True)
