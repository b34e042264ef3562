"""GeoTIFF and PNG files."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from PIL.PngImagePlugin import PngImageFile
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.session import DummySession

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, check_size, from_centres, whole_globe
from eo_fill.core.months import Month
from eo_fill.sources.formats.raw import (
    Declared,
    RawMap,
    ReadRequest,
    check_length,
    not_monthly,
    undated_months,
)
from eo_fill.sources.names import name_dates

# `_grid` deals with this case, and catch_warnings is not safe in the threads that decode.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

_COLOURS = "it is a colour picture, whose values cannot be recovered. Use the data file instead."


def read_geotiff(path: Path, request: ReadRequest) -> Iterator[RawMap]:
    # Listing a folder of thousands of files takes GDAL longer than decoding one.
    with (
        rasterio.Env(session=DummySession(), GDAL_DISABLE_READDIR_ON_OPEN=True),
        rasterio.open(path, driver="GTiff") as tif,
    ):
        check_size(*tif.shape)
        check_length(tif.count, tif.width * tif.height)
        if tif.count in (3, 4) and tif.colorinterp[0] == ColorInterp.red:
            raise EoFillError(_COLOURS)
        grid, columns = _grid(tif, request)
        masked = MaskFlags.per_dataset in tif.mask_flag_enums[0]
        for band, month in enumerate(_band_months(tif, request)):
            numbers = tif.read(band + 1)
            if masked:
                numbers = np.where(tif.read_masks(band + 1), numbers, np.nan)
            declared = Declared(
                nodata=() if tif.nodata is None else (tif.nodata,),
                scale=tif.scales[band],
                offset=tif.offsets[band],
                units=tif.units[band] or tif.tags(band + 1).get("units") or tif.tags().get("units"),
                palette=tif.colorinterp[band] == ColorInterp.palette,
            )
            yield RawMap(month, numbers[:, columns], grid, declared)


def read_png(path: Path, request: ReadRequest) -> Iterator[RawMap]:
    picture = load_png(path)
    if picture.mode not in ("P", "L"):
        raise EoFillError(_COLOURS)
    if picture.mode == "P" and len(picture.getpalette() or ()) != 3 * 256:
        raise EoFillError(
            "its palette has been rewritten, so its indices have lost their meaning. "
            "Use the original file."
        )
    (month,) = undated_months(request, 1)
    grid = whole_globe(picture.width, picture.height)
    yield RawMap(month, np.asarray(picture), grid, Declared(palette=True))


def load_png(path: Path) -> PngImageFile:
    with PngImageFile(path) as picture:
        check_size(picture.height, picture.width)
        picture.load()
        return picture


def _grid(tif: rasterio.DatasetReader, request: ReadRequest) -> tuple[Grid, np.ndarray | slice]:
    transform = tif.transform
    if transform.is_identity and request.neo:
        return whole_globe(tif.width, tif.height), slice(None)
    if transform.is_identity:
        raise EoFillError("it has no georeferencing. Add it, such as with gdal_edit -a_ullr.")
    if (tif.crs and not tif.crs.is_geographic) or not transform.is_rectilinear:
        raise EoFillError(
            "it is not on a latitude-longitude grid. Reproject it: gdalwarp -t_srs EPSG:4326."
        )
    if np.allclose(tif.bounds, (-180, -90, 180, 90), atol=1e-4):
        return Grid.regular(tif.width, tif.height), slice(None)
    lat_edges = transform.f + transform.e * np.arange(tif.height + 1)
    lon_edges = transform.c + transform.a * np.arange(tif.width + 1)
    lat, lon = (np.stack([edges[:-1], edges[1:]], axis=1) for edges in (lat_edges, lon_edges))
    return from_centres(lat.mean(axis=1), lon.mean(axis=1), lat, lon)


def _band_months(tif: rasterio.DatasetReader, request: ReadRequest) -> list[Month]:
    dates = [name_dates(description or "") for description in tif.descriptions]
    months = [found[0].month for found in dates if found and found[0].month]
    if len(months) < tif.count or request.start:
        return undated_months(request, tif.count)
    month, bands = Counter(months).most_common(1)[0]
    if bands > 1:
        raise not_monthly(f"{bands} of its bands fall in {month}")
    return months
