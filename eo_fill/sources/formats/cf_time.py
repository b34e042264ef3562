"""The months of a CF time axis, in any calendar."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import cftime
import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, from_ordinal
from eo_fill.sources.formats.raw import FIRST_MONTH, LAST_MONTH, not_monthly

_CALENDAR_STEPS = re.compile(r"\s*(month|year)s?\s+since\s+(\d+)-(\d+)", re.IGNORECASE)
_SET_START = 'If its steps are consecutive months, set `start` to the first: start = "2005-01".'
_MONTH_IN_DAYS = (27, 32)


def are_dates(times: Any) -> bool:
    """Whether xarray has decoded this array."""
    kind = times.dtype.kind
    return kind == "M" or (kind == "O" and all(hasattr(t, "month") for t in np.ravel(times)))


def months_of(
    times: np.ndarray, attrs: Mapping[str, Any], bounds: np.ndarray | None
) -> list[Month]:
    """One month for each step. Refuses steps that are shorter or longer than a month."""
    units = str(attrs.get("units", ""))
    calendar = str(attrs.get("calendar", "standard")).lower()
    calendar = f"{calendar}_day" if calendar.isdigit() else calendar
    try:
        if bounds is not None and "since" in units:
            _check_periods(bounds, units, calendar)
            # Some models stamp a month's mean at the instant when the next month starts.
            times = bounds.mean(axis=1)
        elif bounds is not None and are_dates(bounds):
            times = bounds[:, 0] + (bounds[:, 1] - bounds[:, 0]) / 2
        months = [from_ordinal(number) for number in _ordinals(times, units, calendar)]
    except (ValueError, OverflowError, TypeError, AttributeError) as error:
        raise EoFillError(f"its times, in {units!r}, are not dates. {_SET_START}") from error
    for month, steps in Counter(months).items():
        if not (FIRST_MONTH <= month <= LAST_MONTH and len(month) == 7):
            raise EoFillError(f"{month} is outside {FIRST_MONTH} to {LAST_MONTH}. {_SET_START}")
        if steps > 1:
            raise not_monthly(f"{steps} of its steps fall in {month}")
    return months


def _ordinals(times: np.ndarray, units: str, calendar: str) -> list[int]:
    if match := _CALENDAR_STEPS.match(units):
        # Calendar months are meant, not UDUNITS' twelfths of a tropical year.
        elapsed = times.astype(float) * (12 if match[1].lower() == "year" else 1)
        return [int(match[2]) * 12 + int(match[3]) - 1 + int(step // 1) for step in elapsed + 0.01]
    if "since" in units:
        return [day.year * 12 + day.month - 1 for day in cftime.num2date(times, units, calendar)]
    return [_written_date(str(time)) for time in times]


def _written_date(text: str) -> int:
    """A date spelled 200501, 20050115.5 or 2005-01-15."""
    match = re.match(r"(\d{4})-?(0[1-9]|1[0-2])(-?[0-3]\d)?(?!\d)", text)
    if not match:
        raise ValueError(text)
    return int(match[1]) * 12 + int(match[2]) - 1


def _check_periods(bounds: np.ndarray, units: str, calendar: str) -> None:
    if match := _CALENDAR_STEPS.match(units):
        days = abs(np.diff(bounds)).ravel() * (365 if match[1].lower() == "year" else 30)
    else:
        dates = cftime.num2date(bounds, units, calendar)
        days = np.array([abs(end - start).total_seconds() / 86400 for start, end in dates])
    odd = days[(days > 0) & ((days < _MONTH_IN_DAYS[0]) | (days > _MONTH_IN_DAYS[1]))]
    if odd.size:
        raise not_monthly(f"its time bounds give a step of {odd[0]:g} days")
