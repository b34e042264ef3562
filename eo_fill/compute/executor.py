"""What runs the tasks of training and filling, and the executor that stays in this process."""

import gc
import importlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from eo_fill.compute.gpu import cuda_fault, gpu_allowed
from eo_fill.core.errors import EoFillError

_COLLECTING_SECONDS = 5  # a collection takes a fifth of a second
_last_collected = time.monotonic()


@dataclass(frozen=True, eq=False)
class Task:
    call: Callable[[], Any]
    work: Callable[..., object]
    """The function that `call` comes down to, which names the task."""
    after: Sequence[Task] = ()
    gains_from_gpu: bool = False

    @classmethod
    def of(cls, work: Callable[..., object], *arguments: object) -> Task:
        return cls(partial(work, *arguments), work)

    def needs_gpu(self, gpus: int) -> bool:
        return gpus > 0 and self.gains_from_gpu


def perform(call: Callable[[], object], on_gpu: bool) -> object:
    """What a worker does with a task."""
    global _last_collected
    try:
        with gpu_allowed(on_gpu):
            return call()
    finally:
        # Caches of maps refer to their owners, and Python leaves such cycles lying for long.
        if time.monotonic() - _last_collected > _COLLECTING_SECONDS:
            gc.collect()
            _last_collected = time.monotonic()


class Executor(Protocol):
    """Every task runs on one thread, so that its result is the same wherever it runs."""

    @property
    def workers(self) -> int: ...

    @property
    def gpus(self) -> int: ...

    def run(self, tasks: Iterable[Task]) -> Generator[Any]:
        """Yield their results in any order.

        Each is listed later than those that it is `after`. The first that are ready go first.
        """

    def check_libraries(self) -> None:
        """Training first needs some of them after an hour, and they may lack a system library."""


def check_libraries(place: str, names: Iterable[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:  # a missing system library is no ImportError to xgboost
            raise EoFillError(
                f"{name} cannot be loaded ({' '.join(str(error).split())[:300]}) on {place}, so "
                "nothing was trained. On macOS, xgboost needs `brew install libomp`."
            ) from None


@dataclass(frozen=True)
class LocalExecutor:
    """Threads of this process. With one, it is serial."""

    workers: int = 1
    gpus: int = 0

    def check_libraries(self) -> None:
        check_libraries("this machine", ("torch", "xgboost"))

    def run(self, tasks: Iterable[Task]) -> Generator[Any]:
        waiting, done, running = list(tasks), set[Task](), dict[Future, Task]()
        with _one_thread_each() as start, ThreadPoolExecutor(self.workers, "", start) as pool:
            while waiting or running:
                ready = [task for task in waiting if done.issuperset(task.after)]
                for task in ready[: self.workers - len(running)]:
                    waiting.remove(task)
                    running[pool.submit(perform, task.call, task.needs_gpu(self.gpus))] = task
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    done.add(running.pop(future))
                    yield future.result()


def local_executor(workers: int | None) -> LocalExecutor:
    """By default on every core that this process may use, and on a GPU if one works."""
    from dask.system import CPU_COUNT

    if workers is not None and workers < 1:
        raise EoFillError(f"There cannot be {workers} workers. Give 1 or more.")
    return LocalExecutor(workers or CPU_COUNT, gpus=int(cuda_fault() is None))


@contextmanager
def _one_thread_each() -> Iterator[Callable[[], None]]:
    """Yields what each new thread must call first. The caller's own settings come back after."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)
    import torch
    from threadpoolctl import threadpool_limits

    threads = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            yield partial(torch.set_num_threads, 1)
    finally:
        torch.set_num_threads(threads)
