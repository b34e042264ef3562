"""Connecting to the Dask cluster that trains and fills, and checking that it can."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from distributed import Client, KilledWorker, Security, Worker, WorkerPlugin
from distributed.comm import CommClosedError
from distributed.scheduler import NoWorkerError
from distributed.versions import VersionMismatchWarning

from eo_fill.compute import tls  # noqa: F401 (it acts on import)
from eo_fill.compute.child_process import child_process
from eo_fill.compute.dask_executor import DaskExecutor
from eo_fill.compute.gpu import cuda_fault
from eo_fill.config.tables import ComputeConfig
from eo_fill.core.errors import EoFillError, TransientError

CONNECT_SECONDS = 10
WORKER_SECONDS = 10
SLOT = "eo-fill"


class OneTaskAtATime(WorkerPlugin):
    """HDF5 is not thread-safe and torch's seed is per process, but workers often have threads."""

    name = SLOT
    idempotent = True

    async def setup(self, worker: Worker) -> None:
        await worker.set_resources(**{SLOT: 1})


@contextmanager
def open_cluster(
    config: ComputeConfig, shared_folder: Path, tell: Callable[[str], object] = print
) -> Iterator[DaskExecutor]:
    """The cluster at the configured address, or a local one. Workers must see `shared_folder`."""
    with ExitStack() as stack:
        if config.scheduler:
            client = stack.enter_context(_connect(config.scheduler))
            _check_installations(client, config.scheduler, shared_folder)
            client.register_plugin(OneTaskAtATime())
            resources = {SLOT: 1.0}
        else:
            module = "eo_fill.compute.local_cluster"
            started = child_process("local Dask cluster", module, config.model_dump_json())
            address, credentials = stack.enter_context(started)()
            security = Security(require_encryption=True, **credentials)
            client = stack.enter_context(Client(address, security=security, set_as_default=False))
            resources = {}
        try:
            yield DaskExecutor(client, resources, _usable_gpus(client, config, tell))
        except KilledWorker as error:
            raise EoFillError(
                "Several workers died on the same task, most likely for lack of memory. Give each "
                "more, for instance by lowering compute.workers, and run again to resume."
            ) from error
        except (CancelledError, CommClosedError, NoWorkerError) as error:
            raise TransientError(
                "The Dask cluster went away. Finished work is kept: restart the cluster if it is "
                "your own, and run again."
            ) from error


def _connect(address: str) -> Client:
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise EoFillError(
            f"compute.scheduler: no Dask scheduler answers at {address} ({error}). "
            "Start one there, or remove the key to run on this machine."
        ) from error
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        client.close()
        raise EoFillError(
            f"compute.scheduler: the cluster at {address} has no workers. "
            f"Start some with `dask worker {address} --nthreads 1`."
        ) from error
    return client


def _check_installations(client: Client, address: str, shared_folder: Path) -> None:
    # A new file proves that the folder is shared; a copy at the same path would lack it.
    probe = shared_folder / f".probe-{uuid.uuid4().hex}"
    probe_name = str(probe)

    # Nested, so that it is sent by value and runs where eo-fill is not installed.
    def survey() -> tuple[str, bool]:
        import importlib.metadata
        import os

        found = [package.version for package in importlib.metadata.distributions(name="eo-fill")]
        return found[0] if found else "none", os.access(probe_name, os.W_OK)

    probe.touch()
    try:
        workers = {f"worker {name}": reply for name, reply in client.run(survey).items()}
        scheduler = {f"the scheduler at {address}": client.run_on_scheduler(survey)}
    finally:
        probe.unlink()
    ours = version("eo-fill")
    for name, (theirs, _) in (workers | scheduler).items():
        if theirs != ours:
            raise EoFillError(
                f"compute.scheduler: this is eo-fill {ours}, but the version on {name} is "
                f"{theirs}. Install the same version everywhere, and restart the cluster."
            )
    for name, (_, sees_project) in workers.items():
        if not sees_project:
            raise EoFillError(
                f"compute.scheduler: {name} cannot see or write the project's files in "
                f"{shared_folder}. Mount that folder at the same path on every worker."
            )


def _usable_gpus(client: Client, config: ComputeConfig, tell: Callable[[str], object]) -> int:
    """How many of the workers' GPUs ran a kernel."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    declared = [name for name, worker in workers.items() if worker["resources"].get("GPU", 0) >= 1]
    faults = client.run(cuda_fault, workers=declared) if declared and config.gpus != 0 else {}
    for name in filter(faults.get, faults):
        tell(f"The GPU of worker {name} cannot run a kernel, so it uses its CPU: {faults[name]}")
    usable = list(faults.values()).count(None)
    if config.gpus and usable < config.gpus:
        remedy = (
            "Start one worker per GPU, each with CUDA_VISIBLE_DEVICES and `--resources GPU=1`"
            if config.scheduler and len(declared) < config.gpus
            else "Check the driver and that torch is a CUDA build"
        )
        raise EoFillError(
            f"compute.gpus asks for {config.gpus}, but the cluster has {usable} GPUs that "
            f"torch can use. {remedy}, or lower the key."
        )
    return usable
