"""The demo's picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure


def draw(pairs: Sequence[tuple[xr.DataArray, np.ndarray]], path: Path) -> None:
    """A row of truth, fill and error for each layer's map."""
    figure = Figure(figsize=(11, 3 * len(pairs)), layout="constrained")
    for row, (truth, fill) in zip(figure.subplots(len(pairs), 3), pairs, strict=True):
        error = fill - truth.values
        values = {"cmap": "viridis", "vmin": float(truth.min()), "vmax": float(truth.max())}
        errors = {"cmap": "RdBu_r", "vmin": -np.abs(error).max(), "vmax": np.abs(error).max()}
        panels = {
            "withheld truth": (truth, values),
            "fill": (fill, values),
            "error": (error, errors),
        }
        for axes, (title, (field, colours)) in zip(row, panels.items(), strict=True):
            mesh = axes.pcolormesh(truth.lon, truth.lat, field, **colours)
            axes.set(title=f"{truth.name}: {title}", aspect="equal")
            figure.colorbar(mesh, label=truth.units, shrink=0.85)
    month = str(pairs[0][0].time.values)[:7]
    figure.suptitle(f"{month}, two years after the last observation. Data: NASA Langley ASDC")
    figure.savefig(path, dpi=110)
