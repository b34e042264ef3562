"""The executor that sends tasks to a Dask cluster, and waits for as long as that has workers."""

import gc
import time
import uuid
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, Worker
from distributed.protocol import pickle

from eo_fill.compute.executor import Task, check_libraries, perform
from eo_fill.core.errors import EoFillError

PATIENCE_SECONDS = 180.0
"""How long workers may be away, as when they are restarted, before the run gives up."""
POLL_SECONDS = 2.0
_LIBRARIES = ("torch", "xgboost", "netCDF4", "h5py", "rasterio", "matplotlib")


@dataclass(frozen=True)
class DaskExecutor:
    client: Client
    resources: dict[str, float]
    """What every task asks for, so that a worker runs one at a time."""
    gpus: int

    @property
    def workers(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def check_libraries(self) -> None:
        self.client.run(_check_worker)
        check_libraries("this machine", ("torch", "matplotlib"))

    def run(self, tasks: Iterable[Task]) -> Generator[Any]:
        pending: dict[Task, Future] = {}
        for task in tasks:
            pending[task] = self.client.submit(
                _perform_pickled,
                pickle.dumps(task.call),
                task.needs_gpu(self.gpus),
                *(pending[other] for other in task.after),
                key=f"{task.work.__name__}-{uuid.uuid4().hex}",
                priority=-len(pending),
                resources=self.resources | ({"GPU": 1} if task.needs_gpu(self.gpus) else {}),
            )
        watch = _WorkerWatch(self.client)
        try:
            while pending:
                task = next((one for one in pending if pending[one].done()), next(iter(pending)))
                try:
                    result = pending[task].result(POLL_SECONDS)
                except TimeoutError:
                    if pending[task].status == "error":
                        raise
                    # Dask itself would hold a task for ever that no worker can take.
                    watch.check(needs_gpu=any(one.needs_gpu(self.gpus) for one in pending))
                else:
                    del pending[task]
                    yield result
        finally:
            self.client.cancel(list(pending.values()))


def _perform_pickled(call: bytes, on_gpu: bool, *earlier_results: object) -> object:
    """The scheduler unpacks what it is sent, and would import torch for the call itself.

    Dask orders tasks by handing them those results.
    """
    return perform(pickle.loads(call), on_gpu)


def _check_worker(dask_worker: Worker) -> None:
    check_libraries(f"worker {dask_worker.address}", _LIBRARIES)
    if not gc.get_freeze_count():  # once, since what is frozen is never collected
        gc.freeze()  # or every collection would go through all that they have loaded


class _WorkerWatch:
    """Goes by heartbeats, since a scheduler goes on listing a frozen worker for five minutes."""

    def __init__(self, client: Client) -> None:
        self._client, self._last_heard = client, time.monotonic()
        self._heartbeats: set[tuple[str, float]] = set()

    def check(self, needs_gpu: bool) -> None:
        workers = {}
        if scheduler := self._client.scheduler:
            with suppress(OSError):  # which a timeout is too
                ask = scheduler.identity
                workers = self._client.sync(ask, n_workers=-1, callback_timeout=10)["workers"]
        heartbeats = {
            (address, worker["last_seen"])
            for address, worker in workers.items()
            if worker["resources"].get("GPU") or not needs_gpu
        }
        if heartbeats - self._heartbeats:
            self._heartbeats, self._last_heard = heartbeats, time.monotonic()
        elif time.monotonic() - self._last_heard > PATIENCE_SECONDS:
            raise EoFillError(
                f"The Dask cluster has had no worker{' with a GPU' if needs_gpu else ''} for "
                f"{PATIENCE_SECONDS:g} s. Finished work is kept: start its workers, and run again."
            )
