"""Reading the archive."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eo_fill.archive.chunks import Chunks
from eo_fill.archive.ledger import LayerInfo, LayerLedger, Problem, load_ledger
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, is_over, span


@dataclass(frozen=True)
class Origin:
    """Where a month's observations came from."""

    location: str
    """Relative to the project, or a URL without credentials."""
    checksum: str
    adjusted: bool
    """Whether a later source of a chain gave them all, with its offset removed."""


@dataclass(frozen=True)
class Inventory:
    observed: list[Month]
    adjusted: list[Month]
    """Those of the observed months that a chain adjusted."""
    absent: list[Month]
    failed: dict[Month, str]
    problems: list[str]


class Archive:
    """A `LayerCube` of what the ledger listed when this was made. Empty before the first ingest."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self._ledger = load_ledger(self.path)
        self._layers = self._ledger.layers if self._ledger else {}
        self._first = next(iter(self.span()), None)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Archive, (self.path,)

    @property
    def layers(self) -> list[str]:
        return list(self._layers)

    @property
    def grid(self) -> Grid:
        if self._ledger is None:
            raise EoFillError(f"There is no archive at {self.path}. Run `eo-fill ingest` first.")
        return self._ledger.cells

    def months(self, layer: str) -> list[Month]:
        return sorted(self._layer(layer).entries)

    def span(self, layers: Iterable[str] | None = None) -> list[Month]:
        """Every month from the first to the last observed in any of `layers`; by default all."""
        names = self._layers if layers is None else layers
        return span(month for name in names for month in self._layer(name).entries)

    def digest(self, layer: str, month: Month) -> str | None:
        entry = self._layer(layer).entries.get(month)
        return entry.digest if entry else None

    def read(self, layer: str, month: Month) -> np.ndarray:
        if (digest := self.digest(layer, month)) is None:
            return np.full(self.grid.shape, np.nan, np.float32)
        chunks = Chunks(self.path, self.grid.shape)
        values = chunks.read(layer, month, digest, self._first)
        if values is None:
            # An ingest may have added an earlier month since, which renames every chunk.
            now = Archive(self.path)
            if now.digest(layer, month) != digest:
                raise EoFillError(f"{layer} {month} was ingested again during this run. Run again.")
            self._first = now._first
            values = chunks.read(layer, month, digest, self._first)
        if values is None:
            raise EoFillError(
                f"{chunks.placed(layer, month, self._first)}, which holds {layer} "
                f"{month}, is missing or damaged. Delete it, and run `eo-fill ingest` again."
            )
        return values

    def info(self, layer: str) -> LayerInfo:
        return self._layer(layer).info

    def origin(self, layer: str, month: Month) -> Origin | None:
        entry = self._layer(layer).entries.get(month)
        if entry is None:
            return None
        return Origin(entry.location, entry.checksum, entry.join is not None)

    def adjusted(self, layer: str) -> list[Month]:
        entries = self._layer(layer).entries
        return [month for month in self.months(layer) if entries[month].join]

    def failed(self, layer: str, span: Iterable[Month] | None = None) -> dict[Month, str]:
        """The unobserved months that the last ingest failed to read, and why. They are not gaps.

        Where a whole source failed, that is every unobserved month of `span`: the archive's own
        by default.
        """
        held = self._layer(layer)
        if not held.problems:
            return {}
        settled = {*held.entries, *held.skipped}
        within = self.span() if span is None else list(span)
        failed = {
            month: str(problem)
            for problem in held.problems
            for month in (within if problem.months is None else problem.months)
            if month not in settled and is_over(month)
        }
        return dict(sorted(failed.items()))

    def problems(self, layer: str) -> tuple[Problem, ...]:
        """What the last ingest could not read, or held back."""
        return self._layer(layer).problems

    def inventory(self, layer: str, span: Iterable[Month] | None = None) -> Inventory:
        """A layer's months by state. Absent ones are those of `span` that its sources lack."""
        within = self.span() if span is None else list(span)
        observed, failed = self.months(layer), self.failed(layer, within)
        absent = sorted(set(within).difference(observed, failed))
        problems = [str(problem) for problem in self.problems(layer)]
        return Inventory(observed, self.adjusted(layer), absent, failed, problems)

    def _layer(self, layer: str) -> LayerLedger:
        return self._layers.get(layer) or LayerLedger(info=LayerInfo(long_name=layer))
