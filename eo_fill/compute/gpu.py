"""Which work may use a GPU, and whether one works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

ACCELERATED: set[Callable[..., object]] = set()
_is_allowed = ContextVar("is_gpu_allowed", default=False)


def accelerated[Work: Callable[..., object]](work: Work) -> Work:
    """Marks work that is mostly networks. It alone may use a GPU, and wait for a worker with one.

    The rest runs on the CPU of any worker, so its result does not depend on which took it.
    """
    ACCELERATED.add(work)
    return work


@contextmanager
def gpu_allowed(is_allowed: bool = True) -> Iterator[None]:
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def uses_gpu() -> bool:
    return _is_allowed.get() and cuda_fault() is None


@cache
def cuda_fault() -> str | None:
    """Why no kernel runs on the GPU. Torch calls it available even if card or driver is too old."""
    import torch

    try:
        maps = torch.ones(1, 1, 3, 3, device="cuda", requires_grad=True)
        torch.nn.functional.conv2d(maps, maps).sum().backward()
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        return str(error).strip().partition("\n")[0]
    return None
