"""Grids that are not rows of latitude and columns of longitude: projected and curvilinear ones."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.grid import Bounds, Grid

if TYPE_CHECKING:
    from pyproj import CRS, Transformer

_PROBES_A_SIDE = 200
_MODIS_RADIUS = 6371007.181

Transform = tuple[float, float, float, float, float, float]
"""From a column and row to x and y, in the order of rasterio's Affine."""


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    north, east = np.radians(np.broadcast_arrays(lat, lon))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


class Mesh:
    shape: tuple[int, int]

    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Latitudes and longitudes. NaN for a cell that is not on the globe."""
        raise NotImplementedError

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """The flat index of the cell that holds each point, or -1."""
        raise NotImplementedError

    @cached_property
    def probes(self) -> np.ndarray:
        """(row, column, 2): the latitudes and longitudes of an even sample of its cells."""
        steps = (np.linspace(0, size - 1, min(size, _PROBES_A_SIDE)) for size in self.shape)
        rows, columns = np.meshgrid(*(own.round().astype(int) for own in steps), indexing="ij")
        return np.stack(self.centres(rows, columns), -1)

    @cached_property
    def probe_spacing(self) -> np.ndarray:
        """The degrees between all neighbouring probes."""
        points = unit_vectors(*np.moveaxis(self.probes, -1, 0))
        apart = [np.linalg.norm(np.diff(points, axis=axis), axis=-1).ravel() for axis in (0, 1)]
        found = np.degrees(np.concatenate(apart))
        if not (found > 0).any():
            raise EoFillError("its coordinates place no cell on the globe. Check its projection.")
        return found[found > 0]

    @property
    def cell_size(self) -> float:
        """The usual cell, in square degrees at the equator."""
        cells_a_probe = np.prod(self.shape) / np.prod(self.probes.shape[:2])
        return float(np.median(self.probe_spacing) ** 2 / cells_a_probe)

    @cached_property
    def bounds(self) -> Bounds:
        """West, south, east and north. East may pass 180."""
        margin = self.cell_size**0.5 / 2
        lat, lon = self.probes[np.isfinite(self.probes).all(-1)].T
        poles = self.locate(np.array([-90.0, 90.0]), np.zeros(2)) >= 0
        south, north = np.where(poles, [-90, 90], [lat.min() - margin, lat.max() + margin])
        ordered = np.sort((lon + 180) % 360 - 180)
        gaps = np.diff(ordered, append=ordered[0] + 360)
        west, width = np.roll(ordered, -1)[gaps.argmax()] - margin, 360 - gaps.max() + 2 * margin
        if poles.any() or gaps.max() < 3 * self.probe_spacing.max():
            west, width = -180, 360
        return float(west), max(float(south), -90), float(west + width), min(float(north), 90)

    def __str__(self) -> str:
        extent = ", ".join(f"{end:.4g}" for end in self.bounds)
        return f"{self.shape[1]}x{self.shape[0]} {type(self).__name__.lower()} over [{extent}]"


@dataclass(frozen=True)
class _Raster(Mesh):
    shape: tuple[int, int]
    transform: Transform

    def to_degrees(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def from_degrees(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, c, d, e, f = self.transform
        across, down = columns + 0.5, rows + 0.5
        return self.to_degrees(a * across + b * down + c, d * across + e * down + f)

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        (a, b, c, d, e, f), (height, width) = self.transform, self.shape
        x, y = self.from_degrees(lat, lon)
        with np.errstate(invalid="ignore"):
            columns = np.floor((e * (x - c) - b * (y - f)) / (a * e - b * d))
            rows = np.floor((a * (y - f) - d * (x - c)) / (a * e - b * d))
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            return np.where(inside, rows * width + columns, -1).astype(np.int32)


@dataclass(frozen=True)
class Sinusoidal(_Raster):
    """On a sphere, about Greenwich, as the tiles of MODIS and VIIRS are."""

    radius: float = _MODIS_RADIUS

    @classmethod
    def modis_tile(cls, horizontal: int, vertical: int, cells: int = 240) -> Sinusoidal:
        side = np.radians(10) * _MODIS_RADIUS
        west, north, step = (horizontal - 18) * side, (9 - vertical) * side, side / cells
        return cls((cells, cells), (step, 0, west, 0, -step, north))

    def to_degrees(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lon = np.degrees(x / self.radius / np.cos(y / self.radius))
        return np.degrees(y / self.radius), np.where(abs(lon) <= 180, lon, np.nan)

    def from_degrees(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        north, east = np.radians(lat), np.radians((lon + 180) % 360 - 180)
        return self.radius * east * np.cos(north), self.radius * north

    @property
    def cell_size(self) -> float:
        return float(np.degrees(self.transform[0] / self.radius) ** 2)

    @cached_property
    def bounds(self) -> Bounds:
        (a, _, c, _, e, f), (height, width) = self.transform, self.shape
        south, north = sorted(np.array([f, f + e * height]) / self.radius)
        cosines = np.cos([south, north, np.clip(0, south, north)]).clip(1e-9)
        lon = np.degrees(np.outer([c, c + a * width], 1 / cosines) / self.radius).clip(-180, 180)
        return lon.min(), np.degrees(south), lon.max(), np.degrees(north)


@dataclass(frozen=True)
class Projected(_Raster):
    crs: str

    def to_degrees(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lon, lat = _from_degrees(self.crs).transform(x, y, direction="INVERSE")
        return np.where(np.isfinite(lat), lat, np.nan), np.where(np.isfinite(lon), lon, np.nan)

    def from_degrees(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = _from_degrees(self.crs).transform(lon, lat)
        if parse_crs(self.crs).is_geographic:  # a rotated pole's longitudes may run from 0 to 360
            middle = self.transform[2] + self.transform[0] * self.shape[1] / 2
            x = (x - middle + 180) % 360 - 180 + middle
        return x, y


class Curvilinear(Mesh):
    """Only its centres are known, so each cell is taken to reach halfway to its neighbours."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray) -> None:
        is_placed = (abs(lat) <= 90) & (abs(lon) <= 720)
        self._lat, self._lon = (np.where(is_placed, own, np.nan) for own in (lat, lon))
        self.shape, self._key = lat.shape, self._lat.tobytes() + self._lon.tobytes()

    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._lat[rows, columns], self._lon[rows, columns]

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        tree, cells = self._search
        reach = np.radians(self.probe_spacing.max())
        return cells[tree.query(unit_vectors(lat, lon), distance_upper_bound=reach)[1]]

    @cached_property
    def _search(self) -> tuple[Any, np.ndarray]:
        """Over the centres and a ring around them, which is nearest to any point outside."""
        from scipy.spatial import KDTree

        points, ring = unit_vectors(self._lat, self._lon), ((1, 1), (1, 1), (0, 0))
        padded = np.pad(points, ring, "reflect", reflect_type="odd")
        cells = np.pad(np.arange(self._lat.size).reshape(self.shape), 1, constant_values=-1)
        placed = np.isfinite(padded).all(-1)
        real, outer = placed & (cells >= 0), placed & (cells < 0)
        # Where the grid wraps or folds, the ring falls on cells of its own.
        step = np.linalg.norm(padded - np.pad(points, ring, "edge"), axis=-1)[outer]
        outer[outer] = KDTree(padded[real]).query(padded[outer])[0] > step / 2
        return KDTree(padded[real | outer]), np.append(cells[real | outer], -1).astype(np.int32)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curvilinear) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


