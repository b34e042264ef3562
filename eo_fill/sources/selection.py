"""Which of a source's files belong to a layer, and which to take where a month has several."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, describe_months, is_recent, ordinal
from eo_fill.sources import file_series
from eo_fill.sources.file_formats import SIDECARS, format_of
from eo_fill.sources.name_dates import has_month
from eo_fill.sources.names import NeoName, neo_name
from eo_fill.sources.protocol import ListedFile
from eo_fill.sources.providers import neo_layers


class NothingOffered(EoFillError):
    """No file is the layer's. That is no fault in a folder emptied after an ingest."""


@dataclass(frozen=True)
class SourceFile:
    """What is read at one go: a file, or several that are parts of the same months."""

    file: ListedFile
    """For several, it has a location and a stamp that stand for them all."""
    neo: str | None = None
    month: Month | None = None
    """The only one that is taken from it, where that is known without opening it."""
    fidelity: tuple[int, ...] = ()
    passed_over: tuple[str, ...] = ()
    parts: tuple[file_series.Stack, ...] = field(default=(), compare=False)

    @property
    def stacks(self) -> tuple[file_series.Stack, ...]:
        return self.parts or ((self.file,),)

    @property
    def files(self) -> list[ListedFile]:
        return [file for stack in self.stacks for file in stack]

    def likely_months(self, file: ListedFile | None = None) -> list[Month] | None:
        """What is missed if it, or this file of it, cannot be read."""
        if self.month:
            return [self.month]
        dates = [file_series.named(own) for own in ([file] if file else self.files)]
        months = {month for own in dates if own for month in own.likely_period.months}
        return sorted(months) if all(dates) else None


@dataclass(frozen=True)
class Selection:
    offers: list[SourceFile]
    notes: list[str] = field(default_factory=list)


def joint_stamp(stamps: Sequence[str | None]) -> str | None:
    return stamps[0] if len(stamps) == 1 else digest_of(stamps) if all(stamps) else None


def passed_over(files: Sequence[ListedFile], why: str) -> list[str]:
    return [
        f"{len(files)} file(s) such as {one.location} were not read: {why}." for one in files[:1]
    ]


def with_sidecars(files: list[ListedFile]) -> list[ListedFile]:
    sidecars = {file.location: file for file in files if file.name.endswith(SIDECARS)}
    joined = []
    for file in (file for file in files if file.location not in sidecars):
        own = [sidecars[key] for end in SIDECARS if (key := file.location + end) in sidecars]
        stamp = joint_stamp([one.stamp for one in (file, *own)])
        joined.append(replace(file, stamp=stamp, sidecars=tuple(own)) if own else file)
    return joined


def select(
    files: list[ListedFile],
    config: SourceConfig,
    look_inside: Callable[[list[ListedFile]], list[ListedFile]] = list,
) -> Selection:
    wanted, files = neo_layers.canonical(config.neo) if config.neo else None, with_sidecars(files)
    unknown = [file for file in files if not format_of(file.name) and len(files) > 1]
    notes = passed_over(unknown, "their format is not known")
    files = [file for file in files if format_of(file.name) or len(files) == 1]
    named = {file: name for file in files if (name := neo_name(file.name, wanted))}
    others = _data_files(rest := [file for file in files if file not in named], config)
    if not named or (others and config.variable):
        notes += passed_over([*named], "they are NEO's, which have no `variable`")
        notes += passed_over(
            sorted({*rest} - {*others}, key=str), "they seem to be previews or tables"
        )
        _check_own_files(others, config, wanted, notes)
        own_files = _own_series(file_series.dated(others, config, look_inside), wanted)
        return Selection(own_files.offers, notes + own_files.notes)
    found = sorted({name.id for name in named.values() if name.monthly})
    shorter = [file for file, name in named.items() if not name.monthly]
    if not wanted and len(found) > 1:
        raise EoFillError(f"it holds several NEO datasets. Set `neo`: {', '.join(found)}.")
    if not found:
        raise NothingOffered(
            f"{shorter[0].name} is daily, 8-day or 16-day data, not a month. "
            "Point `source` at a monthly dataset."
        )
    if (dataset := wanted or found[0]) not in found:
        raise NothingOffered(
            f"it has no monthly file of {dataset}. Correct `source`, or set `neo` to a dataset "
            f"that it has: {', '.join(found)}."
        )
    own = {file: name for file, name in named.items() if name.monthly and name.id == dataset}
    notes += passed_over(shorter, "they are not monthly")
    notes += passed_over(others, "NEO did not name them")
    offers = _most_faithful(own, config)
    if doubled := [offer for offer in offers if offer.passed_over]:
        notes.append(
            f"{len(doubled)} month(s) of {dataset} have several files, and the most faithful is "
            f"used, such as {doubled[0].file.location} before {doubled[0].passed_over[0]}."
        )
    return Selection(offers, notes)


