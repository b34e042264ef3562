"""Stretches of time, counted in months so that they mean the same in every calendar."""

import calendar
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from eo_fill.core.months import Month, from_ordinal, ordinal

DAY = timedelta(1)
_NEARLY = 2 / 28
"""An end within two days of a month's is that month's: providers count days in several ways."""

Moment = Any
"""A datetime, or one of cftime's in another calendar."""


def position(moment: Moment) -> float:
    """The ordinal of its month, and the share of that month which has passed."""
    days = getattr(moment, "daysinmonth", 0) or calendar.monthrange(moment.year, moment.month)[1]
    passed = moment.day - 1 + (moment.hour + (moment.minute + moment.second / 60) / 60) / 24
    return moment.year * 12 + moment.month - 1 + passed / days


def moment_at(place: float) -> datetime:
    year, month = divmod(math.floor(place), 12)
    seconds = round(place % 1 * calendar.monthrange(year, month + 1)[1] * 86400)
    return datetime(year, month + 1, 1) + timedelta(seconds=seconds)


def midnight(moment: Moment) -> Moment:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


@dataclass(frozen=True, order=True)
class Period:
    """From one `position` up to another."""

    start: float
    end: float

    @classmethod
    def of_month(cls, month: Month) -> Period:
        return cls(ordinal(month), ordinal(month) + 1)

    @classmethod
    def around(cls, moment: Moment) -> Period:
        """The month that a moment falls in."""
        return cls(start := math.floor(position(moment)), start + 1)

    @classmethod
    def between(cls, first: Moment, last: Moment) -> Period:
        start, end = ends = position(first), position(last)
        is_months = round(end) > round(start) and all(abs(e - round(e)) <= _NEARLY for e in ends)
        return cls(round(start), round(end)) if is_months else cls(start, end)

    @classmethod
    def spanning(cls, periods: Iterable[Period]) -> Period:
        starts, ends = zip(*((period.start, period.end) for period in periods), strict=True)
        return cls(min(starts), max(ends))

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def days(self) -> float:
        return (moment_at(self.end) - moment_at(self.start)) / DAY

    @property
    def is_whole_months(self) -> bool:
        return self.start % 1 == self.end % 1 == 0

    @property
    def month(self) -> Month:
        """The one at its middle."""
        return from_ordinal(math.floor((self.start + self.end) / 2))

    @property
    def months(self) -> list[Month]:
        return [from_ordinal(n) for n in range(math.floor(self.start), math.ceil(self.end))]

    def within(self, month: Month) -> Period:
        return Period(max(self.start, ordinal(month)), min(self.end, ordinal(month) + 1))

    def meets(self, other: Period) -> bool:
        return self.start < other.end and other.start < self.end

    def __str__(self) -> str:
        if self.is_whole_months:
            return " to ".join(dict.fromkeys([self.months[0], self.months[-1]]))
        ends = moment_at(self.start), moment_at(self.end) - timedelta(seconds=1)
        return " to ".join(dict.fromkeys(f"{end:%Y-%m-%d}" for end in ends))


def joint_length(periods: Iterable[Period]) -> float:
    """In months, with overlaps counted once."""
    total, reached = 0.0, -math.inf
    for period in sorted(periods):
        total += max(period.end - max(period.start, reached), 0)
        reached = max(reached, period.end)
    return total
