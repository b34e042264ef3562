"""The STAC documents, as plain dictionaries. No clock is read, so equal input gives equal bytes."""

import calendar
import posixpath
from typing import Any

from pydantic_core import to_json

from eo_fill.config.tables import ProductConfig
from eo_fill.core.months import Month
from eo_fill.product.spec import geometry, layout, wording
from eo_fill.product.spec.records import Asset, Index, Item, LayerSpec, PublishedVersion, Release

Document = dict[str, Any]

STAC_VERSION = "1.1.0"
RELEASE_FIELD = "eo_fill:release"
JSON = "application/json"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"
VERSION_RELATIONS = ("predecessor-version", "successor-version", "latest-version")

# pystac lacks the processing extension's schema. So that one is declared on collections alone,
# where its authors recommend it, and every item validates offline.
_SHARED_EXTENSIONS = ["datacube/v2.2.0", "file/v2.1.0", "version/v1.2.0"]
_ITEM_EXTENSIONS = [*_SHARED_EXTENSIONS, "projection/v2.0.0"]
_COLLECTION_EXTENSIONS = [*_SHARED_EXTENSIONS, "scientific/v1.0.0", "processing/v1.2.0"]
BUNDLED_EXTENSIONS = {*_ITEM_EXTENSIONS, *_COLLECTION_EXTENSIONS} - {"processing/v1.2.0"}

_ASSETS: dict[str, Document] = {
    "data": {
        "type": "application/netcdf",
        "title": "Values, flags and 90% interval",
        "roles": ["data"],
    },
    "cog": {
        "type": COG,
        "title": "Values",
        "roles": ["data"],
        "data_type": "float32",
        "nodata": "nan",
    },
    "cog_flag": {
        "type": COG,
        "title": "Flags; 0 is observed",
        "roles": ["metadata"],
        "data_type": "uint8",
        "nodata": 255,
    },
    "thumbnail": {"type": "image/png", "title": "Thumbnail", "roles": ["thumbnail"]},
    "preview": {"type": "image/png", "title": "The report's maps, in grey", "roles": ["metadata"]},
}
_COLLECTION_ASSETS: dict[str, Document] = {
    "index": {"type": JSON, "title": "All months", "roles": ["metadata"]},
    "validation": {
        "type": "application/zip",
        "title": "Skill and errors by cell",
        "roles": ["metadata"],
    },
    "references": {
        "type": JSON,
        "title": "This version's latest release as Zarr references; set their template root",
        "roles": ["references", "data"],
    },
    "items": {
        "type": "application/vnd.apache.parquet",
        "title": "The items of this version's latest release, as stac-geoparquet",
        "roles": ["collection-mirror"],
    },
}


def encode(document: Document) -> bytes:
    return to_json(document, indent=1, inf_nan_mode="null") + b"\n"


def extension_uri(name: str) -> str:
    return f"https://stac-extensions.github.io/{name}/schema.json"


def multihash(sha256: str) -> str:
    return f"1220{sha256}"


def linked(document: Document, path: str, relation: str) -> list[str]:
    """The paths that the document at `path` links to with this relation."""
    links = document["links"]
    return [layout.target(link["href"], path) for link in links if link["rel"] == relation]


def asset_paths(document: Document, path: str) -> dict[str, str]:
    return {name: layout.target(own["href"], path) for name, own in document["assets"].items()}


def period(first: Month, last: Month) -> list[str]:
    """STAC's end is inclusive, unlike CF's."""
    days = calendar.monthrange(int(last[:4]), int(last[5:]))[1]
    return [f"{first}-01T00:00:00Z", f"{last}-{days}T23:59:59Z"]


