"""A layer that is another layer of the archive, less its mean for each calendar month."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, parse_period
from eo_fill.core.periods import Period
from eo_fill.sources.formats.contents import (
    Contents,
    Declared,
    Reader,
    ReadRequest,
    Stored,
    Timing,
)
from eo_fill.sources.name_dates import of_period
from eo_fill.sources.protocol import ListedFile, Observations, Session, Source

FEWEST_YEARS = 2


class AnomalySource(Source):
    is_catalogue = True

    def __init__(self, config: SourceConfig, session: Session) -> None:
        self._layer, self._years, self._session = config.source, config.anomaly or "", session
        self._usual = cache(self._mean)

    @cached_property
    def _archive(self) -> Observations:
        assert self._session.archive
        return self._session.archive()

    def files(self) -> list[ListedFile]:
        archive, layer = self._archive, self._layer
        # A month that the other layer failed to get is no gap in this one.
        months = sorted({*archive.months(layer), *archive.failed(layer)})
        if not months:
            raise EoFillError(f"the layer {layer} has no month yet. Ingest it first.")
        return [
            ListedFile(
                f"{layer} {month}",
                f"{layer} {month}",
                digest_of([archive.digest(layer, own) for own in (month, *self._baseline(month))]),
                month,
                of_period(Period.of_month(month)),
            )
            for month in months
        ]

    def _baseline(self, month: Month) -> tuple[Month, ...]:
        first, last = (end or "" for end in parse_period(self._years))
        months = self._archive.months(self._layer)
        return tuple(own for own in months if first <= own <= last and own[5:] == month[5:])

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        month, baseline = file.address, self._baseline(file.address)
        if not self._archive.digest(self._layer, month):
            raise EoFillError(f"it waits for {self._layer}, which failed in that month.")
        if len(baseline) < FEWEST_YEARS:
            raise EoFillError(
                f"{self._layer} has that calendar month in under {FEWEST_YEARS} of the years "
                f"{self._years}. Set `anomaly` to years that it has."
            )
        scratch.mkdir(mode=0o700)
        anomaly = self._archive.read(self._layer, month) - self._usual(baseline)
        anomaly.astype(np.float32).tofile(scratch / "anomaly")
        return scratch / "anomaly"

    def _mean(self, months: tuple[Month, ...]) -> np.ndarray:
        """Of the cells that at least half of them have."""
        total, count = np.zeros((2, *self._archive.grid.shape), np.float32)
        for values in (self._archive.read(self._layer, month) for month in months):
            total += np.nan_to_num(values)
            count += np.isfinite(values)
        return total / np.where(2 * count >= len(months), count, np.nan)

    def reader(self) -> Reader:
        return self._read

    @contextmanager
    def _read(self, path: Path, request: ReadRequest) -> Iterator[Contents]:
        grid, info = self._archive.grid, self._archive.info(self._layer)
        units = "K" if info.units == "degC" else info.units
        name = f"Anomaly of {info.long_name[:1].lower()}{info.long_name[1:]}"
        # Its marks for no data were dealt with in the other layer.
        declared = Declared(nodata=(np.inf,), units=units, long_name=name, is_difference=True)
        stored = Stored(np.fromfile(path, np.float32).reshape(grid.shape), declared)
        yield Contents(Timing(), grid, lambda _: stored)
