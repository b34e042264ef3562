"""What people publish of a region: means by month, season or year, anomalies and trends.

Each is computed for every member too, and the middle 90% of those is its interval.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.product.read.area_means import MEMBERS, monthly_means
from eo_fill.product.read.reader import PublishedLayer
from eo_fill.product.read.regions import Region
from eo_fill.product.read.subsets import Period, select_items
from eo_fill.product.spec import wording

Step = Literal["month", "season", "year"]
SEASONS = ("DJF", "MAM", "JJA", "SON")
MONTHS_IN: dict[Step, int] = {"month": 1, "season": 3, "year": 12}


@dataclass(frozen=True)
class Statistic:
    by: Step = "month"
    anomaly: bool = False
    baseline: Period | None = None
    """The months that an anomaly is counted from. By default, the whole record."""
    trend: bool = False


def region_series(
    layer: PublishedLayer,
    region: Region,
    time: Period | None = None,
    observed_only: bool = False,
    statistic: Statistic = Statistic(),
) -> pd.DataFrame:
    """A row for each step. Provenance is in every row, so that it survives sorting and pasting."""
    index, spec = layer.index, layer.index.spec
    items = select_items(index, time)
    baseline = select_items(index, statistic.baseline) if statistic.anomaly else []
    needed = {item.month: item for item in (*items, *baseline)}
    count = MEMBERS if needs_members(region, statistic) else 0
    means = monthly_means(layer, region, list(needed.values()), observed_only, count)
    # The first column is the fill itself.
    records = pd.DataFrame(np.column_stack([means.table.value, means.members]), list(needed))
    table = means.table.loc[[item.month for item in items]]
    _check_has_values(table, spec.name, region)
    if baseline:
        records = _anomalies(records, [item.month for item in baseline], list(table.index))
    records = records.loc[table.index]
    if statistic.by != "month":
        table, records = _by_step(table, records, statistic.by)
    if count:
        table = table.assign(**dict(zip(table.columns[:3], _with_interval(records), strict=True)))
    if region.is_point:
        table = table.drop(columns="cells")
        table = table.assign(
            lon=spec.cells.lon[region.columns[0]], lat=spec.cells.lat[region.rows[0]]
        )
    if statistic.trend:
        ends = _with_interval(_trends(records))[:, 0]
        table = table.assign(trend=ends[0], trend_lower=ends[1], trend_upper=ends[2])
    notes = {"baseline": f"{baseline[0].month}..{baseline[-1].month}"} if baseline else {}
    notes |= {"layer": spec.name, "units": spec.units or ""}
    notes |= {"version": layer.version, "release": layer.release}
    notes["predictors"] = " ".join(sorted({n for item in items for n in item.quality.predictors}))
    notes |= {"citation": citation} if (citation := wording.citation(spec)) else {}
    return table.assign(**notes).rename_axis(statistic.by).reset_index()


def needs_members(region: Region, statistic: Statistic) -> bool:
    """One cell's months have their published intervals."""
    return not region.is_point or statistic != Statistic()


def usual_map(baseline: xr.DataArray, month: xr.Dataset) -> np.ndarray:
    """The mean of the baseline's maps for the calendar month of a Dataset of one month."""
    same = baseline.time.dt.month.values == month.time.dt.month.item()
    if not same.any():
        raise EoFillError("The baseline lacks this calendar month. Give --baseline whole years.")
    return baseline[same].mean("time").values


def years_of(labels: pd.Index | pd.Series) -> np.ndarray:
    """The time of each row, in years, at the start of its middle month."""

    def month(part: str) -> float:
        return 3 * SEASONS.index(part) if part in SEASONS else int(part) - 1 if part else 5.5

    return np.array([int(label[:4]) + month(label[5:]) / 12 for label in labels])


def _check_has_values(table: pd.DataFrame, layer: str, region: Region) -> None:
    if region.is_point and (table.flag == "outside_domain").all():
        raise EoFillError(
            f"{layer} has no values {region.name}: it was never observed there. "
            "Choose another point."
        )
    if not region.is_point and not table.cells.any():
        raise EoFillError(f"{layer} has no values in this selection. Choose another.")


def _anomalies(records: pd.DataFrame, baseline: list[str], months: list[str]) -> pd.DataFrame:
    """Each member is counted from its own normals, since those are uncertain too."""
    normals = records.loc[baseline].groupby(lambda month: month[5:]).mean()
    if lacking := {month[5:] for month in months}.difference(normals.index):
        raise EoFillError(
            f"The baseline {baseline[0]}..{baseline[-1]} has no month {min(lacking)}. "
            "Give --baseline whole years."
        )
    return records.loc[months] - normals.loc[[month[5:] for month in months]].to_numpy()


def _by_step(
    table: pd.DataFrame, records: pd.DataFrame, by: Step
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means weighted by days. One that lacks a month would be biased, and is left out."""
    months = pd.PeriodIndex(table.index, freq="M")
    # December opens the next year's first season.
    seasons = [f"{month.year:04}-{SEASONS[month.quarter - 1]}" for month in months + 1]
    labels = pd.Series(seasons if by == "season" else table.index.str[:4], table.index)
    labels = labels[table.value.groupby(labels).transform("count") == MONTHS_IN[by]]
    if labels.empty:
        raise EoFillError(f"No {by} has a value in each of its months. Choose other months.")
    days = pd.Series(months.days_in_month, table.index)[labels.index]

    def mean(columns: pd.DataFrame) -> pd.DataFrame:
        shares = days / days.groupby(labels).transform("sum")
        weighted = columns.loc[labels.index].mul(shares, axis=0)
        return weighted.groupby(labels, sort=False).sum(skipna=False)

    steps = table.groupby(labels, sort=False)
    flag = steps.flag.agg(lambda own: " ".join(dict.fromkeys(" ".join(own).split())))
    means = mean(table.drop(columns=["flag", "cells"]))
    return means.assign(flag=flag, cells=steps.cells.max()), mean(records)


def _trends(records: pd.DataFrame) -> pd.DataFrame:
    """Least-squares slopes a year, with a level of its own for each time of year."""
    known = records.dropna()
    years = pd.Series(years_of(known.index), known.index)
    elapsed = years - years.groupby(lambda label: label[5:]).transform("mean")
    if elapsed @ elapsed < 1e-6:
        raise EoFillError("A trend needs the same time of year in two years. Choose more months.")
    return (elapsed @ known / (elapsed @ elapsed)).to_frame().T


def _with_interval(records: pd.DataFrame) -> np.ndarray:
    """The fill's value, and the two ends, for each row."""
    value, members = records.to_numpy()[:, 0], records.to_numpy()[:, 1:]
    lower, upper = np.quantile(members, [0.05, 0.95], axis=1, method="weibull")
    return np.array([value, np.minimum(lower, value), np.maximum(upper, value)])
