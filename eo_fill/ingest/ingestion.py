"""Bringing the archive up to date with the layers' sources."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from eo_fill.archive import Archive
from eo_fill.archive.ledger import Problem
from eo_fill.archive.writer import Writer, writing
from eo_fill.compute.executor import Executor
from eo_fill.config.layers import GridConfig, LayerConfig
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.months import Month, as_key
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.ingest.layer_update import LayerUpdate
from eo_fill.ingest.recall import OtherArchive, on_same_grid, recall
from eo_fill.ingest.source_update import update
from eo_fill.ingest.staging import discard_pieces
from eo_fill.ingest.target_grid import open_ledger
from eo_fill.sources.layer_source import LayerSource
from eo_fill.sources.protocol import Session

_CAUSES_SHOWN = 3


class IncompleteIngestError(EoFillError):
    """Some of a layer's files failed. The others are in the archive, and the run goes on."""


class _WorthRetryingError(IncompleteIngestError, TransientError):
    pass


@dataclass(frozen=True)
class IngestReport:
    changed: dict[str, list[Month]] = field(default_factory=dict)
    """By layer, the months whose values are new, different or gone. No layer has an empty list."""
    failures: dict[str, list[Problem]] = field(default_factory=dict)
    """By layer, likewise."""
    notes: list[str] = field(default_factory=list)

    def failure_message(self) -> str | None:
        return "\n".join(_describe(*failure) for failure in self.failures.items()) or None


def ingest(
    grid: GridConfig,
    layers: Mapping[str, LayerConfig],
    base: Path,
    path: Path,
    progress: Progress = no_progress,
    other_archives: Iterable[Path] = (),
    phase: PhaseRunner = run_directly,
    executor: Callable[[], Executor | None] = lambda: None,
) -> IngestReport:
    """Read what is new or changed into the archive at `path`. Sources are relative to `base`.

    Months that only the project's `other_archives` still have are taken from there. A source or
    file that fails is reported, and is tried again by the next call. EoFillError is raised only
    where nothing can be done, and leaves the archive whole.
    """
    with ExitStack() as stack:
        session = Session(base, stack, bounds=grid.bounds, archive=partial(Archive, path))
        chains = chains_of(layers, session)
        first_feeds = [chain[0] for chain in chains.values()]
        writer = stack.enter_context(writing(path, lambda: open_ledger(path, grid, first_feeds)))
        session.bounds = writer.grid.bounds
        report, others = IngestReport(), on_same_grid(writer, other_archives)
        for name, chain in chains.items():
            work = partial(_ingest_layer, chain, writer, others, progress, report, executor)
            with suppress(IncompleteIngestError):
                phase(f"Ingest {name}", work, f"layer:{name}")
        return report


def chains_of(layers: Mapping[str, LayerConfig], session: Session) -> dict[str, list[LayerSource]]:
    """Each layer's sources. Layers that are derived from others come last."""
    chains = {
        name: [LayerSource(name, layer, position, session) for position in range(len(layer.chain))]
        for name, layer in sorted(layers.items(), key=lambda pair: pair[1].is_derived)
    }
    feeds = [feed for chain in chains.values() for feed in chain if feed.config.earthdata]
    for at, feed in enumerate(feeds):
        feed.is_shared = sum(other.listing_key == feed.listing_key for other in feeds) > 1
        feed.sharing = [other for other in feeds[at + 1 :] if other.listing_key == feed.listing_key]
    return chains


def _ingest_layer(
    chain: Sequence[LayerSource],
    writer: Writer,
    others: Sequence[OtherArchive],
    progress: Progress,
    report: IngestReport,
    executor: Callable[[], Executor | None],
) -> None:
    draft = LayerUpdate(chain, writer)
    recall(draft, others)
    for feed in chain:
        update(draft, feed, progress, executor())
    draft.commit()
    discard_pieces(chain[0], draft.problems)
    name, old, new = draft.name, draft.old.digests, writer.ledger.layers[draft.name].digests
    if changed := {m for m in old.keys() | new.keys() if old.get(m) != new.get(m)}:
        report.changed[name] = sorted(changed.union(report.changed.get(name, ())))
    for note in (*draft.shared_notes, *(f"layers.{name}: {note}" for note in draft.notes)):
        if note not in report.notes:
            report.notes.append(note)
    report.failures.pop(name, None)
    if draft.problems:
        report.failures[name] = draft.problems
        transient = any(problem.transient for problem in draft.problems)
        error = _WorthRetryingError if transient else IncompleteIngestError
        raise error(_describe(name, draft.problems))


def _describe(layer: str, problems: list[Problem]) -> str:
    """A line for each of the first few causes."""
    by_cause: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        by_cause[problem.cause].append(problem)
    groups, lines = list(by_cause.values()), []
    for first, *more in groups[:_CAUSES_SHOWN]:
        also = f" (and {len(more)} more)" if more else ""
        lines.append(f"{first.location}{also}: {first.cause}")
    if rest := sum(map(len, groups[_CAUSES_SHOWN:])):
        lines.append(f"{rest} more failure(s).")
    if held := {month for one in problems if one.held_back for month in one.months or ()}:
        lines.append(f"To take all that was held back as it is: {as_key('accept', held)}")
    return "\n".join(f"layers.{layer}: {line}" for line in lines)
