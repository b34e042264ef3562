"""What an operator sees of a run in Prefect, and hears from it."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from typer.testing import CliRunner

from eo_fill.core.errors import EoFillError
from eo_fill.sources.transports import http
from eo_fill_flows import phases
from eo_fill_flows.cli import app
from tests import servers
from tests import tiny_project as tiny
from tests.sources import stand_ins


class Run:
    """The latest flow run of a project, as the server has it."""

    def __init__(self, url, file):
        self.url = url
        runs = self.ask("flow_runs", {"sort": "START_TIME_DESC"})
        self.run = next(run for run in runs if run["parameters"]["project_file"] == str(file))
        self.own = {"flow_runs": {"id": {"any_": [self.run["id"]]}}}

    def ask(self, kind, query):
        return httpx.post(f"{self.url}/{kind}/filter", json=query).json()

    def tasks(self, last):
        """Tasks reach the server as events, a little after the run."""

        def settled():
            found = {task["name"]: task for task in self.ask("task_runs", self.own)}
            is_over = all(task["state_type"] in ("COMPLETED", "FAILED") for task in found.values())
            return found if last in found and is_over else None

        return servers.wait_for(settled)

    def log(self, last):
        def complete():
            lines = self.ask("logs", {"logs": {"flow_run_id": {"any_": [self.run["id"]]}}})
            text = "\n".join(line["message"] for line in lines)
            return text if last in text else None

        return servers.wait_for(complete)


def test_a_first_run_shows_its_phases_log_and_skill(flows, tmp_path, prefect_url):
    flows.run(file := tiny.write_tiny_project(tmp_path / "tiny"))
    run = Run(prefect_url, file)
    folder = file.parent.name
    assert run.run["name"].startswith(f"{folder}: run 20")
    assert run.run["tags"] == ["eo-fill", f"project:{folder}", "run"]
    tasks = run.tasks("Verifying and publishing")
    expected = {"Ingest rain", "Ingest leaf", "Train", "Training and validating", "Fill"}
    assert tasks.keys() > expected
    assert {task["state_type"] for task in tasks.values()} == {"COMPLETED"}
    assert tasks["Ingest rain"]["tags"] == ["layer:rain"]
    log = run.log("Published version 1")
    assert all(part in log for part in ("GB of disk", "Filling: done", "11.1% of cells"))
    artifacts = {artifact["key"]: artifact for artifact in run.ask("artifacts", run.own)}
    (row,) = json.loads(artifacts["eo-fill-skill"]["data"])
    validation = tiny.collection(file).extra_fields["eo_fill:validation"]
    assert (row["layer"], row["cells filled, %"]) == ("leaf", 11.1)
    assert row["MSE over climatology's"] == pytest.approx(validation["relative_mse"], abs=1e-3)


def test_a_passing_fault_is_retried_and_a_lasting_one_fails_its_layers_task(
    flows, tmp_path, prefect_url, monkeypatch
):
    monkeypatch.setattr(phases, "RETRY_SECONDS", [0, 0])
    file = tiny.write_tiny_project(tmp_path)
    (tmp_path / "leaf/leaf_2003-09.nc").write_text("<html>")
    with stand_ins.serving(stand_ins.mirror(tmp_path)) as service:
        tiny.edit(file, 'source = "rain"', f'source = "{service.url}/rain/"\nrequest_interval = 0')
        service.faults["2002-02"] = [503] * http.ATTEMPTS
        with pytest.raises(EoFillError, match=r"^layers.leaf: leaf/leaf_2003-09.nc[^\n]*$"):
            flows.ingest(file)
    tasks = (run := Run(prefect_url, file)).tasks("Ingest leaf")
    states = {name: (task["state_type"], task["run_count"]) for name, task in tasks.items()}
    assert states == {"Ingest rain": ("COMPLETED", 2), "Ingest leaf": ("FAILED", 1)}
    assert "leaf_2003-09.nc" in tasks["Ingest leaf"]["state"]["message"]
    artifacts = {artifact["key"]: artifact for artifact in run.ask("artifacts", run.own)}
    assert "The run failed" in artifacts["eo-fill-summary"]["data"]


def test_a_failed_run_is_posted_to_the_webhook_and_a_good_one_is_not(flows, published, prefect_url):
    posts = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        for path in ("old", "hunter2"):
            address = f"http://127.0.0.1:{hook.server_port}/{path}"
            said = CliRunner().invoke(app, ["alert", address], catch_exceptions=False).output
        (automation,) = httpx.post(f"{prefect_url}/automations/filter", json={}).json()
        try:
            flows.ingest(published)
            (published.parent / 'leaf/"leaf"_{{1}}_2003-09.nc').write_text("<html>")
            with pytest.raises(EoFillError):
                flows.ingest(published)
            path, body = posts.get(timeout=servers.PATIENCE_SECONDS)
        finally:
            httpx.delete(f"{prefect_url}/automations/{automation['id']}")
            hook.shutdown()
    message = json.loads(body)
    assert (path, message["state"], posts.empty()) == ("/hunter2", "Failed", True)
    assert message["id"] == Run(prefect_url, published).run["id"]
    assert message["run"].startswith("project: ingest")
    assert '"leaf"_{{1}}_2003-09.nc: it is a web page' in message["text"]
    assert "hunter2" not in said
