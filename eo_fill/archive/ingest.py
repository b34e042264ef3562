"""Bringing the archive up to date with the layers' sources."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from eo_fill.archive.draft import Draft
from eo_fill.archive.target import open_ledger
from eo_fill.archive.update import update
from eo_fill.archive.writer import Writer
from eo_fill.config.layers import GridConfig, LayerConfig
from eo_fill.errors import EoFillError
from eo_fill.months import Month
from eo_fill.progress import Progress, no_progress
from eo_fill.sources.feed import Feed, Session

_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Failure:
    layer: str
    location: str
    cause: str
    months: tuple[Month, ...]
    """Empty where it is not known which months were missed."""

    @property
    def reason(self) -> str:
        return f"{self.location}: {self.cause}"


@dataclass(frozen=True)
class IngestReport:
    changed: dict[str, list[Month]] = field(default_factory=dict)
    """By layer, the months whose values are new, different or gone. No layer has an empty list."""
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def failure_message(self) -> str | None:
        """A line for each cause, the first few of each layer."""
        by_layer: dict[str, dict[str, list[Failure]]] = defaultdict(lambda: defaultdict(list))
        for failure in self.failures:
            by_layer[failure.layer][failure.cause].append(failure)
        lines = []
        for layer, by_cause in by_layer.items():
            groups = list(by_cause.values())
            for first, *more in groups[:_CAUSES_SHOWN]:
                also = f" (and {len(more)} more)" if more else ""
                lines.append(f"layers.{layer}: {first.location}{also}: {first.cause}")
            if rest := sum(map(len, groups[_CAUSES_SHOWN:])):
                lines.append(f"layers.{layer}: {rest} more failure(s).")
        return "\n".join(lines) or None


def ingest(
    grid: GridConfig,
    layers: Mapping[str, LayerConfig],
    base: Path,
    path: Path,
    progress: Progress = no_progress,
) -> IngestReport:
    """Read what is new or changed into the archive at `path`. Sources are relative to `base`.

    A source or file that fails is reported, and is tried again by the next call. EoFillError is
    raised only where nothing can be done, and leaves the archive whole.
    """
    try:
        with FileLock(path.with_name(f".{path.name}.lock")), ExitStack() as stack:
            session = Session(base, stack)
            chains = [
                [Feed(name, layer, position, session) for position in range(len(layer.chain))]
                for name, layer in layers.items()
            ]
            writer = Writer(path, open_ledger(path, grid, [chain[0] for chain in chains]))
            writer.recover()
            report = IngestReport()
            for chain in chains:
                _ingest_layer(Draft(chain, writer), progress, report)
            return report
    except OSError as error:
        raise EoFillError(
            f"{error.filename or path} cannot be written: {error.strerror}. The archive is whole. "
            "Free some space or correct the permissions, and run again."
        ) from error


def _ingest_layer(draft: Draft, progress: Progress, report: IngestReport) -> None:
    for feed in draft.feeds:
        update(draft, feed, progress)
    draft.commit()
    old, new = draft.old.digests, draft.writer.ledger.layers[draft.name].digests
    if changed := sorted(m for m in old.keys() | new.keys() if old.get(m) != new.get(m)):
        report.changed[draft.name] = changed
    for problem in draft.problems:
        failure = Failure(draft.name, problem.location, problem.cause, problem.months or ())
        report.failures.append(failure)
    for note in (*draft.shared_notes, *(f"layers.{draft.name}: {note}" for note in draft.notes)):
        if note not in report.notes:
            report.notes.append(note)
