"""How long work reports its phases and progress, without knowing who displays them."""

from collections.abc import Callable
from typing import Protocol

Progress = Callable[[str, float, float], None]
"""Called with a stage's label, the work done and the total work."""


def no_progress(label: str, done: float, total: float) -> None:
    """Report to nobody."""


class PhaseRunner(Protocol):
    """Calls `work` as a named phase of a run. It may call it again after a TransientError."""

    def __call__[Result](self, name: str, work: Callable[[], Result], *tags: str) -> Result: ...


def run_directly[Result](name: str, work: Callable[[], Result], *tags: str) -> Result:
    return work()


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def describe_bytes(size: float) -> str:
    unit, name = next(
        own for own in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")) if size >= own[0] or own[1] == "MB"
    )
    return f"{size / unit:.{0 if size >= 10 * unit else 1}f} {name}"
