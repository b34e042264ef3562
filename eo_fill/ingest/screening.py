"""Judging each delivered month against what it would replace, and against the months near it."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import nsmallest

import numpy as np

from eo_fill.archive.ledger import Entry, Problem
from eo_fill.core.months import Month, describe_months, ordinal
from eo_fill.ingest.compatibility import made_with, scale_fault
from eo_fill.ingest.layer_update import LayerUpdate
from eo_fill.ingest.staging import FileReading, staged
from eo_fill.sources.layer_source import LayerSource

_LEAST_SHARE_OF_CELLS = 0.5
_SPREAD_RATIO = 1.7
"""The smallest common change of units is from Celsius to Fahrenheit, by 1.8."""
_SHIFT_IN_SPREADS = 2
_FEWEST_CELLS_FOR_A_SPREAD = 20
_YEAR, _MONTHS_COMPARED = 12, 60

_BLANK = "it is blank, though the archive has observations"
_RESCALED = "it is on another scale than the map that it would replace"
_WITH_RESCALED = "it comes with earlier months that are on another scale than the archive's"


def replacement_fault(old: np.ndarray, new: np.ndarray) -> str | None:
    """Why `new` looks like a broken delivery of `old`, and not like a correction."""
    had, has = ~np.isnan(old), ~np.isnan(new)
    if has.sum() < _LEAST_SHARE_OF_CELLS * had.sum():
        return "it has under half the cells of the map that it would replace"
    if np.ptp(new[has]) == 0 < np.ptp(old[had]):
        return "it has one value throughout, unlike the map that it would replace"
    # Zeros, as for no rain or no fire, are the same on every scale.
    telling = had & has & ((old != 0) | (new != 0))
    return _RESCALED if telling.any() and _is_rescaled(old[telling], new[telling]) else None


def _is_rescaled(old: np.ndarray, new: np.ndarray) -> bool:
    """Goes by percentiles, so that correcting a few wild cells is no change of scale."""
    if old.size < _FEWEST_CELLS_FOR_A_SPREAD:
        smaller, larger = sorted(np.median(abs(values)) for values in (old, new))
        return bool(larger > _SPREAD_RATIO * smaller)
    spreads = [np.ptp(np.percentile(values, (5, 95))) for values in (old, new)]
    shifted = abs(np.median(new - old)) > _SHIFT_IN_SPREADS * spreads[0]
    return bool(spreads[0] and (shifted or max(spreads) > _SPREAD_RATIO * min(spreads)))


class Screening:
    """The only way from a source's files into a draft's entries."""

    def __init__(self, draft: LayerUpdate, feed: LayerSource) -> None:
        self.draft, self.feed = draft, feed
        self._rescaled: set[Month] = set()

    def admit(self, reading: FileReading, entries: Mapping[Month, Entry]) -> bool:
        """Take in a file's sound months, and hold the others back. True if none was."""
        draft = self.draft
        faults = self._withdrawals(reading)
        new = {month: entries[month] for month in sorted(entries) if month not in draft.entries}
        for month in sorted(entries.keys() - new.keys()):
            if fault := self._replace(month, entries[month]):
                faults[month] = fault
        # A provider's files are in known units, and `valid_range` vouches for all within it.
        keys, is_neo = self.feed.config, reading.offer.neo and reading.offer.month
        has_known_scale = bool(
            is_neo or keys.gibs or keys.earthdata or keys.anomaly or keys.valid_range
        )
        faults |= self._add(new, has_known_scale)
        by_fault: dict[str, list[Month]] = defaultdict(list)
        for month, fault in faults.items():
            by_fault[fault].append(month)
        for fault, months in by_fault.items():
            cause = (
                f"{describe_months(months)} was held back: {fault}. Correct the file or, if it is "
                "right, list the month under the layer's `accept`."
            )
            location = reading.offer.file.location
            draft.fail(Problem(location=location, cause=cause, months=months, held_back=True))
        return not faults

    def _withdrawals(self, reading: FileReading) -> dict[Month, str]:
        """Of the months that this file gave before. One that it merely leaves out stays."""
        faults, origin = {}, (self.feed.position, reading.offer.file.location)
        for month, old in list(self.draft.entries.items()):
            if (old.position, old.location) != origin or month in (reading.entries or ()):
                continue
            if month in reading.failed | reading.waiting or not reading.is_whole:
                continue
            is_read_otherwise = old.checksum == reading.checksum
            if is_read_otherwise or (month in reading.empty and month in self.draft.accepted):
                self.draft.dismiss(month)
            elif month in reading.empty:
                faults[month] = _BLANK
        return faults

    def _replace(self, month: Month, new: Entry) -> str | None:
        draft, old = self.draft, self.draft.entries[month]
        decoded_anew = old.checksum == new.checksum and old.decoder != new.decoder
        # A derived layer follows another, which was screened itself.
        comparable = made_with(old, draft.settings) and not (
            decoded_anew or self.feed.config.anomaly
        )
        if old.digest != new.digest and comparable and month not in draft.accepted:
            if new.time_share < old.time_share and new.position == old.position:
                return None  # its first days have rolled out of the source
            before, after = draft.find(month, old), draft.values(month, new)
            if before is not None:
                if fault := replacement_fault(before, after):
                    self._rescaled |= {month} if fault == _RESCALED else set()
                    return fault
                # One flag tells whether a month is adjusted, so its cells must all be alike.
                if old.join == new.join:
                    new = self._completed(month, new, before, after)
        draft.entries[month] = new
        return None

    def _completed(self, month: Month, new: Entry, before: np.ndarray, after: np.ndarray) -> Entry:
        """`new`, with the cells that only the earlier delivery observed."""
        lacking = np.isnan(after) & ~np.isnan(before)
        if not lacking.any():
            return new
        fields = dict(new) | {"carried": int(lacking.sum())}
        values = np.where(lacking, before, after)
        return staged(fields, self.feed.name, month, values, self.draft.writer.chunks) or new

    def _add(self, new: dict[Month, Entry], has_known_scale: bool) -> dict[Month, str]:
        draft, faults = self.draft, {}
        if not new:
            return {}
        record = {
            m: entry for m, entry in draft.entries.items() if made_with(entry, draft.settings)
        }
        # Under a year shows too few seasons to judge by, so the file's own months count too.
        of_whole_file = scale_fault(new.values(), record.values()) if len(record) < _YEAR else None
        for month, entry in new.items():
            fault = _WITH_RESCALED if self._follows_rescaled(month) else None
            if not (fault or has_known_scale):
                others = record if len(record) >= _YEAR else record | new
                fault = of_whole_file or scale_fault([entry], _nearest(month, others))
            if fault and month not in draft.accepted:
                faults[month] = fault
            else:
                draft.entries[month] = record[month] = entry
        return faults

    def _follows_rescaled(self, month: Month) -> bool:
        """A record that is issued again in other units has its new months in them too."""
        before = sorted(other for other in self.draft.entries if other < month)[-2:]
        return len(self._rescaled.intersection(before)) == 2


def _nearest(month: Month, entries: Mapping[Month, Entry]) -> list[Entry]:
    number, others = ordinal(month), entries.keys() - {month}
    nearest = nsmallest(_MONTHS_COMPARED, others, lambda m: (abs(ordinal(m) - number), m))
    return [entries[other] for other in nearest]
