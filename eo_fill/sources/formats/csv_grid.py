"""NEO's CSV grids, bare or with coordinates, as downloaded or as a spreadsheet saves them again."""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import MAX_MAP_CELLS, Grid, Layout, check_size, from_centres, whole_globe
from eo_fill.sources.formats import text_series
from eo_fill.sources.formats.contents import (
    NEO_NODATA,
    Contents,
    Declared,
    ReadRequest,
    Stored,
    Timing,
)
from eo_fill.sources.names import neo_name

MAX_TEXT_BYTES = 8 * MAX_MAP_CELLS
MAX_LINES = 100_000

_TOO_LARGE = (
    f"it expands past the limit of {MAX_TEXT_BYTES:,} bytes, {MAX_MAP_CELLS:,} cells or "
    f"{MAX_LINES:,} lines. Coarsen it first."
)
_DELIMITERS = ";\t|,"
"""The comma comes last, because it may be a decimal mark beside any of the others."""
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", **dict.fromkeys(" '\u2019\u00a0\u202f\x1a")})


@contextmanager
def read(path: Path, request: ReadRequest) -> Iterator[Contents]:
    content = _content(path)
    is_map = request.neo or request.keys.start or request.is_static
    may_be_series = not is_map and len(content) <= text_series.MAX_BYTES
    if may_be_series and (series := text_series.parse(content, request)):
        yield series
        return
    if re.search(rb"[,;\t]9{1,4}\Z", content[-6:]):
        raise EoFillError("it is cut off in its last number. Fetch it again.")
    numbers, layout = _placed(_table(content), request)
    # In scientific notation, a spreadsheet shows 99999 as 1.00E+05.
    stored = Stored(numbers, Declared(nodata=(NEO_NODATA, NEO_NODATA + 1))).arranged(layout)
    yield Contents(Timing(), layout.grid, lambda _: stored)


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    # By content, because browsers unzip a .CSV.gz and keep its name.
    with gzip.open(path) if zipped else path.open("rb") as file:
        parts = [file.read(MAX_MAP_CELLS)]
        cells = 0
        # Only a longer text can have too many cells. Reading on in parts stops it early.
        while part := file.read(MAX_MAP_CELLS):
            cells = (cells or _separators(parts[0])) + _separators(part)
            parts.append(part)
            if sum(map(len, parts)) > MAX_TEXT_BYTES or cells >= MAX_MAP_CELLS:
                raise EoFillError(_TOO_LARGE)
    return b"".join(parts)


def _separators(content: bytes) -> int:
    characters = np.frombuffer(content, np.uint8)
    return max(int(np.count_nonzero(characters == ord(mark))) for mark in _DELIMITERS + "\n")


def _table(content: bytes) -> np.ndarray:
    with suppress(ValueError):
        return _neo_table(content)
    if re.match(rb"-?\d", content):
        # Plain numbers of any length, which are too many to tidy one by one.
        with suppress(ValueError):
            return np.loadtxt(io.BytesIO(content), np.float32, None, ",", ndmin=2)
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise EoFillError(_TOO_LARGE)
    try:
        return _spreadsheet_table(content.decode("utf-8-sig").splitlines())
    except UnicodeDecodeError as error:
        raise EoFillError('it is not UTF-8 text. Save it as "CSV UTF-8".') from error


def _neo_table(content: bytes) -> np.ndarray:
    """NEO's own layout; ValueError for any other.

    Its millions of cells hold at most 256 different numbers, of at most 8 characters. So each cell
    is taken as one 64-bit word, and only the different words are parsed. Unlike numpy.loadtxt,
    this leaves the GIL free for other files.
    """
    characters = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(characters <= ord(","))
    width = content.count(b",", 0, content.index(b"\n")) + 1
    row_ends = np.frombuffer(b"," * (width - 1) + b"\n", np.uint8)
    lengths = np.diff(ends, prepend=-1) - 1
    in_rows = (characters[ends].reshape(-1, width) == row_ends).all() and content.endswith(b"\n")
    if not in_rows or lengths.max() > 8:
        raise ValueError
    eight_before = np.ndarray(len(content), "<u8", bytes(8) + content, strides=1)
    codes, words = pd.factorize(eight_before[ends] >> (64 - 8 * lengths).view(np.uint64))
    return words.astype("<u8").view("S8").astype(np.float32)[codes].reshape(-1, width)