def _most_faithful(files: dict[ListedFile, NeoName], config: SourceConfig) -> list[SourceFile]:
    def fidelity(file: ListedFile) -> tuple[int, ...]:
        name = files[file]
        layer = neo_layers.find(name.id)
        convertible = config.palette_range or (layer and layer.colour_bar.confirmed)
        return (int(not name.holds_indices or bool(convertible)), *name.fidelity)

    by_month: dict[Month, list[ListedFile]] = defaultdict(list)
    # Among equals, the last name has the current id or the latest production stamp.
    for file in sorted(files, key=lambda file: (fidelity(file), file.name.upper()), reverse=True):
        by_month[files[file].month].append(file)
    return [
        SourceFile(
            best, files[best].id, month, fidelity(best), tuple(file.location for file in rest)
        )
        for month, (best, *rest) in sorted(by_month.items())
    ]


def _data_files(files: list[ListedFile], config: SourceConfig) -> list[ListedFile]:
    """`files`, less the previews and tables that often lie beside data."""

    def is_data(file: ListedFile) -> bool:
        if (kind := format_of(file.name)) not in ("png", "csv"):
            return True
        dated = bool(config.date_pattern) or has_month(file.location)
        return dated and bool(kind == "csv" or config.neo or config.palette_range)

    return [file for file in files if is_data(file)] or (files if len(files) == 1 else [])


def _check_own_files(
    files: list[ListedFile], config: SourceConfig, neo: str | None, notes: list[str]
) -> None:
    if not files:
        raise NothingOffered(
            "it has no NetCDF, Zarr, HDF, GRIB or GeoTIFF file, no CSV with a month in its name, "
            "and no PNG that `neo` or `palette_range` explains. Correct `source`."
            + "".join(f" {note}" for note in notes)
        )
    if neo and not neo_layers.find(neo) and any(format_of(file.name) != "csv" for file in files):
        raise EoFillError(
            f"no file is named after {neo}, nor is it a known dataset. Correct `neo`."
        )
    if config.start and len(files) > 1:
        raise EoFillError(f"`start` dates one file, but it has {len(files)}. Remove the key.")


def _own_series(files: list[ListedFile], neo: str | None) -> Selection:
    kept = file_series.newest(files)
    notes = passed_over(sorted({*files} - {*kept}, key=str), "a later file replaces each")
    if not file_series.is_sub_monthly(kept):
        return Selection([_joined(own, neo) for own in file_series.sharing_months(kept)], notes)
    monthly = by_month(kept, neo)
    undated = [SourceFile(file, neo) for file in kept if not file_series.named(file)]
    return Selection(monthly.offers + undated, notes + monthly.notes)


def by_month(files: list[ListedFile], neo: str | None = None) -> Selection:
    """An offer for each month, but for one whose last days are still to come."""
    groups, dates = file_series.by_month(files), filter(None, map(file_series.named, files))
    reached = max((own.likely_period.end for own in set(dates)), default=0)
    waiting = [month for month in groups if reached < ordinal(month) + 1 and is_recent(month)]
    offers = [_joined(own, neo, month) for month, own in groups.items() if month not in waiting]
    return Selection(offers, [still_filling(waiting)] if waiting else [])


def still_filling(months: Iterable[Month]) -> str:
    return f"{describe_months(months)} is still filling up, and waits for its last days."


def _joined(files: list[ListedFile], neo: str | None, month: Month | None = None) -> SourceFile:
    first, *more = files
    own = file_series.named(first)
    if not more and not (month and own and own.likely_period.months != [month]):
        return SourceFile(first, neo, month, (1,) if month else ())
    location = (
        first.location + f" and {len(more)} more" * bool(more) + f", for {month}" * bool(month)
    )
    stamp = (
        digest_of([(f.location, f.stamp) for f in files]) if all(f.stamp for f in files) else None
    )
    # With fewer files than before, some were cleared away, and the archive's month is the better.
    fidelity = (len(files),) if month else ()
    return SourceFile(
        ListedFile(first.name, location, stamp), neo, month, fidelity, (), file_series.stacks(files)
    )
