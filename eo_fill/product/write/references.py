"""A whole layer as Zarr references to its NetCDF chunks, so that plain xarray can open it."""

import base64
import json
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from pydantic_core import to_json

from eo_fill.product.spec import cf
from eo_fill.product.spec.records import Index

ROOT = "{{root}}"
"""The reader says where the product is, so the file stays right when that is moved."""


def references(index: Index) -> bytes:
    """In fsspec's reference format, version 1. `index` has at least one item."""
    spec, items = index.spec, index.items
    shape = len(items), *spec.cells.shape
    unread = {name: np.broadcast_to(np.zeros((), kind), shape) for name, kind in cf.FIELDS.items()}
    months, qualities = [item.month for item in items], [item.quality for item in items]
    dataset = cf.for_storage(cf.with_coverage(cf.layer_dataset(spec, months, unread, qualities)))
    fields = {cf.variable_name(spec.name, field): field for field in cf.FIELDS}
    axes = {name: own for name, own in dataset.variables.items() if name not in fields}
    described: dict[str, Any] = {".zgroup": {"zarr_format": 2}, ".zattrs": dataset.attrs}
    chunks: dict[str, Any] = {}
    for name, axis in xr.conventions.cf_encoder(axes, {})[0].items():
        described |= _array(name, axis, axis.shape)
        content = base64.b64encode(axis.values.tobytes()).decode()
        chunks[f"{name}/{'.'.join('0' * axis.ndim) or 0}"] = f"base64:{content}"
    for name, field in fields.items():
        variable, tile = dataset.variables[name], items[0].tiles[field].shape
        described |= _array(name, variable, (1, *tile))
        described[f"{name}/.zarray"] |= {
            "filters": [{"id": "shuffle", "elementsize": variable.dtype.itemsize}],
            "compressor": {"id": "zlib", "level": 1},
        }
        down, across = (range(-(-size // side)) for size, side in zip(shape[1:], tile, strict=True))
        for time, item in enumerate(items):
            tiles, file = item.tiles[field], f"{ROOT}/{item.assets['data'].path}"
            for at, (row, column) in enumerate(product(down, across)):
                chunks[f"{name}/{time}.{row}.{column}"] = [file, tiles.offsets[at], tiles.sizes[at]]
    described[".zmetadata"] = {"zarr_consolidated_format": 1, "metadata": dict(described)}
    texts = {key: json.dumps(own, default=lambda x: x.tolist()) for key, own in described.items()}
    return to_json({"version": 1, "templates": {"root": "."}, "refs": texts | chunks})


def _array(name: str, variable: xr.Variable, chunks: tuple[int, ...]) -> dict[str, Any]:
    layout = {"zarr_format": 2, "shape": variable.shape, "chunks": chunks, "order": "C"}
    coding = {"dtype": variable.dtype.str, "fill_value": None, "filters": None, "compressor": None}
    return {
        f"{name}/.zarray": layout | coding,
        f"{name}/.zattrs": variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims},
    }
