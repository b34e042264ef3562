"""Checking a release: schemas, checksums, links, and that no month is lacking."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

from eo_fill.compute.executor import Executor, Task
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, span
from eo_fill.core.progress import Progress, no_progress
from eo_fill.product.read.releases import (
    outdated_mirrors,
    read_head,
    read_index,
    read_release,
    stable_copies,
)
from eo_fill.product.read.store import MissingFileError, Store
from eo_fill.product.spec import layout, stac
from eo_fill.product.spec.records import PublishedVersion, Release
from eo_fill.product.spec.schemas import schema_fault

ASSETS_A_TASK = 200


@dataclass
class Findings:
    release: str
    faults: list[str] = field(default_factory=list)
    items: int = 0
    pending: dict[str, list[Month]] = field(default_factory=dict)
    """The current version's months that are declared pending, by layer."""


def verify(
    store: Store,
    release: Release,
    trusted: Release | None = None,
    progress: Progress = no_progress,
    executor: Executor | None = None,
) -> Findings:
    """Make every check and list every fault. What the `trusted` release has is not read again."""
    audit = _Audit(store, progress, Findings(release.id))
    if trusted:
        audit.trust(trusted)
    audit.document(layout.snapshot(release.id), is_named_by_content=False)
    for edition in release.editions:
        is_current = edition is release.current
        if is_current or not trusted or edition not in trusted.editions:
            audit.edition(edition, is_current)
    audit.check_assets(executor)
    return audit.findings


def verify_published(
    store: Store, release_id: str | None = None, progress: Progress = no_progress
) -> Findings:
    """Verify a release in full, and the copies with stable names if it is the current one."""
    release = read_release(store, release_id)
    findings = verify(store, release, progress=progress)
    if release_id is None and not findings.faults:
        copies = {layout.CATALOG: store.read(layout.snapshot(release.id))}
        copies |= stable_copies(store, release)
        findings.faults += [
            f"{path} is missing or differs from the release"
            for path, content in copies.items()
            if not store.holds(path, content)
        ]
        findings.faults += [
            f"the references or the table of {layer}, version {edition.version}, are out of date"
            for edition, layer in outdated_mirrors(store, release)
            # A product of format 1 has none until its next run.
            if release.format_version > 1 and read_index(store, edition, layer).items
        ]
    return findings


def _checksums(store: Store, paths: Sequence[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(MissingFileError):
            found[path] = stac.multihash(hashlib.sha256(store.read(path)).hexdigest())
    return found


class _Audit:
    def __init__(self, store: Store, progress: Progress, findings: Findings) -> None:
        self.store = store
        self.progress = progress
        self.findings = findings
        self.checksums: dict[str, str] = {}
        # These two do not exist until the first release is committed.
        self.seen = {layout.CATALOG, layout.LATEST_REPORT}

    def trust(self, release: Release) -> None:
        for files in release.current.layers.values():
            with suppress(EoFillError):
                collection = self.store.read_json(files.collection)
                self.seen.update(stac.linked(collection, files.collection, "item"))

    def edition(self, edition: PublishedVersion, is_current: bool) -> None:
        listed = {layer: self.collection(edition, layer, is_current) for layer in edition.layers}
        expected = span(month for months in listed.values() for month in months or [])
        for layer, months in listed.items():
            if months is None:
                continue
            path = edition.layers[layer].collection
            if lacking := sorted(set(expected) - set(months)):
                self.fault(path, f"lacks {len(lacking)} month(s), from {lacking[0]}")
            if doubled := [month for month, count in Counter(months).items() if count > 1]:
                self.fault(path, f"has {doubled[0]} more than once")

    def collection(
        self, edition: PublishedVersion, layer: str, is_current: bool
    ) -> list[Month] | None:
        """The months that the collection accounts for, or None if it cannot be read."""
        path = edition.layers[layer].collection
        collection = self.document(path)
        if collection is None:
            return None
        items = stac.linked(collection, path, "item")
        for done, item in enumerate(items, 1):
            if item not in self.seen:
                self.document(item)
            self.progress(f"Verifying {layer}, version {edition.version}", done, len(items))
        self.findings.items += len(items)
        try:
            index = read_index(self.store, edition, layer)
            pages = read_head(self.store, edition, layer).pages
        except EoFillError:
            self.fault(edition.layers[layer].index, "cannot be read")
            return None
        self.checksums |= {page.path: stac.multihash(page.sha256) for page in pages}
        if len(index.items) != len(items):
            self.fault(path, f"links {len(items)} items, but its index has {len(index.items)}")
        if is_current and index.pending:
            self.findings.pending[layer] = index.pending
        return [*(item.month for item in index.items), *index.pending]

    def document(self, path: str, is_named_by_content: bool = True) -> stac.Document | None:
        content = self.content(path)
        if content is None:
            return None
        if is_named_by_content and not layout.matches_name(path, content):
            self.fault(path, "has changed since it was written")
            return None
        document = self.store.read_json(path)
        if fault := schema_fault(document):
            self.fault(path, fault)
            return None
        for asset in document.get("assets", {}).values():
            if checksum := asset.get("file:checksum"):  # mirrors change, and have none
                self.checksums[layout.target(asset["href"], path)] = checksum
        for link in document["links"]:
            target = layout.target(link["href"], path)
            if link["rel"] not in ("item", "child") and target not in self.seen:
                self.seen.add(target)
                self.content(target)
        return document

    def check_assets(self, executor: Executor | None) -> None:
        paths = list(self.checksums)
        tasks = [
            Task.of(_checksums, self.store, own)
            for own in batched(paths, ASSETS_A_TASK, strict=False)
        ]
        results = executor.run(tasks) if executor and tasks[1:] else (one.call() for one in tasks)
        found: dict[str, str | None] = {}
        for result in results:
            found |= result
            self.progress("Verifying checksums", len(found), len(paths))
        for path in paths:
            if found[path] != self.checksums[path]:
                self.fault(path, "does not match its checksum" if found[path] else "is missing")

    def content(self, path: str) -> bytes | None:
        try:
            return self.store.read(path)
        except MissingFileError:
            self.fault(path, "is missing")
            return None

    def fault(self, path: str, what: str) -> None:
        self.findings.faults.append(f"{path} {what}")
