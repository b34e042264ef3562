"""Bringing back observations that were ingested before, whether or not a source still has them.

They are among a layer's superseded maps, or in another version's archive on the same grid.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eo_fill.archive.chunks import Chunks
from eo_fill.archive.ledger import Entry, LayerLedger, Ledger, dismissal, load_ledger
from eo_fill.archive.writer import Writer
from eo_fill.core.months import Month, is_over
from eo_fill.ingest.compatibility import agrees_with, made_with
from eo_fill.ingest.layer_update import LayerUpdate


@dataclass(frozen=True)
class OtherArchive:
    ledger: Ledger
    chunks: Chunks
    first: Month | None


def on_same_grid(writer: Writer, paths: Iterable[Path]) -> list[OtherArchive]:
    ledgers = {path: load_ledger(path) for path in paths if path != writer.path}
    return [
        OtherArchive(ledger, Chunks(path, writer.grid.shape), min(ledger.time_axis(), default=None))
        for path, ledger in ledgers.items()
        if ledger
        and ledger.cells == writer.grid
        and ledger.grid_table["min_coverage"] == writer.min_coverage
    ]


def recall(draft: LayerUpdate, archives: Sequence[OtherArchive]) -> None:
    """Give each month the latest map that today's settings gave, wherever that is kept."""
    others = [(archive, layer) for archive in archives if (layer := _same_series(draft, archive))]
    months = set(draft.old.superseded)
    for _, layer in others:
        months |= {*layer.entries, *layer.superseded}
    for month in sorted(filter(is_over, months - draft.skipped)):
        for entry in _own_candidates(draft, month):
            if _may_return(draft, month, entry) and draft.find(month, entry) is not None:
                draft.restore(month, entry)
                break
        for archive, layer in others:
            for entry in _later_than_ours(draft, month, layer):
                if not (made_with(entry, draft.settings) and _may_return(draft, month, entry)):
                    continue
                values = archive.chunks.read(draft.name, month, entry.digest, archive.first)
                if values is not None:
                    draft.writer.chunks.stage(draft.name, month, values)
                    draft.restore(month, entry)
                    break
    # An undone edit may have given one file's maps other months, which no file will now correct.
    files = {entry.checksum for entry in draft.entries.values() if made_with(entry, draft.settings)}
    for month, entry in list(draft.entries.items()):
        if entry.checksum in files and not agrees_with(entry, draft.settings):
            del draft.entries[month]


def _same_series(draft: LayerUpdate, archive: OtherArchive) -> LayerLedger | None:
    """A layer of the same name that had another source is another product."""
    layer, label = archive.ledger.layers.get(draft.name), draft.feeds[0].label
    if layer and any(entry.source == label for entry in layer.entries.values()):
        return layer
    return None


def _own_candidates(draft: LayerUpdate, month: Month) -> Iterator[Entry]:
    now, earlier = draft.entries.get(month), draft.old.superseded.get(month, ())[::-1]
    if not (now and made_with(now, draft.settings)):
        yield from (entry for entry in earlier if made_with(entry, draft.settings))
    if not (now and agrees_with(now, draft.settings)):
        yield from (entry for entry in earlier if agrees_with(entry, draft.settings))


def _later_than_ours(draft: LayerUpdate, month: Month, theirs: LayerLedger) -> list[Entry]:
    """No clock is needed: a map is the later one if it has superseded the other."""
    ours, earlier = draft.entries.get(month), theirs.superseded.get(month, ())
    current = [theirs.entries[month]] if month in theirs.entries else []
    if ours is None:
        return [*current, *earlier[::-1]]
    if all(entry.digest != ours.digest for entry in earlier):
        return []
    known = {entry.digest for entry in (ours, *draft.old.superseded.get(month, ()))}
    return [entry for entry in current if entry.digest not in known]


def _may_return(draft: LayerUpdate, month: Month, entry: Entry) -> bool:
    is_dismissed = dismissal(month, entry, draft.settings[entry.position]) in draft.dismissed
    return not is_dismissed and draft.is_timely(month, entry)
