"""A layer's next ledger, while its sources are being read."""

from collections.abc import Sequence
from math import inf, isfinite

import numpy as np

from eo_fill.archive.ledger import Entry, LayerInfo, LayerLedger, Problem, dismissal
from eo_fill.archive.writer import Writer
from eo_fill.core import units
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, describe_months, is_over
from eo_fill.ingest.compatibility import agrees_with
from eo_fill.sources.layer_source import LayerSource
from eo_fill.sources.providers.known import credit, known_layer

_INTERRUPTED = "its ingest has not finished. Run it again."
_ROUNDING = 1e-5


class LayerUpdate:
    def __init__(self, feeds: Sequence[LayerSource], writer: Writer) -> None:
        self.feeds, self.writer = feeds, writer
        self.name, self.config = feeds[0].name, feeds[0].layer
        self.settings = [feed.settings for feed in feeds]
        self.skipped, self.accepted = self.config.skipped, self.config.accepted
        self.old = writer.ledger.layers.get(
            self.name, LayerLedger(info=LayerInfo(long_name=self.name))
        )
        self.entries = {m: entry for m, entry in self.old.entries.items() if m not in self.skipped}
        self.files = {at: dict(self.old.files.get(at, {})) for at in range(len(feeds))}
        self.joins = {at: join for at, join in self.old.joins.items() if at < len(feeds)}
        self.dismissed, self.early = set(self.old.dismissed), dict(self.old.early)
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.shared_notes: list[str] = []
        """About a source, which other layers may have too."""
        # Format 1 took any month. Later entries were timely, even if the clock is wrong now.
        for month, entry in list(self.entries.items()):
            if entry.cells is None and not self.is_timely(month, entry):
                del self.entries[month]

    def before(self, position: int) -> dict[Month, Entry]:
        """The entries from sources that are preferred to the one at `position`."""
        return {month: entry for month, entry in self.entries.items() if entry.position < position}

    def find(self, month: Month, entry: Entry) -> np.ndarray | None:
        return self.writer.chunks.read(self.name, month, entry.digest, self.writer.first)

    def values(self, month: Month, entry: Entry) -> np.ndarray:
        found = self.find(month, entry)
        if found is None:
            raise EoFillError(f"the archive's {month} is damaged. Delete its chunk, and run again.")
        return found

    def is_timely(self, month: Month, entry: Entry) -> bool:
        """A map that came before its month was over is a part or a forecast, and stays one."""
        if not is_over(month):
            self.early[month] = tuple(sorted({*self.early.get(month, ()), entry.digest}))
            return False
        return month in self.accepted or entry.digest not in self.early.get(month, ())

    def restore(self, month: Month, entry: Entry) -> None:
        """Files that hold the month are then read again, in case they have a later map."""
        self.entries[month] = entry
        for at, files in self.files.items():
            self.files[at] = {key: read for key, read in files.items() if month not in read.months}

    def dismiss(self, month: Month) -> None:
        """Leave a month empty, with none of its earlier maps standing in."""
        for entry in (self.entries.pop(month), *self.old.superseded.get(month, ())):
            self.dismissed |= {dismissal(month, entry, settings) for settings in self.settings}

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
        self._note_unused(layer)

    def _note_unused(self, layer: LayerLedger) -> None:
        early = {m for files in layer.files.values() for read in files.values() for m in read.early}
        if waiting := early - layer.entries.keys() - self.skipped:
            self.notes.append(
                f"{describe_months(waiting)} came before the month was over, and is left out until "
                "it is delivered anew. If it is whole, list it under `accept` once it is over."
            )
        if carried := {
            month: entry.carried
            for month, entry in layer.entries.items()
            if entry.carried and entry != self.old.entries.get(month)
        }:
            self.notes.append(
                f"the new {describe_months(carried)} lacks {sum(carried.values())} cell(s) that "
                "were observed before, which are kept. To drop them, list it under `accept`."
            )

    def info(self) -> LayerInfo:
        config = self.config
        entries = sorted(dict(sorted(self.entries.items())).values(), key=lambda e: e.position)
        found = {
            key: next(filter(None, (getattr(entry, key) for entry in entries)), None)
            for key in ("units", "long_name", "standard_name", "neo")
        }
        known = known_layer(self.feeds[0].config, found["neo"])
        default = known.valid_range if known and known.units == found["units"] else None
        low, high = config.valid_range or _declared_range(entries, default or (-inf, inf))
        credits = dict.fromkeys(credit(config.chain[e.position], e.neo) for e in entries)
        return LayerInfo(
            long_name=config.long_name or found["long_name"] or self.name,
            units=found["units"],
            standard_name=config.standard_name or found["standard_name"],
            valid_min=low if isfinite(low) else None,
            valid_max=high if isfinite(high) else None,
            credit=config.credit or "; ".join(filter(None, credits)) or None,
        )

    def _ledger(self, problems: list[Problem]) -> LayerLedger:
        info = self.info()
        if info.units and info.units != self.old.info.units and not units.is_known(info.units):
            if self.entries != self.old.entries:
                self.notes.append(f"{info.units!r} are not units that CF knows. Set `file_units`.")
            info = info.model_copy(update={"units": None})
        return LayerLedger(
            info=info,
            entries=dict(sorted(self.entries.items())),
            files={at: dict(files) for at, files in self.files.items() if files},
            joins=dict(self.joins),
            skipped=tuple(sorted(self.skipped)),
            problems=tuple(problems),
            dismissed=tuple(sorted(self.dismissed and self.dismissed - self._reinstated())),
            early=dict(self.early),
        )

    def _reinstated(self) -> set[str]:
        return {dismissal(month, entry, entry.settings) for month, entry in self.entries.items()}

    def _mixture(self) -> str | None:
        """Why the entries are not one series, if they are not."""
        stale = sorted(m for m, e in self.entries.items() if not agrees_with(e, self.settings))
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


def _declared_range(entries: Sequence[Entry], within: tuple[float, float]) -> tuple[float, float]:
    """The widest bounds that the files declare, unless a file that declares none breaks them."""
    low = min((e.valid_min for e in entries if e.valid_min is not None), default=-inf)
    high = max((e.valid_max for e in entries if e.valid_max is not None), default=inf)
    # Averaging onto the grid may round a value at a bound to just beyond it.
    low = low if all(e.low >= low - _ROUNDING * abs(low) for e in entries) else -inf
    high = high if all(e.high <= high + _ROUNDING * abs(high) for e in entries) else inf
    return max(low, within[0]), min(high, within[1])
