"""The whole job on the synthetic archive: its time and memory, and the signal that it recovers."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import synthetic_neo
from benchmarks.measuring import EO_FILL, Run, row, run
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

    def __str__(self) -> str:
        return f"{self.width}x{self.width // 2}, {len(month_range(self.first, self.last))} months"

    def project(self, scratch: Path) -> Path:
        return scratch / f"neo-{self.width}-{self.first}" / "project.toml"

    def write(self, scratch: Path, first: Month, last: Month) -> Path:
        """Add these months to the project's sources."""
        folder = self.project(scratch).parent
        # Otherwise adding months to lengthen the record would train a successor.
        extra = "[retrain]\nenabled = false\n"
        return synthetic_neo.write_archive(
            folder, self.width, self.width // 2, first, last, extra=extra, holes=True
        )


DEGREE = Size(360, "2000-02", "2022-01")
FULL = replace(DEGREE, width=1080)
SHORT = Size(1080, "2015-01", "2017-06")


def whole_job(scratch: Path, size: Size) -> Run:
    shutil.rmtree(size.project(scratch).parent, ignore_errors=True)
    file = size.write(scratch, size.first, size.last)
    measured = run(EO_FILL, "run", file)
    figure = f"{measured.seconds / 60:.1f} min, {measured.memory / 1e9:.1f} GB"
    row(f"The whole job at {size}", figure)
    for layer in ENDED:
        _planted_signal(file.parent, layer, size)
    return measured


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
