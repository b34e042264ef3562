"""Choosing months, a box or a point of a layer."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, parse_period
from eo_fill.product.spec.records import Index, Item

Moment = str | int | date | np.datetime64
Period = Moment | slice | Sequence[Moment | None]


def select_items(index: Index, time: Period | None) -> list[Item]:
    first, last = _ends(time)
    items = [item for item in index.items if first <= item.month <= last]
    if items:
        return items
    name = index.spec.name
    if not index.items or any(first <= month <= last for month in index.pending):
        raise EoFillError(f"{name} is pending in those months: a source failed. Try again later.")
    raise EoFillError(
        f"{name} has no month in {time!r}. "
        f"Choose from {index.items[0].month} to {index.items[-1].month}."
    )


def select_box(dataset: xr.Dataset, bbox: Sequence[float]) -> xr.Dataset:
    """The cells centred in the box. Longitudes are counted on from its western side."""
    if len(bbox) != 4 or not np.isfinite(bbox).all() or not -90 <= bbox[1] <= bbox[3] <= 90:
        raise EoFillError(f"The box {list(bbox)} is not west, south, east, north in degrees.")
    west, south, east, north = bbox
    lat, lon = dataset.lat.values, dataset.lon.values
    turns = 360 * np.ceil((west - lon) / 360)
    width = east - west if east >= west else (east - west) % 360
    inside = np.flatnonzero(lon + turns <= west + width)
    columns = inside[np.argsort((lon + turns)[inside])]
    rows = np.flatnonzero((south <= lat) & (lat <= north))
    if not rows.size or not columns.size:
        raise EoFillError(f"No cell has its centre in the box {list(bbox)}. {_extent(dataset)}")
    box = dataset.isel(lat=rows, lon=columns)
    return box.assign_coords(
        lon=box.lon.variable.copy(data=box.lon.values + turns[columns]),
        lon_bnds=box.lon_bnds.variable + turns[columns, np.newaxis],
    )


def select_point(dataset: xr.Dataset, lon: float, lat: float) -> xr.Dataset:
    """The one cell that holds the point, with its dimensions kept."""
    west, east = dataset.lon_bnds.values.T
    south, north = np.sort(dataset.lat_bnds.values).T
    with np.errstate(invalid="ignore"):  # an infinite longitude is in no cell
        columns = np.flatnonzero((lon - west) % 360 <= east - west)
    rows = np.flatnonzero((south <= lat) & (lat <= north))
    if not len(rows) or not len(columns):
        raise EoFillError(f"No cell holds longitude {lon:g}, latitude {lat:g}. {_extent(dataset)}")
    return dataset.isel(lat=rows[-1:], lon=columns[-1:])


def _extent(dataset: xr.Dataset) -> str:
    lon, lat = dataset.lon_bnds.values, dataset.lat_bnds.values
    return (
        f"The layer covers longitudes {lon.min():g} to {lon.max():g} "
        f"and latitudes {lat.min():g} to {lat.max():g}."
    )


def _ends(time: Period | None) -> tuple[Month, Month]:
    if isinstance(time, slice) and time.step is None:
        time = time.start, time.stop
    if time is None:
        time = None, None
    ends = time if isinstance(time, Sequence) and not isinstance(time, str) else [time]
    first, last = parse_period("/".join("" if end is None else str(end) for end in ends))
    return first or "0000-01", last or "9999-12"
