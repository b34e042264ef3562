"""Where a variable's cells are: its coordinates, its projection, or its HDF-EOS grid."""

import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import SAME_PLACE, Grid, Layout, check_size, from_centres
from eo_fill.core.meshes import Curvilinear, Mesh, is_in_degrees, parse_crs, projected
from eo_fill.sources.formats.attributes import packing
from eo_fill.sources.formats.hdf_eos import eos_grid
from eo_fill.sources.formats.variables import Container, Variable

SET_CRS = 'Set `crs` to its projection, or to "EPSG:4326" if they are latitudes and longitudes.'

_TRUE = {
    "latitude": (r"(nav_|x|t)?lat(s|itudes?)?(_?(1d|\d|rho))?", r"degrees?[_ ]?n(orth)?"),
    "longitude": (r"(nav_|x|t)?lon(s|g|gitudes?)?(_?(1d|\d|rho))?", r"degrees?[_ ]?e(ast)?"),
}
"""Patterns for the name and for the units of coordinates that are degrees on the globe."""
_PLANE = {
    "y": (r"y|ydim|yc|ygrid|rlat|northing", ("projection_y_coordinate", "grid_latitude")),
    "x": (r"x|xdim|xc|xgrid|rlon|easting", ("projection_x_coordinate", "grid_longitude")),
}
_DEGREES, _AXES = ("latitude", "longitude"), ("y", "x")
_KILOMETRES = re.compile(r"km|kilomet(er|re)s?")


@dataclass(frozen=True)
class Placement:
    dims: tuple[str, str]
    """Those of a map's rows and columns."""
    cells: Layout | Mesh
    longitudes: np.ndarray
    """As they are stored, if along one dimension."""

    @property
    def layout(self) -> Layout | None:
        return self.cells if isinstance(self.cells, Layout) else None

    @property
    def grid(self) -> Grid | Mesh:
        return self.cells.grid if isinstance(self.cells, Layout) else self.cells


class Coordinates:
    def __init__(
        self, container: Container, crs: str | None = None, usual_crs: str | None = None
    ) -> None:
        """`crs` overrides the file's projection, and `usual_crs` serves where it gives none."""
        self.container, self._crs, self._usual_crs = container, crs, usual_crs

    @cached_property
    def _candidates(self) -> dict[str, list[Variable]]:
        found: dict[str, list[Variable]] = {kind: [] for kind in (*_TRUE, *_PLANE)}
        for axis in self.container.variables:
            name = axis.name.lower()
            # HDF4 files have thousands of maps, whose attributes are slow to read.
            is_likely = len(axis.dims) == 1 or not self.container.is_hdf4 or name.startswith("l")
            if is_likely and len(axis.dims) in (1, 2) and axis.dtype.kind in "fiu":
                for kind in filter(None, [_kind_of(axis)]):
                    found[kind].append(axis)
        # One axis that is said to be in degrees vouches for the other.
        for kind, plain, other in (("latitude", "y", "longitude"), ("longitude", "x", "latitude")):
            if not found[kind] and any(len(axis.dims) == 1 for axis in found[other]):
                found[kind] = found[plain]
        return found

    def _pair(
        self, data: Variable, kinds: tuple[str, str], rank: int
    ) -> tuple[Variable, Variable] | None:
        named = data.attrs.text("coordinates").split()
        rows, columns = (
            sorted(
                (
                    axis
                    for axis in self._candidates[kind]
                    if len(axis.dims) == rank and set(axis.dims) <= set(data.dims)
                ),
                key=lambda axis: (-axis.size, axis.name not in named),
            )
            for kind in kinds
        )
        is_grid = rows and columns and len({*rows[0].dims, *columns[0].dims}) == 2
        return (rows[0], columns[0]) if is_grid else None

    def map_dims(self, data: Variable) -> tuple[str, ...]:
        """Empty for a variable that is no map. Reads no values."""
        is_axis = any(data in axes for axes in self._candidates.values())
        if len(data.dims) < 2 or data.dtype.kind not in "fiu" or is_axis:
            return ()
        for kinds, rank in (_DEGREES, 1), (_AXES, 1), (_DEGREES, 2):
            if pair := self._pair(data, kinds, rank):
                return tuple(dict.fromkeys((*pair[0].dims, *pair[1].dims)))
        if grid := eos_grid(self.container, data):
            return tuple(data.dims[grid.dims.index(dim)] for dim in ("YDim", "XDim"))
        return data.dims[-2:] if "UL corner" in self.container.attrs else ()

    def place(self, data: Variable) -> Placement:
        rows, columns = dims = self.map_dims(data)
        height, width = (data.sizes[dim] for dim in dims)
        check_size(height, width)
        axes = (axis for kind in ("longitude", "x") for axis in self._candidates[kind])
        axis = next((axis for axis in axes if columns in axis.dims), None)
        lon = (
            np.moveaxis(_unpacked(axis), axis.dims.index(columns), -1).reshape(-1, width)[0]
            if axis
            else np.zeros(0)
        )
        return Placement((rows, columns), self._cells(data, (rows, columns), height, width), lon)

    def _cells(
        self, data: Variable, dims: tuple[str, str], height: int, width: int
    ) -> Layout | Mesh:
        degrees, plane = self._pair(data, _DEGREES, 1), self._pair(data, _AXES, 1)
        eos, crs = eos_grid(self.container, data), self._crs or self._grid_mapping(data, plane)
        # A rotated pole's axes may be called lat and lon.
        is_rotated = crs and not is_in_degrees(crs) and parse_crs(crs).is_geographic
        if degrees and crs and (is_rotated or (self._crs and not is_in_degrees(crs))):
            return _on_plane(*degrees, crs)
        if eos and not eos.is_geographic and not self._crs:
            return eos.placed(height, width)
        if degrees or (plane and crs and is_in_degrees(crs)):
            lat, lon = degrees or plane  # type: ignore[misc]
            bounds = (bounds_of(self.container, axis) for axis in (lat, lon))
            return from_centres(*map(_unpacked, (lat, lon)), *(b and _pairs(b) for b in bounds))
        curved = self._pair(data, _DEGREES, 2)
        if plane and crs and (not curved or all(map(_is_even, plane))):
            return _on_plane(*plane, crs)
        if curved:
            return _curvilinear(
                *(_unpacked(own).T if own.dims != dims else _unpacked(own) for own in curved)
            )
        if eos:
            return eos.placed(height, width)
        if plane and self._usual_crs:
            return Coordinates(self.container, self._usual_crs).place(data).cells
        if plane:
            raise EoFillError(
                f"it does not say that {plane[1].name} and {plane[0].name} are degrees of "
                f"longitude and latitude, nor what else they are. {SET_CRS}"
            )
        return self._from_corner(height, width)

    def _from_corner(self, height: int, width: int) -> Layout:
        attrs = self.container.attrs
        (west, north), (step,) = attrs.numbers("UL corner"), attrs.numbers("resolution")
        if "deg" not in attrs.text("resolution"):
            raise EoFillError("it does not say that its grid is in degrees. Convert it to GeoTIFF.")
        down, across = np.arange(height) + 0.5, np.arange(width) + 0.5
        return from_centres(north - step * down, west + step * across)

    def _grid_mapping(self, data: Variable, plane: tuple[Variable, Variable] | None) -> str | None:
        names = [data.attrs.text("grid_mapping").partition(":")[0], "spatial_ref", "crs"]
        for mapping in filter(None, (self.container.beside(data, name) for name in names)):
            attrs = mapping.attrs
            if attrs.text("grid_mapping_name") == "latitude_longitude" and not plane:
                return None
            if text := attrs.text("crs_wkt", "spatial_ref", "proj4", "proj4text", "proj4_string"):
                return text
            if "grid_mapping_name" in attrs:
                given = {key: np.asarray(own).tolist() for key, own in mapping.describe().items()}
                return _crs_of(json.dumps(given))
        return (
            (data.attrs.text("crs") or self.container.attrs.text("crs") or None) if plane else None
        )


