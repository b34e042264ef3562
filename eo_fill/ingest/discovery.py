"""Finding out which layers a folder holds, for `eo-fill init`."""

import glob
import re
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath

import numpy as np

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.meshes import grid_key
from eo_fill.core.months import Month
from eo_fill.core.periods import Period, joint_length
from eo_fill.sources import file_series
from eo_fill.sources.dating import UndatedError, periods_of
from eo_fill.sources.decode import StepFault, decode, each_contents, opener_of, reading
from eo_fill.sources.file_formats import FORMATS, format_of, plain_name
from eo_fill.sources.formats import rasters
from eo_fill.sources.formats.arrays_of_maps import data_variables, map_variables, series_variables
from eo_fill.sources.formats.contents import SERIES_GRID, Contents, ReadRequest
from eo_fill.sources.formats.coordinates import Coordinates
from eo_fill.sources.formats.variables import is_about_others
from eo_fill.sources.name_dates import has_month, without_dates
from eo_fill.sources.names import neo_name
from eo_fill.sources.protocol import ListedFile, Session
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.selection import select, with_sidecars
from eo_fill.sources.transports.local import LocalSource
from eo_fill.sources.unpacking import unpacked

_SMALL_FILE_BYTES = 50_000_000
_TILE = re.compile(r"h\d\dv\d\d|\d{10}-\d{10}")
_FEWEST_IN_A_SERIES = 4
"""So many undated files that differ only by a number are a series, and not static layers."""


@dataclass(frozen=True)
class Found:
    name: str
    """As the files have it, which may not do for a layer."""
    config: SourceConfig
    months: set[Month]
    description: str = ""
    problem: str | None = None
    """Why ingest would refuse it as it stands."""
    is_static: bool = False
    grid: str = ""

    @property
    def has_grid(self) -> bool:
        return self.grid != grid_key(SERIES_GRID)


@dataclass(frozen=True)
class Discovery:
    layers: list[Found]
    left_out: list[str]


def discover(source: str, base: Path, neo_only: bool = False) -> Discovery:
    """What is under `source`, a file or folder relative to `base`."""
    try:
        files = with_sidecars(LocalSource(SourceConfig(source=source), Session(base)).files())
    except EoFillError as error:
        raise EoFillError(
            f"{base / source} cannot be read. Give a folder of data files."
        ) from error
    named = {file: name for file in files if (name := neo_name(file.name))}
    datasets = sorted({name.id for name in named.values() if name.monthly})
    shorter = sorted({name.id for name in named.values() if not name.monthly})
    layers = [_neo_dataset(dataset, source, list(named), base) for dataset in datasets]
    left_out = [f"{dataset}: some or all of its files are not monthly." for dataset in shorter]
    if neo_only:
        return Discovery(layers, left_out)
    own = [file for file in files if file not in named]
    by_pattern = defaultdict(list)
    for file in own:
        by_pattern[_pattern(file, source)].append(file)
    found = []
    for pattern, members in by_pattern.items():
        try:
            found += _own_series(pattern, members, base, left_out)
        except EoFillError as error:
            left_out.append(f"{members[0].location}: {error}")
    return Discovery(layers + _merged(found, own, base) + _text_series(source, base, own), left_out)


def _pattern(file: ListedFile, source: str) -> str:
    """A glob for the file, and for those of other dates and tiles."""
    path = PurePosixPath(file.location)
    if path == PurePosixPath(source):
        return source
    inner = path.relative_to(source).parts
    is_by_folder = has_month(file.location) and not has_month(file.name)
    return str(PurePosixPath(glob.escape(source), *(_dated_glob(p, is_by_folder) for p in inner)))


def _dated_glob(name: str, is_by_folder: bool) -> str:
    plain = without_dates(_TILE.sub("\1", name))
    if is_by_folder:
        plain = re.sub(r"(?<![A-Za-z\d])\d{1,4}(?![A-Za-z\d])", "*", plain)
    fixed = re.split(r"[*\x01]+", plain)
    varying = re.fullmatch("(.+?)".join(map(re.escape, fixed)), name)
    if not varying:
        return glob.escape(name)
    # A digit starts the date, or "t_*" would take in the files of "t_max_*".
    wild = ["[0-9]*" if own[0].isdigit() else "*" for own in varying.groups()]
    return "".join(glob.escape(text) + own for text, own in zip(fixed, [*wild, ""], strict=True))


