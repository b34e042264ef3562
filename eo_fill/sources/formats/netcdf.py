"""NetCDF files and Zarr stores that follow CF, or nearly."""

import re
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.files import NETCDF_LOCK
from eo_fill.core.grid import Grid, check_size, from_centres
from eo_fill.core.months import ALWAYS, Month
from eo_fill.sources.formats.cf_time import are_dates, months_of
from eo_fill.sources.formats.raw import (
    Declared,
    RawMap,
    ReadRequest,
    check_length,
    not_monthly,
    series_maps,
    undated_months,
)

# SciPy adds this to the error for a file that was cut off, whenever it is collected.
warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap")

_BLOCK_CELLS = 64_000_000

_AXES = {
    "latitude": (r"lat|lats|latitude|y", r"degrees?[_ ]?n(orth)?"),
    "longitude": (r"lon|lons|long|longitude|x", r"degrees?[_ ]?e(ast)?"),
    "time": (r"time|t|date|valid_time", r"\w+ +(since|as) .*"),
}
"""Patterns for the name and for the units of each kind of coordinate."""


def read(path: Path, request: ReadRequest) -> Iterator[RawMap]:
    with NETCDF_LOCK:
        dataset = _open(path)
    try:
        with NETCDF_LOCK:
            maps = _without_grid(dataset, request) or _maps(_series(dataset, request))
        yield from maps
    finally:
        with NETCDF_LOCK:
            dataset.close()


def maps_in(
    dataset: xr.Dataset, name: str, start: Month | None = None
) -> tuple["Series", Iterator[RawMap]]:
    """Of a Dataset that is open already."""
    series = _series(dataset, ReadRequest(name, name, name, start))
    return series, _maps(series)


def variables(path: Path) -> dict[str, dict[str, object]]:
    """The attributes of each variable that could be a layer."""
    with NETCDF_LOCK, _open(path) as dataset:
        return {name: dataset[name].attrs for name in layer_variables(dataset)}


def _open(path: Path) -> xr.Dataset:
    if path.is_dir():
        return xr.open_zarr(
            path, chunks=None, consolidated=False, decode_cf=False, create_default_indexes=False
        )
    with path.open("rb") as file:
        classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    # The NetCDF library reads zeros past the end of a classic file that was cut off. SciPy refuses.
    engine = "scipy" if classic else "netcdf4"
    return xr.open_dataset(
        path, engine=engine, decode_cf=False, cache=False, create_default_indexes=False
    )


def months(path: Path, request: ReadRequest) -> list[Month]:
    """A variable's months, without reading its maps."""
    with NETCDF_LOCK, _open(path) as dataset:
        return _series(dataset, request).months


@dataclass(frozen=True)
class Series:
    data: xr.Variable
    map_dims: tuple[Hashable, ...]
    step_dim: str | None
    months: list[Month]
    grid: Grid
    columns: np.ndarray
    longitudes: np.ndarray
    """As they are stored."""


def _series(dataset: xr.Dataset, request: ReadRequest) -> Series:
    name = _chosen(dataset, request)
    data = dataset.variables[name]
    lat, lon = (_coordinates(dataset, data, kind)[0] for kind in ("latitude", "longitude"))
    time = next(iter(_coordinates(dataset, data, "time")), None)
    step_dim = _step_dimension(name, data, {*lat.dims, *lon.dims}, time, request)
    steps = data.sizes[step_dim] if step_dim else 1
    check_size(lat.size, lon.size)
    check_length(steps, lat.size * lon.size)
    bounds = _bounds(dataset, lat), _bounds(dataset, lon)
    grid, columns = from_centres(lat.values, lon.values, *bounds)
    found = _months(dataset, time, steps, request)
    return Series(data, (*lat.dims, *lon.dims), step_dim, found, grid, columns, lon.values)