def bounds_of(container: Container, axis: Variable, key: str = "bounds") -> Variable | None:
    bounds = container.beside(axis, axis.attrs.text(key))
    return bounds if bounds and bounds.size == 2 * axis.size else None


def _pairs(bounds: Variable) -> np.ndarray:
    values = bounds.values
    return (values.T if values.shape[-1] != 2 else values).reshape(-1, 2)


def _kind_of(axis: Variable) -> str | None:
    name, attrs = axis.name.lower(), axis.attrs
    units, standard = attrs.text("units").lower(), attrs.text("standard_name")
    for kind, (_, standard_names) in _PLANE.items():
        if standard in standard_names and len(axis.dims) == 1:
            return kind
    is_bounds = re.search(r"bo?u?nds|_b$|vert|corner|edge", name)
    if not is_bounds and (not units or units.startswith("deg")):
        for (kind, (names, own_units)), (plain, _) in zip(
            _TRUE.items(), _PLANE.values(), strict=True
        ):
            is_rotated = name in ("rlat", "rlon") or "rotated" in attrs.text("long_name").lower()
            is_said = re.fullmatch(own_units, units) or (units and re.fullmatch(plain, name))
            if not is_rotated and (re.fullmatch(names, name) or standard == kind or is_said):
                return kind
    for (kind, (names, _)), (true_names, _) in zip(_PLANE.items(), _TRUE.values(), strict=True):
        is_named = re.fullmatch(f"{names}|{true_names}", name) or attrs.text("axis") == kind.upper()
        if is_named and len(axis.dims) == 1:
            return kind
    return None


def _unpacked(axis: Variable) -> np.ndarray:
    scale, offset = packing(axis.attrs)
    return axis.values.astype(float) * scale + offset


def _is_even(axis: Variable) -> bool:
    steps = np.diff(_unpacked(axis))
    return bool(steps.size and np.ptp(steps) < 0.02 * abs(steps.mean()))


def _on_plane(y: Variable, x: Variable, crs: str) -> Mesh:
    if not (_is_even(y) and _is_even(x)):
        raise EoFillError(f"its {x.name} or {y.name} has uneven steps. Give it even ones.")
    to_metres = parse_crs(crs).axis_info[0].unit_conversion_factor
    ends = [
        _unpacked(axis)[[0, -1]]
        * (1000 / to_metres if _KILOMETRES.fullmatch(axis.attrs.text("units").lower()) else 1)
        for axis in (y, x)
    ]
    down, across = (
        float(np.diff(own)[0]) / (a.size - 1) for own, a in zip(ends, (y, x), strict=True)
    )
    top, left = float(ends[0][0]) - down / 2, float(ends[1][0]) - across / 2
    return projected((y.size, x.size), (across, 0, left, 0, down, top), crs)


def _curvilinear(lat: np.ndarray, lon: np.ndarray) -> Layout | Mesh:
    """A plain grid may be written out cell by cell."""
    if np.ptp(lat, axis=1).max() < SAME_PLACE and np.ptp(lon, axis=0).max() < SAME_PLACE:
        return from_centres(lat[:, 0], lon[0])
    return Curvilinear(lat, lon)


@lru_cache(16)
def _crs_of(grid_mapping: str) -> str:
    import pyproj

    try:
        return pyproj.CRS.from_cf(json.loads(grid_mapping)).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise EoFillError(f"its grid mapping cannot be used ({error}). {SET_CRS}") from None
