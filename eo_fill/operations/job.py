"""One command's work on one project: its locks, its cluster and its summary."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from filelock import FileLock, Timeout

from eo_fill.compute.executor import Executor, Task
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.operations.summary import Summary
from eo_fill.product.read.store import Store

SCHEDULER_VARIABLE = "EO_FILL_SCHEDULER"
NEARLY_FULL_BYTES = 50_000_000


class Job:
    """Use it in a `with` block, which stops the cluster and explains a full disk."""

    def __init__(
        self, project: Project, progress: Progress = no_progress, executor: Executor | None = None
    ) -> None:
        """Without an `executor`, it uses the project's Dask cluster."""
        self.project = project
        self.progress = progress
        self.tell: Callable[[str], object] = logging.getLogger("eo_fill").info
        """For what the user should know now, and not only from the summary."""
        self.run_phase: PhaseRunner = run_directly
        self.summary = Summary()
        self.store = Store(project.product_location)
        scheduler = os.environ.get(SCHEDULER_VARIABLE) or project.compute.scheduler
        self._compute = project.compute.model_copy(update={"scheduler": scheduler})
        self._given = self._executor = executor
        self._cleanup = ExitStack()
        project.state_folder.mkdir(exist_ok=True)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._stop_cluster(error)

    def _stop_cluster(self, error: BaseException | None) -> None:
        """Raises a clearer error than the one given, if there is one."""
        self._executor = self._given
        # HDF5 and memory maps each report a full disk in words of their own.
        if isinstance(error, Exception) and not isinstance(error, EoFillError):
            free = shutil.disk_usage(self.project.folder).free
            if free < NEARLY_FULL_BYTES:
                self._cleanup.close()
                raise EoFillError(
                    f"{self.project.folder}: the disk is full ({free / 1e6:.1f} MB free), which "
                    f"probably caused this: {error}. What was published is intact. Free some "
                    "space, for instance with `eo-fill prune`, and run again."
                ) from error
        kind, traceback = (type(error), error.__traceback__) if error else (None, None)
        self._cleanup.__exit__(kind, error, traceback)

    def phase[Result](self, name: str, work: Callable[[], Result], *tags: str) -> Result:
        """Run a phase. If it is tried again after losing its cluster, it gets another."""

        def explained() -> Result:
            try:
                return work()
            except Exception as error:
                if not isinstance(error, EoFillError):
                    self._stop_cluster(error)
                raise

        return self.run_phase(name, explained, *tags)

    def step[Result](self, label: str, work: Callable[[], Result]) -> Result:
        """A phase that has no parts to count."""

        def shown() -> Result:
            self.progress(label, 0, 1)
            result = work()
            self.progress(label, 1, 1)
            return result

        return self.phase(label, shown)

    def executor(self) -> Executor:
        """Started on first use, so that a run with nothing to compute never imports Dask."""
        if self._executor is None:
            from eo_fill.compute.cluster import open_cluster

            opening = open_cluster(self._compute, self.project.state_folder, self.tell)
            self._executor = self._cleanup.enter_context(opening)
        return self._executor

    def running_executor(self) -> Executor | None:
        """For work that gains from several workers, but is not worth starting them for."""
        return self._executor if self._executor and self._executor.workers > 1 else None

    def compute[Result](
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        """Run `function` once for each tuple of arguments. Yields in any order."""
        return self.executor().run(Task.of(function, *call) for call in calls)

    @contextmanager
    def locked(self, name: str = "run") -> Iterator[None]:
        """Wait for others to let go of this lock. The system frees it if its holder is killed.

        "run" guards the archive and the product. "campaign" guards training beside them.
        """
        lock = FileLock(self.project.state_folder / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            label = f"Waiting for another {name} of this project"
            self.progress(label, 0, 1)
            lock.acquire(poll_interval=0.2)
            self.progress(label, 1, 1)
        try:
            yield
        finally:
            lock.release()
