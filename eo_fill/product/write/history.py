"""Earlier releases: listing them, returning to one, and deleting them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile

from eo_fill.core.errors import EoFillError
from eo_fill.product.read.releases import (
    history,
    read_head,
    read_index,
    read_release,
    stable_collections,
)
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import Item, PublishedVersion, Release
from eo_fill.product.write.current import Switch, make_current, refresh
from eo_fill.product.write.publishing import commit, write_collection, write_release


@dataclass(frozen=True)
class Pruned:
    files: int
    bytes: int
    releases: list[str]


def rollback(store: Store, to: str | None = None, switch: Switch = make_current) -> Release:
    """Make another release current: the one before, one by its id, or an older version's last.

    Nothing is deleted, so giving the id of the release that was left undoes a rollback.
    """
    releases = history(store)
    release = _rollback_target(store, releases, to)
    if faults := verify(store, release, trusted=releases[0]).faults:
        raise EoFillError(
            f"Release {release.id} is damaged ({faults[0]}), so nothing was rolled back. "
            "Choose another release."
        )
    switch(store, release)
    # Versions that only the abandoned release had must not go on claiming to be current.
    kept = {edition.version for edition in release.editions}
    for edition in releases[0].editions:
        if edition.version not in kept:
            for path, content in stable_collections(store, edition, release).items():
                store.update(path, content)
    return release


def prune(
    store: Store,
    keep: int = 3,
    drop_versions: Collection[str] = (),
    protect: Iterable[Item] = (),
    switch: Switch = make_current,
) -> Pruned:
    """Delete all that the last `keep` releases do not need.

    A deprecated version stays until it is named in `drop_versions`. Assets that await a release
    look like litter, so no run may be going on, and a paused one's items belong in `protect`.
    """
    if keep < 1:
        raise EoFillError("The current release is always kept. Keep 1 or more.")
    if drop_versions:
        commit(store, _without_versions(store, drop_versions), switch=switch)
    refresh(store)

    def is_clear(release: Release) -> bool:
        return all(edition.version not in drop_versions for edition in release.editions)

    needed = {file.path for item in protect for file in item.assets.values()}
    needed.update(map(layout.stable_references, read_release(store).current.layers))
    for release in takewhile(is_clear, history(store)[:keep]):
        needed |= {layout.snapshot(release.id), layout.report(release.id)}
        for edition in release.editions:
            needed |= _files_of(store, edition)

    # Catalogs go first, so that a release is never found with some of its files gone.
    sizes = store.sizes(depth=1)
    sizes = {path: size for path, size in sizes.items() if layout.SNAPSHOT.fullmatch(path)}
    for folder in layout.FOLDERS:
        sizes |= store.sizes(folder)
    doomed = [path for path in sizes if path not in needed and layout.is_ours(path)]
    for path in doomed:
        store.delete(path)
    releases = [match[1] for path in doomed if (match := layout.SNAPSHOT.fullmatch(path))]
    return Pruned(len(doomed), sum(sizes[path] for path in doomed), releases)


def _rollback_target(store: Store, releases: list[Release], to: str | None) -> Release:
    for release in releases[1:]:
        if to is None or release.current.version == to != releases[0].current.version:
            return release
    if to and layout.SNAPSHOT.fullmatch(layout.snapshot(to)):
        return read_release(store, to)
    older = [edition.version for edition in releases[0].editions[:-1]]
    if to in older:
        # Its releases were pruned, but the current one still holds the version whole.
        editions = releases[0].editions[: older.index(to) + 1]
        return write_release(store, releases[0].title, editions, releases[0])
    choices = ", ".join([*older, *(release.id for release in releases[1:])])
    raise EoFillError(
        f"{store.location} has no earlier version or release {to!r}. Choose from: {choices}."
        if choices
        else f"{store.location} has no earlier release to roll back to."
    )


def _without_versions(store: Store, versions: Collection[str]) -> Release:
    """Write a release that no longer holds these versions."""
    current = read_release(store)
    for version in versions:
        if current.edition(version) is current.current:
            raise EoFillError(f"Version {version} is the current one. Only an older one can go.")
    editions = [e.model_copy(deep=True) for e in current.editions if e.version not in versions]
    for edition in editions:
        for files in edition.layers.values():
            collection = store.read_json(files.collection)
            upto = editions[: editions.index(edition) + 1]
            files.collection = write_collection(store, collection, upto)
    return write_release(store, current.title, editions, current)


def _files_of(store: Store, edition: PublishedVersion) -> set[str]:
    paths = set()
    for layer, files in edition.layers.items():
        index = read_index(store, edition, layer)
        collection = store.read_json(files.collection)
        paths |= {files.collection, *stac.asset_paths(collection, files.collection).values()}
        paths.update(page.path for page in read_head(store, edition, layer).pages)
        paths.update(layout.mirrors(layer, edition.version).values())
        paths |= {name(layer, edition.version) for name in (layout.stable_collection, layout.stamp)}
        paths.update(stac.linked(collection, files.collection, "item"))
        paths.update(file.path for item in index.items for file in item.assets.values())
    return paths