def item_documents(index: Index, version: str) -> list[Document]:
    spec = index.spec
    folder = layout.items_folder(spec.name, version)
    box = geometry.bounding_box(spec.cells)
    stable = layout.stable_collection(spec.name, version)
    links = [
        _link("root", layout.CATALOG, folder),
        _link("parent", stable, folder),
        _link("collection", stable, folder),
    ]
    # The grid is given on the GeoTIFFs alone. odc-stac loads every asset that has one, and it
    # cannot read a NetCDF file of several variables.
    grid = {
        "proj:shape": list(spec.cells.shape),
        "proj:transform": geometry.picture_of(spec.cells).transform,
    }

    def document(item: Item) -> Document:
        start, end = period(item.month, item.month)
        warning = wording.circularity_warning(spec.name, item.quality.predictors)
        return {
            "type": "Feature",
            "stac_version": STAC_VERSION,
            "stac_extensions": [extension_uri(name) for name in _ITEM_EXTENSIONS],
            "id": f"{spec.name}_{item.month}",
            "collection": spec.name,
            "bbox": box,
            "geometry": geometry.footprint(box),
            "properties": {
                "datetime": start,
                "start_datetime": start,
                "end_datetime": end,
                "version": version,
                "proj:code": "EPSG:4326",
                **_cube(spec, [start, end]),
                **{f"eo_fill:{name}": value for name, value in item.quality.model_dump().items()},
                "eo_fill:warning": warning,
            },
            "assets": {
                name: _asset(file, folder, _ASSETS[name])
                | (grid if _ASSETS[name]["type"] == COG else {})
                for name, file in item.assets.items()
            },
            "links": links,
        }

    return [document(item) for item in index.items]


def collection_document(
    index: Index,
    assets: dict[str, Asset],
    item_paths: list[str],
    version: str,
    config: ProductConfig,
) -> Document:
    spec = index.spec
    folder = posixpath.dirname(layout.stable_collection(spec.name, version))
    months = sorted([*(item.month for item in index.items), *index.pending])
    extent = period(months[0], months[-1])
    warning = wording.circularity_warning(spec.name, spec.model.predictors)
    citation = {"sci:citation": config.citation, "sci:doi": config.doi}
    return {
        "type": "Collection",
        "stac_version": STAC_VERSION,
        "stac_extensions": [extension_uri(name) for name in _COLLECTION_EXTENSIONS],
        "id": spec.name,
        "title": wording.title(spec),
        "description": f"{wording.summary(spec)}\n\n{warning}",
        "keywords": wording.keywords(spec),
        "license": spec.license,
        "providers": _providers(index, version, config),
        "extent": {
            "spatial": {"bbox": [geometry.bounding_box(spec.cells)]},
            "temporal": {"interval": [extent]},
        },
        "version": version,
        "deprecated": False,
        **{field: value for field, value in citation.items() if value},
        "sci:publications": [{"citation": wording.METHOD_CITATION}],
        **_cube(spec, extent),
        "eo_fill:pending": index.pending,
        "eo_fill:warning": warning,
        "eo_fill:validation": spec.model.validation.model_dump(),
        "summaries": _summaries(index.items),
        "item_assets": {name: _ASSETS[name] for item in index.items[:1] for name in item.assets},
        "assets": {
            **{k: _asset(own, folder, _COLLECTION_ASSETS[k]) for k, own in assets.items()},
            **{
                name: {"href": layout.href(path, folder), **_COLLECTION_ASSETS[name]}
                for name, path in layout.mirrors(spec.name, version).items()
                if index.items
            },
        },
        "links": [
            _link("root", layout.CATALOG, folder),
            _link("parent", layout.CATALOG, folder),
            _link("describedby", layout.LATEST_REPORT, folder, "text/html", "Quality report"),
            *(_link("item", path, folder, "application/geo+json") for path in item_paths),
        ],
    }


