"""What attributes say about numbers and time, however their providers spell them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from math import inf
from typing import Any

import numpy as np

from eo_fill.core.periods import DAY, Period, midnight
from eo_fill.sources.formats.contents import Declared

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan", re.IGNORECASE)
_COVERAGE = (
    ("time_coverage_start", "time_coverage_end"),
    ("start_time", "end_time"),
    ("RangeBeginningDate", "RangeEndingDate"),
    ("StartDate", "EndDate"),
)
_LEAST_DIVISOR = 100


class Attributes(Mapping[str, Any]):
    """Names match without regard to case, underscores or spaces."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        self._values = {self._key(str(name)): value for name, value in given.items()}

    @staticmethod
    def _key(name: str) -> str:
        return name.lower().replace("_", "").replace(" ", "")

    def __getitem__(self, name: str) -> Any:
        return self._values[self._key(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def text(self, *names: str) -> str:
        """Of the first of these that it has."""
        value = next((self[name] for name in names if name in self), "")
        return (value.decode() if isinstance(value, bytes) else str(value)).strip("\0 \n")

    def numbers(self, *names: str) -> np.ndarray:
        """Likewise. Text such as "0, 100" is read, and any other gives none."""
        value = np.ravel(next((self[name] for name in names if name in self), []))
        if value.dtype.kind in "fiu":
            return value
        found = _NUMBER.findall(self.text(*names))
        return np.array(found, int if all(re.fullmatch(r"-?\d{1,18}", n) for n in found) else float)


def signed_as_meant(numbers: np.ndarray, attrs: Attributes, dtype: np.dtype) -> np.ndarray:
    if attrs.text("_Unsigned").lower() == "true" and numbers.dtype.kind in "iu":
        return numbers.astype(f"u{dtype.itemsize}")
    return numbers


def declared_by(attrs: Attributes, dtype: np.dtype, scale: float, offset: float) -> Declared:
    def stored(*names: str) -> list[float]:
        return [
            float(n) for own in names for n in signed_as_meant(attrs.numbers(own), attrs, dtype)
        ]

    limits = stored("valid_range")
    if not limits and stored("valid_min", "valid_max"):
        limits = [*(stored("valid_min") or [-inf]), *(stored("valid_max") or [inf])]
    given = (attrs.numbers(name) for name in ("valid_range", "valid_min", "valid_max"))
    if dtype.kind in "iu" and any(own.size and own.dtype.kind == "f" for own in given):
        # Against CF, many packed files give their limits in unpacked values.
        limits = [(limit - offset) / scale for limit in limits]
    return Declared(
        nodata=tuple(stored("_FillValue", "missing_value")),
        flags=tuple(stored("flag_values", "flag_masks", "mask_values")),
        scale=scale,
        offset=offset,
        valid_range=(min(limits), max(limits)) if len(limits) == 2 else None,
        units=attrs.text("units", "unit") or None,
        long_name=attrs.text("long_name", "title") or None,
        standard_name=attrs.text("standard_name") or None,
        is_difference="difference" in attrs.text("units_metadata"),
    )


def packing(attrs: Attributes) -> tuple[float, float]:
    scale, offset = (
        attrs.numbers("scale_factor", "slope"),
        attrs.numbers("add_offset", "offset", "intercept"),
    )
    return float(scale[0]) if scale.size else 1.0, float(offset[0]) if offset.size else 0.0


def by_provider_rule(
    scale: float, offset: float, attrs: Attributes, about: str, is_hdf4: bool = False
) -> tuple[float, float]:
    """CF's scale and offset, from a file's own. `about` has the variable's and product's names.

    MODIS's vegetation indices divide by their scale. HDF4 takes its offset off first, unless an
    attribute spells out CF's rule.
    """
    about = f"{about} {attrs.text('long_name')} {attrs.text('units')}".lower()
    is_index = re.search(r"ndvi|(?<![a-z])evi|vegetation.ind|reflectance|m[oy]d13|v\w\w13", about)
    if scale >= _LEAST_DIVISOR and is_index:
        return 1 / scale, -offset / scale
    texts = " ".join(value for value in attrs.values() if isinstance(value, str))
    if is_hdf4 and "add_offset" in attrs and not re.search(r"scale_factor *\+ *add_offset", texts):
        return scale, -offset * scale
    return scale, offset


def written_moment(text: str) -> datetime | None:
    """In ISO 8601 or near it. A time zone is taken for UTC."""
    with suppress(ValueError):
        return datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "", text.strip())).replace(tzinfo=None)
    return None


def whole_days(start: datetime, end: datetime) -> Period:
    """Orbits start and end some hours off midnight."""
    first, last = (midnight(moment + timedelta(hours=12)) for moment in (start, end))
    return Period.between(first, last) if last > first else Period.between(start, end)


def covered_by(attrs: Attributes) -> Period | None:
    day = [attrs.numbers(f"Granule{part}") for part in ("Year", "Month", "Day")]
    if attrs.text("Period").lower() == "daily" and all(part.size for part in day):
        start = datetime(*(int(part[0]) for part in day))  # type: ignore[arg-type]
        return Period.between(start, start + DAY)
    for names in _COVERAGE:
        texts = [attrs.text(name) for name in names]
        times = [attrs.text(name.replace("Date", "Time")) * ("Range" in name) for name in names]
        first, last = (written_moment(f"{a} {b}") for a, b in zip(texts, times, strict=True))
        if first and last and last > first:
            # A last day that has no time is included.
            return whole_days(first, last + DAY * (len(texts[1] + times[1]) <= len("2001-01-31")))
    return None
