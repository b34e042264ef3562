"""One command's work on one project: its locks, its cluster and its summary."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from eo_fill.config.project import Project
from eo_fill.errors import EoFillError
from eo_fill.pipeline.memory import then_release
from eo_fill.pipeline.summary import Summary
from eo_fill.product.store import Store
from eo_fill.progress import Progress, no_progress

if TYPE_CHECKING:
    from eo_fill.pipeline.cluster import Cluster

SCHEDULER_VARIABLE = "EO_FILL_SCHEDULER"
NEARLY_FULL_BYTES = 50_000_000

Result = TypeVar("Result")


class Job:
    """Use it in a `with` block, which stops the cluster and explains a full disk."""

    def __init__(self, project: Project, progress: Progress = no_progress) -> None:
        self.project = project
        self.progress = progress
        self.tell: Callable[[str], object] = logging.getLogger("eo_fill").info
        """For what the user should know now, and not only from the summary."""
        self.summary = Summary()
        self.store = Store(project.product_location)
        scheduler = os.environ.get(SCHEDULER_VARIABLE) or project.compute.scheduler
        self._compute = project.compute.model_copy(update={"scheduler": scheduler})
        self._cluster: Cluster | None = None
        self._cleanup = ExitStack()
        project.state_folder.mkdir(exist_ok=True)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # HDF5, safetensors and memory maps each report a full disk in words of their own.
        if isinstance(error, Exception) and not isinstance(error, EoFillError):
            free = shutil.disk_usage(self.project.folder).free
            if free < NEARLY_FULL_BYTES:
                self._cleanup.close()
                raise EoFillError(
                    f"{self.project.folder}: the disk is full ({free / 1e6:.1f} MB free), which "
                    f"probably caused this: {error}. What was published is intact. Free some "
                    "space, for instance with `eo-fill prune`, and run again."
                ) from error
        self._cleanup.__exit__(kind, error, traceback)

    def cluster(self) -> "Cluster":
        """Started on first use, so that a run with nothing to compute never imports Dask."""
        if self._cluster is None:
            from eo_fill.pipeline.cluster import open_cluster

            opening = open_cluster(self._compute, self.project.state_folder)
            self._cluster = self._cleanup.enter_context(opening)
        return self._cluster

    def check_cluster(self) -> None:
        """Before a long ingest, find out whether the cluster asked for can do what follows."""
        if self._compute.scheduler or self._compute.gpus:
            self.cluster()

    def compute(
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        """Run `function` on the cluster once for each tuple of arguments. Yields in any order."""
        from distributed import as_completed

        from eo_fill.pipeline.cluster import resources_for

        cluster = self.cluster()
        resources = resources_for(function, cluster.resources)
        futures = [
            cluster.client.submit(then_release, function, *call, pure=False, resources=resources)
            for call in calls
        ]
        try:
            for future in as_completed(futures, loop=cluster.client.loop):
                yield future.result()
        finally:
            cluster.client.cancel(futures)

    @contextmanager
    def locked(self, name: str = "run") -> Iterator[None]:
        """Wait for others to let go of this lock. The system frees it if its holder is killed.

        "run" guards the archive and the product. "campaign" guards training beside them.
        """
        lock = FileLock(self.project.state_folder / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with self.step(f"Waiting for another {name} of this project"):
                lock.acquire(poll_interval=0.2)
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        """Show work that has no parts to count."""
        self.progress(label, 0, 1)
        yield
        self.progress(label, 1, 1)
