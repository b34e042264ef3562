"""What the report's slider needs: each month's preview, the fixed scales, and the map's frame."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from eo_fill.core.grid import Grid
from eo_fill.product.report import previews
from eo_fill.product.report.coastlines import coastlines
from eo_fill.product.report.plots import COLOURS, FLAG_COLOURS, latitude, longitude
from eo_fill.product.spec import flags
from eo_fill.product.spec.records import Index

_COAST_UNITS = 2000
"""Across a map. Whole numbers keep the path short."""


def ramp(colours: str) -> list[str]:
    return [to_hex(colour) for colour in colormaps[colours](np.linspace(0, 1, 17))]


def panel_colours() -> dict[str, list[str]]:
    """For flags, a colour for every grey."""
    by_grey = [FLAG_COLOURS.get(flags.MEANINGS.get(grey, ""), "#ffffff") for grey in range(256)]
    return {name: ramp(own) for name, own in COLOURS.items()} | {"flags": by_grey}


def months_of(index: Index) -> dict[str, Any] | None:
    """None if no month has a preview."""
    items = [item for item in index.items if "preview" in item.assets]
    if not items:
        return None
    months = [
        {
            "month": item.month,
            "picture": item.assets["preview"].path,
            "filled": round(100 * item.quality.filled_share),
            "ranges": [
                [float(f"{end:.7g}") for end in item.preview_ranges[p]] for p in previews.PANELS
            ],
        }
        for item in items
    ]
    shown = max(range(len(items)), key=lambda at: (round(items[at].quality.filled_share, 1), at))
    return {"months": months, "shown": shown, "scales": previews.fixed_scales(items)}


def frame_of(grid: Grid) -> dict[str, Any]:
    """Coastlines as an SVG path, and ticks by their share of the way across or down."""
    west, south, east, north = previews.extent(grid)
    scale = np.array([_COAST_UNITS / (east - west), -_COAST_UNITS / (north - south)])
    strokes = []
    for line in coastlines(west, south, east, north):
        points = np.round((line - [west, north]) * scale).astype(int)
        steps = " ".join(map(str, np.diff(points, axis=0).ravel()))
        strokes.append(f"M{points[0, 0]} {points[0, 1]}l{steps}")

    def ticks(low: float, high: float) -> list[float]:
        found = MaxNLocator(5, steps=[1, 1.5, 2, 3, 5, 6, 9, 10]).tick_values(low, high)
        return [tick for tick in found if 0.03 < (tick - low) / (high - low) < 0.97]

    # True to shape in the middle, so that a country far from the equator is not drawn out.
    narrowing = max(np.cos(np.radians((north + south) / 2)), 0.3)
    return {
        "units": _COAST_UNITS,
        "coast": "".join(strokes),
        "aspect": float(np.clip((east - west) * narrowing / (north - south), 0.4, 6)),
        "across": [((x - west) / (east - west), longitude(x)) for x in ticks(west, east)],
        "down": [((north - y) / (north - south), latitude(y)) for y in ticks(south, north)],
    }
