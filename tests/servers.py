"""Real Prefect and Dask processes on loopback, started with the commands that operators use."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

from eo_fill_flows import TELEMETRY_OFF

PATIENCE_SECONDS = 300


def program(name):
    """A command of the environment that runs the tests."""
    return str(Path(sys.executable).with_name(name))


def eo_fill(*arguments, **options):
    command = [program("eo-fill"), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS, **options
    )


def wait_for(condition, interval=0.1):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(interval)
    return result


def still_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def background(command, log, **variables):
    """A process in a group of its own, which is killed at the end of the block."""
    with log.open("w") as stream:
        process = subprocess.Popen(
            [program(command[0]), *map(str, command[1:])],
            env=os.environ | TELEMETRY_OFF | variables,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
            # Tests that were started in the background ignore Ctrl-C, and would pass that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def prefect_server(folder):
    port, log = free_port(), folder / "server.log"
    url = f"http://127.0.0.1:{port}/api"
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    settings = {"PREFECT_HOME": str(folder), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2"}
    with background(command, log, PREFECT_API_URL=url, **settings) as process:

        def is_up():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health").is_success

        wait_for(is_up, 0.5)
        yield url


@dataclass
class DaskCluster:
    address: str
    folder: Path
    processes: ExitStack

    def add_worker(self, *options, **variables):
        """A worker with no nanny, so that nothing restarts it once it is killed."""
        command = ["dask", "worker", self.address, "--host", "127.0.0.1", "--no-nanny", *options]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        log = self.folder / f"worker-{time.monotonic_ns()}.log"
        worker = self.processes.enter_context(
            background(command, log, OMP_NUM_THREADS="1", **variables)
        )
        wait_for(lambda: "Registered to" in log.read_text())
        return worker


@contextmanager
def dask_cluster(folder, workers=2):
    """Its workers have two threads each, as they do when an operator gives no option."""
    contact = folder / "scheduler.json"
    command = ["dask", "scheduler", "--host", "127.0.0.1", "--port", "0", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", contact]
    with background(command, folder / "scheduler.log"), ExitStack() as processes:
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        cluster = DaskCluster(json.loads(contact.read_text())["address"], folder, processes)
        for _ in range(workers):
            cluster.add_worker("--nthreads", "2")
        yield cluster


@contextmanager
def configured(prefect_url, scheduler):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    variables = {"PREFECT_API_URL": prefect_url, "EO_FILL_SCHEDULER": scheduler}
    with patch.dict(os.environ, variables), temporary_settings({PREFECT_API_URL: prefect_url}):
        yield
