"""How long work reports its progress, without knowing who displays it."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called with a stage's label, the work done and the total work."""


def no_progress(label: str, done: float, total: float) -> None:
    """Report to nobody."""