def with_version_links(
    collection: Document, version: str, editions: list[PublishedVersion]
) -> Document:
    """`collection`, deprecated unless its version is the current one, and linked to the others."""
    layer = collection["id"]
    versions = [edition.version for edition in editions if layer in edition.layers]
    # A version that was rolled back is in no edition, and can only point to the latest.
    at = versions.index(version) if version in versions else None
    related = {
        "predecessor-version": versions[at - 1 : at] if at else [],
        "successor-version": [] if at is None else versions[at + 1 : at + 2],
        "latest-version": [latest for latest in versions[-1:] if latest != version],
    }
    folder = posixpath.dirname(layout.stable_collection(layer, version))
    links = [
        _link(relation, layout.stable_collection(layer, other), folder, title=f"Version {other}")
        for relation, others in related.items()
        for other in others
    ]
    links += [link for link in collection["links"] if link["rel"] not in VERSION_RELATIONS]
    is_current = version == editions[-1].version and at is not None
    return collection | {"deprecated": not is_current, "links": links}


def catalog_document(release: Release) -> Document:
    layers = release.current.layers
    return {
        "type": "Catalog",
        "stac_version": STAC_VERSION,
        "id": "eo-fill",
        "title": release.title,
        "description": f"Monthly layers with their gaps filled by eo-fill: {', '.join(layers)}.",
        RELEASE_FIELD: release.model_dump(),
        "links": [
            _link("root", layout.CATALOG, ""),
            _link("describedby", layout.report(release.id), "", "text/html", "Quality report"),
            *(_link("child", files.collection, "", title=name) for name, files in layers.items()),
        ],
    }


def _link(relation: str, path: str, folder: str, media: str = JSON, title: str = "") -> Document:
    link = {"rel": relation, "href": layout.href(path, folder), "type": media}
    return link | {"title": title} if title else link


def _asset(file: Asset, folder: str, description: Document) -> Document:
    return {
        "href": layout.href(file.path, folder),
        **description,
        "file:size": file.size,
        "file:checksum": multihash(file.sha256),
    }


def _cube(spec: LayerSpec, extent: list[str]) -> Document:
    def spatial(axis: str, edges: list[float]) -> Document:
        return {"type": "spatial", "axis": axis, "extent": sorted([edges[0], edges[-1]])}

    def variable(kind: str, description: str, units: str | None) -> Document:
        fields = {"dimensions": ["time", "lat", "lon"], "type": kind, "description": description}
        return fields | {"unit": units} if units else fields

    name = spec.name
    return {
        "cube:dimensions": {
            "time": {"type": "temporal", "extent": extent, "step": "P1M"},
            "lat": spatial("y", spec.cells.lat_edges.tolist()),
            "lon": spatial("x", spec.cells.lon_edges.tolist()),
        },
        "cube:variables": {
            name: variable("data", spec.long_name, spec.units),
            f"{name}_flag": variable("auxiliary", "Where each value came from", None),
            f"{name}_lower": variable("auxiliary", "Lower end of the 90% interval", spec.units),
            f"{name}_upper": variable("auxiliary", "Upper end of the 90% interval", spec.units),
        },
    }


def _providers(index: Index, version: str, config: ProductConfig) -> list[Document]:
    spec = index.spec
    source = [{"name": spec.credit, "roles": ["producer"]}] if spec.credit else []
    software = {
        "name": "eo-fill",
        "roles": ["processor"],
        "processing:lineage": wording.lineage([item.quality for item in index.items]),
        "processing:level": "L4",
        "processing:version": version,
        "processing:software": {"eo-fill": wording.SOFTWARE_VERSION},
    }
    named = [provider.model_dump(mode="json", exclude_none=True) for provider in config.providers]
    return [*source, software, *named]


def _summaries(items: list[Item]) -> Document:
    """For each field of the items, the range of its numbers or the set of its other values."""
    found: dict[str, list[Any]] = {}
    for item in items:
        for field, value in item.quality.model_dump(exclude={"flag_shares", "source"}).items():
            values = list(value.values()) if isinstance(value, dict) else value
            found.setdefault(field, []).extend(values if isinstance(values, list) else [values])
    summaries: Document = {}
    for field, values in found.items():
        known = sorted({value for value in values if value is not None})
        if known and isinstance(known[0], str | bool):
            summaries[f"eo_fill:{field}"] = known
        elif known:
            summaries[f"eo_fill:{field}"] = {"minimum": known[0], "maximum": known[-1]}
    return summaries