def _maps(series: Series) -> Iterator[RawMap]:
    data, step_dim, declared = series.data, series.step_dim, _declared(series.data)
    height, width = (data.sizes[dim] for dim in series.map_dims)
    # Reading whole chunks along time spares decompressing each once for every month in it.
    chunk = data.encoding.get("preferred_chunks", {}).get(step_dim, 1)
    block = max(1, min(chunk, _BLOCK_CELLS // (height * width)))
    for first in range(0, len(series.months), block):
        with NETCDF_LOCK:
            part = data.isel({step_dim: slice(first, first + block)} if step_dim else {}).load()
        maps = part.transpose(..., *series.map_dims).values.reshape(-1, height, width)
        for month, stored in zip(series.months[first:], maps, strict=False):
            numbers = _signed_as_meant(stored, data)[:, series.columns]
            yield RawMap(month, numbers, series.grid, declared)


def series_variables(dataset: xr.Dataset) -> list[str]:
    """Those that have a time and no grid."""

    def is_series(name: Hashable) -> bool:
        data = dataset.variables[name]
        times = [time for time in _coordinates(dataset, data, "time") if time is not data]
        return bool(data.dtype.kind in "fiu" and times and 1 < times[0].size == data.size)

    return sorted(
        {str(name) for name in dataset.data_vars if is_series(name)} - {*_gridded(dataset)}
    )


def _without_grid(dataset: xr.Dataset, request: ReadRequest) -> Iterator[RawMap] | None:
    names, wanted = series_variables(dataset), (request.variable or request.layer).lower()
    named = [name for name in names if name.lower() == wanted]
    if not named and (not names or _gridded(dataset)):
        return None
    if not named and (request.variable or len(names) > 1):
        raise EoFillError(f"it has no {wanted!r}. Set `variable` to one of: {', '.join(names)}.")
    data = dataset.variables[(named or names)[0]]
    found = _months(dataset, _coordinates(dataset, data, "time")[0], data.size, request)
    return series_maps(found, _signed_as_meant(data.values.ravel(), data), _declared(data))


def _chosen(dataset: xr.Dataset, request: ReadRequest) -> str:
    gridded = _gridded(dataset)
    if not gridded:
        raise EoFillError(
            "it has no variable on one-dimensional latitudes and longitudes. "
            "Regrid it to a latitude-longitude grid first."
        )
    wanted = request.variable or request.layer
    named = [name for name in gridded if name.lower() == wanted.lower()]
    if named:
        return wanted if wanted in named else named[0]
    if request.variable:
        raise EoFillError(f"it has no {wanted!r}. Set `variable` to one of: {', '.join(gridded)}.")
    candidates = layer_variables(dataset)
    if len(candidates) > 1:
        raise EoFillError(f"it has several variables. Set `variable`: {', '.join(candidates)}.")
    return candidates[0]


def _gridded(dataset: xr.Dataset) -> list[str]:
    def on_grid(data: xr.Variable) -> bool:
        lat, lon = (_coordinates(dataset, data, kind) for kind in ("latitude", "longitude"))
        return bool(lat and lon and lat[0].dims != lon[0].dims and data.dtype.kind in "fiu")

    return [str(name) for name, data in dataset.variables.items() if on_grid(data)]


def layer_variables(dataset: xr.Dataset) -> list[str]:
    """The gridded variables, less fixed masks beside a series and others' ancillary variables."""
    gridded = _gridded(dataset)
    ancillary = " ".join(str(dataset[n].attrs.get("ancillary_variables", "")) for n in gridded)
    main = [name for name in gridded if name not in ancillary.split()] or gridded
    return [name for name in main if dataset[name].ndim > 2] or main


def _coordinates(dataset: xr.Dataset, data: xr.Variable, kind: str) -> list[xr.Variable]:
    """The variables that may be `data`'s latitude, longitude or time, the likeliest first."""
    names, units = _AXES[kind]
    found: list[tuple[int, bool, int, xr.Variable]] = []
    for name, axis in dataset.variables.items():
        declared = str(axis.attrs.get("units", "")).lower()
        by_name = bool(re.fullmatch(names, str(name).lower()))
        along = axis.ndim == 1 and axis.dims[0] in data.dims
        if kind == "time":
            along = along or (axis.size == 1 and by_name)
        elif declared and not declared.startswith("deg"):
            continue
        by_attrs = re.fullmatch(units, declared) or axis.attrs.get("standard_name") == kind
        if along and (by_name or by_attrs or (kind == "time" and are_dates(axis))):
            found.append((-axis.size, not by_name, len(found), axis))
    return [axis for *_, axis in sorted(found)]


def _step_dimension(
    name: str, data: xr.Variable, spatial: set, time: xr.Variable | None, request: ReadRequest
) -> str | None:
    long = [str(dim) for dim, size in data.sizes.items() if dim not in spatial and size != 1]
    if time is not None:
        steps = [dim for dim in long if dim in time.dims]
    else:
        pattern = ".*" if request.start else r"time|t|months?|bands?"
        steps = [dim for dim in long if re.fullmatch(pattern, dim.lower())][:1]
    for dim in long:
        if dim not in steps:
            raise EoFillError(
                f"{name} has {data.sizes[dim]} values along {dim!r}, which is not a time. "
                "Select one of them into a file of its own."
            )
    return steps[0] if steps else None


def _months(
    dataset: xr.Dataset, time: xr.Variable | None, steps: int, request: ReadRequest
) -> list[Month]:
    if request.start == ALWAYS:
        return undated_months(request, steps)
    if time is None or request.start or ("units" not in time.attrs and _counts(time)):
        _check_coverage(dataset, steps)
        return undated_months(request, steps)
    bounds = _bounds(dataset, time)
    if bounds is None:
        _check_coverage(dataset, steps)
    return months_of(time.values.ravel(), time.attrs, bounds)


def _counts(time: xr.Variable) -> bool:
    return time.dtype.kind in "fiu" and bool((time.values < 1000).all())


def _check_coverage(dataset: xr.Dataset, steps: int) -> None:
    """One step alone shows no spacing, but ACDD's attributes may say what it covers."""
    ends = [str(dataset.attrs.get(f"time_coverage_{end}"))[:10] for end in ("start", "end")]
    if steps == 1 and all(re.fullmatch(r"\d{4}-\d\d-\d\d", end) for end in ends):
        days = int(np.ptp(np.array(ends, "datetime64[D]")).astype(int))
        if 0 < days < 20:
            raise not_monthly(f"it covers {ends[0]} to {ends[1]}")


def _bounds(dataset: xr.Dataset, axis: xr.Variable) -> np.ndarray | None:
    bounds = dataset.variables.get((axis.encoding | axis.attrs).get("bounds"))
    if bounds is None or bounds.size != 2 * axis.size:
        return None
    return bounds.transpose(*axis.dims, ...).values.reshape(-1, 2)


def _signed_as_meant(numbers: np.ndarray, data: xr.Variable) -> np.ndarray:
    if str(data.attrs.get("_Unsigned")).lower() == "true" and numbers.dtype.kind in "iu":
        return numbers.astype(f"u{data.dtype.itemsize}")
    return numbers


def _declared(data: xr.Variable) -> Declared:
    attrs = data.attrs

    def stored(*keys: str) -> list[float]:
        given = [_signed_as_meant(np.ravel(attrs[key]), data) for key in keys if key in attrs]
        return [float(number) for numbers in given for number in numbers]

    scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
    offset = float(np.ravel(attrs.get("add_offset", 0))[0])
    limits = stored("valid_range") or [
        *(stored("valid_min") or [-inf]),
        *(stored("valid_max") or [inf]),
    ]
    keys = [key for key in ("valid_range", "valid_min", "valid_max") if key in attrs]
    if data.dtype.kind in "iu" and any(np.ravel(attrs[key]).dtype.kind == "f" for key in keys):
        # Against CF, many packed files give their limits in unpacked values.
        limits = [(limit - offset) / scale for limit in limits]
    return Declared(
        nodata=tuple(stored("_FillValue", "missing_value")),
        scale=scale,
        offset=offset,
        valid_range=(min(limits), max(limits)) if keys else None,
        units=str(attrs.get("units", "")).strip() or None,
        long_name=str(attrs.get("long_name", "")).strip() or None,
        standard_name=str(attrs.get("standard_name", "")).strip() or None,
    )
