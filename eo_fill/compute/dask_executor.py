"""Sending tasks to a Dask cluster, and waiting for them for as long as it has workers."""

import gc
import time
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from distributed import Client, Future

from eo_fill.core.errors import EoFillError

PATIENCE_SECONDS = 180.0
"""How long workers may be away, as when they are restarted, before the run gives up."""
POLL_SECONDS = 2.0

Resources = Mapping[str, float] | None
"""What a cluster's tasks may ask for. None sets no bounds on where they run or what they use."""


def resources_for(work: object, resources: Resources) -> dict[str, float]:
    """Only accelerated work asks for a GPU, which leaves the rest to all the other workers."""
    wants_gpu = getattr(work, "is_accelerated", False)
    return {name: count for name, count in (resources or {}).items() if wants_gpu or name != "GPU"}


def submit(
    client: Client,
    resources: Resources,
    work: Callable[..., object],
    task: Callable[..., object],
    *arguments: object,
) -> Future:
    """Call `task` on a worker. It is, or it wraps, the function `work`."""
    return client.submit(
        _run,
        resources is None or "GPU" in resources,
        task,
        *arguments,
        key=f"{work.__name__}-{uuid.uuid4().hex}",
        resources=resources_for(work, resources),
    )


@cache
def _exempt_libraries() -> None:
    """Searching their objects for cycles would take a tenth of a second every time."""
    gc.collect()
    gc.freeze()


def _run(may_use_gpu: bool, task: Callable[..., object], *arguments: object) -> object:
    from eo_fill.model.networks.devices import gpu_allowed

    _exempt_libraries()
    try:
        with gpu_allowed(may_use_gpu):
            return task(*arguments)
    finally:
        # Caches of maps refer to their owners, and Python leaves such cycles lying for long.
        gc.collect()


def results(
    client: Client, resources: Resources, futures: Sequence[Future]
) -> Generator[Any, None, None]:
    """In any order. Dask itself would hold a task for ever that no worker can take."""
    pending, watch = list(futures), _WorkerWatch(client, resources)
    try:
        while pending:
            future = next((future for future in pending if future.done()), pending[0])
            try:
                result = future.result(POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                watch.check()
            else:
                pending.remove(future)
                yield result
    finally:
        if pending:
            client.cancel(futures)


class _WorkerWatch:
    """Goes by heartbeats, since a scheduler goes on listing a frozen worker for five minutes."""

    def __init__(self, client: Client, resources: Resources) -> None:
        self._client, self._needs_gpu = client, "GPU" in (resources or {})
        self._heartbeats: set[tuple[str, float]] = set()
        self._last_heard = time.monotonic()

    def check(self) -> None:
        workers = {}
        if scheduler := self._client.scheduler:
            with suppress(OSError):  # which a timeout is too
                ask = scheduler.identity
                workers = self._client.sync(ask, n_workers=-1, callback_timeout=10)["workers"]
        heartbeats = {
            (address, worker["last_seen"])
            for address, worker in workers.items()
            if worker["resources"].get("GPU") or not self._needs_gpu
        }
        if heartbeats - self._heartbeats:
            self._heartbeats = heartbeats
            self._last_heard = time.monotonic()
        elif time.monotonic() - self._last_heard > PATIENCE_SECONDS:
            kind = "worker with a GPU" if self._needs_gpu else "worker"
            raise EoFillError(
                f"The Dask cluster has had no {kind} for {PATIENCE_SECONDS:g} s. Finished work is "
                "kept: start its workers, and run again to resume."
            )
