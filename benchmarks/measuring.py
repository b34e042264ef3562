"""Timing calls and commands, and the rows that they make."""

import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

from eo_fill.compute.local_cluster import visible_gpus

EO_FILL = Path(sys.executable).with_name("eo-fill")
SAMPLING_SECONDS, SAMPLES_A_WALK = 0.5, 30


@dataclass(frozen=True)
class Run:
    seconds: float
    memory: float
    """The peak, in bytes, of all its processes' own memory. Mapped files are not counted: the
    system takes those pages back when it needs them."""
    scratch: float = 0
    """The peak size of the folder that was watched."""

    def __str__(self) -> str:
        taken = f"{self.seconds / 60:.1f} min" if self.seconds > 180 else f"{self.seconds:.3g} s"
        scratch = f", {self.scratch / 1e9:.1f} GB of scratch disk" if self.scratch else ""
        return f"{taken}, {self.memory / 1e9:.1f} GB{scratch}"


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in folder.walk():
        for name in names:
            with suppress(FileNotFoundError):
                size += (parent / name).stat().st_size
    return size


def run(*command: object, watched: Path | None = None) -> Run:
    """Run a command to its end, with its output on standard error."""
    start, peak, scratch = time.perf_counter(), 0, 0
    process = subprocess.Popen(list(map(str, command)), stdout=sys.stderr)
    root, samples = psutil.Process(process.pid), count()
    while process.returncode is None:
        with suppress(psutil.Error):
            usage = [member.memory_info() for member in [root, *root.children(recursive=True)]]
            peak = max(peak, sum(own.rss - getattr(own, "shared", 0) for own in usage))
        if watched and next(samples) % SAMPLES_A_WALK == 0:
            scratch = max(scratch, _size_of(watched))
        with suppress(subprocess.TimeoutExpired):
            process.wait(SAMPLING_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Run(time.perf_counter() - start, peak, scratch)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command_seconds(*command: object, repeats: int) -> float:
    words = list(map(str, command))
    return seconds(lambda: subprocess.run(words, check=True, capture_output=True), repeats)


def row(work: str, figure: str, against: str = "", result: str = "") -> None:
    print(f"| {work} | {figure} | {against} | {result} |", flush=True)


def speed_up(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.1f}x faster" if ours < theirs else f"{ours / theirs:.1f}x slower"


def compared(work: str, ours: float, against: str, theirs: float) -> None:
    row(work, f"{ours:.3g} s", f"{against}: {theirs:.3g} s", speed_up(ours, theirs))


def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB, "
        f"{len(visible_gpus())} GPUs, Python {platform.python_version()}"
    )
