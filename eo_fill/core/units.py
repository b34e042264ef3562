"""Units of measure, as UDUNITS understands them."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cf_units import Unit

_SPELLINGS = {
    r"deg(rees?)?[. _]*(c|celsius|centigrade)": "degC",
    r"deg(rees?)?[. _]*(k|kelvin)": "K",
    r"unitless|dimensionless|none|fraction|-|\(0 ?- ?1\)": "1",
    r"gpm": "m",
    r"dobson( units?)?": "DU",
}
"""Common in files, but unknown to UDUNITS or misread by it."""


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
    return same(old, new) or bool(_parsed(old).is_convertible(_parsed(new)))


def convert(values: np.ndarray, old: str, new: str, names: Iterable[str | None]) -> np.ndarray:
    """The quantity's `names` tell a difference, which is the same number in K as in degC."""
    if same(old, new):
        return values
    converted = _parsed(old).convert(values.astype(float), _parsed(new))
    if any(re.search("anomal|difference", name or "", re.IGNORECASE) for name in names):
        converted -= _parsed(old).convert(0.0, _parsed(new))
    return converted.astype(np.float32)


def _parsed(units: str) -> "Unit":
    from cf_units import Unit

    try:
        return Unit(units)
    except ValueError:
        return Unit("unknown")
