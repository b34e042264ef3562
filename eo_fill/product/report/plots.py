"""A month's map, and a series with its interval."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from eo_fill.core.months import from_ordinal
from eo_fill.product.read.series import MONTHS_IN, Step, years_of
from eo_fill.product.report import pictures
from eo_fill.product.report.coastlines import coastlines
from eo_fill.product.report.page import number
from eo_fill.product.spec import cf, flags, geometry, wording

FLAG_COLOURS = {
    "observed": "#27496d",
    "observed_adjusted": "#6fa8dc",
    "residual_corrected": "#2a9d8f",
    "link": "#e07b00",
    "climatology": "#a9a9a9",
    "extrapolated": "#b5179e",
    "extrapolated_climatology": "#d9a5d0",
}
COLOURS = {"values": "viridis", "anomalies": "RdBu_r", "width": "magma_r"}
OBSERVED_COLOUR, FILLED_COLOUR = FLAG_COLOURS["observed"], FLAG_COLOURS["link"]


def longitude(degrees: float, _: object = None) -> str:
    east = round(float(geometry.wrapped(np.array(degrees))), 6)
    return f"{abs(east):g}°{'' if east % 180 == 0 else 'EW'[east < 0]}"


def latitude(degrees: float, _: object = None) -> str:
    north = round(float(degrees), 6)
    return f"{abs(north):g}°{'NS'[north < 0] if north else ''}"


def map_figure(dataset: xr.Dataset, layer: str, usual: np.ndarray | None = None) -> Figure:
    """One month as observed and as filled, or its anomalies from `usual`, with widths and flags."""
    values, flag, lower, upper = (dataset[cf.variable_name(layer, f)].values[0] for f in cf.FIELDS)
    lon, lat = (
        np.append(b.values[:, 0], b.values[-1, 1]) for b in (dataset.lon_bnds, dataset.lat_bnds)
    )
    colours, limits = COLOURS["values"], pictures.colour_range(values)
    if usual is not None:
        values = values - usual
        size = pictures.colour_range(np.abs(values))[1]
        colours, limits = COLOURS["anomalies"], (-size, size)
    aspect = 1 / max(np.cos(np.radians(lat.mean())), 0.3)
    height = float(np.clip(9 * aspect * np.ptp(lat) / np.ptp(lon), 3, 10)) + 1.2
    figure = Figure(figsize=(13, height), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    units, widths = wording.unit_label(dataset[layer].attrs["units"]), upper - lower
    seen = flags.is_observed(flag)
    measures = [
        (
            "Observed" if seen.any() else "Not observed",
            np.where(seen, values, np.nan),
            colours,
            limits,
        ),
        ("Observed and filled", values, colours, limits),
        ("Width of the 90% interval", widths, COLOURS["width"], pictures.colour_range(widths)),
    ]
    for axes, (title, field, own, (low, high)) in zip(panels, measures, strict=False):
        mesh = axes.pcolormesh(lon, lat, field, cmap=own, vmin=low, vmax=high, rasterized=True)
        figure.colorbar(mesh, extend="both", shrink=0.85).set_label(units, parse_math=False)
        axes.set_title(title)
    _draw_flags(figure, panels[3], lon, lat, flag)
    coast = coastlines(lon.min(), lat.min(), lon.max(), lat.max())
    for axes in panels:
        axes.add_collection(LineCollection(coast, colors="black", linewidths=0.6), autolim=False)
        axes.set(aspect=aspect, facecolor="0.9")
        axes.xaxis.set_major_formatter(longitude)
        axes.yaxis.set_major_formatter(latitude)
    month = dataset.time.values[0].astype("datetime64[M]")
    name = dataset[layer].attrs["long_name"] + ("" if usual is None else " anomaly")
    figure.suptitle(f"{name}, {month}", parse_math=False)
    return figure


def series_figure(series: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes, first = figure.subplots(), series.iloc[0]
    draw_series(axes, series, first.units, "90% interval")
    if "baseline" in series:
        title += f", anomaly from {first.baseline}"
        axes.axhline(0, color="0.6", lw=0.6, zorder=0)
    if "trend" in series:
        known = series.dropna(subset="value")
        years = years_of(known.iloc[:, 0])
        axes.plot(years, known.value.mean() + first.trend * (years - years.mean()), "k--", lw=1)
        ends = f"{number(first.trend_lower)} to {number(first.trend_upper)}"
        title += f"\nTrend: {number(first.trend)} a year ({ends})"
    axes.set_title(title, loc="left", parse_math=False, pad=22)
    return figure


def draw_series(axes: Axes, series: pd.DataFrame, units: str | None, band_label: str) -> None:
    """`series` has its step as the first column, and value, lower, upper and filled_share."""
    by: Step = series.columns[0]
    years, half_step = years_of(series[by]), MONTHS_IN[by] / 24
    is_filled = series.filled_share > 0.5
    mostly = "mostly " if series.filled_share.between(0, 1, inclusive="neither").any() else ""
    # A bar for each step, since a band would hide the interval of a lone gap.
    axes.fill_between(
        np.repeat(years, 2) + np.tile([-half_step, half_step], len(years)),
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
    first, last = (round(12 * year) for year in years[[0, -1]])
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
