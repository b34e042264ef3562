"""Whether a layer's months are one series: the same settings, units and scale throughout."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from eo_fill.archive.ledger import Entry
from eo_fill.core import units
from eo_fill.core.errors import EoFillError
from eo_fill.sources.name_dates import without_dates

_ADDABLE = {"nodata", "palette_range", "palette_scale", "colormap", "date_pattern", "crs"}
"""Keys that settle files which were refused before, and so leave the archived months true."""
_HARMLESS = {"picture_size", "nodata", "min_time_coverage"}

_KELVIN_GAP = (150, 330)
_STEADY_MAPS, _STEADY_RATIO, _JUMP_RATIO = 3, 3, 30
_SEASONS_RATIO = 1000
"""How many times as much rain a wet season may have as a dry one."""


class _Named(Protocol):
    @property
    def variable(self) -> str | None: ...

    @property
    def file_units(self) -> str | None: ...


class _Ranged(Protocol):
    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...


def made_with(entry: Entry, settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether an entry was made with exactly the chain's present `settings`."""
    return entry.position < len(settings) and entry.settings == settings[entry.position]


def agrees_with(entry: Entry, settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the chain's present `settings` would have given an entry's values too."""
    if entry.position >= len(settings):
        return False
    old, new = entry.settings, settings[entry.position]
    keys = (old.keys() | new.keys()) - _HARMLESS - (_ADDABLE - old.keys())
    return all(old.get(key) == new.get(key) for key in keys)


def check_same_series(new: _Named, old: _Named, where: str) -> None:
    """Refuse a file with other units or another variable than its source's others."""
    if old.file_units and new.file_units and not units.same(new.file_units, old.file_units):
        raise EoFillError(
            f"its units are {new.file_units}, but those of {where} are {old.file_units}. "
            "Set `units` to convert both, or correct the file."
        )
    both = {without_dates(own.variable).lower() for own in (new, old) if own.variable}
    if len(both) > 1:
        raise EoFillError(
            f"its variable is {new.variable}, but that of {where} is {old.variable}. Narrow "
            "`source` to the files of one. If they are the same quantity, set "
            f'variable = ["{old.variable}", "{new.variable}"].'
        )


def dispute(other: str, period: object, is_one: bool = False) -> str:
    holders = "two of its steps" if is_one else f"it and {other}"
    return (
        f"{holders} hold different values for {period}. Remove one, or narrow `source` to the "
        "files of one series."
    )


def scale_fault(
    new: Collection[_Ranged], others: Collection[_Ranged], year: int = 12
) -> str | None:
    """What shows that maps are in other units than the rest, though neither says so.

    It takes `year` others to have seen every season.
    """
    mine, theirs = ([(entry.low, entry.high) for entry in group] for group in (new, others))
    if not (mine and theirs):
        return None
    (low, high), (floor, ceiling) = _envelope(mine), _envelope(theirs)
    gap, warmer = max(low - ceiling, floor - high), max(low, floor)
    kelvin = (
        _KELVIN_GAP[0] < gap < _KELVIN_GAP[1] and 170 < warmer < 330 and min(high, ceiling) < 70
    )
    peaks = [max(abs(end) for end in ends) for ends in theirs]
    peak, ratio = max(abs(low), abs(high)), _JUMP_RATIO
    if len(theirs) < year and 0 <= floor < ceiling / 4 and low >= 0:  # an amount, such as rain
        widths = sorted((high - low, ceiling - floor))
        kelvin, ratio = kelvin and widths[1] < 10 * widths[0], _SEASONS_RATIO
    steady = len(peaks) >= _STEADY_MAPS and max(peaks) < _STEADY_RATIO * min(peaks)
    jumps = peak > ratio * max(peaks) or 0 < peak < min(peaks) / ratio
    if not (kelvin or (steady and jumps)):
        return None
    return (
        f"its values run from {low:g} to {high:g}, but other maps' from {floor:g} to "
        f"{ceiling:g}, so the units seem to have changed"
    )


def _envelope(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
