"""Reading a product's releases."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from math import inf
from typing import Any

from pydantic import BaseModel, ValidationError

from eo_fill.core.errors import EoFillError, check_format, reading_stored
from eo_fill.core.months import Month
from eo_fill.product.read.store import PARALLEL_REQUESTS, MissingFileError, Store
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import (
    FORMAT_VERSION,
    Asset,
    Index,
    IndexHead,
    IndexPage,
    Item,
    PublishedVersion,
    Release,
)


def current_release(store: Store) -> Release | None:
    """None if nothing has been published."""
    try:
        return _release_at(store, layout.CATALOG)
    except MissingFileError:
        return None


def read_release(store: Store, release_id: str | None = None) -> Release:
    """The named release, or the current one."""
    if release_id is None:
        if release := current_release(store):
            return release
        raise MissingFileError(
            f"Found no product at {store.url(layout.CATALOG)}. "
            "Check the address, or publish one with `eo-fill run`."
        )
    path = layout.snapshot(release_id)
    if not layout.SNAPSHOT.fullmatch(path) or not store.exists(path):
        raise MissingFileError(
            f"{store.location} has no release {release_id!r}. It is mistyped or was pruned; "
            "a release's id is 16 hexadecimal digits."
        )
    return _release_at(store, path)


def history(store: Store, most: float = inf) -> list[Release]:
    """The current release and those that led to it, newest first, as far as they are kept."""
    releases = [read_release(store)]
    while len(releases) < most and (previous := releases[-1].previous):
        if not store.exists(layout.snapshot(previous)):
            break
        releases.append(read_release(store, previous))
    return releases


def read_head(store: Store, edition: PublishedVersion, layer: str) -> IndexHead:
    if layer not in edition.layers:
        raise EoFillError(
            f"{store.location} has no layer {layer!r} in version {edition.version}. "
            f"Choose from: {', '.join(edition.layers)}."
        )
    return _parse(IndexHead, store, edition.layers[layer].index)


def read_index(store: Store, edition: PublishedVersion, layer: str) -> Index:
    head = read_head(store, edition, layer)
    with ThreadPoolExecutor(1 if store.is_local else PARALLEL_REQUESTS) as pool:
        pages = pool.map(partial(_read_page, store), head.pages)
        items = [*head.items, *(item for page in pages for item in page.items)]
    return Index(spec=head.spec, items=items, pending=head.pending, validation=head.validation)


def _read_page(store: Store, page: Asset) -> IndexPage:
    with reading_stored(store.url(page.path), "delete it and run again"):
        return _parsed_page(store.read(page.path))


_parsed_page = lru_cache(512)(IndexPage.model_validate_json)
"""A run looks at each page several times."""


def surviving_indexes(store: Store, edition: PublishedVersion) -> dict[str, Index]:
    """The layers' indexes, but for any that is lost: that layer is simply made again."""
    indexes = {}
    for layer in edition.layers:
        with suppress(MissingFileError):
            indexes[layer] = read_index(store, edition, layer)
    return indexes


def intact_items(store: Store, edition: PublishedVersion) -> dict[str, dict[Month, Item]]:
    """Each layer's items, but for those with a lost or cut-off asset, which must be made again."""
    sizes = store.sizes("data")
    items: dict[str, dict[Month, Item]] = {layer: {} for layer in edition.layers}
    for layer, index in surviving_indexes(store, edition).items():
        items[layer] = {item.month: item for item in index.items if is_intact(item, sizes)}
    return items


def has_its_documents(store: Store, release: Release) -> bool:
    """False if the current version has lost a document, which publishing it again restores."""
    paths = [layout.snapshot(release.id), layout.report(release.id)]
    for layer, files in release.current.layers.items():
        if not store.exists(files.collection):
            return False
        collection = store.read_json(files.collection)
        present = store.sizes(layout.items_folder(layer, release.current.version))
        if not present.keys() >= set(stac.linked(collection, files.collection, "item")):
            return False
        if not store.exists(files.index):
            return False
        paths += stac.asset_paths(collection, files.collection).values()
        paths += (page.path for page in read_head(store, release.current, layer).pages)
    return all(map(store.exists, paths))


def is_intact(item: Item, sizes: Mapping[str, int]) -> bool:
    """`sizes` is `store.sizes("data")`."""
    return all(sizes.get(file.path) == file.size for file in item.assets.values())


def outdated_mirrors(store: Store, release: Release) -> list[tuple[PublishedVersion, str]]:
    """The layers whose references and table of items are lost, or show another release."""
    return [
        (edition, layer)
        for edition in release.editions
        for layer, files in edition.layers.items()
        if not store.holds(layout.stamp(layer, edition.version), files.index.encode())
        or not all(map(store.exists, layout.mirrors(layer, edition.version).values()))
    ]


def stable_copies(store: Store, release: Release) -> dict[str, bytes]:
    """What the files with stable names should hold, as far as their originals survive."""
    report = layout.report(release.id)
    copies = {layout.LATEST_REPORT: store.read(report)} if store.exists(report) else {}
    for edition in release.editions:
        copies |= stable_collections(store, edition, release)
    for layer in release.current.layers:
        if store.exists(references := layout.mirrors(layer, release.current.version)["references"]):
            copies[layout.stable_references(layer)] = store.read(references)
    return copies


def stable_collections(
    store: Store, edition: PublishedVersion, release: Release
) -> dict[str, bytes]:
    return {
        layout.stable_collection(layer, edition.version): stac.encode(
            stac.with_version_links(
                store.read_json(files.collection), edition.version, release.editions
            )
        )
        for layer, files in edition.layers.items()
        if store.exists(files.collection)
    }


def _release_at(store: Store, path: str) -> Release:
    stored = store.read_json(path).get(stac.RELEASE_FIELD)
    if not isinstance(stored, dict):
        raise EoFillError(
            f"{store.url(path)} was not written by eo-fill. Give another location for the product."
        )
    if isinstance(found := stored.get("format_version"), int):
        check_format(found, FORMAT_VERSION, store.url(path))
    return _parse(Release, store, path, stored)


def _parse[Stored: BaseModel](
    kind: type[Stored], store: Store, path: str, document: dict[str, Any] | None = None
) -> Stored:
    url = store.url(path)
    try:
        return kind.model_validate(store.read_json(path) if document is None else document)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise EoFillError(
            f"{url} is damaged ({field}: {fault['msg']}). Restore it from a copy."
        ) from error
