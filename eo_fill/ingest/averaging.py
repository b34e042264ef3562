"""Days, weeks and other periods, averaged or summed into months on the source's own grid."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.meshes import AnyGrid
from eo_fill.core.months import Month, ordinal
from eo_fill.core.periods import Period, joint_length
from eo_fill.ingest.compatibility import check_same_series, dispute, scale_fault
from eo_fill.sources.physical import Description, Map

_ROUNDING = 1e-6
_CACHED_CELLS = 100_000


@dataclass(frozen=True)
class _Seen:
    location: str
    period: Period
    low: float
    high: float


@dataclass
class MonthSum:
    """One month on one grid, while its maps come in."""

    month: Month
    grid: AnyGrid
    described: Description
    is_sum: bool
    seen: list[_Seen] = field(default_factory=list)
    fault: str | None = None
    _last: Map | None = None
    """Not yet added, since a month that is one map keeps it as it is."""
    _sums: np.ndarray | None = None

    def add(self, location: str, new: Map) -> None:
        twin = next((own for own in self.seen if own.period == new.period), None)
        try:
            if self.seen:
                check_same_series(new.described, self.described, self.seen[0].location)
            if twin:
                new = self._merged(new, twin, location)
        except EoFillError as error:
            self.fault = self.fault or f"with {location}: {error}"
            return
        if not twin:
            self._add_last()
            self.seen.append(_Seen(location, new.period, new.low, new.high))
        self._last = new

    def _merged(self, new: Map, twin: _Seen, location: str) -> Map:
        """Two maps of one period may each have cells that the other lacks, but must not differ."""
        last = self._last
        if not last or last.period != new.period or (abs(last.values - new.values) > 0).any():
            raise EoFillError(dispute(twin.location, new.period, is_one=location == twin.location))
        return replace(new, values=np.fmax(last.values, new.values))

    def _add_last(self) -> None:
        if (last := self._last) is None:
            return
        if self._sums is None:
            self._sums = np.zeros((2, *last.values.shape), np.float32)
        inside = last.period.within(self.month)
        share = np.float32(inside.length)
        # An amount is shared among its days, and its rate is what is averaged.
        factor = np.float32(inside.days / last.period.days) if self.is_sum else share
        step = _CACHED_CELLS // last.values.shape[1] + 1
        for start in range(0, len(last.values), step):
            values, (total, weight) = last.values[start:][:step], self._sums[:, start:][:, :step]
            # fmax and fmin pass over NaN, and are quicker than a choice by cell.
            total += (np.fmax(values, 0) + np.fmin(values, 0)) * factor
            weight += (values == values) * share

    @property
    def time_share(self) -> float:
        return round(joint_length(own.period.within(self.month) for own in self.seen), 6)

    @property
    def reaches_end(self) -> bool:
        return max(own.period.end for own in self.seen) >= ordinal(self.month) + 1

    def change_of_units(self) -> str | None:
        ordered = sorted((own for own in self.seen if own.low == own.low), key=lambda own: own.high)
        for odd, others in ((ordered[:1], ordered[1:]), (ordered[-1:], ordered[:-1])):
            if fault := scale_fault(odd, others, year=366):
                return f"in {odd[0].location}, {fault}. Correct it, or set `valid_range`."
        return None

    def values(self, least_share: float) -> np.ndarray:
        """A sum is scaled up for the days that a cell lacks, if it has `least_share` of them."""
        assert self._last
        if len(self.seen) == 1 and (
            not self.is_sum or self._last.period == Period.of_month(self.month)
        ):
            return self._last.values
        self._add_last()
        assert self._sums is not None
        total, weight = self._sums
        np.putmask(weight, weight <= max(self.is_sum * least_share - _ROUNDING, 0), np.nan)
        mean = np.divide(total, weight, out=total)
        if self.is_sum:
            return mean
        lows, highs = zip(*((own.low, own.high) for own in self.seen), strict=True)
        # Rounding must not carry a mean past its extremes, such as 100%.
        return mean.clip(np.fmin.reduce(lows), np.fmax.reduce(highs), out=mean)


def by_month(
    maps: Iterable[tuple[str, Map]], is_sum: bool, only: Month | None
) -> Iterator[list[MonthSum]]:
    """From locations and their maps, in order of time. Each month comes as soon as it is past."""
    pending: dict[Month, dict[AnyGrid, MonthSum]] = {}
    for location, new in maps:
        for month in sorted(m for m in pending if ordinal(m) + 1 <= new.period.start):
            yield list(pending.pop(month).values())
        for month in [only] if only else new.period.months:
            sums = pending.setdefault(month, {})
            sums.setdefault(new.grid, MonthSum(month, new.grid, new.described, is_sum))
            sums[new.grid].add(location, new)
    for month in sorted(pending):
        yield list(pending.pop(month).values())
