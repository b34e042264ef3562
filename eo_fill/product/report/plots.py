"""A month's map, and a series with its interval."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.product.report import pictures
from eo_fill.product.spec import cf, flags, wording

FLAG_COLOURS = {
    "observed": "#27496d",
    "observed_adjusted": "#6fa8dc",
    "residual_corrected": "#2a9d8f",
    "link": "#e07b00",
    "climatology": "#a9a9a9",
    "extrapolated": "#b5179e",
    "extrapolated_climatology": "#d9a5d0",
}
OBSERVED_COLOUR, FILLED_COLOUR = FLAG_COLOURS["observed"], FLAG_COLOURS["link"]


def map_figure(dataset: xr.Dataset, layer: str) -> Figure:
    """The values, the interval's width and the flags of a Dataset of one month."""
    values, flag, lower, upper = (dataset[cf.variable_name(layer, f)].values[0] for f in cf.FIELDS)
    lon, lat = (
        np.append(b.values[:, 0], b.values[-1, 1]) for b in (dataset.lon_bnds, dataset.lat_bnds)
    )
    is_wide = np.ptp(lon) > 1.5 * np.ptp(lat)
    figure = Figure(figsize=(8, 10) if is_wide else (14, 4.4), layout="constrained")
    panels = figure.subplots(*((3, 1) if is_wide else (1, 3)), sharex=True, sharey=True)
    units = wording.unit_label(dataset[layer].attrs["units"])
    measures = [
        ("Values", values, "viridis"),
        ("Width of the 90% interval", upper - lower, "magma_r"),
    ]
    for axes, (title, field, colours) in zip(panels, measures, strict=False):
        low, high = pictures.colour_range(field)
        mesh = axes.pcolormesh(
            lon, lat, field, cmap=colormaps[colours], vmin=low, vmax=high, rasterized=True
        )
        figure.colorbar(mesh, extend="both", shrink=0.85).set_label(units, parse_math=False)
        axes.set_title(title)
    _draw_flags(figure, panels[2], lon, lat, flag)
    for axes in panels:
        axes.set_aspect("equal")
    figure.supxlabel("longitude")
    figure.supylabel("latitude")
    month = dataset.time.values[0].astype("datetime64[M]")
    figure.suptitle(f"{dataset[layer].attrs['long_name']}, {month}", parse_math=False)
    return figure


def series_figure(series: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots()
    draw_series(axes, series, series.units.iloc[0], "90% interval")
    axes.set_title(title, loc="left", parse_math=False, pad=22)
    return figure


def draw_series(axes: Axes, series: pd.DataFrame, units: str | None, band_label: str) -> None:
    """`series` has the columns month, value, lower, upper and filled_share."""
    years = np.array([ordinal(month) / 12 for month in series.month])
    is_filled = series.filled_share > 0.5
    mostly = "mostly " if series.filled_share.between(0, 1, inclusive="neither").any() else ""
    # A bar for each month, since a band would hide the interval of a lone gap.
    axes.fill_between(
        np.repeat(years, 2) + np.tile([-1 / 24, 1 / 24], len(years)),
        np.repeat(series.lower, 2),
        np.repeat(series.upper, 2),
        color=FILLED_COLOUR,
        alpha=0.22,
        linewidth=0,
        label=band_label,
    )
    axes.plot(years, series.value, ".-", color=FILLED_COLOUR, lw=1.1, ms=3, label=f"{mostly}filled")
    seen = series.value.mask(is_filled)
    axes.plot(years, seen, ".-", color=OBSERVED_COLOUR, lw=1.4, ms=3, label=f"{mostly}observed")
    first, last = ordinal(series.month.iloc[0]), ordinal(series.month.iloc[-1])
    step = next(n for n in (1, 3, 6, 12, 24, 60, 120, 600, 6000, 60000) if last - first <= 10 * n)
    ticks = range(-(-first // step) * step, last + 1, step)
    labels = [from_ordinal(tick)[: 4 if step >= 12 else 7] for tick in ticks]
    axes.set_xticks(np.array(ticks) / 12, labels)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_ylabel(wording.unit_label(units), parse_math=False)
    axes.legend(ncols=3, frameon=False, fontsize=9, loc="lower right", bbox_to_anchor=(1, 0.97))


def _draw_flags(
    figure: Figure, axes: Axes, lon: np.ndarray, lat: np.ndarray, flag: np.ndarray
) -> None:
    present, codes = np.unique(flag, return_inverse=True)
    names = [flags.MEANINGS[number] for number in present]
    colours = ListedColormap([FLAG_COLOURS.get(name, "white") for name in names])
    mesh = axes.pcolormesh(
        lon, lat, codes, cmap=colours, vmin=-0.5, vmax=len(names) - 0.5, rasterized=True
    )
    labels = [name.replace("_", " ") for name in names]
    figure.colorbar(mesh, shrink=0.85).set_ticks(range(len(names)), labels=labels)
    axes.set_title("Flags")
