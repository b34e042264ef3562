"""Fetching, decoding and regridding files side by side, into pending maps."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eo_fill.archive.chunks import Chunks
from eo_fill.archive.ledger import Entry, LayerLedger, Problem, ReadFile
from eo_fill.archive.writer import Writer
from eo_fill.compute.executor import Executor, Task
from eo_fill.core.batches import slices
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.files import digest_of
from eo_fill.core.grid import Grid
from eo_fill.core.months import ALWAYS, Month
from eo_fill.ingest.compatibility import dispute
from eo_fill.sources.file_series import Stack
from eo_fill.sources.layer_source import LayerSource, checksum
from eo_fill.sources.protocol import ListedFile
from eo_fill.sources.selection import SourceFile

if TYPE_CHECKING:
    from eo_fill.core.regrid import Averaged
    from eo_fill.ingest.pieces import Piece, StackReading

_MAX_THREADS = 8
"""Each holds a few copies of a source map, so this bounds memory too."""
_OFFERS_A_TASK, _FEWEST_FOR_WORKERS = 8, 24


@dataclass
class FileReading:
    offer: SourceFile
    checksum: str = ""
    stamp: str | None = None
    entries: dict[Month, Entry] | None = None
    """None where the file failed as a whole, or proved to be as it was."""
    empty: set[Month] = field(default_factory=set)
    """The file's months without a valid cell on the archive's grid."""
    short: dict[Month, float] = field(default_factory=dict)
    """Those with too few of their days, and their share."""
    waiting: set[Month] = field(default_factory=set)
    """Those whose last days may still come."""
    notes: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    is_whole: bool = True
    """Whether each of its files could be gone through to the end."""

    @property
    def failed(self) -> set[Month]:
        return {month for problem in self.problems for month in problem.months or ()}


@dataclass(frozen=True)
class Destination:
    """All that reading needs of an archive, and little enough to send to a worker."""

    grid: Grid
    chunks: Chunks
    min_coverage: float

    @classmethod
    def of(cls, writer: Writer) -> Destination:
        return cls(writer.grid, writer.chunks, writer.min_coverage)


def read_all(
    feed: LayerSource,
    known: Mapping[SourceFile, ReadFile | None],
    writer: Writer,
    executor: Executor | None = None,
) -> Generator[FileReading]:
    """A reading of each offer, in order. A file that is as `known` is not decoded."""
    destination = Destination.of(writer)

    def read(offer: SourceFile) -> FileReading:
        return _Stager(feed, offer, destination, writer.ledger.layers).read(known[offer])

    if executor and feed.can_travel and len(known) >= _FEWEST_FOR_WORKERS:
        with closing(_on_workers(feed, list(known.items()), destination, executor)) as readings:
            # A worker may not see the file, so only a failure here counts.
            yield from (read(one.offer) if one.problems else one for one in readings)
    elif any(len(offer.stacks) > 1 for offer in known):
        yield from map(read, known)  # tiles are read side by side within their month
    else:
        yield from _side_by_side(read, known)


Offers = Sequence[tuple[SourceFile, ReadFile | None]]


def _on_workers(
    feed: LayerSource, offers: Offers, destination: Destination, executor: Executor
) -> Generator[FileReading]:
    tasks = [
        Task.of(_read_batch, feed, offers[own], destination, own.start)
        for own in slices(len(offers), _OFFERS_A_TASK)
    ]
    arrived, due = dict[int, FileReading](), 0
    with closing(executor.run(tasks)) as batches:
        for batch in batches:
            arrived |= batch
            while due in arrived:
                yield arrived.pop(due)
                due += 1


def _read_batch(
    feed: LayerSource, offers: Offers, destination: Destination, start: int
) -> dict[int, FileReading]:
    return {
        place: _Stager(feed, offer, destination, {}).read(known)
        for place, (offer, known) in enumerate(offers, start)
    }


def _side_by_side[Given, Result](
    work: Callable[[Given], Result], items: Iterable[Given]
) -> Iterator[Result]:
    # Threads, because GDAL, zlib, NumPy and SciPy release the GIL, and processes start slowly.
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def problem_with(
    offer: SourceFile, cause: object, months: Sequence[Month] | None = None
) -> Problem:
    missed = offer.likely_months() if months is None else months
    return Problem(
        location=offer.file.location,
        cause=str(cause),
        months=tuple(missed) if missed else None,
        transient=isinstance(cause, TransientError),
    )


def staged(
    fields: dict[str, Any], layer: str, month: Month, values: np.ndarray, chunks: Chunks
) -> Entry | None:
    """Write a pending map, unless it has no valid cell, and complete its entry."""
    if not (cells := values.size - np.count_nonzero(np.isnan(values))):
        return None
    measured = {"cells": cells, "low": np.nanmin(values), "high": np.nanmax(values)}
    return Entry(**fields | measured | {"digest": chunks.stage(layer, month, values)})


def _pieces_folder(feed: LayerSource) -> Path:
    return feed.state_folder / "pieces" / feed.name


def discard_pieces(feed: LayerSource, problems: Sequence[Problem]) -> None:
    """But for those of months that failed, which spare the next run most of its downloads."""
    failed = {month for problem in problems for month in problem.months or ()}
    for folder in _pieces_folder(feed).glob("*"):
        if folder.name not in failed:
            shutil.rmtree(folder, ignore_errors=True)


class _Stager:
    def __init__(
        self,
        feed: LayerSource,
        offer: SourceFile,
        destination: Destination,
        held: Mapping[str, LayerLedger],
    ) -> None:
        self.feed, self.offer, self.destination, self.held = feed, offer, destination, held
        self.reading, self.entries = FileReading(offer), dict[Month, Entry]()

    def read(self, known: ReadFile | None) -> FileReading:
        feed, offer = self.feed, self.offer
        try:
            if known and known.stamp and known.stamp == feed.stamp(offer):
                return FileReading(offer, known.checksum, known.stamp)
            if known and not offer.parts:
                with feed.fetched(offer.file) as path:
                    if checksum(path) == known.checksum:
                        return FileReading(offer, known.checksum, feed.stamp(offer))
                    return self._finished([self._streamed(lambda _: iter([path]))])
            if len(offer.stacks) > 1 or feed.is_shared:
                return self._finished(self._by_way_of_disk())
            return self._finished([self._streamed(self._fetch)])
        except EoFillError as error:
            months = [ALWAYS] if feed.is_static else None
            return FileReading(offer, problems=[problem_with(offer, error, months)])

    def _fetch(self, file: ListedFile) -> Iterator[Path]:
        with self.feed.fetched(file) as path:
            yield path
            if len(self.offer.files) == 1:
                self._share(path)

    def _share(self, path: Path) -> None:
        """Other layers take their variables now, so that the file is downloaded only once."""
        for other in self.feed.sharing:
            held = self.held.get(other.name)
            entry = held.entries.get(self.offer.month or "") if held else None
            is_due = not (entry and entry.position <= other.position)
            if is_due and self.offer.month not in other.layer.skipped:
                self._saved(other, self.offer.stacks[0], lambda _: iter([path]))

    def _streamed(self, fetch: Callable[[ListedFile], Iterator[Path]]) -> StackReading:
        from eo_fill.ingest.pieces import StackReader

        reader = StackReader(self.feed, self.offer, self.offer.stacks[0], self.destination.grid)
        for pieces in reader.read(fetch):
            self._stage([piece for piece, _ in pieces], (maps for _, maps in pieces))
        return reader.reading

    def _saved(
        self, feed: LayerSource, stack: Stack, fetch: Callable[[ListedFile], Iterator[Path]]
    ) -> tuple[Path, StackReading]:
        from eo_fill.ingest.pieces import StackReader

        grid = self.destination.grid
        stamps = [(file.location, file.stamp or os.urandom(8).hex()) for file in stack]
        key = digest_of(feed.recipe, grid.shape, grid.bounds, stamps)
        folder = _pieces_folder(feed) / (self.offer.month or "undated") / key
        return folder, StackReader(feed, self.offer, stack, grid).save(folder, fetch)

    def _by_way_of_disk(self) -> list[StackReading]:
        from eo_fill.ingest.pieces import load_piece

        save = partial(self._saved, self.feed, fetch=self._fetch)
        saved = list(_side_by_side(save, self.offer.stacks))
        by_month: dict[Month, list[tuple[Piece, Path, str]]] = defaultdict(list)
        for folder, reading in saved:
            for piece, digest in reading.saved:
                by_month[piece.month].append((piece, folder, digest))
        for own in by_month.values():
            maps = (load_piece(folder, digest, self.destination.grid) for _, folder, digest in own)
            self._stage([piece for piece, *_ in own], maps)
        return [reading for _, reading in saved]

    def _stage(self, pieces: list[Piece], maps: Iterator[Averaged]) -> None:
        from eo_fill.ingest.pieces import joined

        feed, offer, month = self.feed, self.offer, pieces[0].month
        fields = asdict(pieces[0].described) | {
            "location": offer.file.location,
            "checksum": "",
            "source": feed.label,
            "position": feed.position,
            "decoder": feed.decoder,
            "settings": feed.settings,
            "neo": offer.neo,
            "fidelity": offer.fidelity,
            "passed_over": offer.passed_over,
            "time_share": max(piece.time_share for piece in pieces),
        }
        try:
            values = joined(zip(pieces, maps, strict=True)).where_covered(
                self.destination.min_coverage
            )
            if not (entry := staged(fields, feed.name, month, values, self.destination.chunks)):
                self.reading.empty.add(month)
            elif self.entries.setdefault(month, entry).digest != entry.digest:
                raise EoFillError(dispute(pieces[0].location, month))
        except EoFillError as error:
            problem = problem_with(offer, error, [month])
            self.reading.problems.append(
                problem.model_copy(update={"location": pieces[0].location})
            )

    def _finished(self, stacks: list[StackReading]) -> FileReading:
        reading = self.reading
        for own in stacks:
            reading.problems += own.problems
            reading.short |= own.short
            reading.waiting |= own.waiting
            reading.notes |= own.notes
        if all(own.outside for own in stacks):
            raise EoFillError(
                f"its grid, {stacks[0].outside}, lies outside the archive's, "
                f"{self.destination.grid}. Correct `source`, or [grid] bounds."
            )
        unusable = (
            reading.failed | reading.waiting | {m for own in stacks for m in own.spoilt or ()}
        )
        entries = {month: own for month, own in self.entries.items() if month not in unusable}
        reading.is_whole = all(own.spoilt is None for own in stacks)
        if not (entries or reading.is_whole):
            return reading
        checksums = [found for own in stacks for found in own.checksums]
        joint = hashlib.sha256("".join(checksums).encode()).hexdigest()
        reading.checksum = checksums[0] if len(checksums) == 1 else joint
        reading.stamp, reading.empty = self.feed.stamp(self.offer), reading.empty - unusable
        reading.entries = {
            month: own.model_copy(update={"checksum": reading.checksum})
            for month, own in entries.items()
        }
        return reading
