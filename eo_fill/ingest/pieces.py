"""One place's files as pieces of months on the archive's grid, and tiles joined into one map."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from eo_fill.archive import chunks
from eo_fill.archive.ledger import Problem
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.files import replacing
from eo_fill.core.grid import Grid
from eo_fill.core.meshes import grid_key
from eo_fill.core.months import ALWAYS, Month, is_recent
from eo_fill.core.periods import joint_length
from eo_fill.core.regrid import Averaged, averaged, overlap
from eo_fill.ingest.averaging import MonthSum, by_month
from eo_fill.ingest.compatibility import check_same_series, dispute
from eo_fill.sources.decode import StepFault
from eo_fill.sources.file_series import Stack, named
from eo_fill.sources.layer_source import LayerSource, checksum
from eo_fill.sources.physical import Description, Map
from eo_fill.sources.protocol import ListedFile
from eo_fill.sources.selection import SourceFile


@dataclass(frozen=True)
class Piece:
    month: Month
    location: str
    grid: str
    described: Description
    time_share: float


Pieces = list[tuple[Piece, Averaged]]


class StackReading(BaseModel):
    checksums: list[str] = []
    problems: list[Problem] = []
    spoilt: set[Month] | None = None
    """Where a file failed as a whole: the months that it gave before that."""
    short: dict[Month, float] = {}
    """Months with too few of their days, and their share."""
    waiting: set[Month] = set()
    notes: set[str] = set()
    outside: str | None = None
    """A grid of its own that does not meet the archive's."""
    saved: list[tuple[Piece, str]] = []
    """Pieces that wait on disk, with their digests."""


class StackReader:
    def __init__(self, feed: LayerSource, offer: SourceFile, stack: Stack, target: Grid) -> None:
        self.feed, self.offer, self.stack, self.target = feed, offer, stack, target
        self.reading = StackReading()

    def read(self, fetch: Callable[[ListedFile], Iterator[Path]]) -> Iterator[Pieces]:
        """Each month's. `fetch` is a generator, so that a download goes once it has been read."""
        keys, month = self.feed.config, self.offer.month
        dates = [own for file in self.stack if (own := named(file))]
        if month and dates and all(own.last or own.counts_days for own in dates):
            share = joint_length(own.likely_period.within(month) for own in dates)
            if round(share, 6) < keys.min_time_coverage:  # which spares fetching them
                self.reading.short[month] = share
                return
        for sums in by_month(self._maps(fetch), keys.aggregate == "sum", month):
            if pieces := [piece for own in sums if (piece := self._piece(own))]:
                yield pieces

    def _maps(self, fetch: Callable[[ListedFile], Iterator[Path]]) -> Iterator[tuple[str, Map]]:
        for file in self.stack:
            given: set[Month] = set()
            try:
                for path in fetch(file):
                    self.reading.checksums.append(checksum(path))
                    for one in self.feed.maps(self.offer, file, path):
                        if isinstance(one, StepFault):
                            self._note_fault(file.location, one)
                        else:
                            given.update(one.period.months)
                            self.reading.notes.update(one.notes)
                            yield file.location, one
            except EoFillError as error:
                months = [ALWAYS] if self.feed.is_static else self.offer.likely_months(file)
                self._fail(file.location, error, months)
                self.reading.spoilt = (self.reading.spoilt or set()) | given
                if self.offer.month:
                    return

    def _note_fault(self, location: str, fault: StepFault) -> None:
        if fault.months:
            self._fail(
                location, fault.cause, [self.offer.month] if self.offer.month else fault.months
            )
        else:
            self.reading.notes.add(f"{location}: {fault.cause}")

    def _fail(self, location: str, cause: object, months: list[Month] | None) -> None:
        self.reading.problems.append(
            Problem(
                location=location,
                cause=str(cause),
                months=tuple(months) if months else None,
                transient=isinstance(cause, TransientError),
            )
        )

    def _piece(self, own: MonthSum) -> tuple[Piece, Averaged] | None:
        keys, location, month = self.feed.config, own.seen[0].location, own.month
        is_followed = self.offer.month or ((last := named(self.stack[-1])) and last.is_followed)
        may_grow = not is_followed and is_recent(month) and month not in self.feed.layer.accepted
        if not overlap(own.grid, self.target):
            self.reading.outside = str(own.grid)
        elif fault := own.fault or (
            not (keys.valid_range or keys.earthdata) and own.change_of_units()
        ):
            self._fail(location, fault, [month])
        elif may_grow and not own.reaches_end:
            self.reading.waiting.add(month)
        elif own.time_share < keys.min_time_coverage:
            self.reading.short[month] = own.time_share
        else:
            piece = Piece(month, location, grid_key(own.grid), own.described, own.time_share)
            return piece, averaged(own.values(keys.min_time_coverage), own.grid, self.target)
        return None

    def save(self, folder: Path, fetch: Callable[[ListedFile], Iterator[Path]]) -> StackReading:
        """Unless an earlier attempt has left its pieces in `folder`."""
        with suppress(FileNotFoundError, ValueError):
            return StackReading.model_validate_json((folder / "reading.json").read_bytes())
        for piece, maps in (own for pieces in self.read(fetch) for own in pieces):
            digest, content = chunks.encode(np.stack(maps))
            with replacing(folder / digest, durable=False) as partial:
                partial.write_bytes(content)
            self.reading.saved.append((piece, digest))
        if not (self.reading.problems or self.reading.waiting):
            with replacing(folder / "reading.json", durable=False) as partial:
                partial.write_text(self.reading.model_dump_json())
        return self.reading


def load_piece(folder: Path, digest: str, target: Grid) -> Averaged:
    if (values := chunks.decode(folder / digest, digest)) is None:
        (folder / "reading.json").unlink(missing_ok=True)
        raise TransientError("a piece that was kept of it is damaged. The next run will try again.")
    return Averaged(*values.reshape(2, *target.shape))


def joined(pieces: Iterable[tuple[Piece, Averaged]]) -> Averaged:
    """Tiles are averaged by the area that each has of a cell. Maps of the same place must agree."""
    first, (mean, covered) = next(remaining := iter(pieces))
    grids = {first.grid}
    for number, (piece, new) in enumerate(remaining):
        check_same_series(piece.described, first.described, first.location)
        if not number:
            mean, covered = np.array(mean, order="C"), np.array(covered, order="C")
        cells = np.flatnonzero(new.covered > 0)
        (own, share), (old, had) = (
            (m.take(cells), c.take(cells)) for m, c in (new, (mean, covered))
        )
        if piece.grid in grids or (had + share - 1).clip(0).sum() > share.sum() / 2:
            if (abs(own - old) > 1e-5 * abs(old)).any():
                raise EoFillError(dispute(piece.location, piece.month))
            share = np.where(had > 0, 0, share)
        grids.add(piece.grid)
        mean.ravel()[cells] = np.where(had > 0, old + (own - old) * share / (had + share), own)
        covered.ravel()[cells] += share
    return Averaged(mean, covered)
