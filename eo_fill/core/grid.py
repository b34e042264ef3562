"""Latitude-longitude grids: those that files come on, and the archive's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eo_fill.core.errors import EoFillError

MAX_MAP_CELLS = 64_000_000
"""Ten times NEO's 3600x1800, and room for 4 km global products."""
SAME_PLACE = 1e-4
"""Degrees within which two coordinates are one: float32 longitudes are good to 3e-5."""

Bounds = tuple[float, float, float, float]
_AXES = ("lat", "lon", "lat_edges", "lon_edges")


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell centres, and the n + 1 edges around them, in degrees.

    Latitudes run either way and may be uneven. Longitudes increase, and may pass 180.
    """

    lat: np.ndarray
    lon: np.ndarray
    lat_edges: np.ndarray
    lon_edges: np.ndarray

    @classmethod
    def regular(cls, width: int, height: int, west: float = -180) -> Grid:
        """The globe in equal steps, north first."""
        lat_edges = np.linspace(90, -90, height + 1)
        lon_edges = np.linspace(west, west + 360, width + 1)
        return cls(_midpoints(lat_edges), _midpoints(lon_edges), lat_edges, lon_edges)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lat), len(self.lon)

    @property
    def wraps(self) -> bool:
        """Whether the last column borders on the first."""
        return bool(self.lon_edges[-1] - self.lon_edges[0] > 360 - 10 * SAME_PLACE)

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north."""
        south, north = sorted(self.lat_edges[[0, -1]].tolist())
        return float(self.lon_edges[0]), south, float(self.lon_edges[-1]), north

    @cached_property
    def areas(self) -> np.ndarray:
        return cell_areas(bounds_of(self.lat_edges), bounds_of(self.lon_edges))

    @property
    def cell_size(self) -> float:
        """The mean cell, in square degrees."""
        west, south, east, north = self.bounds
        return (east - west) * (north - south) / (len(self.lat) * len(self.lon))

    def cropped(self, bounds: Bounds) -> Grid:
        """The cells centred within `bounds`, with longitudes counted on from its west side."""
        west, south, east, north = bounds
        east += 360 if east < west else 0
        rows = np.flatnonzero((self.lat >= south - SAME_PLACE) & (self.lat <= north + SAME_PLACE))
        turns = 360 * np.ceil((west - SAME_PLACE - self.lon) / 360)
        lon = self.lon + turns
        columns = np.argsort(lon)[: np.count_nonzero(lon <= east + SAME_PLACE)]
        if not (len(rows) and len(columns)):
            raise EoFillError(f"[grid] bounds {list(bounds)} hold no cell's centre. Widen them.")
        if not self.wraps and (np.diff(columns) != 1).any():
            raise EoFillError(f"[grid] bounds {list(bounds)} cut the grid in two. Set [grid] size.")
        starts, ends = (self.lon_edges[:-1] + turns)[columns], (self.lon_edges[1:] + turns)[columns]
        lat_edges = self.lat_edges[rows[0] : rows[-1] + 2]
        return Grid(self.lat[rows], lon[columns], lat_edges, np.append(starts, ends[-1]))

    def matches(self, other: Grid) -> bool:
        """Whether the cells are the same, whichever way the latitudes run."""
        pairs = (np.sort(self.lat), np.sort(other.lat)), (self.lon, other.lon)
        return self.shape == other.shape and all(abs(a - b).max() < SAME_PLACE for a, b in pairs)

    def as_lists(self) -> dict[str, list[float]]:
        return {axis: getattr(self, axis).tolist() for axis in _AXES}

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        """Stored records hold a grid as its four lists."""
        from pydantic_core import core_schema as schema

        numbers = schema.typed_dict_field(schema.list_schema(schema.float_schema()))
        return schema.no_info_wrap_validator_function(
            lambda given, lists: (
                given if isinstance(given, Grid) else cls(*map(np.array, lists(given).values()))
            ),
            schema.typed_dict_schema(dict.fromkeys(_AXES, numbers)),
            serialization=schema.plain_serializer_function_ser_schema(cls.as_lists),
        )

    def __str__(self) -> str:
        west, south, east, north = self.bounds
        return f"{len(self.lon)}x{len(self.lat)} over [{west:g}, {south:g}, {east:g}, {north:g}]"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[bytes, ...]:
        return tuple(a.tobytes() for a in (self.lat, self.lon, self.lat_edges, self.lon_edges))


def bounds_of(edges: np.ndarray) -> np.ndarray:
    return np.column_stack([edges[:-1], edges[1:]])


def cell_areas(lat_bounds: np.ndarray, lon_bounds: np.ndarray) -> np.ndarray:
    """A map of areas from (n, 2) bounds. A cell of the usual size at the equator has 1."""
    lat, widths = np.deg2rad(lat_bounds.clip(-90, 90)), np.abs(np.diff(lon_bounds))
    heights = np.abs(np.diff(np.sin(lat))) / (2 * np.sin(np.median(np.abs(np.diff(lat))) / 2))
    return np.outer(heights, widths / np.median(widths))


def check_size(height: int, width: int) -> None:
    if height * width > MAX_MAP_CELLS:
        raise EoFillError(
            f"a map of {width}x{height} is over the limit of {MAX_MAP_CELLS:,} cells. "
            "Coarsen or crop it first."
        )


