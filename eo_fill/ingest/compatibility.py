"""Whether a layer's months are one series: the same settings, units and scale throughout."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from eo_fill.archive.ledger import Entry
from eo_fill.core import units
from eo_fill.core.errors import EoFillError

_ADDABLE = {"nodata", "palette_range", "palette_scale", "colormap"}
"""Keys that settle files which were refused before, and so leave the archived months true."""

_KELVIN_GAP = (150, 330)
_STEADY_MONTHS, _STEADY_RATIO, _JUMP_RATIO = 3, 3, 30


def made_with(entry: Entry, settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether an entry was made with exactly the chain's present `settings`."""
    return entry.position < len(settings) and entry.settings == settings[entry.position]


def agrees_with(entry: Entry, settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the chain's present `settings` would have given an entry's values too."""
    if entry.position >= len(settings):
        return False
    old, new = entry.settings, settings[entry.position]
    keys = (old.keys() | new.keys()) - {"picture_size", "nodata"} - (_ADDABLE - old.keys())
    return all(old.get(key) == new.get(key) for key in keys)


def check_units(new: Entry, others: Collection[Entry]) -> None:
    """Refuse a file that declares other units than its source's other files."""
    other = next((entry for entry in others if entry.file_units), None)
    if other and new.file_units and not units.same(new.file_units, other.file_units):
        raise EoFillError(
            f"its units are {new.file_units}, but those of {other.location} are "
            f"{other.file_units}. Set `units` to convert both, or correct the file."
        )


def scale_fault(new: Collection[Entry], others: Collection[Entry]) -> str | None:
    """What shows that maps are in other units than the rest, though neither says so."""
    mine, theirs = ([(entry.low, entry.high) for entry in group] for group in (new, others))
    if not (mine and theirs):
        return None
    (low, high), (floor, ceiling) = _envelope(mine), _envelope(theirs)
    gap, warmer = max(low - ceiling, floor - high), max(low, floor)
    colder = min(high, ceiling)
    kelvin = _KELVIN_GAP[0] < gap < _KELVIN_GAP[1] and 170 < warmer < 330 and colder < 70
    peaks = [max(abs(end) for end in ends) for ends in theirs]
    peak = max(abs(low), abs(high))
    steady = len(peaks) >= _STEADY_MONTHS and max(peaks) < _STEADY_RATIO * min(peaks)
    jumps = peak > _JUMP_RATIO * max(peaks) or 0 < peak < min(peaks) / _JUMP_RATIO
    if not (kelvin or (steady and jumps)):
        return None
    return (
        f"its values run from {low:g} to {high:g}, but other months' from {floor:g} to "
        f"{ceiling:g}, so the units seem to have changed"
    )


def _envelope(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