def _merged(found: list[Found], files: list[ListedFile], base: Path) -> list[Found]:
    """Series that only their names kept apart: those that continue each other, or are tiles."""
    alike = defaultdict(list)
    for layer in found:
        path = PurePosixPath(layer.config.source)
        kin = layer.config.variable or re.sub(r"\d+", "", plain_name(path.name))
        alike[path.parent, kin, layer.description, layer.is_static].append(layer)
    merged = []
    for first, *others in alike.values():
        sources = [layer.config.source for layer in (first, *others)]
        claims = [(month, layer.grid) for layer in (first, *others) for month in layer.months]
        pattern = _common_glob(sources)
        matched = [file for file in files if fnmatchcase(file.location, pattern)]
        is_exact = all(any(fnmatchcase(f.location, s) for s in sources) for f in matched)
        is_many = (
            first.is_static and len(others) + 1 >= _FEWEST_IN_A_SERIES and not first.config.variable
        )
        continues = not first.is_static and len(set(claims)) >= 0.9 * len(claims)
        if others and is_exact and (continues or is_many):
            config = first.config.model_copy(update={"source": pattern})
            name = first.name if config.variable else _stem(pattern)
            merged.append(_surveyed(name, first.description, config, matched, base))
        else:
            merged += [first, *others]
    return merged


def _common_glob(patterns: list[str]) -> str:
    tokens = [re.findall(r"\[[^\]]+\]|.", pattern) for pattern in patterns]

    def shared(lists: list[list[str]]) -> list[str]:
        return [
            own[0] for own in takewhile(lambda own: len({*own}) == 1, zip(*lists, strict=False))
        ]

    start = shared(tokens)
    end = shared([own[len(start) :][::-1] for own in tokens])[::-1]
    return re.sub(r"\*+", "*", f"{''.join(start)}*{''.join(end)}")


def _stem(pattern: str) -> str:
    """The words of a name that are the same in all its files, or else those of its folder."""
    *folders, name = PurePosixPath(pattern).parts
    plain = plain_name(name)
    stems = (plain.removesuffix(PurePosixPath(plain).suffix), *folders[::-1])
    words = (re.sub(r"\[0-9\]|\*", "", stem).strip("-_. ") for stem in stems)
    return next((word for word in words if re.search("[A-Za-z]", word)), "layer")


def _neo_dataset(dataset: str, source: str, files: list[ListedFile], base: Path) -> Found:
    config = SourceConfig(source=source, neo=dataset)
    offers = select(files, config).offers
    layer = neo_layers.find(dataset)
    months = {offer.month for offer in offers if offer.month}
    poorest = min(offers, key=lambda offer: offer.fidelity).file
    problem = _trial(base, ReadRequest(poorest.location, "", config, dataset))
    if not layer:
        return Found(dataset, config, months, "A NEO dataset of unknown units", problem)
    return Found(layer.name, config, months, f"{layer.long_name} ({layer.units})", problem)


def _own_series(
    source: str, files: list[ListedFile], base: Path, left_out: list[str]
) -> list[Found]:
    first, stem = files[0], _stem(source)
    if not format_of(first.name):
        raise EoFillError("its format is not known.")
    if format_of(first.name) in ("png", "csv") and not has_month(first.location):
        return []
    variables, others = _variables(base, first)
    if not variables and is_about_others(stem, "", []):
        raise EoFillError("it seems to give the quality or count of other data.")
    if others:
        left_out.append(
            f"{', '.join(others)} in {source}: quality, counts or errors of other data."
        )
    return [
        _surveyed(name or stem, about, SourceConfig(source=source, variable=name), files, base)
        for name, about in (variables or {None: ""}).items()
    ]


