"""Bringing a layer's draft up to date with one of its sources."""

import time
from collections import defaultdict
from collections.abc import Collection, Generator
from contextlib import closing
from itertools import chain

import numpy as np

from eo_fill.archive import chunks
from eo_fill.archive.ledger import BiasOffsets, Entry, Problem, ReadFile
from eo_fill.compute.executor import Executor
from eo_fill.core import units
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.months import Month, describe_months, ordinal
from eo_fill.core.progress import Progress
from eo_fill.ingest import bias_offsets
from eo_fill.ingest.compatibility import check_same_series, dispute
from eo_fill.ingest.layer_update import LayerUpdate
from eo_fill.ingest.read_plan import ReadPlan
from eo_fill.ingest.screening import Screening
from eo_fill.ingest.staging import FileReading, problem_with, read_all, staged
from eo_fill.sources.layer_source import LayerSource
from eo_fill.sources.providers.known import known_layer
from eo_fill.sources.selection import NothingOffered, Selection, SourceFile, still_filling

_CHECKPOINT_SECONDS = 10


def update(
    draft: LayerUpdate, feed: LayerSource, progress: Progress, executor: Executor | None
) -> None:
    """Whatever fails is recorded in the draft, and the rest is done."""
    missed = None
    try:
        selection = _selection(draft, feed)
        listed = {offer.file.location for offer in selection.offers}
        files = draft.files[feed.position]
        draft.files[feed.position] = {key: files[key] for key in files if key in listed}
        plan = ReadPlan(draft, feed, selection.offers)
        if not plan.due:
            return
        if all(offer.month for offer in plan.due):
            missed = tuple(offer.month for offer in plan.due if offer.month)
        draft.shared_notes += selection.notes
        _Update(plan, progress, executor).run()
    except EoFillError as error:
        # A first source that gave nothing is reason enough why a later one cannot be joined.
        if draft.before(feed.position) or not draft.problems:
            transient = isinstance(error, TransientError)
            draft.fail(
                Problem(location=feed.label, cause=str(error), months=missed, transient=transient)
            )


def _selection(draft: LayerUpdate, feed: LayerSource) -> Selection:
    datasets = (entry.neo for entry in draft.before(feed.position).values())
    first, own = known_layer(draft.feeds[0].config, next(datasets, None)), known_layer(feed.config)
    if first and own:
        bias_offsets.check_same_quantity(first.long_name, own.long_name)
    try:
        return feed.select()
    except NothingOffered:
        if feed.is_remote or all(entry.source != feed.label for entry in draft.entries.values()):
            raise
        return Selection([])


