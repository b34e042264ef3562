"""The monthly series of a point, or of a region's area mean, with a 90% interval.

Errors in neighbouring cells are correlated. Treating them as independent would make the interval
of a mean far too narrow, and averaging the cells' intervals makes it too wide. So each validation
month's map of errors is scaled to this month's intervals and averaged over the very same cells,
and the spread of those averages gives the interval. That keeps whatever correlation the region has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import cell_areas
from eo_fill.model.fill.filled_month import Flag
from eo_fill.product.read.reader import PublishedLayer
from eo_fill.product.read.subsets import Period, select_items, select_point
from eo_fill.product.read.validation_maps import ValidationMaps, read_validation_maps
from eo_fill.product.spec import cf, flags, geometry

_FEWEST_VALIDATION_MONTHS = 6
_LEAST_VALIDATED_SHARE = 0.5


def point_series(
    layer: PublishedLayer,
    lon: float,
    lat: float,
    time: Period | None = None,
    observed_only: bool = False,
) -> pd.DataFrame:
    cell = select_point(layer.dataset(time, None, observed_only), lon, lat).squeeze(["lat", "lon"])
    name = layer.index.spec.name
    values, flag, lower, upper = (cell[cf.variable_name(name, f)].values for f in cf.FIELDS)
    if (flag == Flag.OUTSIDE_DOMAIN).all():
        raise EoFillError(
            f"{name} has no values at longitude {lon:g}, latitude {lat:g}: it was never observed "
            "there. Choose another point."
        )
    columns = {
        "value": values,
        "lower": lower,
        "upper": upper,
        "filled_share": np.where(np.isnan(values), np.nan, flags.is_filled(flag)),
        "flag": [flags.MEANINGS[number] for number in flag],
        "lon": cell.lon.item(),
        "lat": cell.lat.item(),
    }
    return _table(layer, cell, pd.DataFrame(columns))


def region_series(
    layer: PublishedLayer,
    bbox: Sequence[float] | None = None,
    time: Period | None = None,
    observed_only: bool = False,
) -> pd.DataFrame:
    """Area means over the cells that have a value. One month is in memory at a time."""
    index = layer.index
    region = layer.dataset(time, bbox, observed_only)
    areas = cell_areas(region.lat_bnds.values, region.lon_bnds.values)
    errors = _RegionErrors(read_validation_maps(layer.store, index.validation), layer, region)
    rows = []
    for at, item in enumerate(select_items(index, time)):
        maps = {f: region[cf.variable_name(index.spec.name, f)][at].values for f in cf.FIELDS}
        is_validated = item.quality.model == index.spec.model_id
        rows.append(_month_mean(maps, areas, errors if is_validated else None))
    if not any(row["cells"] for row in rows):
        raise EoFillError(f"{index.spec.name} has no values in this selection. Choose another.")
    order = ["value", "lower", "upper", "filled_share", "flag", "cells"]
    return _table(layer, region, pd.DataFrame(rows, columns=order))


class _RegionErrors:
    """The validation errors of a region's cells, in units of each cell's interval half-width."""

    def __init__(self, evidence: ValidationMaps, layer: PublishedLayer, region: xr.Dataset) -> None:
        cells = layer.index.spec.cells
        rows = np.flatnonzero(np.isin(cells.lat, region.lat.values))
        apart = geometry.wrapped(region.lon.values[:, np.newaxis] - cells.lon)
        columns = np.abs(apart).argmin(axis=1)
        # Cells that share a sample are taken to err together, which can only widen the interval.
        months, _, across = evidence.errors.shape
        self._samples = np.add.outer(rows // evidence.stride * across, columns // evidence.stride)
        self._errors = evidence.errors.reshape(months, -1)

    def shrinkage(self, weights: np.ndarray) -> float:
        """The half-width of a weighted mean's interval, over the mean of its cells' half-widths."""
        weights = weights / weights.sum()
        by_sample = np.bincount(self._samples.ravel(), weights.ravel(), self._errors.shape[1])
        known = np.isfinite(self._errors)
        shares = known @ by_sample
        usable = shares >= _LEAST_VALIDATED_SHARE
        if usable.sum() < _FEWEST_VALIDATION_MONTHS:
            return 1.0
        means = (np.where(known, self._errors, 0) @ by_sample)[usable] / shares[usable]
        # No mean is removed: a bias is part of the error.
        power = np.mean(means**2)
        persistence = np.clip(np.mean(means[1:] * means[:-1]) / power, 0, 1) if power else 0
        independent_months = max(len(means) * (1 - persistence) / (1 + persistence), 2)
        measured = stats.norm.ppf(0.95) * np.sqrt(power)
        cautious = stats.t.ppf(0.95, independent_months) * np.sqrt(power)
        if_independent = np.sqrt(np.sum(weights**2))
        # Caution stops at 1, where all cells err together. Only measured errors go beyond that,
        # as those of a heavy-tailed layer do.
        return float(max(measured, min(cautious, 1), if_independent))


def _month_mean(
    maps: dict[str, np.ndarray], areas: np.ndarray, errors: _RegionErrors | None
) -> dict[str, Any]:
    valued = np.isfinite(maps["values"])
    if not valued.any():
        return {"cells": 0}
    flag = maps["flag"]
    weights = np.where(valued, areas, 0) / areas[valued].sum()
    values, lower, upper = (
        np.where(valued, maps[field], 0).astype(np.float64)
        for field in ("values", "lower", "upper")
    )
    widths = weights * (upper - lower)
    shrinkage = errors.shrinkage(widths) if errors and widths.any() else 1.0
    # Validation says nothing of gaps this long, where a drift may be common to every cell.
    scaled = weights * np.where(flags.is_extrapolated(flag), max(shrinkage, 1), shrinkage)
    mean = np.sum(weights * values)
    return {
        "value": mean,
        "lower": max(mean - np.sum(scaled * (values - lower)), min(lower[valued].min(), mean)),
        "upper": min(mean + np.sum(scaled * (upper - values)), max(upper[valued].max(), mean)),
        "filled_share": areas[valued & flags.is_filled(flag)].sum() / areas[valued].sum(),
        "flag": " ".join(flags.MEANINGS[number] for number in np.unique(flag[valued])),
        "cells": int(valued.sum()),
    }


def _table(layer: PublishedLayer, dataset: xr.Dataset, columns: pd.DataFrame) -> pd.DataFrame:
    """Provenance is in every row, so that it survives a spreadsheet's sorting and pasting."""
    columns.insert(0, "month", dataset.time.values.astype("datetime64[M]").astype(str))
    return columns.assign(
        layer=layer.index.spec.name,
        units=layer.index.spec.units,
        version=layer.version,
        release=layer.release,
        predictors=dataset.attrs["eo_fill_predictors"],
    )