def _spreadsheet_table(lines: list[str]) -> np.ndarray:
    longest = max(lines, key=len, default="")
    delimiter = next((mark for mark in _DELIMITERS if longest.count(mark) > 1), ",")
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    tidy = {cell: cell.strip().lower().translate(_TYPOGRAPHY) for cell in set().union(*rows)}
    numeric = {cell for cell, text in tidy.items() if _NUMBER.fullmatch(text)}
    decimal = _decimal_mark({tidy[cell] for cell in numeric})
    value = {cell: _number(tidy[cell], decimal) for cell in numeric}
    words = {cell for cell, text in tidy.items() if text not in _BLANKS and value.get(cell) is None}
    kept = [line for line in _grid_lines(rows, numeric) if "".join(rows[line]).strip()]
    width = max(len(rows[line]) for line in kept)
    # Where 99999 has been cleared, an empty row or column is part of the map.
    cleared = NEO_NODATA not in value.values() and not words
    if cleared and all(len(row) == 2 * len(rows) for row in rows):
        return np.array([[value.get(cell) for cell in row] for row in rows], float)
    check_size(len(kept), width)
    table = np.full((len(kept), width), np.nan)
    for row, line in zip(table, kept, strict=True):
        row[: len(rows[line])] = [value.get(cell) for cell in rows[line]]
    first, last = np.flatnonzero(~np.isnan(table).all(axis=0))[[0, -1]]
    for line in kept:
        after_corner = first + (line == kept[0])
        _check_row(line + 1, rows[line][after_corner : last + 1], last + 1 - after_corner, words)
    return table[:, first : last + 1]


def _grid_lines(rows: list[list[str]], numeric: set[str]) -> range:
    """Titles, headings and notes may stand above and below the grid."""
    inside = [line for line, row in enumerate(rows) if sum(cell in numeric for cell in row) > 1]
    if not inside:
        raise EoFillError("it holds no grid of numbers. Fetch it again.")
    return range(inside[0], inside[-1] + 1)


def _check_row(line: int, cells: list[str], width: int, words: set[str]) -> None:
    if len(cells) < width:
        raise EoFillError(f"line {line} is shorter than the others: it is cut off. Fetch it again.")
    if not words.isdisjoint(cells):
        word = next(cell for cell in cells if cell in words)
        raise EoFillError(f"line {line} holds {word[:40]!r}, which is not a number. Correct it.")


def _decimal_mark(texts: set[str]) -> str | None:
    """The file's decimal mark, where it has numbers such as 1,234 that do not show their own."""
    unclear = {text for text in texts if _GROUPED.fullmatch(text)}
    if not unclear:
        return None
    marks = {_last_mark(text) for text in texts - unclear if "." in text or "," in text}
    if not marks and "99999" not in texts:
        marks = {mark for mark, nodata in ((".", "99,999"), (",", "99.999")) if nodata in unclear}
    if len(marks) != 1:
        raise EoFillError(
            f"it is unclear whether {min(unclear)!r} has a decimal mark or groups thousands. "
            "Save it with decimal points and no thousands separators."
        )
    return marks.pop()


def _last_mark(text: str) -> str:
    return max(".,", key=text.rfind)


def _number(text: str, decimal: str | None) -> float | None:
    decimal = decimal or _last_mark(text)
    grouping = "," if decimal == "." else "."
    with suppress(ValueError):
        return float(text.replace(grouping, "").replace(decimal, "."))
    return None


def _placed(table: np.ndarray, request: ReadRequest) -> tuple[np.ndarray, Layout]:
    """The map and its grid: from the first row and column if they are coordinates, else global."""
    lat, lon = table[1:, 0], table[0, 1:]
    labelled = _is_axis(lat, 90) and _is_axis(lon, 360)
    if not labelled and np.isnan(table[0, 0]) and len(lon) == 2 * len(lat):
        raise EoFillError("its first row and column are not coordinates in order. Correct them.")
    if not labelled or (table.shape[1] == 2 * table.shape[0] and not np.isnan(table[0, 0])):
        if not request.neo:
            raise EoFillError(
                "it has no row of longitudes and column of latitudes. If it is a global grid from "
                "NEO, set `neo` to its dataset id."
            )
        return table, Layout.of(whole_globe(table.shape[1], table.shape[0]))
    if neo_name(request.name, request.neo):
        whole_globe(len(lon), len(lat))
    globe = Grid.regular(len(lon), len(lat))
    # Coordinates in text are rounded.
    if max(abs(globe.lat - lat).max(), abs(globe.lon - lon).max()) < 45 / len(lon):
        return table[1:, 1:], Layout.of(globe)
    return table[1:, 1:], from_centres(lat, lon)


def _is_axis(values: np.ndarray, limit: float) -> bool:
    steps = np.diff(values)
    return bool(
        steps.size and (abs(values) <= limit).all() and abs(np.sign(steps).sum()) == steps.size
    )
