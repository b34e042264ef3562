"""Fetching, decoding and regridding files side by side, into pending maps."""

import os
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eo_fill.archive.ledger import Entry, Problem, ReadFile
from eo_fill.archive.writer import Writer
from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.months import ALWAYS, Month
from eo_fill.sources.layer_source import DECODER_VERSION, LayerSource, checksum
from eo_fill.sources.selection import SourceFile

_MAX_THREADS = 8
"""Each holds a few copies of a source map, so this bounds memory too."""


@dataclass(frozen=True)
class FileReading:
    offer: SourceFile
    checksum: str = ""
    stamp: str | None = None
    entries: dict[Month, Entry] | None = None
    """None where the file failed, or proved to be as it was."""
    empty: set[Month] = field(default_factory=set)
    """The file's months without a valid cell on the archive's grid."""
    notes: set[str] = field(default_factory=set)
    problem: Problem | None = None


def read_all(
    feed: LayerSource, known: Mapping[SourceFile, ReadFile | None], writer: Writer
) -> Generator[FileReading, None, None]:
    """A reading of each offer, in order. A file that is as `known` is not decoded."""
    # Threads, because GDAL, zlib, NumPy and SciPy release the GIL, and processes start slowly.
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
    try:
        yield from pool.map(lambda offer: _read(feed, offer, writer, known[offer]), known)
    finally:
        pool.shutdown(cancel_futures=True)


def problem_with(
    offer: SourceFile, cause: object, months: Sequence[Month] | None = None
) -> Problem:
    missed = offer.likely_months if months is None else months
    return Problem(
        location=offer.file.location,
        cause=str(cause),
        months=tuple(missed) if missed else None,
        transient=isinstance(cause, TransientError),
    )


def staged(
    fields: dict[str, Any], layer: str, month: Month, values: np.ndarray, writer: Writer
) -> Entry | None:
    """Write a pending map, unless it has no valid cell, and complete its entry."""
    if not (cells := values.size - np.count_nonzero(np.isnan(values))):
        return None
    measured = {"cells": cells, "low": np.nanmin(values), "high": np.nanmax(values)}
    return Entry(**fields | measured | {"digest": writer.chunks.stage(layer, month, values)})


def _read(
    feed: LayerSource, offer: SourceFile, writer: Writer, known: ReadFile | None
) -> FileReading:
    try:
        if known and known.stamp and known.stamp == feed.stamp(offer):
            return FileReading(offer, known.checksum, known.stamp)
        with feed.fetched(offer) as path:
            found = checksum(path)
            if known and found == known.checksum:
                return FileReading(offer, found, feed.stamp(offer))
            return _stage(feed, offer, path, found, writer)
    except EoFillError as error:
        return FileReading(
            offer, problem=problem_with(offer, error, [ALWAYS] if feed.is_static else None)
        )


def _stage(
    feed: LayerSource, offer: SourceFile, path: Path, found: str, writer: Writer
) -> FileReading:
    from eo_fill.core.regrid import overlap, regrid

    origin = {
        "location": offer.file.location,
        "checksum": found,
        "source": feed.label,
        "position": feed.position,
        "decoder": DECODER_VERSION,
        "settings": feed.settings,
        "neo": offer.neo,
        "fidelity": offer.fidelity,
        "passed_over": offer.passed_over,
    }
    entries, empty, notes = {}, set(), set()
    for one in feed.maps(offer, path):
        if not overlap(one.grid, writer.grid):
            raise EoFillError(
                f"its grid, {one.grid}, lies outside the archive's, {writer.grid}. "
                "Correct `source`, or [grid] bounds."
            )
        values = regrid(one.values, one.grid, writer.grid, writer.min_coverage)
        if entry := staged(origin | one.described, feed.name, one.month, values, writer):
            entries[one.month] = entry
        else:
            empty.add(one.month)
        notes.update(one.notes)
    return FileReading(offer, found, feed.stamp(offer), entries, empty, notes)
