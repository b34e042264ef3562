"""Reading a product's releases, and the one step that makes a release current."""

import json
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from pydantic import BaseModel, ValidationError

from eo_fill.core.errors import EoFillError, check_format
from eo_fill.core.months import Month
from eo_fill.product.read.store import MissingFileError, Store
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import FORMAT_VERSION, Index, Item, PublishedVersion, Release

Switch = Callable[[Store, Release], None]
"""`make_current`, with whatever the caller records around it."""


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


def read_index(store: Store, edition: PublishedVersion, layer: str) -> Index:
    if layer not in edition.layers:
        raise EoFillError(
            f"{store.location} has no layer {layer!r} in version {edition.version}. "
            f"Choose from: {', '.join(edition.layers)}."
        )
    path = edition.layers[layer].index
    return _parse(Index, store.read_json(path), store.url(path))


def surviving_indexes(store: Store, edition: PublishedVersion) -> dict[str, Index]:
    """The layers' indexes, but for any that is lost: that layer is simply made again."""
    return {
        layer: read_index(store, edition, layer)
        for layer, files in edition.layers.items()
        if store.exists(files.index)
    }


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
        paths += stac.asset_paths(collection, files.collection).values()
    return all(map(store.exists, paths))


def is_intact(item: Item, sizes: Mapping[str, int]) -> bool:
    """`sizes` is `store.sizes("data")`."""
    return all(sizes.get(file.path) == file.size for file in item.assets.values())


def make_current(store: Store, release: Release) -> None:
    """Replace catalog.json. Until then readers see the old release, and from then on the new."""
    store.write(layout.CATALOG, store.read(layout.snapshot(release.id)))
    refresh(store)


def refresh(store: Store) -> None:
    """Bring the copies with stable names in line with catalog.json. Writes only what differs."""
    if release := current_release(store):
        copies = stable_copies(store, release)
        for path, content in copies.items():
            store.update(path, content)
        # After a rollback to a release that has none, they would show another release's values.
        for layer in release.current.layers:
            if (path := layout.stable_references(layer)) not in copies and store.exists(path):
                store.delete(path)


def stable_copies(store: Store, release: Release) -> dict[str, bytes]:
    """What the files with stable names should hold, as far as their originals survive."""
    report = layout.report(release.id)
    copies = {layout.LATEST_REPORT: store.read(report)} if store.exists(report) else {}
    for edition in release.editions:
        copies |= stable_collections(store, edition, release)
    for layer, files in release.current.layers.items():
        if collection := copies.get(layout.stable_collection(layer, release.current.version)):
            references = stac.asset_paths(json.loads(collection), files.collection).get(
                "references"
            )
            if references and store.exists(references):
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
    return _parse(Release, stored, store.url(path))


def _parse[Stored: BaseModel](kind: type[Stored], document: dict[str, Any], url: str) -> Stored:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise EoFillError(
            f"{url} is damaged ({field}: {fault['msg']}). Restore it from a copy."
        ) from error
