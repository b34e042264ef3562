"""A collection's items as one stac-geoparquet file, to be searched without a server."""

import io
import json
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from eo_fill.product.spec.stac import Document

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_TIMES = ("datetime", "start_datetime", "end_datetime")
_GEOMETRY = {
    "encoding": "WKB",
    "geometry_types": [],
    "covering": {"bbox": {side: ["bbox", side] for side in _SIDES}},
}
_METADATA = {
    "geo": {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": _GEOMETRY}},
    "stac-geoparquet": {"version": "1.0.0"},
}


def item_table(items: list[Document]) -> bytes:
    table = pa.Table.from_struct_array(pa.array([_row(item) for item in items]))
    table = table.replace_schema_metadata({k: json.dumps(v) for k, v in _METADATA.items()})
    pq.write_table(table, encoded := io.BytesIO(), compression="zstd")
    return encoded.getvalue()


def _row(item: Document) -> dict[str, Any]:
    # Parquet cannot hold a mapping that has no keys.
    properties = {name: None if own == {} else own for name, own in item["properties"].items()}
    return {
        **{name: own for name, own in item.items() if name != "properties"},
        **properties,
        **{name: datetime.fromisoformat(item["properties"][name]) for name in _TIMES},
        "geometry": shapely.geometry.shape(item["geometry"]).wkb,
        "bbox": dict(zip(_SIDES, item["bbox"], strict=True)),
    }
