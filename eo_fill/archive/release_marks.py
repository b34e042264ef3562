"""Which maps each release was made from: to go back to them, and to know what pruning may take."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from eo_fill.archive.chunks import write
from eo_fill.archive.ledger import FOLDER, Entry, LayerLedger, Ledger, load_ledger
from eo_fill.archive.writer import Writer, writing
from eo_fill.core.months import Month

Digests = dict[str, dict[Month, str]]
"""By layer and month."""

_DIGESTS = TypeAdapter(Digests)


def _mark(archive: Path, release: str) -> Path:
    return archive / FOLDER / "releases" / f"{release}.json"


def _marked(archive: Path, release: str) -> Digests:
    path = _mark(archive, release)
    return _DIGESTS.validate_json(path.read_bytes()) if path.exists() else {}


def _ledger(archive: Path) -> Ledger:
    ledger = load_ledger(archive)
    assert ledger is not None
    return ledger


def mark_release(archive: Path, release: str) -> None:
    """Record that a release is made from what the archive holds now, unless it has a record."""
    path = _mark(archive, release)
    if not path.exists() and (ledger := load_ledger(archive)):
        write(path, _DIGESTS.dump_json({name: x.digests for name, x in ledger.layers.items()}))


def restore_release(archive: Path, release: str) -> dict[str, list[Month]]:
    """Put back the maps of a release that were superseded since. Later months stay."""
    if not (marked := _marked(archive, release)):
        return {}
    with writing(archive, partial(_ledger, archive)) as writer:
        restored = {name: _restore(writer, name, digests) for name, digests in marked.items()}
        writer.sweep()
    return {name: months for name, months in restored.items() if months}


def _restore(writer: Writer, name: str, digests: dict[Month, str]) -> list[Month]:
    layer = writer.ledger.layers[name]
    held = layer.digests
    back = {
        month: entry
        for month, entries in layer.superseded.items()
        for entry in entries
        if entry.digest == digests.get(month) != held.get(month)
        and writer.chunks.read(name, month, entry.digest, writer.first) is not None
    }
    # A source that still offers the later map is read again, and has the last word.
    files = {
        position: {key: read for key, read in files.items() if back.keys().isdisjoint(read.months)}
        for position, files in layer.files.items()
    }
    entries = dict(sorted((layer.entries | back).items()))
    writer.commit(name, layer.model_copy(update={"entries": entries, "files": files}))
    return sorted(back)


def prune_archive(archive: Path, kept_releases: Collection[str]) -> int:
    """Delete the superseded maps that none of these releases used, and return their number."""
    if load_ledger(archive) is None:
        return 0
    marks = [_marked(archive, release) for release in kept_releases]

    def is_needed(name: str, layer: LayerLedger, month: Month, entry: Entry) -> bool:
        # A skipped month keeps its last map, so that `skip` can always be undone.
        is_last = month not in layer.entries and entry == layer.superseded[month][-1]
        return is_last or any(mark.get(name, {}).get(month) == entry.digest for mark in marks)

    with writing(archive, partial(_ledger, archive)) as writer:
        for path in list(_mark(archive, "_").parent.glob("*.json")):
            if path.stem not in kept_releases:
                path.unlink()
        layers = writer.ledger.layers.items()
        return sum(writer.forget(name, partial(is_needed, name, layer)) for name, layer in layers)