def whole_globe(width: int, height: int) -> Grid:
    """The grid of a file without coordinates, which only its shape shows to be complete."""
    if width != 2 * height:
        raise EoFillError(
            f"it has {width} columns and {height} rows, but a global map is twice as wide as high. "
            "It is cut off or cropped: fetch it again."
        )
    return Grid.regular(width, height)


class Layout(NamedTuple):
    """A file's grid, and the file's row and column for each of the grid's; -1 where it has none."""

    grid: Grid
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, grid: Grid) -> Layout:
        return cls(grid, *map(np.arange, grid.shape))

    def arranged(self, stored: np.ndarray) -> np.ndarray:
        for axis, order in enumerate((self.rows, self.columns)):
            if not np.array_equal(order, np.arange(stored.shape[axis])):
                stored = stored.take(order, axis)
        return stored

    @property
    def present(self) -> np.ndarray | None:
        """Which cells the file has, unless that is all of them."""
        rows, columns = self.rows >= 0, self.columns >= 0
        return None if rows.all() and columns.all() else np.outer(rows, columns)


def from_centres(
    lat: np.ndarray,
    lon: np.ndarray,
    lat_bounds: np.ndarray | None = None,
    lon_bounds: np.ndarray | None = None,
) -> Layout:
    lat, lon = lat.astype(float), lon.astype(float)
    # An export whose cells do not divide the globe overshoots each pole by a row.
    rows = np.flatnonzero(abs(lat) <= 90.001)
    if not (lon.size and len(rows) > max(len(lat) - 3, len(lat) / 2) and (abs(lon) <= 720).all()):
        raise EoFillError(
            "its coordinates are not degrees of latitude and longitude. If they are projected, "
            'set `crs`, as in crs = "EPSG:32633".'
        )
    if not ((np.diff(lat) > 0).all() or (np.diff(lat) < 0).all()):
        raise EoFillError("its latitudes are out of order or repeated. Sort them.")
    lat, lat_bounds = lat[rows], None if lat_bounds is None else lat_bounds[rows]
    columns, eastwards = _eastwards(lon)
    if lon_bounds is not None:
        lon_bounds = (lon_bounds - lon[:, None] + 180)[columns] % 360 - 180 + eastwards[:, None]
    (lat, rows), (eastwards, columns) = _restored(lat, rows), _restored(eastwards, columns)
    check_size(len(lat), len(eastwards))
    # A lone row or column says nothing of its width, so it takes the other axis's.
    steps = abs(np.concatenate([np.diff(lat), np.diff(eastwards)]))
    step = float(np.median(steps)) if steps.size else 1.0
    lat_edges = _edges(lat, lat_bounds, step).clip(-90, 90)
    for end, inner in ((0, 1), (-1, -2)):
        # Gaussian rows stop a fraction of a row short of the pole.
        short = 90 - abs(lat_edges[end])
        if len(lat) > 2 and short < 0.3 * abs(lat_edges[end] - lat_edges[inner]):
            lat_edges[end] = np.copysign(90, lat_edges[end])
    grid = Grid(lat, eastwards, lat_edges, _edges(eastwards, lon_bounds, step))
    return Layout(grid, rows, columns)


def _restored(centres: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An even axis with the places that were dropped from it, so that no cell spreads over them."""
    if len(centres) < 3:
        return centres, stored
    steps = abs(np.diff(centres))
    least = np.median(steps[steps < 1.2 * steps.min()])
    multiples = np.round(steps / least)
    is_even = (abs(steps / least - multiples) < 0.1 + 0.01 * multiples).all()
    if not (is_even and 0.5 <= (multiples == 1).mean() < 1 and multiples.sum() < MAX_MAP_CELLS):
        return centres, stored
    places = np.append(0, multiples.cumsum()).astype(int)
    order = np.full(places[-1] + 1, -1)
    order[places] = stored
    return np.interp(np.arange(len(order)), places, centres), order


def _eastwards(lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Column indices from west to east, without a repeated meridian, and their longitudes."""
    lon = np.unwrap(lon, period=360) if len(lon) > 2 else lon
    columns = np.argsort(lon, kind="stable")
    columns = columns[lon[columns] < lon.min() + 360 - 10 * SAME_PLACE]
    ordered = lon[columns]
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if gaps.min() <= 0:
        raise EoFillError("its longitudes are repeated. Remove the duplicates.")
    if gaps.max() > 1.5 * gaps[-1]:
        # A region sorted across the date line has its outside in the middle.
        first = int(gaps.argmax()) + 1
        return np.roll(columns, -first), np.append(ordered[first:], ordered[:first] + 360)
    west = ordered[0]
    return columns, ordered + (360 if west < -181 else -360 if west >= 360 else 0)


def _edges(centres: np.ndarray, bounds: np.ndarray | None, lone_step: float) -> np.ndarray:
    if bounds is not None and len(bounds) == len(centres):
        direction = 1 if centres[-1] >= centres[0] else -1
        pairs = np.sort(bounds.astype(float))[:, ::direction]
        edges = np.append(pairs[:, 0], pairs[-1, 1])
        if np.allclose(edges[1:], pairs[:, 1], atol=SAME_PLACE) and np.diff(edges).all():
            return edges
    if len(centres) == 1:
        return centres + np.array([-lone_step, lone_step]) / 2
    return _midpoints(np.pad(centres, 1, "reflect", reflect_type="odd"))


def _midpoints(values: np.ndarray) -> np.ndarray:
    return (values[:-1] + values[1:]) / 2
