"""Finding out which layers a folder holds, for `eo-fill init`."""

import glob
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month
from eo_fill.sources.decode import decode, reading
from eo_fill.sources.file_formats import format_of
from eo_fill.sources.formats import netcdf
from eo_fill.sources.formats.raw import ReadRequest
from eo_fill.sources.names import neo_name, without_dates
from eo_fill.sources.protocol import ListedFile, Session
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.selection import SourceFile, select
from eo_fill.sources.transports.local import LocalSource

_SMALL_FILE_BYTES = 50_000_000


@dataclass(frozen=True)
class Found:
    name: str
    """As the files have it, which may not do for a layer."""
    config: SourceConfig
    months: set[Month]
    description: str = ""
    problem: str | None = None
    """Why ingest would refuse it as it stands."""


@dataclass(frozen=True)
class Discovery:
    layers: list[Found]
    left_out: list[str]


def discover(source: str, base: Path, neo_only: bool = False) -> Discovery:
    """What is under `source`, a file or folder relative to `base`."""
    try:
        files = LocalSource(SourceConfig(source=source), Session(base)).files()
    except EoFillError as error:
        raise EoFillError(
            f"{base / source} cannot be read. Give a folder of data files."
        ) from error
    named = {file: name for file in files if (name := neo_name(file.name))}
    datasets = sorted({name.id for name in named.values() if name.monthly})
    shorter = sorted({name.id for name in named.values() if not name.monthly})
    layers = [_neo_dataset(dataset, source, list(named), base) for dataset in datasets]
    left_out = [f"{dataset}: some or all of its files are not monthly." for dataset in shorter]
    series = defaultdict(list)
    for file in () if neo_only else (file for file in files if file not in named):
        series[_pattern(file, source)].append(file)
    for pattern, members in series.items():
        try:
            layers += _own_series(pattern, members, base)
        except EoFillError as error:
            left_out.append(f"{members[0].location}: {error}")
    return Discovery(layers, left_out)


def _pattern(file: ListedFile, source: str) -> str:
    """A glob for the file, and for those of other dates."""
    path = PurePosixPath(file.location)
    if path == PurePosixPath(source):
        return source
    inner = path.relative_to(source).parts
    return str(PurePosixPath(glob.escape(source), *(without_dates(glob.escape(p)) for p in inner)))


def _neo_dataset(dataset: str, source: str, files: list[ListedFile], base: Path) -> Found:
    config = SourceConfig(source=source, neo=dataset)
    offers = select(files, config).offers
    layer = neo_layers.find(dataset)
    months = {offer.month for offer in offers if offer.month}
    problem = _trial(min(offers, key=lambda offer: offer.fidelity), config, base)
    if not layer:
        return Found(dataset, config, months, "A NEO dataset of unknown units", problem)
    return Found(layer.name, config, months, f"{layer.long_name} ({layer.units})", problem)


def _own_series(source: str, files: list[ListedFile], base: Path) -> list[Found]:
    config = SourceConfig(source=source)
    offers = select(files, config).offers
    first = base / files[0].location
    if format_of(first.name) not in ("netcdf", "zarr"):
        months = {month for offer in offers for month in offer.likely_months or ()}
        stem = without_dates(first.name.split(".")[0]).replace("[0-9]", "")
        return [Found(stem, config, months, problem=_trial(offers[0], config, base))]
    with reading(first):
        variables = netcdf.variables(first)
    if not variables:
        raise EoFillError("it has no variable on a latitude-longitude grid.")
    return [
        _variable(config.model_copy(update={"variable": name}), attrs, offers, base)
        for name, attrs in variables.items()
    ]


def _variable(
    config: SourceConfig, attrs: dict[str, object], offers: list[SourceFile], base: Path
) -> Found:
    name, months = config.variable or "", set()
    problem = _trial(offers[0], config, base)
    for offer in offers:
        path = base / offer.file.location
        try:
            with reading(path):
                months |= _observed(path, ReadRequest(offer.file.name, name, name))
        except EoFillError as error:
            problem = problem or f"{offer.file.name}: {error}"
    units = f" ({attrs['units']})" if "units" in attrs else ""
    return Found(name, config, months, f"{attrs.get('long_name', name)}{units}", problem)


def _observed(path: Path, request: ReadRequest) -> set[Month]:
    """A large file is taken to have data in all its months, which spares reading it."""
    if path.is_dir() or path.stat().st_size > _SMALL_FILE_BYTES:
        return set(netcdf.months(path, request))
    return {
        raw.month
        for raw in netcdf.read(path, request)
        if not (np.isnan(raw.numbers) | np.isin(raw.numbers, raw.declared.nodata)).all()
    }


def _trial(offer: SourceFile, config: SourceConfig, base: Path) -> str | None:
    """Why a file's first month cannot be read, if it cannot."""
    request = ReadRequest(offer.file.name, "", config.variable, neo=offer.neo)
    try:
        with closing(decode(base / offer.file.location, request, config)) as maps:
            next(maps, None)
    except EoFillError as error:
        return f"{offer.file.name}: {error}"
    return None
