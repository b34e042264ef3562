"""The ledger: one JSON file that says what the archive holds. Replacing it is the only commit."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from eo_fill.archive.old_ledgers import from_format_1
from eo_fill.core.errors import check_format, reading_stored
from eo_fill.core.files import digest_of
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, span

FORMAT = 2
FOLDER = "_ledger"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class LayerInfo(_Stored):
    long_name: str
    units: str | None = None
    """As UDUNITS spells them. None where they are unknown."""
    standard_name: str | None = None
    valid_min: float | None = None
    valid_max: float | None = None
    credit: str | None = None


class Entry(_Stored):
    """One month of one layer, with at least one valid cell."""

    digest: str
    """Of the stored values."""
    location: str
    checksum: str
    source: str
    position: int = 0
    """Of the source in the layer's chain."""
    decoder: int
    settings: dict[str, Any] = {}
    neo: str | None = None
    fidelity: tuple[int, ...] = ()
    passed_over: tuple[str, ...] = ()
    join: str | None = None
    """The digest of the offsets that were added, if any were."""
    variable: str | None = None
    time_share: float = 1
    """The share of the month's days that its files span."""
    units: str | None = None
    file_units: str | None = None
    long_name: str | None = None
    standard_name: str | None = None
    low: float
    high: float
    valid_min: float | None = None
    valid_max: float | None = None
    """The bounds that the file declared, in the units of the stored values."""
    cells: int | None = None
    """How many are valid. Format 1 did not count them."""
    carried: int = 0
    """How many of those the file lacks, and an earlier delivery gave."""


class ReadFile(_Stored):
    stamp: str | None
    checksum: str
    recipe: str
    """A digest of the decoder's version and the settings."""
    months: tuple[Month, ...]
    early: tuple[Month, ...] = ()
    """Further months, which it held before they were over."""
    waiting: tuple[Month, ...] = ()
    """Recent months whose last days it lacks."""
    turn: int = 0
    """Where a listing shows no changes, the files with the lowest turn are checked next."""


class BiasOffsets(_Stored):
    """How a later source of a chain was matched to the earlier ones."""

    offsets: str
    recipe: str
    overlap: dict[Month, str]
    """The months measured on, and the digest that the archive had for each."""


class Problem(_Stored):
    """Something that the last ingest could not read."""

    location: str
    cause: str
    months: tuple[Month, ...] | None = None
    """None where it is not known which months were missed."""
    held_back: bool = False
    """It was read, and `accept` would let it in."""
    transient: bool = False

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


class LayerLedger(_Stored):
    info: LayerInfo
    entries: dict[Month, Entry] = {}
    files: dict[int, dict[str, ReadFile]] = {}
    """By position in the chain, then by location."""
    joins: dict[int, BiasOffsets] = {}
    skipped: tuple[Month, ...] = ()
    problems: tuple[Problem, ...] = ()
    superseded: dict[Month, tuple[Entry, ...]] = {}
    """All that a month has held before, oldest first. Only pruning takes any away."""
    dismissed: tuple[str, ...] = ()
    """The `dismissal` of each map that is not to come back by itself."""
    early: dict[Month, tuple[str, ...]] = {}
    """The digests of maps that were delivered before their month was over."""

    @property
    def digests(self) -> dict[Month, str]:
        return {month: entry.digest for month, entry in self.entries.items()}


def dismissal(month: Month, entry: Entry, settings: dict[str, Any]) -> str:
    """Holds for these settings alone, so that undoing an edit also undoes what it dismissed."""
    return digest_of(month, entry.digest, settings)


class Ledger(_Stored):
    format: int
    grid_table: dict[str, Any]
    """The project file's [grid] at the first ingest, with the coverage threshold."""
    cells: Grid
    layers: dict[str, LayerLedger] = {}

    def time_axis(self) -> list[Month]:
        return span(month for layer in self.layers.values() for month in layer.entries)

    @property
    def is_empty(self) -> bool:
        return not any(layer.entries or layer.superseded for layer in self.layers.values())


def ledger_path(archive: Path) -> Path:
    return archive / FOLDER / "ledger.json"


def load_ledger(archive: Path) -> Ledger | None:
    try:
        return _parsed(archive, ledger_path(archive).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None


@lru_cache(maxsize=8)
def _parsed(archive: Path, text: bytes) -> Ledger:
    """Cached, because a worker opens the archive again for each of its tasks."""
    with reading_stored(ledger_path(archive), f"move {archive} away and ingest again"):
        content = json.loads(text)
        if check_format(content["format"], FORMAT, archive) == 1:
            from_format_1(content)
        return Ledger.model_validate(content)
