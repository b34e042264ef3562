"""Which of a source's files must be read, judged from the ledger alone."""

from collections import defaultdict

from eo_fill.archive.ledger import BiasOffsets, ReadFile
from eo_fill.config.layers import FallbackConfig
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, is_over, is_recent
from eo_fill.ingest.layer_update import LayerUpdate
from eo_fill.sources.layer_source import LayerSource
from eo_fill.sources.selection import SourceFile

# Where a listing shows no changes, a run asks again for this many of a source's files.
LATEST_CHECKED, EMPTIEST_CHECKED, OTHERS_CHECKED = 12, 12, 36


class ReadPlan:
    def __init__(self, draft: LayerUpdate, feed: LayerSource, offers: list[SourceFile]) -> None:
        self.draft, self.feed, self.offers = draft, feed, offers
        self.earlier = draft.before(feed.position)
        self.reference = next(iter(self.earlier.values()), None)
        """An entry of a preferred source, whose units this one's are converted to."""
        # A month that a preferred source failed to give waits for that source.
        awaited = {month for problem in draft.problems for month in problem.months or ()}
        self.closed = {*draft.skipped, *self.earlier, *awaited}
        units = self.reference.units if self.reference else None
        self.recipe = digest_of(*feed.recipe, units)
        adjusts = isinstance(feed.config, FallbackConfig) and feed.config.adjust
        self.adjusts = adjusts and not self._is_a_copy()
        self.join = self._standing_join()
        self.files = draft.files[feed.position]
        wanted = [offer for offer in offers if self._is_wanted(offer)]
        unsure = {offer for offer in wanted if offer.file.stamp is None and self.known(offer)}
        checked = self._to_check(unsure)
        self.due = [o for o in wanted if (o in checked if o in unsure else self._has_changed(o))]
        self.turn = 1 + max((read.turn for read in self.files.values()), default=0)

    def known(self, offer: SourceFile) -> ReadFile | None:
        """The file as it was last read, if the archive still has all that is wanted of it."""
        read = self.files.get(offer.file.location)
        if not read or read.recipe != self.recipe:
            return None
        if any(month in self.draft.accepted or not is_recent(month) for month in read.waiting):
            return None
        let_in = (month for month in read.early if month in self.draft.accepted and is_over(month))
        wanted = (month for month in (*read.months, *let_in) if month not in self.closed)
        return read if all(map(self._is_current, wanted)) else None

    def _to_check(self, offers: set[SourceFile]) -> set[SourceFile]:
        """The latest, those that look partly blank, and the others in turn."""
        fullest: dict[str, int] = defaultdict(lambda: 1)
        cells = {month: entry.cells for month, entry in self.draft.entries.items() if entry.cells}
        for month, count in cells.items():
            fullest[month[5:]] = max(fullest[month[5:]], count)

        def recency(read: ReadFile) -> Month:
            return max((*read.months, *read.early), default="")

        def emptiness(read: ReadFile) -> float:
            shares = (cells[month] / fullest[month[5:]] for month in read.months if month in cells)
            return 1 - min(shares, default=1)

        left = {offer: self.files[offer.file.location] for offer in self.offers if offer in offers}
        for count, urgency in (
            (LATEST_CHECKED, recency),
            (EMPTIEST_CHECKED, emptiness),
            (OTHERS_CHECKED, lambda read: -read.turn),
        ):
            for offer, _ in sorted(left.items(), key=lambda pair: urgency(pair[1]))[-count:]:
                del left[offer]
        return offers - left.keys()

    def _is_a_copy(self) -> bool:
        """Two copies of one NEO dataset have no offset between them."""
        dataset = self.offers[0].neo if self.offers else None
        return bool(dataset and self.reference and dataset == self.reference.neo)

    def _standing_join(self) -> BiasOffsets | None:
        """The last join, unless a month that it was measured on has changed since."""
        join = self.draft.joins.get(self.feed.position)
        if not (self.adjusts and join and join.recipe == self.recipe):
            return None
        now = {month: self.earlier[month].digest for month in join.overlap if month in self.earlier}
        stored = self.draft.writer.chunks.offsets(join.offsets).exists()
        return join if now == join.overlap and stored else None

    def _is_wanted(self, offer: SourceFile) -> bool:
        month = offer.month
        return not month or not (month in self.closed or self._has_better(offer, month))

    def _has_changed(self, offer: SourceFile) -> bool:
        read = self.known(offer)
        return read is None or read.stamp != offer.file.stamp

    def _has_better(self, offer: SourceFile, month: Month) -> bool:
        """Whether the archive has the month from a more faithful file, since removed."""
        entry = self.draft.entries.get(month)
        better = entry and entry.source == self.feed.label and entry.fidelity > offer.fidelity
        return bool(better) and month not in self.draft.accepted and self._is_current(month)

    def _is_current(self, month: Month) -> bool:
        entry = self.draft.entries.get(month)
        return (
            entry is not None
            and (entry.position, entry.settings) == (self.feed.position, self.feed.settings)
            and (not self.adjusts or (self.join is not None and entry.join == self.join.offsets))
            and not (entry.carried and month in self.draft.accepted)
            and self.draft.writer.holds(self.feed.name, month)
        )