def _variables(base: Path, file: ListedFile) -> tuple[dict[str | None, str], list[str]]:
    """Those of data, with their descriptions, and the others. None if it has no named ones."""
    found: dict[str | None, str] = {}
    others: list[str] = []
    path = base / file.location
    with reading(path), unpacked(path, file.location) as members:
        for location, member in {without_dates(k): v for k, v in members.items()}.items():
            opener, has_variables = opener_of(member, location)
            if opener is rasters.read:
                with rasters.opened(member) as raster:
                    names = [*rasters.variables(raster)]
                if len(names) > 1 and all(names):
                    others += [name for name in names if is_about_others(name, "", names)]
                    found |= {name: "" for name in names if name not in others}
            elif has_variables:
                with opener(member) as container:
                    coordinates = Coordinates(container)
                    if not (every := map_variables(coordinates) or series_variables(coordinates)):
                        raise EoFillError("it has no variable on a grid that it describes.")
                    kept = data_variables(every)
                    others += container.labels([data for data in every if data not in kept])
                    for data, label in zip(kept, container.labels(kept), strict=True):
                        units = f" ({own})" if (own := data.attrs.text("units")) else ""
                        found[label] = (data.attrs.text("long_name", "title") or data.name) + units
    return found, others


def _surveyed(
    name: str, about: str, config: SourceConfig, files: list[ListedFile], base: Path
) -> Found:
    """Files that their names date are not opened, but for the first."""
    files = file_series.in_order(file_series.dated(files, config))
    requests = [ReadRequest(file.location, "", config, dated=file.dated) for file in files]
    periods, problem, grid = list[Period](), _trial(base, requests[0]), ""
    for request, file in zip(requests, files, strict=True):
        if grid and (own := file_series.named(file)) and own.likely_period.length < 2:
            periods.append(own.likely_period)
            continue
        path = base / file.location
        try:
            with reading(path):
                for inner, contents in each_contents(path, request):
                    grid = grid or grid_key(contents.grid)
                    periods += _observed(path, inner, contents)
        except UndatedError:
            is_tiles = all(_TILE.search(own.name) for own in files)
            static = _trial(base, replace(request, is_static=True))
            if (len(files) == 1 or is_tiles) and contents.timing.steps == 1:
                return Found(name, config, set(), about, static, is_static=True, grid=grid)
        except EoFillError as error:
            problem = problem or f"{file.name}: {error}"
    by_month = defaultdict(set)
    for period in set(periods):
        for month in period.months:
            by_month[month].add(period.within(month))
    months = {m for m, own in by_month.items() if joint_length(own) >= config.min_time_coverage}
    return Found(name, config, months, about, problem, grid=grid)


def _observed(path: Path, request: ReadRequest, contents: Contents) -> list[Period]:
    """A large file is taken to have data in all its steps, which spares reading it."""
    periods = periods_of(contents.timing, request)
    is_large = path.is_dir() or path.stat().st_size > _SMALL_FILE_BYTES

    def has_data(step: int) -> bool:
        stored = contents.read(step)
        return not (
            np.isnan(stored.numbers) | np.isin(stored.numbers, stored.declared.nodata)
        ).all()

    return [own for step, own in enumerate(periods) if own and (is_large or has_data(step))]


def _text_series(source: str, base: Path, files: list[ListedFile]) -> list[Found]:
    """Tables that prove to be monthly series. Any other text is taken for notes."""
    tables = [file.location for file in files if format_of(file.name) == "csv"]
    for path in sorted((base / source).glob("*")):
        if path.suffix.lower() in FORMATS["text"].endings:
            tables.append(str(PurePosixPath(source, path.name)))
    found = (
        _surveyed(_stem(own), "", SourceConfig(source=own), [ListedFile(own, own, None)], base)
        for own in tables
        if not has_month(own)
    )
    return [layer for layer in found if layer.months or "`variable`" in (layer.problem or "")]


def _trial(base: Path, request: ReadRequest) -> str | None:
    """Why a file's first map cannot be read, if it cannot."""
    try:
        with closing(decode(base / request.location, request)) as maps:
            if isinstance(first := next(maps, None), StepFault) and first.months:
                raise EoFillError(first.cause)
    except EoFillError as error:
        return f"{request.name}: {error}"
    return None
