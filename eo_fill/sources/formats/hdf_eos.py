"""HDF-EOS keeps its grids and its dates in blocks of text."""

import re
from dataclasses import dataclass

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Layout, from_centres
from eo_fill.core.meshes import Mesh, Sinusoidal, projected
from eo_fill.sources.formats.variables import Container, Variable

_INVENTORY_ITEM = re.compile(
    r'OBJECT\s*=\s*(RANGE\w+|SHORTNAME)\s+(?:\w+\s*=\s*\d+\s+)*VALUE\s*=\s*"([^"]*)"'
)
_EASE_RADIUS, _WGS_84 = 6371228, "+ellps=WGS84"


def inventory(core_metadata: str) -> dict[str, str]:
    """The product's name and its range of dates."""
    return dict(_INVENTORY_ITEM.findall(core_metadata))


@dataclass(frozen=True)
class EosGrid:
    keys: dict[str, str]
    dims: tuple[str, ...]
    """Those of one field."""

    def numbers(self, key: str) -> list[float]:
        return [float(number) for number in self.keys[key].strip("()").split(",")]

    @property
    def is_geographic(self) -> bool:
        return self.keys.get("Projection", "GEO").endswith("GEO")

    def placed(self, height: int, width: int) -> Layout | Mesh:
        (left, top), (right, bottom) = map(self.numbers, ("UpperLeftPointMtrs", "LowerRightMtrs"))
        if self.is_geographic and max(abs(left), abs(right), abs(top), abs(bottom)) > 360:
            left, top, right, bottom = map(_degrees, (left, top, right, bottom))
        if self.keys.get("GridOrigin", "").endswith("_LL") and top > bottom:
            top, bottom = bottom, top
        if self.is_geographic:
            lat, lon = (
                np.linspace(top, bottom, 2 * height + 1),
                np.linspace(left, right, 2 * width + 1),
            )
            return from_centres(lat[1::2], lon[1::2])
        transform = (right - left) / width, 0, left, 0, (bottom - top) / height, top
        name = self.keys["Projection"].rpartition("_")[2]
        given = self.numbers("ProjParams") if "ProjParams" in self.keys else [0.0] * 8
        if name == "SNSOID" and given[0] and not any(given[4:8]):
            return Sinusoidal((height, width), transform, given[0])
        return projected((height, width), transform, self._crs(name, given))

    def _crs(self, name: str, given: list[float]) -> str:
        """From the parameters of the General Cartographic Transformation Package."""
        major, minor, lon, lat = *given[:2], _degrees(given[4]), _degrees(given[5])
        shape = "+b" if minor > 1 else "+es"
        earth = f"+a={major} {shape}={abs(minor)}" if major else _WGS_84
        origin = f"+lon_0={lon} +x_0={given[6]} +y_0={given[7]}"
        if name == "UTM":
            zone = int(self.keys["ZoneCode"])
            return f"+proj=utm +zone={abs(zone)} {'+south' * (zone < 0)} {_WGS_84}"
        systems = {
            "PS": f"+proj=stere +lat_0={90 if lat > 0 else -90} +lat_ts={lat} {earth}",
            "LAMAZ": f"+proj=laea +lat_0={lat} +R={major or _EASE_RADIUS}",
            "CEA": f"+proj=cea +lat_ts={lat} {earth}",
        }
        if name not in systems:
            raise EoFillError(f"its projection, {name}, is not known. Convert it to GeoTIFF first.")
        return f"{systems[name]} {origin}"


def eos_grid(container: Container, variable: Variable) -> EosGrid | None:
    """The grid that a field belongs to, if it belongs to one."""
    found = []
    text = container.attrs.text("StructMetadata")
    for block in re.findall(r"(?s)GROUP=GRID_\d+(.*?)END_GROUP=GRID_\d+", text):
        field = re.search(rf'FieldName="{re.escape(variable.name)}"[^(]*\(([^)]*)\)', block)
        keys = dict(re.findall(r"(\w+)=(\S+)", block.partition("GROUP=")[0]))
        if field and len(dims := re.findall(r'"([^"]*)"', field[1])) == len(variable.dims):
            is_own = keys["GridName"].strip('"') in " ".join((variable.path, *variable.dims))
            found.append((is_own, EosGrid(keys, tuple(dims))))
    grid = max(found, key=lambda pair: pair[0])[1] if found else None
    return grid if grid and {"XDim", "YDim"} <= set(grid.dims) else None


def _degrees(packed: float) -> float:
    """From DDDMMMSSS."""
    degrees, rest = divmod(abs(packed), 1e6)
    return float(np.copysign(degrees + rest // 1e3 / 60 + rest % 1e3 / 3600, packed))
