"""The whole job on the synthetic archive: its time and memory, and the signal that it recovers."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import synthetic_neo
from benchmarks.alternatives import released_command
from benchmarks.measuring import EO_FILL, Run, row, run, speed_up
from benchmarks.simulation import read_trace, simulate
from eo_fill import open_layer
from eo_fill.core.metrics import error_sums, total
from eo_fill.core.months import Month, month_range, ordinal
from eo_fill.model.data.climatology import SeasonalSums

ENDED = "lai", "co"
RECOVERED = 0.8
"""The least share of the planted signal that counts as recovering it."""


@dataclass(frozen=True)
class Size:
    width: int
    first: Month
    last: Month
    layers: tuple[str, ...] = tuple(synthetic_neo.LAYERS)
    keys: str = ""
    """For the top of the project file."""

    @property
    def months(self) -> int:
        return len(month_range(self.first, self.last))

    def __str__(self) -> str:
        return f"{self.width}x{self.width // 2}, {len(self.layers)} layers, {self.months} months"

    def project(self, scratch: Path) -> Path:
        return scratch / f"neo-{self.width}-{self.first}" / "project.toml"

    def write(self, scratch: Path, first: Month, last: Month) -> Path:
        """Add these months to the project's sources."""
        folder, shape = self.project(scratch).parent, (self.width, self.width // 2)
        # Otherwise adding months to lengthen the record would train a successor.
        extra = f"retrain.enabled = false\n{self.keys}\n"
        return synthetic_neo.write_archive(
            folder, *shape, first, last, self.layers, extra=extra, holes=True
        )

    def first_run(self, scratch: Path, *command: object) -> Run:
        shutil.rmtree(folder := self.project(scratch).parent, ignore_errors=True)
        file = self.write(scratch, self.first, self.last)
        return run(*command, "run", file, watched=folder / "models" / ".work")


DEGREE = Size(360, "2000-02", "2022-01")
FULL = replace(DEGREE, width=1080)
FEW_LAYERS = Size(1080, "2014-09", "2017-08", ("ndvi", "lst_day", "lai"))


def degree(scratch: Path) -> None:
    theirs = DEGREE.first_run(scratch, *released_command(scratch))
    ours = DEGREE.first_run(scratch, EO_FILL)
    faster = speed_up(ours.seconds, theirs.seconds)
    row(f"The whole job at {DEGREE}", str(ours), f"0.2.0: {theirs}", faster)
    for layer in ENDED:
        _planted_signal(DEGREE.project(scratch).parent, layer, DEGREE)
    shutil.rmtree(DEGREE.project(scratch).parent)


def _traced(scratch: Path, size: Size) -> tuple[Run, Callable[[int], float]]:
    """The run, and the seconds that it would take on some number of workers."""
    trace = scratch / "trace.jsonl"
    measured = size.first_run(scratch, sys.executable, "-m", "benchmarks.tracing", trace)
    return measured, partial(simulate, read_trace(trace), measured.seconds, size.months)


def full(scratch: Path) -> None:
    measured, simulated = _traced(scratch, FULL)
    row(f"The whole job at {FULL}", str(measured))
    for workers in (16, 64):
        many, two = simulated(workers), simulated(2)
        against = f"2 workers: {two / 60:.1f} min"
        row(f"Simulated on {workers} workers", f"{many / 60:.1f} min", against, speed_up(many, two))
    for layer in ENDED:
        _planted_signal(FULL.project(scratch).parent, layer, FULL)


def check_simulation(scratch: Path) -> None:
    size = Size(240, "2013-01", "2017-12", ("ndvi", "cloud_water", "aod", "lai"))
    two, simulated = _traced(scratch, replace(size, keys="compute.workers = 2"))
    one = replace(size, keys="compute.workers = 1").first_run(scratch, EO_FILL)
    for workers, real in enumerate((one, two), start=1):
        guess, against = simulated(workers), f"measured: {real.seconds:.0f} s"
        off = f"{guess / real.seconds - 1:+.0%}"
        row(f"Simulated on {workers} of 2 workers, at {size}", f"{guess:.0f} s", against, off)


def native(scratch: Path) -> None:
    # Without the key, a finer globe is averaged to 1080x540.
    sizes = FEW_LAYERS, replace(FEW_LAYERS, width=3600, keys='grid.size = "3600x1800"')
    usual, ours = (size.first_run(scratch, EO_FILL) for size in sizes)
    for size in sizes:
        shutil.rmtree(size.project(scratch).parent)
    longer = f"{ours.seconds / usual.seconds:.1f}x as long, for 11.1x the cells"
    row(f"The whole job at {sizes[1]}", str(ours), f"1080x540: {usual}", longer)


def _planted_signal(folder: Path, layer: str, size: Size) -> None:
    """Scores the months after the layer ends, from the product and the generator alone."""
    product = open_layer(folder / "product", layer).sortby("lat", ascending=False)
    area = np.cos(np.deg2rad(product.lat.values))[:, None]
    sums, fills, bests, covered = SeasonalSums(product[layer].shape[1:]), [], [], 0.0
    for index, month in enumerate(month_range(size.first, size.last)):
        maps = product.isel(time=index)
        if month <= synthetic_neo.COVERAGE[layer].last:
            sums.add(ordinal(month), maps[layer].where(maps[f"{layer}_flag"] == 0).values)
            continue
        truth, best = (
            synthetic_neo.truth(layer, month, size.width, size.width // 2, noise=noise)
            for noise in (True, False)
        )
        usual = sums.mean()[ordinal(month) % 12]
        fills.append(error_sums(maps[layer].values, truth, usual, area))
        bests.append(error_sums(best, truth, usual, area))
        inside = (maps[f"{layer}_lower"].values <= truth) & (truth <= maps[f"{layer}_upper"].values)
        covered += (area * (inside & np.isfinite(usual))).sum()
    error, floor = total(fills).relative_mse, total(bests).relative_mse
    share = (1 - error) / (1 - floor)
    row(
        f"Planted signal in {layer}, {len(fills)} months at {size}",
        f"{error:.3f} of climatology's error, covering {covered / total(fills).weight:.0%}",
        f"the least possible: {floor:.3f}",
        f"{share:.0%}: {'recovered' if share >= RECOVERED else 'NOT recovered'}",
    )
