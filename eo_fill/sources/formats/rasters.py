"""GeoTIFF and GRIB files, which GDAL reads as bands."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import rasterio
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.session import DummySession

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, Layout, check_size, from_centres, whole_globe
from eo_fill.core.meshes import Mesh, is_in_degrees, projected
from eo_fill.sources.formats.attributes import Attributes, by_provider_rule, covered_by, declared_by
from eo_fill.sources.formats.cf_time import timing_of
from eo_fill.sources.formats.contents import (
    Contents,
    Declared,
    ReadRequest,
    Stored,
    Timing,
    check_length,
    listed,
    passing,
)
from eo_fill.sources.formats.coordinates import SET_CRS
from eo_fill.sources.formats.png import COLOURS
from eo_fill.sources.formats.variables import is_about_others
from eo_fill.sources.name_dates import in_name, without_dates

# `_cells` deals with this case, and catch_warnings is not safe in the threads that decode.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

_GDAL = {
    # Listing a folder of thousands of files takes GDAL longer than decoding one.
    "GDAL_DISABLE_READDIR_ON_OPEN": True,
    # Otherwise kelvin become Celsius.
    "GRIB_NORMALIZE_UNITS": "NO",
    # GDAL's own turn to -180..180 is half a cell out where no cell is centred on 180.
    "GRIB_ADJUST_LONGITUDE_RANGE": "NO",
}
_GRIB_TIME = Attributes({"units": "seconds since 1970-01-01"})


@contextmanager
def opened(path: Path) -> Iterator[DatasetReader]:
    with path.open("rb") as file:
        driver = "GTiff" if file.read(2) in (b"II", b"MM") else "GRIB"
    with rasterio.Env(session=DummySession(), **_GDAL), rasterio.open(path, driver=driver) as file:
        yield file


@contextmanager
def read(path: Path, request: ReadRequest) -> Iterator[Contents]:
    with opened(path) as file:
        check_size(*file.shape)
        check_length(file.count, file.width * file.height)
        is_picture = file.count in (3, 4) and file.colorinterp[0] == ColorInterp.red
        if is_picture and not request.keys.variable:
            raise EoFillError(COLOURS)
        cells, mask, groups = _cells(file, request), request.keys.mask, variables(file)
        name, bands = _chosen(file, groups, request)
        bands = _at_level(file, bands, request)
        quality = _named(file, groups, [mask.variable], "the variable of `mask`")[1] if mask else []
        if len(quality) not in (0, 1, len(bands)):
            raise EoFillError(f"it has {len(quality)} bands of `mask` for {len(bands)} of data.")
        alpha = [band for band in file.indexes if file.colorinterp[band - 1] == ColorInterp.alpha]

        def read_step(step: int) -> Stored:
            stored = Stored(file.read(bands[step]), _declared(file, bands[step], request.name))
            if alpha:
                stored = stored.keeping(file.read(alpha[0]) > 0)
            elif MaskFlags.per_dataset in file.mask_flag_enums[0]:
                stored = stored.keeping(file.read_masks(1) > 0)
            if mask:
                stored = stored.keeping(passing(file.read(quality[step % len(quality)]), mask))
            return stored.arranged(cells if isinstance(cells, Layout) else None)

        grid = cells.grid if isinstance(cells, Layout) else cells
        yield Contents(_timing(file, bands, path), grid, read_step, name or None)


def variables(file: DatasetReader) -> dict[str, list[int]]:
    """Bands whose descriptions differ only by a date or a count are one variable's."""
    groups: dict[str, list[int]] = {}
    for band, description in zip(file.indexes, file.descriptions, strict=True):
        if file.driver == "GRIB":
            name = file.tags(band)["GRIB_ELEMENT"]
        else:
            name = re.sub(
                r"[-_. =]*\*[-_. ]*|^\d+_|[_. ]\d+$", "", without_dates(description or "")
            )
            name = "" if re.fullmatch(r"(?i)(b|band|x|layer|lyr|m|month)?\d*", name) else name
        if file.colorinterp[band - 1] != ColorInterp.alpha:
            groups.setdefault(name, []).append(band)
    return groups


def _chosen(
    file: DatasetReader, groups: dict[str, list[int]], request: ReadRequest
) -> tuple[str, list[int]]:
    wanted = request.keys.variables
    is_numbered = any(name.isdecimal() or name in file.descriptions for name in wanted)
    if wanted and (is_numbered or len(groups) > 1 or file.driver == "GRIB"):
        return _named(file, groups, wanted, "`variable`")
    names = [name for name in groups if name.lower() == request.layer.lower()]
    names = names or [name for name in groups if not is_about_others(name, "", [*groups])]
    if len(names := names or [*groups]) > 1 and not request.keys.start:
        raise EoFillError(f"it has several variables. Set `variable`: {_choices(file, groups)}.")
    return (
        (names[0], groups[names[0]]) if len(names) == 1 else ("", sorted(chain(*groups.values())))
    )


def _named(
    file: DatasetReader, groups: dict[str, list[int]], wanted: Sequence[str], key: str
) -> tuple[str, list[int]]:
    for name in wanted:
        for own, bands in groups.items():
            if name.lower() in (own.lower(), _grib_name(file, bands[0]).lower()):
                return own, bands
        described = [(description or "").lower() for description in file.descriptions]
        if name.lower() in described:
            return name, [described.index(name.lower()) + 1]
        if name.isdecimal() and int(name) in file.indexes:
            return "", [int(name)]
    raise EoFillError(
        f"it has no band {wanted[0]!r}. Set {key} to one of: {_choices(file, groups)}."
    )


