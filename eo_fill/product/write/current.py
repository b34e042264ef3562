"""The one step that makes a release current, and the files that then follow it."""

from collections.abc import Callable

from eo_fill.product.read.releases import (
    current_release,
    outdated_mirrors,
    read_index,
    stable_copies,
)
from eo_fill.product.read.store import MissingFileError, Store
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import PublishedVersion, Release

Switch = Callable[[Store, Release], None]
"""`make_current`, with whatever the caller records around it."""


def make_current(store: Store, release: Release) -> None:
    """Replace catalog.json. Until then readers see the old release, and from then on the new."""
    store.write(layout.CATALOG, store.read(layout.snapshot(release.id)))
    refresh(store)


def refresh(store: Store) -> None:
    """Bring the files with stable names in line with catalog.json. Writes only what differs."""
    if release := current_release(store):
        for edition, layer in outdated_mirrors(store, release):
            _write_mirrors(store, edition, layer)
        for path, content in stable_copies(store, release).items():
            store.update(path, content)


def _write_mirrors(store: Store, edition: PublishedVersion, layer: str) -> None:
    """They hold every month, so a set for each release would grow with the square of the runs."""
    # Imported here, so that a run with nothing new does not wait for xarray and pyarrow.
    from eo_fill.product.write.item_table import item_table
    from eo_fill.product.write.references import references

    try:
        index = read_index(store, edition, layer)
    except MissingFileError:
        return  # the layer is made again
    if index.items:
        paths, stamp = layout.mirrors(layer, edition.version), layout.stamp(layer, edition.version)
        store.update(stamp, b"")  # until both files are those of this release
        store.update(paths["references"], references(index))
        store.update(paths["items"], item_table(stac.item_documents(index, edition.version)))
        store.write(stamp, edition.layers[layer].index.encode())
