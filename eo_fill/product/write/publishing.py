"""Building a release beside the current one, and committing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from eo_fill.compute.executor import Executor
from eo_fill.config.tables import ProductConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month
from eo_fill.product.read.releases import current_release, surviving_indexes
from eo_fill.product.read.store import Store
from eo_fill.product.read.validation_maps import publish_validation_maps
from eo_fill.product.read.verification import verify
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import (
    Asset,
    Index,
    IndexHead,
    IndexPage,
    Item,
    LayerFiles,
    LayerSpec,
    PublishedVersion,
    Recipe,
    Release,
    check_version,
)
from eo_fill.product.write.current import Switch, make_current, refresh
from eo_fill.product.write.gate import Consent, find_losses, refuse


@dataclass(frozen=True)
class DraftLayer:
    """One layer as it is to be published."""

    spec: LayerSpec
    items: Sequence[Item]
    """All of them, kept and new."""
    pending: Sequence[Month]
    """Months that could not be made. One that has an item keeps it."""
    model_folder: Path


def build_release(
    store: Store,
    config: ProductConfig,
    version: str,
    drafts: Sequence[DraftLayer],
    recipe: Recipe,
) -> Release:
    """Write all of a release but catalog.json. Returns the current one if nothing differs."""
    check_version(version)
    current = current_release(store)
    older = _older_editions(store, current, version, drafts)
    # The version links need to know only which layers each version has.
    unwritten = {draft.spec.name: LayerFiles(collection="", index="") for draft in drafts}
    edition = PublishedVersion(version=version, recipe=recipe, layers=unwritten)
    editions = [*older, edition]
    for draft in drafts:
        index = _index_of(store, draft)
        edition.layers[draft.spec.name] = _write_layer(store, config, index, editions)
    return write_release(store, config.title, editions, current)


def write_release(
    store: Store, title: str, editions: list[PublishedVersion], current: Release | None
) -> Release:
    """Write the report and the catalog of the release that is to follow `current`."""
    if current and (current.title, current.editions) == (title, editions):
        release = current
    else:
        previous = current.id if current else None
        name = digest_of(title, previous, [edition.model_dump() for edition in editions])
        release = Release(id=name, previous=previous, title=title, editions=editions)
    if not store.exists(layout.report(release.id)):
        # Imported here, so that a run with nothing new does not wait for matplotlib and xarray.
        from eo_fill.product.report.quality import quality_report

        store.write(layout.report(release.id), quality_report(store, release).encode())
    store.update(layout.snapshot(release.id), stac.encode(stac.catalog_document(release)))
    return release


def commit(
    store: Store,
    release: Release,
    consent: Consent | None = None,
    switch: Switch = make_current,
    executor: Executor | None = None,
) -> Release:
    """Verify what is new in `release` and that it loses nothing, then let readers see it."""
    current = current_release(store)
    if current and current.id == release.id:
        refresh(store)
        return release
    if release.previous != (current.id if current else None):
        raise EoFillError(
            f"{store.url(layout.CATALOG)} changed while release {release.id} was being built, "
            "so that release was not published. Run the command again."
        )
    faults = verify(store, release, trusted=current, executor=executor).faults
    if faults:
        raise EoFillError(
            f"The new release was not published, because of {len(faults)} fault(s), the first "
            f"being: {faults[0]}. The product is as it was. Run the command again."
        )
    if current:
        refuse(store, find_losses(store, current, release, consent or Consent()))
    switch(store, release)
    return release


def write_collection(
    store: Store, collection: stac.Document, editions: list[PublishedVersion]
) -> str:
    """Store a collection of the current version, and return its path."""
    layer, version = collection["id"], editions[-1].version
    content = stac.encode(stac.with_version_links(collection, version, editions))
    path = layout.collection_file(layer, version, "collection", content)
    store.update(path, content)
    # Items name the stable copy as their parent, so it must exist before they are published.
    if not store.exists(stable := layout.stable_collection(layer, version)):
        store.write(stable, content)
    return path


def _older_editions(
    store: Store, current: Release | None, version: str, drafts: Sequence[DraftLayer]
) -> list[PublishedVersion]:
    if current is None:
        return []
    if version != current.current.version:
        if version.lower() in (edition.version.lower() for edition in current.editions):
            raise EoFillError(
                f"{store.location} already has a version {version}, which must stay as it is. "
                "Choose a new name, or roll back to it."
            )
        return current.editions
    published = surviving_indexes(store, current.current)
    for spec in (draft.spec for draft in drafts if draft.spec.name in published):
        if published[spec.name].spec.cells != spec.cells:
            raise EoFillError(
                f"{spec.name} is published on another grid in version {version}. "
                "Publish the new grid as a new version, with `eo-fill reprocess`."
            )
    return current.editions[:-1]


def _index_of(store: Store, draft: DraftLayer) -> Index:
    return Index(
        spec=draft.spec,
        items=sorted(draft.items, key=lambda item: item.month),
        pending=sorted(set(draft.pending) - {item.month for item in draft.items}),
        validation=publish_validation_maps(store, draft.model_folder, draft.spec.name),
    )


def _write_layer(
    store: Store, config: ProductConfig, index: Index, editions: list[PublishedVersion]
) -> LayerFiles:
    layer, version = index.spec.name, editions[-1].version
    present = store.sizes(layout.items_folder(layer, version))
    item_paths = []
    for item, document in zip(index.items, stac.item_documents(index, version), strict=True):
        content = stac.encode(document)
        item_paths.append(path := layout.item(layer, version, item.month, content))
        if present.get(path) != len(content):
            store.write(path, content)

    def stored(stem: str, record: BaseModel) -> Asset:
        content = record.model_dump_json().encode()
        store.update(path := layout.collection_file(layer, version, stem, content), content)
        return Asset.of(path, content)

    years = groupby(index.items, lambda item: item.month[:4])
    pages = [stored(f"pages/{year}", IndexPage(items=list(items))) for year, items in years]
    index_file = stored("index", IndexHead(**dict(index) | {"items": [], "pages": pages}))
    assets = {"index": index_file, "validation": index.validation}
    collection = stac.collection_document(index, assets, item_paths, version, config)
    path = write_collection(store, collection, editions)
    return LayerFiles(collection=path, index=index_file.path)