def _choices(file: DatasetReader, groups: dict[str, list[int]]) -> str:
    names = [
        f"{name} ({about})" if (about := _grib_name(file, bands[0])) else name
        for name, bands in groups.items()
        if name
    ]
    return listed([*names, f"a number from 1 to {file.count}"])


def _grib_name(file: DatasetReader, band: int) -> str:
    return file.tags(band).get("GRIB_COMMENT", "").partition(" [")[0]


def _at_level(file: DatasetReader, bands: list[int], request: ReadRequest) -> list[int]:
    levels = {band: file.tags(band).get("GRIB_SHORT_NAME", "").partition("-")[0] for band in bands}
    choices, select = [*dict.fromkeys(levels.values())], request.keys.select
    if select and file.driver != "GRIB":
        raise EoFillError("it has no dimension to `select` along. Choose a band with `variable`.")
    wanted = [f"{own:g}" if not isinstance(own, str) else own for own in select.values()] or choices
    if len(wanted) > 1 or wanted[0] not in choices:
        raise EoFillError(
            f"it has the levels {listed(choices)}. "
            f"Choose one, as in select = {{ level = {choices[0]} }}."
        )
    return [band for band in bands if levels[band] == wanted[0]]


def _cells(file: DatasetReader, request: ReadRequest) -> Layout | Mesh:
    transform = file.transform
    if transform.is_identity and request.neo:
        return Layout.of(whole_globe(file.width, file.height))
    if transform.is_identity:
        raise EoFillError("it has no georeferencing. Add it, such as with gdal_edit -a_ullr.")
    is_globe = np.allclose(file.bounds, (-180, -90, 180, 90), atol=1e-4)
    crs = request.keys.crs or (file.crs.to_wkt() if file.crs else None)
    if not (crs or is_globe or request.neo):
        raise EoFillError(f"it does not say what its coordinates are. {SET_CRS}")
    is_plain = not request.keys.crs and file.crs and file.crs.to_epsg(100) == 4326
    if crs and not ((is_plain or is_in_degrees(crs)) and transform.b == transform.d == 0):
        return projected(file.shape, transform[:6], crs)
    if is_globe:
        return Layout.of(Grid.regular(file.width, file.height))
    lat_edges = transform.f + transform.e * np.arange(file.height + 1)
    lon_edges = transform.c + transform.a * np.arange(file.width + 1)
    lat, lon = (np.stack([edges[:-1], edges[1:]], axis=1) for edges in (lat_edges, lon_edges))
    return from_centres(lat.mean(axis=1), lon.mean(axis=1), lat, lon)


def _timing(file: DatasetReader, bands: list[int], path: Path) -> Timing:
    tags, by_band = file.tags(), [file.tags(band) for band in bands]
    timing = Timing(len(bands))
    axis = next((key for key in by_band[0] if re.fullmatch(r"(?i)NETCDF_DIM_\w*time", key)), "")
    if file.driver == "GRIB":
        seconds = [int(own["GRIB_VALID_TIME"].split()[0]) for own in by_band]
        timing = timing_of((np.array(seconds), _GRIB_TIME))
    elif f"{(name := axis.removeprefix('NETCDF_DIM_'))}#units" in tags:
        attrs = Attributes({key.removeprefix(f"{name}#"): value for key, value in tags.items()})
        timing = timing_of((np.array([own[axis] for own in by_band], float), attrs))
    elif dates := _dates_of_terra(path, file.count) or _described_dates(file):
        timing = timing_of((np.array([dates[band - 1] for band in bands]), Attributes({})))
    return replace(timing, covered=covered_by(Attributes(tags)))


def _dates_of_terra(path: Path, count: int) -> list[str]:
    """R's terra keeps them beside the file."""
    sidecar = path.with_name(f"{path.name}.aux.json")
    dates = json.loads(sidecar.read_bytes()).get("time", []) if sidecar.exists() else []
    dates = [dates] if isinstance(dates, str) else dates
    return [re.sub(r"-00\b", "-01", date) for date in dates] if len(dates) == count else []


def _described_dates(file: DatasetReader) -> list[str]:
    with suppress(EoFillError):
        dates = [in_name(description or "") for description in file.descriptions]
        if all(date and date.precision != "year" for date in dates):
            return [f"{date.start:%Y-%m-%d}" for date in dates if date]
    return []


def _declared(file: DatasetReader, band: int, name: str) -> Declared:
    attrs, at, dtype = Attributes(file.tags() | file.tags(band)), band - 1, np.dtype(file.dtypes[0])
    about = f"{name} {file.descriptions[at]}"
    declared = declared_by(
        attrs, dtype, *by_provider_rule(file.scales[at], file.offsets[at], attrs, about)
    )
    return replace(
        declared,
        nodata=(*declared.nodata, *filter(lambda mark: mark is not None, [file.nodatavals[at]])),
        # Tools copy this tag along when they scale the numbers to floats.
        valid_range=declared.valid_range if dtype.kind in "iu" else None,
        units=file.units[at] or declared.units or attrs.text("GRIB_UNIT").strip("[]") or None,
        long_name=_grib_name(file, band) or declared.long_name,
        palette=file.colorinterp[at] == ColorInterp.palette,
    )