AnyGrid = Grid | Mesh


def boxes_meet(one: Bounds, other: Bounds) -> bool:
    (west, south, east, north), (left, bottom, right, top) = one, other
    right += 360 if right < left else 0
    turned = (west + turn < right and left < east + turn for turn in (-360, 0, 360))
    return west < east and south < top - 1e-6 and bottom < north - 1e-6 and any(turned)


def grid_key(grid: AnyGrid) -> str:
    """Tells the tiles of a map apart."""
    return digest_of(grid.shape, [round(end, 5) for end in grid.bounds])


@lru_cache(16)
def parse_crs(text: str) -> CRS:
    import pyproj

    try:
        return pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        raise EoFillError(
            f'{text[:60]!r} is no known projection. Set `crs`, as in crs = "EPSG:32633".'
        ) from None


def is_in_degrees(crs: str) -> bool:
    """Whether its x and y are true longitudes and latitudes, and not rotated ones."""
    return parse_crs(crs).is_geographic and not parse_crs(crs).is_derived


def projected(shape: tuple[int, int], transform: Transform, crs: str) -> Mesh:
    system = parse_crs(crs)
    method, sphere = system.coordinate_operation, system.ellipsoid
    if method and sphere and method.method_name == "Sinusoidal":
        is_plain = not any([*(own.value for own in method.params), transform[1], transform[3]])
        is_plain &= system.axis_info[0].unit_conversion_factor == 1 and transform[0] > 0
        if is_plain and sphere.semi_minor_metre == sphere.semi_major_metre:
            return Sinusoidal(shape, transform, sphere.semi_major_metre)
    return Projected(shape, transform, crs)


@lru_cache(16)
def _from_degrees(crs: str) -> Transformer:
    import pyproj

    return pyproj.Transformer.from_crs("EPSG:4326", parse_crs(crs), always_xy=True)
