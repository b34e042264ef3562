"""Which of a source's files must be read, judged from the ledger alone."""

from eo_fill.archive.draft import Draft
from eo_fill.archive.ledger import Join
from eo_fill.files import digest_of
from eo_fill.months import Month
from eo_fill.sources.feed import DECODER_VERSION, Feed
from eo_fill.sources.selection import Offer


class Plan:
    def __init__(self, draft: Draft, feed: Feed, offers: list[Offer]) -> None:
        self.draft, self.feed, self.offers = draft, feed, offers
        self.earlier = draft.before(feed.position)
        self.reference = next(iter(self.earlier.values()), None)
        """An entry of a preferred source, whose units this one's are converted to."""
        # A month that a preferred source failed to give waits for that source.
        awaited = {month for problem in draft.problems for month in problem.months or ()}
        self.closed = {*draft.skipped, *self.earlier, *awaited}
        units = self.reference.units if self.reference else None
        self.recipe = digest_of(DECODER_VERSION, feed.settings, units)
        self.adjusts = getattr(feed.config, "adjust", False) and not self._is_a_copy()
        self.join = self._standing_join()
        self.due = [offer for offer in offers if self._is_due(offer)]

    def known_checksum(self, offer: Offer) -> str | None:
        """The file's last checksum, if the archive still has all that it gave."""
        read = self.draft.files[self.feed.position].get(offer.file.location)
        if not read or read.recipe != self.recipe:
            return None
        wanted = (month for month in read.months if month not in self.closed)
        return read.checksum if all(map(self._is_current, wanted)) else None

    def _is_a_copy(self) -> bool:
        """Two copies of one NEO dataset have no offset between them."""
        dataset = self.offers[0].neo if self.offers else None
        return bool(dataset and self.reference and dataset == self.reference.neo)

    def _standing_join(self) -> Join | None:
        """The last join, unless a month that it was measured on has changed since."""
        join = self.draft.joins.get(self.feed.position)
        if not (self.adjusts and join and join.recipe == self.recipe):
            return None
        now = {month: self.earlier[month].digest for month in join.overlap if month in self.earlier}
        stored = self.draft.writer.chunks.offsets(join.offsets).exists()
        return join if now == join.overlap and stored else None

    def _is_due(self, offer: Offer) -> bool:
        if offer.month and (offer.month in self.closed or self._has_better(offer, offer.month)):
            return False
        if self.known_checksum(offer) is None or offer.file.stamp is None:
            return True
        return offer.file.stamp != self.draft.files[self.feed.position][offer.file.location].stamp

    def _has_better(self, offer: Offer, month: Month) -> bool:
        """Whether the archive has the month from a more faithful file, since removed."""
        entry = self.draft.entries.get(month)
        better = entry and entry.source == self.feed.label and entry.fidelity > offer.fidelity
        return bool(better) and self._is_current(month)

    def _is_current(self, month: Month) -> bool:
        entry = self.draft.entries.get(month)
        return (
            entry is not None
            and (entry.position, entry.settings) == (self.feed.position, self.feed.settings)
            and (not self.adjusts or (self.join is not None and entry.join == self.join.offsets))
            and self.draft.writer.holds(self.feed.name, month)
        )
