import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from eo_fill.config.project import load_project
from eo_fill.product.read.releases import history
from eo_fill.product.read.store import Store
from tests import servers
from tests import tiny_project as tiny
from tests.servers import eo_fill

HEAVY = {"prefect", "torch", "distributed", "xarray", "zarr", "pandas", "rasterio", "matplotlib"}


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_quick_commands_import_nothing_heavy(published, arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = eo_fill(*arguments, cwd=published.parent, env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not HEAVY & imported


def test_status_lists_each_layers_months(published):
    assert (
        "leaf (output)\n"
        "  observed   32  2001-01 to 2003-08\n"
        "  filled      4  2003-09 to 2003-12\n"
        "  absent      0\n"
        "  failed      0\n"
        "  11.1% of cells filled\n"
        "\n"
        "Releases\n"
        f"  {history(Store(published.parent / 'product'))[0].id} (version 1), current\n"
    ) in eo_fill("status", published).stdout


def test_a_mistyped_key_is_one_line_and_damages_nothing(published):
    tiny.edit(published, "steps", "stpes")
    before = tiny.checksums(published.parent)
    done = eo_fill("run", published)
    assert done.returncode == 1
    assert done.stderr == (
        f"Error: {published}: `model.stpes` is not a key that eo-fill knows. "
        "Did you mean `steps`?\n"
    )
    assert tiny.checksums(published.parent) == before


def test_a_server_that_refuses_is_named_without_its_password(published, prefect_url):
    url = prefect_url.replace("//", "//me:hunter2@") + "/elsewhere"
    done = eo_fill("run", published, env=os.environ | {"PREFECT_API_URL": url})
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: PREFECT_API_URL: the Prefect server at {prefect_url}")
    assert "hunter2" not in done.stderr


def test_telemetry_is_off_before_prefect_is_imported():
    script = (
        "import os, eo_fill_flows.flows, prefect.settings as s; c = s.get_current_settings();"
        "print(os.environ['DO_NOT_TRACK'], c.server.analytics_enabled,"
        " c.cloud.enable_orchestration_telemetry)"
    )
    # The client's switch stays off here too, so that a failure of this test sends nothing.
    environment = os.environ | {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "true",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "true",
    }
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "1 False False\n"


def test_ctrl_c_is_quiet_and_stops_the_temporary_server_and_the_local_cluster(tmp_path):
    file = tiny.write_tiny_project(tmp_path / "project", "[compute]\nworkers = 1")
    tiny.edit(file, "steps = 5", "steps = 1000000")
    log = tmp_path / "log"
    with servers.background(["eo-fill", "run", file], log) as run:
        servers.wait_for(lambda: "Train" in log.read_text() or run.poll() is not None)
        children = psutil.Process(run.pid).children(recursive=True)
        ports = [one for child in children for one in child.net_connections() if not one.raddr]
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(servers.PATIENCE_SECONDS) == 130, log.read_text()
    assert len(ports) >= 3  # those of the server, the scheduler and a worker
    *progress, last = log.read_text().splitlines()
    assert last == "Interrupted. The same command carries on from here."
    assert not [line for line in progress if "Traceback" in line or "WARN" in line.upper()]
    servers.wait_for(lambda: not servers.still_running(children))


def test_serve_needs_a_real_server(published):
    done = eo_fill("serve", published)
    assert done.returncode == 1
    assert "prefect server start" in done.stderr


def test_a_schedule_on_a_real_server_fires_the_flow(flows, published, prefect_url, tmp_path):
    tiny.deliver(published, "rain", "2004-01")
    tiny.append(published, '[schedule]\ncron = "* * * * * */5"')  # the last field is seconds
    command = ["eo-fill", "serve", published, "--name", "tiny"]

    def finished_runs():
        query = {"deployments": {"name": {"any_": ["tiny"]}}}
        runs = httpx.post(f"{prefect_url}/flow_runs/filter", json=query).json()
        return [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")]

    with servers.background(command, tmp_path / "log", PREFECT_RUNNER_POLL_FREQUENCY="1"):
        run, *_ = servers.wait_for(finished_runs, 0.5)
    deployment = httpx.get(f"{prefect_url}/deployments/{run['deployment_id']}").json()
    httpx.delete(f"{prefect_url}/deployments/{deployment['id']}")
    assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True)
    assert run["parameters"]["scheduled"]
    assert deployment["schedules"][0]["schedule"]["timezone"] == "UTC"
    assert "2004-01" in tiny.data_files(published)
    query = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    query["artifacts"] = {"key": {"any_": ["eo-fill-summary"]}}
    (artifact,) = httpx.post(f"{prefect_url}/artifacts/filter", json=query).json()
    assert "Ingested rain: 1 month (2004-01)" in artifact["data"]


def test_init_writes_a_project_for_a_folder(tmp_path):
    file = tiny.write_tiny_project(tmp_path / "data")
    file.unlink()
    assert eo_fill("init", "data", cwd=tmp_path).returncode == 0
    assert sorted(load_project(tmp_path).layers) == ["leaf", "rain"]
