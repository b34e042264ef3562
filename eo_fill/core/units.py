"""Units of measure, as UDUNITS understands them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cf_units import Unit

_DEGREES = r"(deg(rees?)?|[o°º])?[. _]*"
_SPELLINGS = {
    rf"{_DEGREES}(c|celsius|centigrade)": "degC",
    rf"{_DEGREES}(f|fahrenheit)": "degF",
    rf"{_DEGREES}(k|kelvins?)": "K",
    r"unitless|dimensionless|none|no ?units?|n/?a|fraction|-|~|\(0 ?- ?1\)|ndvi|evi2?|index": "1",
    r"pct|per ?cent(age)?": "percent",
    r"gpm|m of water equivalent": "m",
    r"mb|millibars?": "hPa",
    r"dobsons?( units?)?": "DU",
    r"molec(\.|ules?)? ?(/ ?cm\^?2|cm\^?-2)": "molecules cm-2",
}
"""Common in files, but unknown to UDUNITS or misread by it: its C is a coulomb."""
_DIFFERENCE = re.compile(
    r"anom|diff(?!us)|depart|deviation|bias|trend|increment|(?<![a-z])(range|change|std|dtr|delta)",
    re.IGNORECASE,
)
_TIME = r"(s|sec|second|min|h|hr|hour|d|day|mon|month)"
_RATE = re.compile(rf"(.+?)(?:\s*(?:/|\sper\s)\s*{_TIME}|[ .*]{_TIME}(?:\^|\*\*)?-1)")
_WATER_DENSITY = "1000 kg m-3"


def spelled(units: str) -> str:
    text = units.strip()
    matches = (good for odd, good in _SPELLINGS.items() if re.fullmatch(odd, text, re.IGNORECASE))
    return next(matches, text)


def is_known(units: str) -> bool:
    return not _parsed(units).is_unknown()


def same(one: str | None, other: str | None) -> bool:
    if one is None or other is None or one == other:
        return one == other
    return is_known(one) and _parsed(one) == _parsed(other)


def convertible(old: str, new: str) -> bool:
    return same(old, new) or _comparable(old, new) is not None


def is_difference(names: Iterable[str | None]) -> bool:
    """Whether a quantity's names show that it is the same number in K as in degC."""
    return any(_DIFFERENCE.search(name or "") for name in names)


def convert(values: np.ndarray, old: str, new: str, as_difference: bool) -> np.ndarray:
    if same(old, new):
        return values
    unit = _comparable(old, new)
    assert unit is not None
    converted = unit.convert(values.astype(float), _parsed(new))
    if as_difference:
        converted -= unit.convert(0.0, _parsed(new))
    return converted.astype(np.float32)


def amount_of(rate: str, days: float, months: float) -> tuple[str, float] | None:
    """For units such as mm/day: those of the amount, and what a rate of 1 comes to in this time."""
    if not (match := _RATE.fullmatch(rate)):
        return None
    time = match[2] or match[3]
    return match[1], months if time.startswith("mon") else _parsed("day").convert(
        days, _parsed(time)
    )


@lru_cache(64)
def _comparable(old: str, new: str) -> Unit | None:
    """`old`, or else its equal in the depth or the mass of water, if that converts to `new`."""
    if not (is_known(old) and is_known(new)):
        return None
    unit, wanted, density = _parsed(old), _parsed(new), _parsed(_WATER_DENSITY)
    for own in (unit, unit / density, unit * density):
        depth = own if own == unit / density else unit
        is_water = own is unit or depth.is_convertible("m") or depth.is_convertible("m s-1")
        # UDUNITS would also convert a unit to its reciprocal.
        if is_water and own.is_convertible(wanted) and (own / wanted).is_dimensionless():
            return own
    return None


@lru_cache(256)
def _parsed(units: str) -> Unit:
    from cf_units import Unit

    try:
        return Unit(units)
    except ValueError:
        return Unit("unknown")
