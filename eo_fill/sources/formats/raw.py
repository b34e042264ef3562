"""A month's map as a file stores it, and how months are found where the file has no dates."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import ALWAYS, Month, shift
from eo_fill.sources.names import name_dates, neo_name

FIRST_MONTH, LAST_MONTH = "1700-01", "2199-12"
MAX_MONTHS = 6000
MAX_FILE_CELLS = 20_000_000_000
NEO_NODATA = 99999.0


@dataclass(frozen=True)
class Declared:
    """What a file says about its numbers."""

    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    valid_range: tuple[float, float] | None = None
    """In stored numbers, before the scale and offset."""
    units: str | None = None
    long_name: str | None = None
    standard_name: str | None = None
    palette: bool = False
    series: np.ndarray | None = None
    """Without a grid, all the months' numbers: only beside them does a mark for no data show."""


@dataclass(frozen=True)
class RawMap:
    month: Month
    numbers: np.ndarray
    grid: Grid
    declared: Declared


@dataclass(frozen=True)
class ReadRequest:
    """What a reader needs beside the file's bytes."""

    name: str
    layer: str
    variable: str | None = None
    start: Month | None = None
    neo: str | None = None
    """The NEO dataset that the file belongs to, if any."""


def series_maps(
    months: Sequence[Month], numbers: np.ndarray, declared: Declared
) -> Iterator[RawMap]:
    """A series without a grid, such as a climate index, has one value for the whole globe."""
    for month, number in zip(months, numbers, strict=True):
        yield RawMap(
            month, np.full((1, 2), number), Grid.regular(2, 1), replace(declared, series=numbers)
        )


def check_length(steps: int, grid_cells: int) -> None:
    if steps > MAX_MONTHS or steps * grid_cells > MAX_FILE_CELLS:
        raise EoFillError(
            f"its {steps:,} steps of {grid_cells:,} cells are over the limit of {MAX_MONTHS:,} "
            f"months or {MAX_FILE_CELLS:,} cells a file. If they are monthly, split the file; "
            "if not, average them to months."
        )


def undated_months(request: ReadRequest, steps: int) -> list[Month]:
    """The months of a file's steps or bands, from the `start` key or else the file's name."""
    if request.start == ALWAYS and steps > 1:
        raise EoFillError(
            f"it has {steps} maps, and a static layer has one. Save that one in a file of its own, "
            'or give the layer role = "input".'
        )
    if request.start:
        return [shift(request.start, step) for step in range(steps)]
    if (neo := neo_name(request.name, request.neo)) and steps == 1:
        return [neo.month]
    dates = name_dates(request.name)
    months = [when.month for when in dates if when.month]
    if months and steps == 1:
        _check_one_month(request.name)
        return months[:1]
    ends = months or [f"{d.year}-01" for d in dates[:1]] + [f"{d.year}-12" for d in dates[-1:]]
    if ends and steps > 1 and shift(ends[0], steps - 1) == ends[-1]:
        return [shift(ends[0], step) for step in range(steps)]
    raise EoFillError(
        f"neither it nor its name gives the month of its {steps} map(s). If they are consecutive "
        'months, set `start` to the first, as in start = "2005-01", or put the date in the name.'
    )


def _check_one_month(name: str) -> None:
    """A name may say that its one map is of a day, a week or a season."""
    first, *others = [when for when in name_dates(name) if when.month]
    if first.day and re.search(r"hourly|daily|\d.?day|pentad|weekly", name.lower()):
        raise not_monthly("its name says so")
    for last in others[:1]:
        if first.day and last.day and first.month == last.month and last.day - first.day < 20:
            raise not_monthly(f"its name gives days {first.day} to {last.day} of {first.month}")
        if not (first.day or last.day) and first.month != last.month:
            raise not_monthly(f"its one map is of {first.month} to {last.month}")


def not_monthly(evidence: str) -> EoFillError:
    return EoFillError(
        f"it is not monthly data: {evidence}. Average it to months first, "
        "or leave it out of `source`."
    )
