"""Which of a source's files belong to a layer, and which to take where a month has several."""

from collections import defaultdict
from dataclasses import dataclass, field

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, month_range
from eo_fill.sources.file_formats import format_of
from eo_fill.sources.formats.raw import not_monthly
from eo_fill.sources.names import NeoName, name_dates, neo_name, without_dates
from eo_fill.sources.protocol import ListedFile
from eo_fill.sources.providers import neo_layers


class NothingOffered(EoFillError):
    """No file is the layer's. That is no fault in a folder emptied after an ingest."""


@dataclass(frozen=True)
class SourceFile:
    file: ListedFile
    neo: str | None = None
    month: Month | None = None
    """Known without opening the file only where a provider named it."""
    fidelity: tuple[int, ...] = ()
    passed_over: tuple[str, ...] = ()

    @property
    def likely_months(self) -> list[Month] | None:
        """What is missed if the file cannot be read, as far as its name tells."""
        if self.month:
            return [self.month]
        dates = name_dates(self.file.name)
        if len(dates) != 1:
            return None
        year, month = dates[0].year, dates[0].month
        return [month] if month else month_range(f"{year}-01", f"{year}-12")


@dataclass(frozen=True)
class Selection:
    offers: list[SourceFile]
    notes: list[str] = field(default_factory=list)


def select(files: list[ListedFile], config: SourceConfig) -> Selection:
    wanted = neo_layers.canonical(config.neo) if config.neo else None
    named = {file: name for file in files if (name := neo_name(file.name, wanted))}
    others = _data_files([file for file in files if file not in named], config)
    if not named or (others and config.variable):
        return Selection(_own_files(others, config, wanted))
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
    notes = [
        f"{len(unread)} file(s) such as {unread[0].location} were not read: {why}."
        for unread, why in ((shorter, "they are not monthly"), (others, "NEO did not name them"))
        if unread
    ]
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
        kind = format_of(file.name)
        dated = any(when.month for when in name_dates(file.name))
        if kind == "png":
            return dated and bool(config.neo or config.palette_range)
        return dated or kind != "csv"

    return [file for file in files if is_data(file)] or (files if len(files) == 1 else [])


def _own_files(files: list[ListedFile], config: SourceConfig, neo: str | None) -> list[SourceFile]:
    if not files:
        raise NothingOffered(
            "it has no NetCDF, Zarr or GeoTIFF file, no CSV with a month in its name, and no PNG "
            "that `neo` or `palette_range` explains. Correct `source`."
        )
    if neo and not neo_layers.find(neo) and any(format_of(file.name) != "csv" for file in files):
        raise EoFillError(
            f"no file is named after {neo}, nor is it a known dataset. Correct `neo`."
        )
    if config.start and len(files) > 1:
        raise EoFillError(f"`start` dates one file, but it has {len(files)}. Remove the key.")
    days: dict[tuple[str, Month | None], tuple[int, str]] = {}
    for file in files:
        dates = name_dates(file.name)
        if len(dates) == 1 and dates[0].day:
            series = without_dates(file.name), dates[0].month
            day, name = days.setdefault(series, (dates[0].day, file.name))
            if day != dates[0].day:
                raise not_monthly(f"{name} and {file.name} fall in one month")
    return [SourceFile(file, neo) for file in files]
