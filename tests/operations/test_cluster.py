import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import pairwise
from unittest.mock import patch

import psutil
import pytest
import torch
from distributed import Client

from eo_fill.archive import Archive
from eo_fill.compute import cluster as cluster_module
from eo_fill.compute import dask_executor
from eo_fill.compute.cluster import open_cluster
from eo_fill.compute.executor import Task
from eo_fill.compute.local_cluster import KEEP_FREED_MEMORY, worker_options
from eo_fill.config.project import load_project
from eo_fill.config.tables import ComputeConfig
from eo_fill.core.errors import EoFillError
from eo_fill.ingest import staging
from eo_fill.operations import runs
from eo_fill.operations.job import Job
from tests import servers
from tests import tiny_project as tiny
from tests.operating import direct


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with servers.dask_cluster(tmp_path_factory.mktemp("dask"), workers=0) as cluster:
        yield cluster


@pytest.fixture
def empty_cluster(own_cluster):
    """A scheduler whose workers, which the test adds, go when it ends."""
    with own_cluster.processes:
        yield own_cluster
    with Client(own_cluster.address, set_as_default=False) as client:
        servers.wait_for(lambda: not client.nthreads())


def refusal(folder, **keys):
    with pytest.raises(EoFillError) as caught, open_cluster(ComputeConfig(**keys), folder):
        pass
    return str(caught.value)


def run_on(cluster, file):
    with patch.dict(os.environ, EO_FILL_SCHEDULER=cluster.address), Job(load_project(file)) as job:
        runs.run(job)


def test_each_gpu_gets_one_worker_and_the_other_cores_one_each():
    *options, spare = worker_options(ComputeConfig(workers=3), ["2", "GPU-5f"])
    assert spare == {"env": {"CUDA_VISIBLE_DEVICES": ""}}
    assert [worker["env"]["CUDA_VISIBLE_DEVICES"] for worker in options] == ["2", "GPU-5f"]
    assert all(worker["resources"] == {"GPU": 1} for worker in options)
    assert worker_options(ComputeConfig(gpus=1, workers=2), ["2", "3"]) == [options[0], spare]
    on_cpu = worker_options(ComputeConfig(gpus=0, workers=3), ["2", "3"])
    assert on_cpu == [{"env": {"CUDA_VISIBLE_DEVICES": ""}}] * 3


