"""Progress as bars on a terminal or in a notebook, and as occasional lines anywhere else."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from eo_fill.core.progress import Progress

SECONDS_BETWEEN_LINES = 30


class ProgressLines:
    """A line when a stage starts, when it ends, and twice a minute in between."""

    def __init__(
        self, write: Callable[[str], object], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._write, self._clock = write, clock
        self._started: dict[str, tuple[float, float]] = {}
        self._last_line = 0.0

    def __call__(self, label: str, done: float, total: float) -> None:
        now, is_new = self._clock(), label not in self._started
        began, done_before = self._started.setdefault(label, (now, done))
        if done >= total:
            del self._started[label]
            if not is_new:
                self._write(f"{label}: done in {timedelta(seconds=round(now - began))}")
        elif is_new:
            self._last_line = now
            self._write(f"{label} ...")
        elif now - self._last_line >= SECONDS_BETWEEN_LINES and done > done_before:
            self._last_line = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - done_before)))
            self._write(f"{label}: {done / total:.0%}, about {left} left")


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Display progress on standard error, leaving standard output to results."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if not (console.is_interactive or console.is_jupyter):
        yield ProgressLines(console.print)
        return
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        speed_estimate_period=3600,  # one link can take many minutes
        refresh_per_second=4,
    )
    stages: dict[str, bars.TaskID] = {}
    guard = threading.Lock()

    def report(label: str, done: float, total: float) -> None:
        with guard:
            if total and label not in stages:
                stages[label] = display.add_task(label, total=total, completed=int(done))
            if label in stages:
                display.update(stages[label], completed=done, total=total)

    with display:
        yield report
