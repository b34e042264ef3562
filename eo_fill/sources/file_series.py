"""A source's files as a series: the time of each, and which must be read together."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month
from eo_fill.core.periods import DAY, Period, moment_at, position
from eo_fill.sources.dating import LONGEST, SHORTEST_MONTH, lengths, longer_step, usual_spacing
from eo_fill.sources.name_dates import Named, in_path, of_folder, without_dates
from eo_fill.sources.protocol import ListedFile

Stack = tuple[ListedFile, ...]
"""The files of one place, in order of time."""

_TILE = re.compile(r"(?<![a-z\d])h([0-2]\d|3[0-5])v(0\d|1[0-7])(?!\d)", re.IGNORECASE)


def modis_tile(name: str) -> tuple[int, int] | None:
    match = _TILE.search(name)
    return (int(match[1]), int(match[2])) if match else None


def named(file: ListedFile) -> Named | None:
    return file.dated if isinstance(file.dated, Named) else None


def in_order(files: Iterable[ListedFile]) -> list[ListedFile]:
    def key(file: ListedFile) -> tuple[float, str]:
        return position(own.start) if (own := named(file)) else 0, file.location

    return sorted(files, key=key)


def dated(
    files: Sequence[ListedFile],
    keys: SourceConfig,
    look_inside: Callable[[list[ListedFile]], list[ListedFile]] = list,
) -> list[ListedFile]:
    """By their names or, where those do not tell them apart, by what `look_inside` finds."""
    is_filed = len({PurePosixPath(file.location).parent for file in files}) > 1
    files = [file if file.dated else _by_name(file, keys, is_filed) for file in files]
    years: dict[Named, list[ListedFile]] = defaultdict(list)
    for file in files:
        if (own := named(file)) and own.precision == "year" and not own.last:
            years[own].append(file)
    unclear = [file for file in files if not named(file) and not file.dated]
    unclear += [file for same in years.values() if len(same) > 1 for file in same]
    found = {file: file for file in look_inside(unclear)} if len(files) > 1 and unclear else {}
    return _with_lengths([found.get(file, file) for file in files], keys)


def _by_name(file: ListedFile, keys: SourceConfig, is_filed: bool) -> ListedFile:
    try:
        own = in_path(file.location, keys.date_pattern)
    except EoFillError as error:
        # A file with dates of its own needs none in its name.
        return replace(file, dated=error if keys.date_pattern else None)
    folder = of_folder(PurePosixPath(file.location).parent.name) if is_filed else None
    if (
        own
        and folder
        and not keys.date_pattern
        and not folder.likely_period.meets(own.likely_period)
    ):
        cause = (
            f"its name says {own.period}, and its folder {folder.period}. Move it or, if the name "
            "alone is right, set `date_pattern` to its form."
        )
        return replace(file, dated=EoFillError(cause))
    return replace(file, dated=own)


def _with_lengths(files: list[ListedFile], keys: SourceConfig) -> list[ListedFile]:
    """A name with one day stands for as long as the series' spacing shows."""
    dates = {own for file in files if (own := named(file))}
    days = sorted({own.start for own in dates if own.is_one_day})
    usual = (
        keys.period_days * DAY if keys.period_days else usual_spacing(days) if days[1:] else None
    )
    is_short = keys.period != "month" and (keys.period or (usual and usual < SHORTEST_MONTH * DAY))
    length = lengths(days, usual) if usual and is_short else {}
    step = 0 if keys.period or is_short else longer_step(days)
    latest, settled = max((own.start for own in dates), default=None), {}
    for own in dates:
        settled[own] = new = replace(own, is_followed=own.start != latest)
        if own.is_one_day and length:
            settled[own] = replace(new, days=length[own.start] / DAY)
        elif own.is_one_day and step:
            settled[own] = replace(new, last=moment_at(int(position(own.start)) + step) - DAY)
    return [replace(file, dated=settled[own]) if (own := named(file)) else file for file in files]


def newest(files: Sequence[ListedFile]) -> list[ListedFile]:
    """Of files whose names differ only in the stamp of their making, the last."""
    latest: dict[object, ListedFile] = {}
    for file in sorted(files, key=lambda file: file.name):
        is_by_name = named(file) and not file.place
        latest[
            (without_dates(file.location), len(file.name), file.dated) if is_by_name else file
        ] = file
    return in_order(latest.values())


def is_sub_monthly(files: Sequence[ListedFile]) -> bool:
    periods = {own.likely_period for file in files if (own := named(file))}
    is_short = all(period.length <= LONGEST for period in periods)
    return len(files) > 1 and is_short and not all(period.is_whole_months for period in periods)


def by_month(files: Sequence[ListedFile]) -> dict[Month, list[ListedFile]]:
    """The files that may bear on each."""
    months: dict[Named, list[Month]] = {}
    groups: dict[Month, list[ListedFile]] = defaultdict(list)
    for file in files:
        if (own := named(file)) and own not in months:
            months[own] = own.likely_period.months
        for month in months[own] if own else ():
            groups[month].append(file)
    for file in files:
        # The day in a name may be the middle or the last of those that the file covers.
        if (own := named(file)) and (own.days or 0) > 1 and not own.counts_days:
            earlier = Period.around(own.start - (own.days or 0) * DAY).month
            if earlier in groups and earlier not in months[own]:
                groups[earlier].append(file)
    return dict(sorted(groups.items()))


def sharing_months(files: Sequence[ListedFile]) -> list[list[ListedFile]]:
    """Sets of files that are parts of the same months, in time or in space. Most stand alone."""
    sets = {file: [file] for file in files}
    for month, sharing in by_month(files).items():
        shares = [own.likely_period.within(month).length for f in sharing if (own := named(f))]
        places = {file.place or file.location for file in sharing}
        if len(places) > 1 or min(shares) < 1:
            joined = list({file: None for other in sharing for file in sets[other]})
            sets |= dict.fromkeys(joined, joined)
    return [in_order(own) for own in {id(own): own for own in sets.values()}.values()]


def stacks(files: Sequence[ListedFile]) -> tuple[Stack, ...]:
    """Files are tiles where several have each time."""
    times = Counter(file.dated for file in files)
    has_tiles = min(times.values()) > 1 or 2 * len(times) <= len(files)
    by_place: dict[str, list[ListedFile]] = defaultdict(list)
    for file in in_order(files):
        series = without_dates(file.location) if has_tiles and not file.place else ""
        by_place[file.place or str(modis_tile(file.name) or series)].append(file)
    return tuple(map(tuple, by_place.values()))
