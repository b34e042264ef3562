"""Each map's period, settled from all that its file, its name and the project file say."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from math import floor, gcd

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import ALWAYS, ordinal
from eo_fill.core.periods import DAY, Moment, Period, midnight, position
from eo_fill.sources.formats.contents import FIRST_MONTH, LAST_MONTH, ReadRequest, Timing
from eo_fill.sources.name_dates import SET_PATTERN, Named
from eo_fill.sources.names import neo_name

SET_START = 'If its maps are consecutive months, set `start` to the first: start = "2005-01".'
LONGEST = 1.5
"""The months that one map may last. GRACE's solutions reach 35 days."""
SHORTEST_MONTH = 25
"""Days between stamps, from which they are taken for months."""

SET_PERIOD = 'If each map is the month of its date, set period = "month".'
_CLIMATOLOGY = re.compile(r"(?<![a-z])(clim(atology)?|normals?|ltm)(?![a-z])")
_LONGER = re.compile(r"(?<![a-z])(annual|yearly|yr|seasonal|djf|mam|jja)(?![a-z])")
_LENGTHS = {r"daily": 1, r"pentad": 5, r"weekly": 7, r"(?<![\d.])([1-9]|1\d)[-_ ]?day": 0}


class UndatedError(EoFillError):
    """Nothing gives its time, so it may be a static layer."""


def not_monthly(evidence: str, advice: str = "") -> EoFillError:
    return EoFillError(
        f"it is not monthly data: {evidence}. Leave it out of `source`. {advice}".strip()
    )


def periods_of(timing: Timing, request: ReadRequest) -> list[Period | None]:
    """One for each step; None for a step without a time."""
    keys, steps = request.keys, timing.steps
    if request.is_static and steps > 1:
        raise EoFillError(
            f"it has {steps} maps, and a static layer has one. Save that one in a file of its own, "
            'or give the layer role = "input".'
        )
    if first := ALWAYS if request.is_static else keys.start:
        return [Period(start := ordinal(first) + step, start + 1) for step in range(steps)]
    if not steps:
        return []
    if timing.fault:
        raise EoFillError(f"{timing.fault}. {SET_START}")
    if timing.is_climatology:
        raise not_monthly("it is a climatology, in which each map is a mean over years")
    if (neo := neo_name(request.name, request.neo)) and steps == 1:
        return [Period.of_month(neo.month)]
    for stamp in (stamp for stamp in timing.stamps if stamp is not None):
        if not ordinal(FIRST_MONTH) <= position(stamp) < ordinal(LAST_MONTH) + 1:
            raise EoFillError(
                f"{stamp.year:04d}-{stamp.month:02d} is outside {FIRST_MONTH} to {LAST_MONTH}, "
                f"as in a climatology. {SET_START}"
            )
    if not timing.stamps:
        return [*_without_axis(timing, request)]
    dated = [step for step, stamp in enumerate(timing.stamps) if stamp is not None]
    stamps, named = [timing.stamps[step] for step in dated], _named_if_clear(request)
    if timing.bounds and not keys.period:
        periods = _from_bounds(stamps, [timing.bounds[step] for step in dated])
    elif _are_end_stamps(stamps, named):
        periods = [Period(position(stamp) - 1, position(stamp)) for stamp in stamps]
    elif len(stamps) > 1 or keys.period:
        periods = _from_spacing(stamps, named, keys)
    else:
        periods = [_of_one_map(stamps[0], timing.covered, named, request)]
    _check_name(Period.spanning(periods), named)
    by_step = dict(zip(dated, periods, strict=True))
    return [by_step.get(step) for step in range(steps)]


