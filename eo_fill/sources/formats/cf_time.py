"""The moments on a time axis, in any calendar."""

import re
from datetime import datetime, timedelta
from typing import Any

import cftime
import numpy as np

from eo_fill.core.periods import Moment, moment_at
from eo_fill.sources.formats.attributes import Attributes, written_moment
from eo_fill.sources.formats.contents import Timing

_CALENDAR_STEPS = re.compile(r"\s*(month|year)s?\s+since\s+(\d+)-(\d+)", re.IGNORECASE)
_UNWRITTEN = 1e30

Axis = tuple[np.ndarray, Attributes]


def are_dates(times: np.ndarray) -> bool:
    """Whether xarray has decoded this array."""
    kind = times.dtype.kind
    return kind == "M" or (kind == "O" and all(hasattr(t, "month") for t in np.ravel(times)))


def timing_of(axis: Axis, bounds: Axis | None = None) -> Timing:
    times, attrs = axis
    try:
        stamps = _moments(times.ravel(), attrs)
        if all(stamp is None for stamp in stamps):
            raise ValueError
        ends = _moments(bounds[0].ravel(), Attributes({**attrs, **bounds[1]})) if bounds else []
    except ValueError, OverflowError, TypeError, AttributeError:
        return Timing(times.size, fault=f"its times, in {attrs.text('units')!r}, are not dates")
    pairs: list[Any] = list(zip(ends[::2], ends[1::2], strict=True))
    of_dated = [pair for stamp, pair in zip(stamps, pairs, strict=False) if stamp is not None]
    if not all(None not in pair and pair[0] != pair[1] for pair in of_dated):
        return Timing(times.size, stamps)
    return Timing(
        times.size, stamps, [own if None in own else (min(own), max(own)) for own in pairs]
    )


def _moments(times: np.ndarray, attrs: Attributes) -> list[Moment | None]:
    units, calendar = attrs.text("units"), attrs.text("calendar").lower() or "standard"
    if times.dtype.kind == "M":
        return times.astype("datetime64[s]").tolist()
    if are_dates(times):
        return list(times)
    if "since" not in units.lower():
        return [_written(time.decode() if isinstance(time, bytes) else str(time)) for time in times]
    known = (abs(times) < _UNWRITTEN) & ~np.isin(
        times, attrs.numbers("_FillValue", "missing_value")
    )
    found: list[Moment]
    if match := _CALENDAR_STEPS.match(units):
        # Calendar months are meant, not UDUNITS' twelfths of a tropical year.
        elapsed = times[known].astype(float) * (12 if match[1].lower() == "year" else 1)
        elapsed = np.where(abs(elapsed - elapsed.round()) < 0.01, elapsed.round(), elapsed)
        found = [moment_at(int(match[2]) * 12 + int(match[3]) - 1 + step) for step in elapsed]
    else:
        calendar = f"{calendar}_day" if calendar.isdigit() else calendar
        exact = cftime.num2date(times[known], units, calendar)
        # Times in floats miss the minute, and so may miss the month.
        found = [(at + timedelta(seconds=30)).replace(second=0, microsecond=0) for at in exact]
    remaining = iter(found)
    return [next(remaining) if is_known else None for is_known in known]


def _written(text: str) -> datetime:
    """A date spelled 200501, 20050115.5 or 2005-01-15."""
    if not (match := re.match(r"(\d{4})-?(0[1-9]|1[0-2])(?:-?([0-3]\d))?(?!\d)", text)):
        raise ValueError(text)
    day = datetime(int(match[1]), int(match[2]), int(match[3] or 1) or 1)
    return ("-" in text and written_moment(text)) or day
