"""The Zarr metadata and coordinates that let `xarray.open_zarr` read the archive's chunks."""

import warnings
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from eo_fill.archive.chunks import ZSTD_LEVEL
from eo_fill.archive.ledger import FOLDER, LayerInfo
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month
from eo_fill.sources.formats.contents import MAX_MONTHS


def layout(
    grid: Grid,
    months: list[Month],
    layers: dict[str, LayerInfo],
    statics: list[str],
    attributes: dict[str, Any],
) -> dict[str, bytes]:
    """Every file of the store but the maps, by relative path. The root's metadata comes last."""
    files: dict[str, Any] = {}
    store = MemoryStore(files)
    root = zarr.create_group(store, attributes=attributes)
    days = np.array(months, "datetime64[M]").astype("datetime64[D]").astype("int32")
    coordinates = {
        "time": (days, "time", "days since 1970-01-01", {"calendar": "proleptic_gregorian"}),
        "lat": (grid.lat, "latitude", "degrees_north", {}),
        "lon": (grid.lon, "longitude", "degrees_east", {}),
    }
    for name, (values, standard_name, units, more) in coordinates.items():
        root.create_array(
            name,
            data=values,
            # The time chunk keeps its size as the record grows, so older metadata still reads it.
            chunks=(MAX_MONTHS if name == "time" else len(values),),
            dimension_names=[name],
            attributes={"standard_name": standard_name, "units": units, **more},
            config={"write_empty_chunks": True},
        )
    for name, info in layers.items():
        skipped = int(name in statics)
        root.create_array(
            name,
            shape=(len(months), *grid.shape)[skipped:],
            dtype="float32",
            chunks=(1, *grid.shape)[skipped:],
            fill_value=np.nan,
            compressors=ZstdCodec(level=ZSTD_LEVEL),
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=["time", "lat", "lon"][skipped:],
            attributes=info.model_dump(exclude={"valid_min", "valid_max"}, exclude_none=True),
        )
    with warnings.catch_warnings():
        # Zarr calls consolidated metadata non-standard, and xarray warns where there is none.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    # Zarr warns of any folder in a group that is not a group or an array itself.
    zarr.create_group(store, path=FOLDER)
    return {key: files[key].to_bytes() for key in sorted(files, key=lambda key: key == "zarr.json")}
