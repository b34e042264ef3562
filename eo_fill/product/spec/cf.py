"""A layer as a CF Dataset: the same for an item's file, the reader and an export."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from eo_fill.core.files import NETCDF_LOCK
from eo_fill.core.grid import bounds_of
from eo_fill.core.months import Month, shift
from eo_fill.product.spec import flags, stac, wording
from eo_fill.product.spec.records import LayerSpec, Quality

DIMS = ("time", "lat", "lon")
FIELDS = {"values": "float32", "flag": "uint8", "lower": "float32", "upper": "float32"}
TILE = 180  # a point's series then reads an eighteenth of each 1080x540 map

_WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "long_name": "coordinate reference system",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "crs_wkt": (
        'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
        'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],'
        'AXIS["Latitude",NORTH],AXIS["Longitude",EAST],AUTHORITY["EPSG","4326"]]'
    ),
}
_TEMPERATURE_UNITS = {"k", "kelvin", "degk", "degc", "celsius", "degreec", "degreecelsius", "degf"}
_QUANTITY_ATTRS = ("units", "units_metadata", "standard_name", "grid_mapping", "cell_methods")
_TIME_ENCODING = {"units": "days since 2000-01-01", "calendar": "standard", "dtype": "float64"}


def variable_name(layer: str, field: str) -> str:
    return layer if field == "values" else f"{layer}_{field}"


def layer_dataset(
    spec: LayerSpec,
    months: Sequence[Month],
    fields: Mapping[str, Any],
    qualities: Sequence[Quality],
) -> xr.Dataset:
    """`fields` holds a (time, lat, lon) array, lazy or not, for each of `FIELDS`."""
    cells = spec.cells
    time_bounds = np.array([[month, shift(month, 1)] for month in months], "datetime64[s]")
    if months[0] >= "1678" and months[-1] < "2262":
        time_bounds = time_bounds.astype("datetime64[ns]")  # what xarray reads from a file
    attrs = variable_attrs(spec.name, spec.long_name, spec.units, spec.standard_name)
    return xr.Dataset(
        {variable_name(spec.name, field): (DIMS, fields[field], attrs[field]) for field in FIELDS},
        coords={
            "time": _axis("time", time_bounds[:, 0], "T", units_metadata="leap_seconds: none"),
            "lat": _axis("lat", cells.lat, "Y", "latitude", units="degrees_north"),
            "lon": _axis("lon", cells.lon, "X", "longitude", units="degrees_east"),
            "time_bnds": (("time", "bnds"), time_bounds),
            "lat_bnds": (("lat", "bnds"), bounds_of(cells.lat_edges)),
            "lon_bnds": (("lon", "bnds"), bounds_of(cells.lon_edges)),
            "crs": ((), np.int32(0), _WGS84),
        },
        attrs=_global_attrs(spec, qualities),
    )


def with_members(dataset: xr.Dataset, layer: str, drawn: xr.Variable, seed: int) -> xr.Dataset:
    """`drawn` has the layer's dimensions, after `member`."""
    own = dataset[layer].attrs
    drawn.attrs = {key: own[key] for key in _QUANTITY_ATTRS if key in own} | {
        "long_name": f"{own.get('long_name', layer)}, ensemble members",
        "comment": wording.MEMBERS,
        "coverage_content_type": "modelResult",
        "eo_fill_seed": seed,
    }
    numbers = np.arange(drawn.sizes["member"], dtype=np.int32)
    naming = {"standard_name": "realization", "long_name": "ensemble member", "units": "1"}
    return dataset.assign({f"{layer}_members": drawn, "member": ("member", numbers, naming)})


def with_coverage(dataset: xr.Dataset) -> xr.Dataset:
    """State, in ACDD's terms, the months and the area that `dataset` holds."""
    first, last = dataset.time.values[[0, -1]].astype("datetime64[M]").astype(str)
    start, end = stac.period(first, last)
    return dataset.assign_attrs(
        time_coverage_start=start,
        time_coverage_end=end,
        time_coverage_resolution="P1M",
        geospatial_lat_min=dataset.lat.values.min(),
        geospatial_lat_max=dataset.lat.values.max(),
        geospatial_lon_min=dataset.lon.values.min(),
        geospatial_lon_max=dataset.lon.values.max(),
    )