def test_a_local_cluster_is_single_threaded_private_and_leaves_nothing_running(tmp_path):
    others = set(psutil.Process().children(recursive=True))
    with open_cluster(ComputeConfig(workers=1, gpus=0), tmp_path) as cluster:
        assert list(cluster.client.nthreads().values()) == [1]
        assert cluster.client.scheduler.address.startswith("tls://127.0.0.1:")
        trimming = cluster.client.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result()
        assert trimming == KEEP_FREED_MEMORY["MALLOC_TRIM_THRESHOLD_"]
        assert all(cluster.client.run(lambda: "eo_fill.compute.tls" in sys.modules).values())
        started = set(psutil.Process().children(recursive=True)) - others
        sockets = [socket for process in started for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    servers.wait_for(lambda: not servers.still_running(started))


def test_a_worker_with_threads_runs_one_task_at_a_time(dask_cluster, tmp_path):
    def occupy():
        began = time.monotonic()
        time.sleep(0.1)
        return os.getpid(), began, time.monotonic()

    with open_cluster(ComputeConfig(scheduler=dask_cluster.address), tmp_path) as cluster:
        spells = sorted(cluster.run(Task.of(occupy) for _ in range(8)))
    for (worker, _, end), (next_worker, start, _) in pairwise(spells):
        assert worker != next_worker or end <= start


@pytest.mark.parametrize("is_visible", [True, False])
def test_workers_ingest_what_they_can_see_and_the_driver_the_rest(
    dask_cluster, published, tmp_path, monkeypatch, is_visible
):
    file, names = tiny.write_tiny_project(tmp_path / "shared"), []
    if not is_visible:  # this path leads each process to a folder of its own
        monkeypatch.chdir(file.parent)
        tiny.edit(file, 'source = "rain"', 'source = "/proc/self/cwd/rain"')
    monkeypatch.setenv("EO_FILL_SCHEDULER", dask_cluster.address)
    read = staging._Stager.read
    monkeypatch.setattr(
        staging._Stager, "read", lambda s, *a: names.append(s.feed.name) or read(s, *a)
    )
    with Job(load_project(file)) as job:
        job.executor()
        runs.ingest(job)
    assert names == ([] if is_visible else ["rain"] * 36) and not job.summary.failure
    archives = (Archive(own.parent / "archive.zarr") for own in (file, published))
    ours, plain = (
        [own.digest(name, m) for name in tiny.ENDS for m in own.span()] for own in archives
    )
    assert ours == plain


def test_a_cluster_without_the_gpus_asked_for_fails_before_ingest(dask_cluster, tmp_path):
    file = tiny.write_tiny_project(tmp_path, "[compute]\ngpus = 1")
    with pytest.raises(EoFillError, match=r"compute.gpus asks for 1, but the cluster has 0"):
        run_on(dask_cluster, file)
    assert not (tmp_path / "archive.zarr").exists()


def test_a_missing_scheduler_or_workers_are_named(empty_cluster, tmp_path, monkeypatch):
    assert "no Dask scheduler answers" in refusal(tmp_path, scheduler="nonsense://")
    monkeypatch.setattr(cluster_module, "WORKER_SECONDS", 0.1)
    assert "has no workers" in refusal(tmp_path, scheduler=empty_cluster.address)


def test_a_worker_with_another_version_is_named(empty_cluster, tmp_path):
    (tmp_path / "eo_fill-0.0.1.dist-info").mkdir()
    (tmp_path / "eo_fill-0.0.1.dist-info/METADATA").write_text("Name: eo-fill\nVersion: 0.0.1\n")
    empty_cluster.add_worker(PYTHONPATH=str(tmp_path))
    message = refusal(tmp_path, scheduler=empty_cluster.address)
    assert f"this is eo-fill {version('eo-fill')}, but the version on worker tcp://" in message
    assert "is 0.0.1" in message


def test_a_worker_that_cannot_see_the_project_is_named(dask_cluster, tmp_path, monkeypatch):
    # A relative path leads to the project here, and to nothing in the workers' directory.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    message = refusal((tmp_path / "project").relative_to(tmp_path), scheduler=dask_cluster.address)
    assert "cannot see or write the project's files" in message


def test_killing_a_gpu_worker_mid_run_costs_only_its_task(empty_cluster, tmp_path, monkeypatch):
    workers = [empty_cluster.add_worker("--resources", "GPU=1") for _ in range(2)]
    monkeypatch.setattr(cluster_module, "cuda_fault", lambda: None)  # as if they had GPUs
    undisturbed, file = (tiny.write_tiny_project(tmp_path / name) for name in "ab")
    for own in undisturbed, file:
        tiny.edit(own, "[model]", "[model]\nwidth = 16")  # a narrower network stays on the CPU
    direct.run(undisturbed)

    def busy(dask_worker):
        tasks = [task for task in dask_worker.state.executing if task.key.startswith("train_link")]
        return [(os.getpid(), task.resource_restrictions) for task in tasks]

    def kill_a_busy_worker(client):
        running = servers.wait_for(
            lambda: [t for tasks in client.run(busy).values() for t in tasks]
        )
        pid, resources = running[0]
        next(worker for worker in workers if worker.pid == pid).kill()
        return resources

    with (
        Client(empty_cluster.address, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        killing = pool.submit(kill_a_busy_worker, client)
        run_on(empty_cluster, file)
        assert killing.result()["GPU"] == 1
        assert len(client.nthreads()) == 1
    assert not tiny.differing_months(
        tiny.published_values(undisturbed), tiny.published_values(file)
    )


def test_losing_the_scheduler_is_one_message(tmp_path):
    def kill_own_scheduler():
        # A local worker's parent is the process that holds the scheduler.
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()

    project = load_project(tiny.write_tiny_project(tmp_path, "[compute]\nworkers = 1"))
    with pytest.raises(EoFillError, match="The Dask cluster went away"), Job(project) as job:
        list(job.compute(kill_own_scheduler, [()]))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_cluster_that_has_lost_its_workers_fails_the_run(
    empty_cluster, tmp_path, monkeypatch, fate
):
    assert dask_executor.PATIENCE_SECONDS + 2 * dask_executor.POLL_SECONDS < 300
    empty_cluster.add_worker()
    with open_cluster(ComputeConfig(scheduler=empty_cluster.address), tmp_path) as cluster:
        monkeypatch.setattr(dask_executor, "PATIENCE_SECONDS", 1.5)
        monkeypatch.setattr(dask_executor, "POLL_SECONDS", 0.1)
        # A task that is merely longer than that is waited for.
        assert list(cluster.run([Task.of(time.sleep, 2)])) == [None]
        doomed = Task.of(lambda: os.kill(os.getpid(), fate) or time.sleep(600))
        with pytest.raises(EoFillError, match=r"has had no worker for 1.5 s"):
            list(cluster.run([doomed]))


def test_a_gpu_counts_only_if_it_runs_a_kernel_and_zero_means_none(empty_cluster, tmp_path):
    empty_cluster.add_worker("--resources", "GPU=1", CUDA_VISIBLE_DEVICES="")
    address = empty_cluster.address

    def pretend():
        torch.cuda.is_available = lambda: True

    def device_used(gpus, gains=True):
        def work():
            import eo_fill.compute.gpu

            return "cuda" if eo_fill.compute.gpu.uses_gpu() else "cpu"

        notes = []
        with open_cluster(
            ComputeConfig(scheduler=address, gpus=gpus), tmp_path, notes.append
        ) as own:
            return *own.run([Task(work, work, gains_from_gpu=gains)]), notes

    def pretend_it_works():
        import eo_fill.compute.gpu

        eo_fill.compute.gpu.cuda_fault = lambda: None

    with Client(address, set_as_default=False) as client:
        client.run(pretend)
        device, (note,) = device_used(None)
        assert device == "cpu" and "cannot run a kernel" in note
        assert "has 0 GPUs that torch can use" in refusal(tmp_path, scheduler=address, gpus=1)
        client.run(pretend_it_works)
        assert [device_used(gpus) for gpus in (None, 0)] == [("cuda", []), ("cpu", [])]
        assert device_used(None, gains=False) == ("cpu", [])


def test_a_library_that_cannot_load_is_reported_before_training(empty_cluster, tmp_path):
    (tmp_path / "xgboost.py").write_text("raise ValueError('libomp.dylib\\nwas not found')")
    empty_cluster.add_worker(PYTHONPATH=str(tmp_path))
    file = tiny.write_tiny_project(tmp_path / "project")
    with pytest.raises(EoFillError, match=r"xgboost cannot be loaded \(libomp.dylib was not found"):
        run_on(empty_cluster, file)
    assert not (file.parent / "models").exists()
