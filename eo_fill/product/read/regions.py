"""The cells that a series averages: a point's, a box's, or those under polygons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, bounds_of
from eo_fill.product.read.subsets import select_box, select_point

if TYPE_CHECKING:
    import shapely

MOST_BYTES = 500_000_000
_SUFFIXES = (".geojson", ".json", ".shp", ".zip", ".gpkg")
_POINTS_TESTED = 1_000_000


@dataclass(frozen=True)
class Region:
    rows: np.ndarray
    columns: np.ndarray
    areas: np.ndarray
    """(row, column): how much of each cell counts."""
    name: str
    is_point: bool = False


def point_region(grid: Grid, lon: float, lat: float) -> Region:
    rows, columns = _indices(select_point(_numbered(grid), lon, lat))
    return Region(rows, columns, np.ones((1, 1)), f"at longitude {lon:g}, latitude {lat:g}", True)


def box_region(grid: Grid, bbox: Sequence[float] | None = None) -> Region:
    cells = _numbered(grid)
    rows, columns = _indices(cells if bbox is None else select_box(cells, bbox))
    return Region(rows, columns, grid.areas[np.ix_(rows, columns)], "area mean")


def polygon_region(grid: Grid, path: Path) -> Region:
    """All of a file's polygons together. A cell counts by the share of it that they cover."""
    import shapely

    outline = read_polygons(path)
    west, south, east, north = outline.bounds
    lat, lon = np.sort(bounds_of(grid.lat_edges)), bounds_of(grid.lon_edges)
    rows = np.flatnonzero((lat[:, 1] > south) & (lat[:, 0] < north))
    near = (lon[:, 0] - west) % 360
    columns = np.flatnonzero((near < east - west) | (near + np.ptp(lon, axis=1) > 360))
    count = min(max(math.isqrt(_POINTS_TESTED // max(len(rows) * len(columns), 1)), 2), 200)
    steps = (np.arange(count) + 0.5) / count
    y, x = (ends[:, :1] + np.diff(ends) * steps for ends in (lat[rows], lon[columns]))
    shapely.prepare(outline)
    inside = shapely.contains_xy(outline, (x - west) % 360 + west, y[..., None, None])
    areas = inside.mean(axis=(1, 3)) * grid.areas[np.ix_(rows, columns)]
    if not areas.any():
        raise EoFillError(f"The polygons of {path} cover no part of the layer, which is {grid}.")
    in_rows, in_columns = areas.any(axis=1), areas.any(axis=0)
    kept = areas[np.ix_(in_rows, in_columns)]
    return Region(rows[in_rows], columns[in_columns], kept, f"mean over {path.stem}")


def read_polygons(path: Path) -> shapely.Geometry:
    """In degrees."""
    import pyogrio
    import pyproj
    import shapely

    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        raise EoFillError(f"{path} is no file of polygons. Give one of {', '.join(_SUFFIXES)}.")
    if path.stat().st_size > MOST_BYTES:
        raise EoFillError(f"{path} has over {MOST_BYTES // 10**6} MB. Simplify its polygons.")
    try:
        if len(layers := pyogrio.list_layers(path.absolute())) > 1:
            raise EoFillError(f"{path} has the layers {', '.join(layers[:, 0])}. Save one alone.")
        described, _, stored, _ = pyogrio.raw.read(path.absolute(), columns=[], force_2d=True)
        shapes = shapely.from_wkb([] if stored is None else stored, on_invalid="fix")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise EoFillError(f"Cannot read {path} as GeoJSON or a shapefile: {error}") from error
    if (lost := np.flatnonzero(shapely.is_missing(shapes) | shapely.is_empty(shapes))).size:
        raise EoFillError(
            f"Feature {lost[0] + 1} of {path} has no shape that can be read. Check its type and "
            "coordinates, or remove it."
        )
    shapes = shapes[shapely.get_dimensions(shapes) == 2]
    outline = shapely.union_all(shapely.make_valid(shapes, method="structure"))
    if not outline.area:
        raise EoFillError(f"{path} has no polygon. For a point, give --lon and --lat.")
    if described["crs"] and not (crs := pyproj.CRS(described["crs"])).is_geographic:
        to_degrees = pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True).transform
        # A straight side is a curve in degrees.
        dense = shapely.segmentize(outline, outline.length / 2000)
        outline = shapely.transform(dense, to_degrees, interleaved=False)
        if np.ptp(shapely.get_coordinates(outline)[:, 0]) > 350 and not outline.is_valid:
            raise EoFillError(f"{path} crosses the date line. Save it in degrees, cut there.")
    west, south, east, north = outline.bounds
    if not (south >= -90.001 and north <= 90.001 and west >= -360 and east <= 540):
        raise EoFillError(
            f"{path} is not in degrees of longitude and latitude, in that order, and names no "
            "projection. Add its .prj file, or save it as EPSG:4326."
        )
    return outline


def _numbered(grid: Grid) -> xr.Dataset:
    return xr.Dataset(
        coords={
            "lat": grid.lat,
            "lon": grid.lon,
            "lat_bnds": (("lat", "bnds"), bounds_of(grid.lat_edges)),
            "lon_bnds": (("lon", "bnds"), bounds_of(grid.lon_edges)),
            "row": ("lat", np.arange(grid.shape[0])),
            "column": ("lon", np.arange(grid.shape[1])),
        }
    )


def _indices(cells: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    return cells.row.values, cells.column.values