def quality_attrs(quality: Quality) -> dict[str, Any]:
    """NetCDF has no null, mapping or boolean: those are left out, JSON text, and 0 or 1."""

    def attribute(value: Any) -> Any:
        if isinstance(value, list):
            return " ".join(value)
        if isinstance(value, dict):
            return json.dumps(value)
        return np.int32(value) if isinstance(value, int) else value

    fields = quality.model_dump(exclude_none=True)
    return {f"eo_fill_{name}": attribute(value) for name, value in fields.items()}


def for_storage(dataset: xr.Dataset) -> xr.Dataset:
    """Encode `dataset` so that xarray writes what CF asks for, which by default it does not."""
    stored = dataset.reset_coords(["time_bnds", "lat_bnds", "lon_bnds", "crs"]).drop_encoding()
    for name, variable in stored.variables.items():
        if variable.dims[-3:] != DIMS:
            variable.encoding["_FillValue"] = None
        if name in ("time", "time_bnds"):
            variable.encoding |= _TIME_ENCODING
    return stored


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    stored = for_storage(dataset)
    for variable in stored.variables.values():
        if variable.dims[-3:] == DIMS:
            tile = (*[1] * (variable.ndim - 2), *(min(size, TILE) for size in variable.shape[-2:]))
            variable.encoding |= {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": tile}
    with NETCDF_LOCK:
        try:
            stored.to_netcdf(path, engine="netcdf4")
        except RuntimeError as error:  # how the NetCDF library reports a failed write
            raise OSError(f"{error}; the disk may be full") from error


def _axis(name: str, values: Any, axis: str, standard: str = "time", **attrs: str) -> xr.Variable:
    naming = {"standard_name": standard, "long_name": standard}
    return xr.Variable(name, values, naming | attrs | {"axis": axis, "bounds": f"{name}_bnds"})


def variable_attrs(
    name: str, long_name: str, units: str | None, standard_name: str | None
) -> dict[str, dict[str, Any]]:
    quantity = {"units": units or "1", "grid_mapping": "crs", "cell_methods": "time: mean"}
    if units is None:
        quantity["comment"] = "The source declares no units."
    elif units.lower().replace("degrees", "degree").replace("_", "") in _TEMPERATURE_UNITS:
        is_anomaly = "anomal" in f"{standard_name} {long_name}".lower()
        quantity["units_metadata"] = f"temperature: {'difference' if is_anomaly else 'on_scale'}"
    if standard_name:
        quantity["standard_name"] = standard_name
    interval = {
        end: quantity
        | {
            "long_name": f"{long_name}, {end} end of the 90% interval",
            "coverage_content_type": "qualityInformation",
        }
        for end in ("lower", "upper")
    }
    values = quantity | {
        "long_name": long_name,
        "coverage_content_type": "modelResult",
        "ancillary_variables": " ".join(f"{name}_{field}" for field in list(FIELDS)[1:]),
    }
    flag = {
        "long_name": f"{long_name}, origin of each value",
        "standard_name": "status_flag",
        "flag_values": np.array(list(flags.MEANINGS), np.uint8),
        "flag_meanings": " ".join(flags.MEANINGS.values()),
        "grid_mapping": "crs",
        "coverage_content_type": "qualityInformation",
    }
    return {"values": values, "flag": flag, **interval}


def _global_attrs(spec: LayerSpec, qualities: Sequence[Quality]) -> dict[str, Any]:
    predictors = sorted({name for quality in qualities for name in quality.predictors})
    credit = {"acknowledgement": spec.credit, "citation": spec.citation, "doi": spec.doi}
    return {
        "Conventions": "CF-1.11, ACDD-1.3",
        "title": wording.title(spec),
        "summary": wording.summary(spec),
        "keywords": ", ".join(wording.keywords(spec)),
        "source": wording.lineage(qualities),
        "history": f"Filled by eo-fill {wording.SOFTWARE_VERSION}",
        "references": wording.METHOD_CITATION,
        "license": spec.license,
        **{name: text for name, text in credit.items() if text},
        "processing_level": "L4",
        "eo_fill_layer": spec.name,
        "eo_fill_predictors": " ".join(predictors),
        "eo_fill_warning": wording.circularity_warning(spec.name, predictors),
    }