def usual_spacing(moments: Sequence[Moment]) -> timedelta:
    """Of distinct moments in order: the commonest, and the shortest of those."""
    spacings = sorted(later - earlier for earlier, later in pairwise(moments))
    if not spacings:
        return DAY
    if spacings[(len(spacings) - 1) // 2] >= SHORTEST_MONTH * DAY:
        return spacings[(len(spacings) - 1) // 2]
    return Counter(spacings).most_common(1)[0][0]


def longer_step(moments: Sequence[Moment]) -> int:
    """The months between steps that are years or seasons; 0 for any others."""
    months = sorted({floor(position(moment)) for moment in moments})
    step = gcd(*(later - earlier for earlier, later in pairwise(months)))
    return step if step % 12 == 0 or (step >= 3 and len(months) > 2) else 0


def lengths(moments: Sequence[Moment], usual: timedelta) -> dict[Moment, timedelta]:
    """Each lasts until the next, as thirds of months do, unless one is lacking between them."""
    spacings = {earlier: later - earlier for earlier, later in pairwise(moments)}
    return {
        moment: own if (own := spacings.get(moment, usual)) < 1.5 * usual else usual
        for moment in moments
    }


def _named_if_clear(request: ReadRequest) -> Named | None:
    """A file with its own dates needs none in its name."""
    try:
        return request.named
    except EoFillError:
        if request.keys.date_pattern or request.dated:
            raise
        return None


def _from_bounds(stamps: list[Moment], bounds: list[tuple[Moment, Moment]]) -> list[Period]:
    for stamp, (start, end) in zip(stamps, bounds, strict=True):
        if not start - 2 * DAY <= stamp <= end + 2 * DAY:
            raise EoFillError(
                f"its step of {Period.around(stamp)} has the time bounds "
                f"{Period.between(start, end)}. {SET_PERIOD} {SET_START}"
            )
    periods = [Period.between(*ends) for ends in bounds]
    halved = (
        position(stamp) % 1 == 0 and 0.4 < position(stamp) - period.start < 0.6
        for stamp, period in zip(stamps, periods, strict=True)
    )
    if len(stamps) > 2 and all(halved):
        raise EoFillError(
            f"its steps start each month, but its time bounds run from mid-month. {SET_PERIOD}"
        )
    return periods


def _are_end_stamps(stamps: list[Moment], named: Named | None) -> bool:
    """Some models stamp a month's mean with the instant at which the next month starts."""
    if not named or not named.period.is_whole_months:
        return False
    ends = range(int(named.period.start) + 1, int(named.period.end) + 1)
    return sorted(map(position, stamps)) == list(ends)


def _from_spacing(stamps: list[Moment], named: Named | None, keys: SourceConfig) -> list[Period]:
    days = sorted({midnight(stamp) for stamp in stamps})
    is_a_day_a_month = len(days) == len({*map(Period.around, days)})
    if len(days) == 1:  # the Climate Data Store stamps some of a month's fields at 06:00
        is_a_day_a_month = len(stamps) <= 2 and not (named and named.days)
    elif len(days) == 2:
        is_a_day_a_month &= days[1] - days[0] > 16 * DAY
    if keys.period == "month" or (is_a_day_a_month and not keys.period):
        if not keys.period and (step := longer_step(days)):
            raise not_monthly(f"its steps are {step} months apart", SET_PERIOD)
        return [Period.around(stamp) for stamp in stamps]
    is_sub_daily = len(days) < len(set(stamps)) and not keys.period
    starts = stamps if is_sub_daily else list(map(midnight, stamps))
    moments = sorted(set(starts))
    usual = keys.period_days * DAY if keys.period_days else usual_spacing(moments)
    if usual >= SHORTEST_MONTH * DAY and not keys.period:
        # Months with two steps, as in GRACE's record, are centred on them.
        count = Counter(map(Period.around, moments))
        return [
            month if count[month := Period.around(own)] == 1 else _centred(own, usual)
            for own in starts
        ]
    length = lengths(moments, usual)
    return [Period.between(start, start + length[start]) for start in starts]


def _centred(moment: Moment, length: timedelta) -> Period:
    return Period.between(moment - length / 2, moment + length / 2)


def _without_axis(timing: Timing, request: ReadRequest) -> list[Period]:
    named = request.named if not timing.covered else _named_if_clear(request)
    steps, name = timing.steps, request.name.lower()
    if steps <= 12 and not request.keys.period and _CLIMATOLOGY.search(name):
        raise not_monthly("its name says that it is a climatology", SET_PERIOD)
    if steps == 1 and (timing.covered or (named and (named.precision != "year" or named.last))):
        period = _of_one_map(None, timing.covered, named, request)
        _check_name(period, named)
        return [period]
    if named and not named.is_one_day and steps > 1:
        whole, days = named.period, request.keys.period_days or 1
        if whole.is_whole_months and whole.length == steps and not request.keys.period_days:
            return [Period.of_month(month) for month in whole.months]
        if -(-round(whole.days) // days) == steps:
            starts = [named.start + step * days * DAY for step in range(steps)]
            return [
                Period(position(at), min(position(at + days * DAY), whole.end)) for at in starts
            ]
    raise UndatedError(
        f"neither it nor its name gives the month of its {steps} map(s). {SET_START} If its name "
        f"has the date: {SET_PATTERN[0].lower()}{SET_PATTERN[1:]}"
    )


def _of_one_map(
    stamp: Moment | None, covered: Period | None, named: Named | None, request: ReadRequest
) -> Period:
    """One step alone shows no spacing, so its attributes, its name and its series must tell."""
    keys, name = request.keys, request.name.lower()
    if keys.period and named and named.precision != "year":
        days = keys.period_days and (named.days or keys.period_days)
        start = named.start
        return Period.between(start, start + days * DAY) if days else Period.around(start)
    if named and named.precision != "year" and (named.last or named.days == 1):
        about = stamp and Period(position(stamp - DAY), position(stamp + DAY))
        for own in filter(None, (covered, about)):
            _check_name(own, named)
        if named.period.length <= LONGEST or not (stamp or covered):
            return named.period
    if covered:
        if stamp and not covered.start - 0.07 <= position(stamp) <= covered.end + 0.07:
            raise EoFillError(
                f"its time is in {Period.around(stamp)}, but its attributes say that it covers "
                f"{covered}. {SET_PERIOD}"
            )
        is_cut_out = stamp and named and named.likely_period == Period.around(stamp)
        if not (is_cut_out and covered.length > 12):  # from a longer file, with its attributes
            return covered
    if word := _LONGER.search(name):
        raise not_monthly(f"its name says {word[0]!r}", SET_PERIOD)
    if stamp is None:
        assert named
        if named.precision != "day" or named.last:
            return named.period
    elif named and named.period.length > LONGEST:
        _check_lone_step(stamp, named)
    day: Moment = midnight(stamp) if stamp else named and named.start
    if days := (named and named.days) or _length_in(name):
        return Period.between(day, day + days * DAY)
    if not stamp and named and named.counts_days and named.start.day != 1:
        raise EoFillError(
            f"its name gives the day {named.period}, and nothing gives its length. "
            'Set `period`, as in period = "8 days".'
        )
    return Period.around(day)


def _length_in(name: str) -> int | None:
    found = ((re.search(pattern, name), days) for pattern, days in _LENGTHS.items())
    own = next((days or int(match[1]) for match, days in found if match), None)
    return None if re.search(r"month|(?<![a-z])mo?n?(?![a-z])", name) else own


def _check_lone_step(stamp: Moment, named: Named) -> None:
    """A file for a year has one month only where the record starts or ends."""
    if not Period.around(stamp).meets(named.period):
        return
    starts_record = stamp.month == 12 and stamp.day < 28
    is_mid_year = 5.9 < position(stamp) % 12 < 6.1
    if named.last or is_mid_year or (named.is_followed and not starts_record):
        raise not_monthly(f"it has one map for {named.period}", SET_PERIOD)


def _check_name(own: Period, named: Named | None) -> None:
    """A year alone may be a version, and a day long after the data that of the file's making."""
    if not named or named.precision == "year" or named.likely_period.meets(own):
        return
    is_series = own.length > LONGEST and not (named.last or named.days)
    is_making = named.is_one_day and named.period.start > own.end + 1
    if not (is_series or is_making):
        raise EoFillError(
            f"its name says {named.period}, but it says itself that it is of {own}. Correct the "
            'name or, if it holds no date of the data, set date_pattern = "*".'
        )
