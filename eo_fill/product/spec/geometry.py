"""A layer's cells as GIS tools want them: north up, and within 180 degrees of Greenwich."""

from dataclasses import dataclass

import numpy as np

from eo_fill.core.grid import Grid

# Gaussian rows are within a few hundredths of a cell of even spacing. Beyond a quarter of a
# cell, an affine transform would put values in visibly wrong places.
_UNEVENNESS_LIMIT = 0.25


@dataclass(frozen=True)
class Picture:
    rows: np.ndarray
    columns: np.ndarray
    transform: list[float] | None
    """The six affine coefficients, or None where the cells are too uneven for them."""

    def arrange(self, field: np.ndarray) -> np.ndarray:
        return field[self.rows][:, self.columns]


def wrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes in [-180, 180)."""
    return (lon + 180) % 360 - 180


def picture_of(cells: Grid) -> Picture:
    lat, lon = cells.lat, cells.lon
    lon = wrapped(lon) if cells.wraps else lon - lon[0] + wrapped(lon[0])
    rows, columns = np.argsort(-lat), np.argsort(lon)
    y = _even_axis(lat[rows], -abs(cells.lat_edges[1] - cells.lat_edges[0]))
    x = _even_axis(lon[columns], cells.lon_edges[1] - cells.lon_edges[0])
    return Picture(rows, columns, [x[1], 0.0, x[0], 0.0, y[1], y[0]] if x and y else None)


def bounding_box(cells: Grid) -> list[float]:
    """West, south, east, north. West exceeds east across the date line, as GeoJSON has it."""
    west, east = -180.0, 180.0
    if not cells.wraps:
        west = float(wrapped(np.array(cells.lon_edges[0])))
        east = -float(wrapped(np.array(-cells.lon_edges[-1])))
    box = [west, max(min(cells.lat_edges), -90), east, min(max(cells.lat_edges), 90)]
    return [round(float(edge), 8) + 0.0 for edge in box]


def footprint(box: list[float]) -> dict[str, object]:
    west, south, east, north = box

    def polygon(left: float, right: float) -> list[list[list[float]]]:
        return [[[left, south], [right, south], [right, north], [left, north], [left, south]]]

    if west < east:
        return {"type": "Polygon", "coordinates": polygon(west, east)}
    return {"type": "MultiPolygon", "coordinates": [polygon(west, 180), polygon(-180, east)]}


def _even_axis(centres: np.ndarray, lone_step: float) -> tuple[float, float] | None:
    """The first edge and the step, if evenly spaced cells can stand for these."""
    step = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else lone_step
    even = centres[0] + step * np.arange(len(centres))
    if np.abs(centres - even).max() > _UNEVENNESS_LIMIT * abs(step):
        return None
    return round(float(centres[0] - step / 2), 10), float(step)
