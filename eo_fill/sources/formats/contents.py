"""What a reader is asked for, and what it finds in a file."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from eo_fill.config.layers import MaskConfig, SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, Layout
from eo_fill.core.meshes import AnyGrid
from eo_fill.core.months import Month, ordinal
from eo_fill.core.periods import Moment, Period, moment_at
from eo_fill.sources.name_dates import Named, in_path

FIRST_MONTH, LAST_MONTH = "1700-01", "2199-12"
MAX_MONTHS = 6000
MAX_STEPS = 200_000
MAX_FILE_CELLS = 20_000_000_000
NEO_NODATA = 99999.0
_CHOICES_SHOWN = 40


class NoSuchVariableError(EoFillError):
    """Another file that is packed with it may have the variable."""


@dataclass(frozen=True)
class ReadRequest:
    """What a reader needs beside the file's bytes."""

    location: str
    layer: str
    keys: SourceConfig
    neo: str | None = None
    """The NEO dataset that the file belongs to, if any."""
    is_static: bool = False
    dated: Named | EoFillError | None = None
    """What its source's listing as a whole says about its time."""
    names: tuple[str | None, ...] = ()
    """The layer's own long and standard names."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.location).name

    @property
    def named(self) -> Named | None:
        if isinstance(self.dated, EoFillError):
            raise self.dated
        return self.dated or in_path(self.location, self.keys.date_pattern)


@dataclass(frozen=True)
class Declared:
    """What a file says about its numbers."""

    nodata: tuple[float, ...] = ()
    flags: tuple[float, ...] = ()
    """Numbers that stand for classes."""
    scale: float = 1.0
    offset: float = 0.0
    valid_range: tuple[float, float] | None = None
    """In stored numbers, before the scale and offset."""
    units: str | None = None
    long_name: str | None = None
    standard_name: str | None = None
    is_difference: bool = False
    palette: bool = False
    series: np.ndarray | None = None
    """Without a grid, all the months' numbers: only beside them does a mark for no data show."""


@dataclass(frozen=True)
class Stored:
    """One map, as the file has it."""

    numbers: np.ndarray
    declared: Declared
    kept: np.ndarray | None = None
    """The cells that no mask takes out, unless that is all."""

    def keeping(self, cells: np.ndarray | None) -> Stored:
        both = self.kept if cells is None else cells if self.kept is None else cells & self.kept
        return replace(self, kept=both)

    def arranged(self, layout: Layout | None) -> Stored:
        if layout is None:
            return self
        kept = None if self.kept is None else layout.arranged(self.kept)
        return Stored(layout.arranged(self.numbers), self.declared, kept).keeping(layout.present)


@dataclass(frozen=True)
class Timing:
    """What a file says about the time of its steps. `dating` makes periods of it."""

    steps: int = 1
    stamps: Sequence[Moment | None] = ()
    bounds: Sequence[tuple[Moment, Moment]] = ()
    covered: Period | None = None
    """By its attributes."""
    is_climatology: bool = False
    fault: str | None = None
    """Why its times cannot be read."""

    @classmethod
    def of_months(cls, months: Sequence[Month]) -> Timing:
        ends = [(moment_at(ordinal(month)), moment_at(ordinal(month) + 1)) for month in months]
        return cls(len(months), [start for start, _ in ends], ends)


@dataclass(frozen=True)
class Contents:
    """One variable of an open file. Its maps are read only when they are asked for."""

    timing: Timing
    grid: AnyGrid
    read: Callable[[int], Stored]
    variable: str | None = None


Reader = Callable[[Path, ReadRequest], AbstractContextManager[Contents]]


def series_contents(timing: Timing, numbers: np.ndarray, declared: Declared) -> Contents:
    """A series without a grid, such as a climate index, has one value for the whole globe."""
    declared = replace(declared, series=numbers)
    return Contents(timing, SERIES_GRID, lambda at: Stored(np.full((1, 2), numbers[at]), declared))


SERIES_GRID = Grid.regular(2, 1)


def check_length(steps: int, grid_cells: int) -> None:
    if steps > MAX_STEPS or steps * grid_cells > MAX_FILE_CELLS:
        raise EoFillError(
            f"its {steps:,} steps of {grid_cells:,} cells are over the limit of {MAX_STEPS:,} "
            f"steps or {MAX_FILE_CELLS:,} cells a file. Split the file."
        )


def passing(quality: np.ndarray, mask: MaskConfig) -> np.ndarray:
    """The cells whose quality the mask keeps."""
    known = quality == quality if quality.dtype.kind == "f" else None
    if mask.bits:
        low, count = min(mask.bits), max(mask.bits) - min(mask.bits) + 1
        size = 8 if known is not None else quality.dtype.itemsize
        if low + count > 8 * size:
            raise EoFillError(f"{mask.variable} has only {8 * size} bits. Correct `mask`.")
        whole = quality if known is None else np.where(known, quality, 0).astype(np.int64)
        quality = (whole.astype(f"u{size}", copy=False) >> low) & (2**count - 1)
    kept = np.logical_or.reduce([quality == value for value in mask.keep])
    return kept if known is None else kept & known


def listed(choices: Sequence[object]) -> str:
    more = len(choices) - _CHOICES_SHOWN
    return ", ".join(map(str, choices[:_CHOICES_SHOWN])) + (f" and {more} more" if more > 0 else "")
