"""Refusing numbers that cannot be measurements, before they are averaged out of sight."""

import re
from math import inf

import numpy as np

from eo_fill.core.errors import EoFillError

_INTEGER_LIMITS = {-128, 255, -32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1}
_COMMON_SHARE = 0.01
_FEWEST_OTHERS, _MOST_CODES = 20, 12
_FAR = 3
"""How many times the other values' spread a mark for no data lies beyond them."""


def undeclared_fill(numbers: np.ndarray, low: float, high: float, declares: bool) -> float | None:
    """The lowest or highest of a map's numbers, if it is plainly a mark for no data.

    Data pile up at an extreme too (no rain, full cloud, a pressure capped at 1000), so a value is
    taken for a mark only if it is a customary one, or lies far from all the rest. A file that
    `declares` a mark of its own is believed more readily.
    """
    for extreme, is_top in ((low, False), (high, True)):
        customary = _is_customary(extreme, is_top)
        common = np.count_nonzero(numbers == extreme) >= max(2, _COMMON_SHARE * numbers.size)
        if customary and (abs(extreme) >= 1e30 or (common and not declares)):
            return extreme
        if (customary or (common and not declares)) and _stands_apart(numbers, extreme):
            return extreme
    return None


def undeclared_codes(numbers: np.ndarray, dtype: np.dtype) -> list[float]:
    """A few numbers at the top of a small integer type, far above the rest, such as MODIS's."""
    if dtype.kind not in "iu" or dtype.itemsize > 2 or dtype == np.int8:
        return []
    is_high = numbers >= _first_code(dtype)
    codes, others = np.unique(numbers[is_high]), numbers[~is_high & ~np.isnan(numbers)]
    if not codes.size or others.size < _FEWEST_OTHERS or codes.size > _MOST_CODES:
        return []
    return codes.tolist() if codes[0] - others.max() > np.ptp(others) > 0 else []


def is_code(number: float, dtype: np.dtype) -> bool:
    """Whether providers use this number for something other than a value."""
    is_high = dtype.kind in "iu" and number >= _first_code(dtype)
    return is_high or _is_customary(number, is_top=True)


def _first_code(dtype: np.dtype) -> int:
    return 200 if dtype == np.uint8 else np.iinfo(dtype).max - 20


def check_range(low: float, high: float, valid_range: tuple[float, float]) -> None:
    """Retrievals stray a little past physical bounds. Values far past them are misread."""
    floor, ceiling = valid_range
    width = ceiling - floor
    inside = [abs(end) for end in (low, high) if floor <= end <= ceiling]
    margin = width / 2 if width < inf else max(inside, default=0)
    if low < floor - margin or high > ceiling + margin:
        raise EoFillError(
            f"its values run from {low:g} to {high:g}, far outside the layer's physical range of "
            f"{floor:g} to {ceiling:g}. Set `nodata`, `scale` or `offset`, or widen `valid_range`."
        )


def _is_customary(number: float, is_top: bool) -> bool:
    digits = f"{abs(number):.6g}".partition("e")[0].replace(".", "")
    if number == 255:
        return is_top
    nines = re.fullmatch("9{3,}|8{4,}", digits) and (number <= -9.99 or number >= 999)
    round_negative = number <= -1000 and len(digits.rstrip("0")) == 1
    huge = abs(number) >= 1e30 or (abs(number) >= 1e10 and digits == "1")
    return bool(nines or round_negative or huge or number == -99 or number in _INTEGER_LIMITS)


def _stands_apart(numbers: np.ndarray, extreme: float) -> bool:
    others = numbers[(numbers != extreme) & ~np.isnan(numbers)]
    if others.size < _FEWEST_OTHERS:
        return False
    low, high = float(others.min()), float(others.max())
    return 0 < _FAR * (high - low) < max(low - extreme, extreme - high)
