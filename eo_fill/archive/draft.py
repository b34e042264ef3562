"""A layer's next ledger, while its sources are being read."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from eo_fill.archive.agreement import made_otherwise
from eo_fill.archive.ledger import Entry, LayerInfo, LayerLedger, Problem
from eo_fill.archive.writer import Writer
from eo_fill.errors import EoFillError
from eo_fill.months import Month
from eo_fill.sources import units
from eo_fill.sources.feed import Feed
from eo_fill.sources.known import credit, known_layer

_INTERRUPTED = "its ingest has not finished. Run it again."


class Draft:
    def __init__(self, feeds: Sequence[Feed], writer: Writer) -> None:
        self.feeds, self.writer = feeds, writer
        self.name, self.config = feeds[0].name, feeds[0].layer
        self.skipped = self.config.skipped
        self.old = writer.ledger.layers.get(
            self.name, LayerLedger(info=LayerInfo(long_name=self.name))
        )
        self.entries = {m: entry for m, entry in self.old.entries.items() if m not in self.skipped}
        self.files = {at: dict(self.old.files.get(at, {})) for at in range(len(feeds))}
        self.joins = {at: join for at, join in self.old.joins.items() if at < len(feeds)}
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.shared_notes: list[str] = []
        """About a source, which other layers may have too."""

    def before(self, position: int) -> dict[Month, Entry]:
        """The entries from sources that are preferred to the one at `position`."""
        return {month: entry for month, entry in self.entries.items() if entry.position < position}

    def values(self, month: Month, entry: Entry) -> np.ndarray:
        found = self.writer.chunks.read(self.name, month, entry.digest, self.writer.first)
        if found is None:
            raise EoFillError(f"the archive's {month} is damaged. Delete its chunk, and run again.")
        return found

    def fail(self, problem: Problem) -> None:
        if problem.months is None or not self.skipped.issuperset(problem.months):
            self.problems.append(problem)

    def checkpoint(self) -> None:
        """Keep the work so far, unless the layer is part-way between two settings."""
        if not self._mixture():
            unfinished = Problem(location=self.feeds[0].label, cause=_INTERRUPTED)
            self.writer.commit(self.name, self._ledger([*self.problems, unfinished]))

    def commit(self) -> None:
        if cause := self._mixture():
            held = self.writer.ledger.layers.get(self.name, self.old)
            problems = self.problems or [Problem(location=self.feeds[0].label, cause=cause)]
            layer = held.model_copy(update={"problems": tuple(problems)})
        else:
            layer = self._ledger(self.problems)
        self.problems = list(layer.problems)
        self.writer.commit(self.name, layer)
        self.writer.sweep()

    def info(self) -> LayerInfo:
        config = self.config
        entries = sorted(dict(sorted(self.entries.items())).values(), key=lambda e: e.position)
        found = {
            key: next(filter(None, (getattr(entry, key) for entry in entries)), None)
            for key in ("units", "long_name", "standard_name", "neo")
        }
        known = known_layer(config, found["neo"])
        default = known.valid_range if known and known.units == found["units"] else None
        limits = [x if isfinite(x) else None for x in config.valid_range or default or ()]
        credits = dict.fromkeys(credit(config.chain[e.position], e.neo) for e in entries)
        return LayerInfo(
            long_name=config.long_name or found["long_name"] or self.name,
            units=found["units"],
            standard_name=config.standard_name or found["standard_name"],
            **dict(zip(("valid_min", "valid_max"), limits, strict=False)),
            credit=config.credit or "; ".join(filter(None, credits)) or None,
        )

    def _ledger(self, problems: list[Problem]) -> LayerLedger:
        info = self.info()
        if info.units and info.units != self.old.info.units and not units.is_known(info.units):
            if self.entries != self.old.entries:
                self.notes.append(f"{info.units!r} are not units that CF knows. Set `units`.")
            info = info.model_copy(update={"units": None})
        return LayerLedger(
            info=info,
            entries=dict(sorted(self.entries.items())),
            files={at: dict(files) for at, files in self.files.items() if files},
            joins=dict(self.joins),
            skipped=tuple(sorted(self.skipped)),
            problems=tuple(problems),
        )

    def _mixture(self) -> str | None:
        """Why the entries are not one series, if they are not."""
        stale = made_otherwise(self.entries, [feed.settings for feed in self.feeds])
        if stale:
            was = self.entries[stale[0]]
            return (
                f"{len(stale)} archived month(s), from {stale[0]} to {stale[-1]}, came from "
                f"{was.source} with other settings ({was.settings or 'none'}) and cannot be read "
                "again. The layer was left as it was. Restore the files or the settings, rename "
                "the layer, or drop those months with `skip`."
            )
        first, *others = sorted({e.units for e in self.entries.values() if e.units}) or [""]
        if other := next((other for other in others if not units.same(first, other)), None):
            return f"it would mix {first} with {other}, so it was left as it was. Set `units`."
        return None