class _Update:
    def __init__(self, plan: ReadPlan, progress: Progress, executor: Executor | None) -> None:
        self.plan, self.progress, self.executor = plan, progress, executor
        self.draft, self.feed, self.writer = plan.draft, plan.feed, plan.draft.writer
        self.files = self.draft.files[self.feed.position]
        self.screening = Screening(self.draft, self.feed)
        self.join = plan.join
        self.offsets: np.ndarray | None = None
        self.short, self.waiting = dict[Month, float](), set[Month]()

    def run(self) -> None:
        plan = self.plan
        already: list[FileReading] = []
        if self.join:
            path = self.writer.chunks.offsets(self.join.offsets)
            self.offsets = chunks.decode(path, self.join.offsets)
        if plan.adjusts and self.offsets is None:
            already = self._measure_join()
        if all(offer.month for offer in plan.due):
            self._take_as_they_come(already)
        else:
            self._take_together(already or list(self._read(plan.due, "Ingesting")))
        self._note_leftovers()
        self._note_partial_months()

    def _take_as_they_come(self, already: list[FileReading]) -> None:
        """For offers of one month each. Keeps the work so far from time to time."""
        last_kept = time.monotonic()
        renewed = {offer.month for offer in self.plan.due}
        others = [entry for month, entry in self._own_entries().items() if month not in renewed]
        unread = [offer for offer in self.plan.due if offer not in {r.offer for r in already}]
        with closing(self._read(unread, "Ingesting")) as readings:
            for reading in chain((r for r in already if r.offer in self.plan.due), readings):
                if self._passes(reading) and self._agrees(reading, others):
                    self._take(reading, self._joined(reading))
                if time.monotonic() - last_kept > _CHECKPOINT_SECONDS:
                    self.draft.checkpoint()
                    last_kept = time.monotonic()

    def _take_together(self, readings: list[FileReading]) -> None:
        """For files that date themselves, and so may contradict one another."""
        renewed = {reading.offer.file.location for reading in readings if reading.entries}
        standing = {
            m: entry for m, entry in self._own_entries().items() if entry.location not in renewed
        }
        # A file that has become a part of several stands no longer by itself.
        parts = {file.location for reading in readings for file in reading.offer.files}
        others = [entry for entry in standing.values() if entry.location not in parts]
        agreeing = [r for r in readings if self._passes(r) and self._agrees(r, others)]
        joined = [(reading, self._joined(reading)) for reading in agreeing]
        claims: dict[Month, dict[str, str]] = defaultdict(dict)
        still_listed = {m: entry for m, entry in standing.items() if entry.location in self.files}
        for entries in (still_listed, *(entries for _, entries in joined)):
            for month, entry in entries.items():
                claims[month].setdefault(entry.digest, entry.location)
        disputed = {month: list(by.values()) for month, by in claims.items() if len(by) > 1}
        for reading, entries in joined:
            self._take(reading, entries, disputed.keys() & entries.keys())
        for month, (one, other, *_) in disputed.items():
            self.draft.fail(Problem(location=one, cause=dispute(other, month), months=(month,)))

    def _own_entries(self) -> dict[Month, Entry]:
        return {
            month: entry
            for month, entry in self.draft.entries.items()
            if (entry.position, entry.settings) == (self.feed.position, self.feed.settings)
        }

    def _passes(self, reading: FileReading) -> bool:
        for problem in reading.problems:
            self.draft.fail(problem)
        return reading.entries is not None or not reading.problems

    def _agrees(self, reading: FileReading, others: list[Entry]) -> bool:
        """Whether a file has the variable and units of `others`, which it then joins."""
        entries = list((reading.entries or {}).values())
        try:
            # Once joined, entries are no longer in their files' own units.
            if entries and others and not self.plan.reference:
                other = next((entry for entry in others if entry.file_units), others[0])
                check_same_series(entries[0], other, other.location)
        except EoFillError as error:
            self.draft.fail(problem_with(reading.offer, error, list(reading.entries or ())))
            return False
        others += entries
        return True

    def _take(
        self, reading: FileReading, entries: dict[Month, Entry], disputed: Collection[Month] = ()
    ) -> None:
        file = reading.offer.file
        turn = self.plan.turn if file.stamp is None else 0
        if reading.entries is None:
            checked = {"stamp": reading.stamp, "turn": turn}
            self.files[file.location] = self.files[file.location].model_copy(update=checked)
            return
        self.draft.notes += reading.notes
        undisputed = {month: entry for month, entry in entries.items() if month not in disputed}
        self.short |= {m: share for m, share in reading.short.items() if m not in self.plan.closed}
        self.waiting |= reading.waiting - self.plan.closed
        is_unsettled = disputed or not reading.is_whole or reading.failed - self.draft.skipped
        if not self.screening.admit(reading, undisputed) or is_unsettled:
            self.files.pop(file.location, None)  # so that it is judged again, until it is put right
            return
        timely = {m: self.draft.is_timely(m, entry) for m, entry in reading.entries.items()}
        taken = [m for m in timely if timely[m] and (m in entries or m in self.plan.closed)]
        self.files[file.location] = ReadFile(
            stamp=reading.stamp,
            checksum=reading.checksum,
            recipe=self.plan.recipe,
            months=sorted({*taken, *reading.failed}),
            waiting=sorted(reading.waiting),
            early=[month for month in timely if not timely[month]],
            turn=turn,
        )

    def _joined(self, reading: FileReading) -> dict[Month, Entry]:
        """The months wanted from a file, in the layer's units and with the offsets added."""
        wanted = {
            month: entry
            for month, entry in (reading.entries or {}).items()
            if self.draft.is_timely(month, entry) and month not in self.plan.closed
        }
        if not (reference := self.plan.reference):
            return wanted
        joined, info = {}, self.draft.info()
        for month, entry in wanted.items():
            values = self._converted(month, entry, reference)
            fields = dict(entry) | {"units": reference.units, "valid_min": None, "valid_max": None}
            if self.join and self.offsets is not None:
                values = values + self.offsets.reshape(12, *values.shape)[ordinal(month) % 12]
                values = values.clip(info.valid_min, info.valid_max)
                fields["join"] = self.join.offsets
            if new := staged(fields, self.feed.name, month, values, self.writer.chunks):
                joined[month] = new
        return joined

    def _converted(self, month: Month, entry: Entry, reference: Entry) -> np.ndarray:
        bias_offsets.check_joinable(reference, entry)
        values = self.draft.values(month, entry)
        if entry.units and reference.units:
            names = [self.feed.name, *(e.long_name or e.standard_name for e in (entry, reference))]
            return units.convert(values, entry.units, reference.units, units.is_difference(names))
        return values

    def _measure_join(self) -> list[FileReading]:
        earlier, offers = self.plan.earlier, self.plan.offers
        most = (
            bias_offsets.EARTHDATA_OVERLAP
            if self.feed.config.earthdata
            else bias_offsets.MAX_OVERLAP
        )
        if all(offer.month for offer in offers):
            offers = [offer for offer in offers if offer.month in earlier][-most:]
            bias_offsets.check_overlap([offer.month for offer in offers if offer.month])
        readings = list(self._read(offers, "Matching the sources of"))
        later = {m: entry for reading in readings for m, entry in (reading.entries or {}).items()}
        overlap = sorted(later.keys() & earlier.keys())[-most:]
        if failed := [problem for reading in readings for problem in reading.problems]:
            if len(overlap) < bias_offsets.MIN_OVERLAP:
                error = TransientError if failed[0].transient else EoFillError
                raise error(f"too little overlap could be read. {failed[0]}")
            self.draft.notes.append(f"offsets were measured without {len(failed)} unread file(s).")
        bias_offsets.check_overlap(overlap)
        pairs = (
            (m, self.draft.values(m, earlier[m]), self._converted(m, later[m], earlier[m]))
            for m in overlap
        )
        self.offsets = bias_offsets.measure_offsets(pairs, self.writer.grid.shape)
        digest, content = chunks.encode(self.offsets)
        chunks.write(self.writer.chunks.offsets(digest), content)
        self.join = self.draft.joins[self.feed.position] = BiasOffsets(
            offsets=digest, recipe=self.plan.recipe, overlap={m: earlier[m].digest for m in overlap}
        )
        self.draft.notes.append(
            f"{self.feed.config.gibs or self.feed.label} is adjusted by cell and calendar month, "
            f"{np.nanmean(self.offsets):+.3g} on average, from {len(overlap)} months of overlap."
        )
        return readings

    def _read(self, offers: list[SourceFile], doing: str) -> Generator[FileReading]:
        label = f"{doing} {self.feed.name}"
        measuring = self.plan.adjusts and not self.plan.join
        known = {offer: None if measuring else self.plan.known(offer) for offer in offers}
        self.progress(label, 0, len(offers))
        with closing(read_all(self.feed, known, self.writer, self.executor)) as readings:
            for done, reading in enumerate(readings, 1):
                yield reading
                self.progress(label, done, len(offers))

    def _note_partial_months(self) -> None:
        if self.waiting:
            self.draft.notes.append(still_filling(self.waiting))
        if short := {m: share for m, share in self.short.items() if m not in self.draft.entries}:
            least = self.feed.config.min_time_coverage
            cause = (
                f"{describe_months(short)} is left out: its files span at most "
                f"{max(short.values()):.0%} of its days, and `min_time_coverage` is {least:g}."
            )
            if self.draft.entries:
                self.draft.notes.append(cause)
            else:
                self.files.clear()
                cause = f"it is not monthly data, and gives no month. {cause}"
                self.draft.fail(Problem(location=self.feed.label, cause=cause, months=tuple(short)))

    def _note_leftovers(self) -> None:
        here = (e for e in self.draft.entries.values() if e.position == self.feed.position)
        if kept := [entry.source for entry in here if entry.source != self.feed.label]:
            self.draft.notes.append(
                f"{len(kept)} month(s) from {kept[0]} are kept beside those of {self.feed.label}. "
                "If that is another product, drop them with `skip`."
            )
