"""A month's maps in one small grey picture, which the report colours as it shows them.

Each picture has its own ranges, so a new month can stretch the report's scale and redraw nothing.
"""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from eo_fill.core.grid import Grid
from eo_fill.product.report import pictures
from eo_fill.product.spec import geometry
from eo_fill.product.spec.records import Item

PANELS = ("values", "anomalies", "flags", "width")
"""From top to bottom."""
LIGHTEST = pictures.EMPTY - 1
_MOST_PIXELS = 360

Range = tuple[float, float]


def extent(grid: Grid) -> tuple[float, float, float, float]:
    """West, south, east and north. East may pass 180."""
    west, south, east, north = geometry.bounding_box(grid)
    return west, south, east + 360 * (east <= west), north


def preview(
    grid: Grid, fields: Mapping[str, np.ndarray], usual: np.ndarray
) -> tuple[bytes, dict[str, Range]]:
    """A PNG, and what its greys stand for. `usual` is the climatology of this calendar month."""
    cells = np.ix_(*pixels(grid))
    values = fields["values"][cells]
    maps = {
        "values": values,
        "anomalies": values - usual[cells],
        "flags": np.where(np.isnan(values), np.nan, fields["flag"][cells]),
        "width": fields["upper"][cells] - fields["lower"][cells],
    }
    ranges = {
        name: pictures.colour_range(own, clipped=0.1) if name != "flags" else (0, LIGHTEST)
        for name, own in maps.items()
    }
    greys = np.vstack([pictures.levels(maps[name], ranges[name]) for name in PANELS])
    Image.fromarray(greys).save(encoded := io.BytesIO(), "PNG", transparency=pictures.EMPTY)
    # A flat map is all at its lowest grey, and must not stretch the scale.
    for name, own in maps.items():
        if name != "flags" and not (own > ranges[name][0]).any():
            ranges[name] = ranges[name][0], ranges[name][0]
    return encoded.getvalue(), ranges


def fixed_scales(items: Sequence[Item]) -> dict[str, Range]:
    """For each panel, one scale for all months, which a few extreme ones cannot stretch."""

    def ends(panel: str) -> np.ndarray:
        own = [item.preview_ranges[panel] for item in items if item.area_means]
        return np.array([pair for pair in own if pair[0] < pair[1]] or own or [(0, 1)]).T

    lows, highs = ends("values")
    low, high = float(np.quantile(lows, 0.1)), float(np.quantile(highs, 0.9))
    anomaly = float(np.median(np.abs(ends("anomalies")).max(0))) or 1
    return {
        "values": (low, high if high > low else low + 1),
        "anomalies": (-anomaly, anomaly),
        "flags": (0, LIGHTEST),
        "width": (0, float(np.quantile(ends("width")[1], 0.75)) or 1),
    }


def pixels(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The row and column under each of evenly spaced pixels, north and west first."""
    west, south, east, north = extent(grid)
    step = max(max(grid.shape) / _MOST_PIXELS, 1)
    down, across = ((np.arange(n) + 0.5) / n for n in np.ceil(np.array(grid.shape) / step))
    lat, lon = north - down * (north - south), west + across * (east - west)
    rows = np.abs(lat[:, None] - grid.lat).argmin(axis=1)
    return rows, np.abs(geometry.wrapped(lon[:, None] - grid.lon)).argmin(axis=1)
