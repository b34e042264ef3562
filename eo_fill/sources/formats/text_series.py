"""A monthly series without a grid, such as a climate index: a row a month, or a row a year."""

import calendar
import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month
from eo_fill.sources.dating import not_monthly
from eo_fill.sources.formats.contents import (
    Contents,
    Declared,
    ReadRequest,
    Timing,
    series_contents,
)

MAX_BYTES = 2_000_000
FEWEST_ROWS = 2

_YEAR, _BLANKS = r"(?:1[7-9]|2[01])\d\d", {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NAMES = {
    name.lower(): str(number)
    for names in (calendar.month_name, calendar.month_abbr, [*[""] * 9, "sept"])
    for number, name in enumerate(names)
    if name
}
_SEASONS = [
    "".join("jfmamjjasond"[(month + step) % 12] for step in (-1, 0, 1)) for month in range(12)
]
_NAMES |= {name: str(number) for number, name in enumerate(_SEASONS, start=1)}
"""Running means of three months are named by their initials, and stand for the middle one."""
_TIME_OF_DAY = re.compile(r"[t ]\d\d?:\d\d\S*( [ap]m)?")

Row = tuple[list[int], list[str]]
"""The numbers of its date, as they were written, and its other cells."""


@contextmanager
def read(path: Path, request: ReadRequest) -> Iterator[Contents]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise EoFillError(f"it is over {MAX_BYTES:,} bytes, too long for a monthly series.")
    if (series := parse(content, request)) is None:
        raise EoFillError(
            "it is no monthly series. Give it a row for each month, such as 2001-01,0.7, or for "
            "each year, with the year and twelve values."
        )
    yield series


def parse(content: bytes, request: ReadRequest) -> Contents | None:
    """None unless most of its lines with numbers start with a date."""
    # Titles come in any encoding, and nothing is taken from them but a column's name.
    lines = content.decode("utf-8-sig", "replace").lower().replace("\u2212", "-").splitlines()
    table = _cells([line for line in lines if line.strip(",;|\t \x1a")])
    table = _date_first(table)
    rows = {at: row for at, cells in enumerate(table) if (row := _dated(cells))}
    numeric = sum(sum(_number(cell) is not None for cell in cells) > 1 for cells in table)
    if len(rows) < FEWEST_ROWS or 2 * len(rows) <= numeric:
        return None
    for at in set(range(min(rows), max(rows))).difference(rows):
        if any(map(str.isdigit, "".join(table[at]))) and not table[at][0].startswith("#"):
            raise EoFillError(f"the row {' '.join(table[at])[:40]!r} has no date. Correct it.")
    if all(len(date) == 1 for date, _ in rows.values()):
        cells = _by_year(list(rows.values()))
    else:
        column = _column(list(rows.values()), table[: min(rows)], request)
        months = _months([date for date, _ in rows.values()])
        cells = [
            (month, [*own, ""][min(column, len(own))])
            for month, (_, own) in zip(months, rows.values(), strict=True)
        ]
    for month, times in Counter(month for month, _ in cells).most_common(1):
        if times > 1:
            raise not_monthly(f"{times} of its rows fall in {month}")
    for month, cell in cells:
        if _number(cell) is None and cell not in _BLANKS:
            raise EoFillError(f"{month} holds {cell[:40]!r}, which is not a number. Correct it.")
    # NOAA's tables give their mark for no data on the line after the last year.
    mark = [_number(cell) for cells in table[max(rows) + 1 :][:1] for cell in cells if cell]
    declared = Declared(nodata=(mark[0],) if len(mark) == 1 and mark[0] is not None else ())
    numbers = np.array([_number(cell) for _, cell in cells], float)
    return series_contents(Timing.of_months([month for month, _ in cells]), numbers, declared)


def _cells(lines: list[str]) -> list[list[str]]:
    with_digits = [line for line in lines if re.search(_YEAR, line)]
    # The comma comes last, because it may be a decimal mark beside any of the others.
    marks = (
        mark for mark in ";\t|," if 2 * sum(mark in line for line in with_digits) > len(with_digits)
    )
    if (delimiter := next(marks, None)) is None:
        return [_TIME_OF_DAY.sub("", line).split() for line in lines]
    rows = [
        [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
        for line in lines
    ]
    # A table may start further right than the sheet does.
    indent = min((next((at for at, cell in enumerate(row) if cell), 0) for row in rows), default=0)
    return [row[indent:] for row in rows]


def _date_first(table: list[list[str]]) -> list[list[str]]:
    """Where a heading names a later column as the date, that moves to the front."""
    heading = next((cells for cells in table if {"date", "time"}.intersection(cells)), [])
    column = next((at for at, cell in enumerate(heading) if cell in ("date", "time")), 0)
    if not column or any(map(_dated, table)):
        return table
    return [[*cells[column : column + 1], *cells[:column], *cells[column + 1 :]] for cells in table]


def _number(cell: str) -> float | None:
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", cell)
    return float(cell.replace(",", ".")) if is_number else None


def _parts(cell: str) -> list[str] | None:
    text = re.sub(rf"^({_YEAR})m?(\d\d)(\d\d)?$", r"\1-\2-\3", _TIME_OF_DAY.sub("", cell))
    parts = [_NAMES.get(part, part) for part in re.split(r"[-/., ]+", text.strip("-"))]
    return parts if text[:1] != "-" and all(part.isdecimal() for part in parts) else None


def _dated(cells: list[str]) -> Row | None:
    """A date takes up the first cell, or the first two or three."""
    values = [cell for cell in cells[1:] if cell]
    if re.fullmatch(_YEAR, cells[0]) and len(cells) >= 13 and (len(values) >= 12 or not cells[12]):
        return [int(cells[0])], cells[1:13]
    for taken in (1, 2):
        parts = [part for cell in cells[:taken] for part in _parts(cell) or ["?"]]
        years = [part for part in parts if re.fullmatch(_YEAR, part)]
        others = [part for part in parts if re.fullmatch(r"0?[1-9]|[12]\d|3[01]", part)]
        is_decimal_year = taken == 1 and re.fullmatch(rf"{_YEAR}[.,]\d", cells[0])
        if len(years) == 1 and len(others) == len(parts) - 1 in (1, 2) and not is_decimal_year:
            return ([int(part) for part in parts], cells[taken:]) if len(cells) >= taken else None
    if re.fullmatch(_YEAR, cells[0]) and values and not re.fullmatch(_YEAR, values[0]):
        return ([int(cells[0])], cells[1:13]) if all(map(_is_value, values)) else None
    return None


def _is_value(cell: str) -> bool:
    return cell in _BLANKS or _number(cell) is not None


def _by_year(rows: list[Row]) -> list[tuple[Month, str]]:
    if any(len(cells) < 12 for _, cells in rows[:-1]):
        raise not_monthly("its rows are years, and have fewer than twelve values")
    return [
        (f"{year}-{month:02d}", cell)
        for (year,), cells in rows
        for month, cell in enumerate(cells, start=1)
    ]


def _months(dates: list[list[int]]) -> list[Month]:
    """Of a day and a month in either order, the month is the one that runs through the year."""
    if len({len(date) for date in dates}) > 1:
        raise EoFillError("its dates are written in several ways. Write them all as 2001-01.")
    years = [max(date) for date in dates]
    others = np.array([[part for part in date if part < 100] for date in dates]).T
    possible = [column for column in others if column.max() <= 12]
    if not possible:
        raise EoFillError("its dates have no month from 1 to 12. Write them as 2001-01.")
    months = max(possible, key=lambda column: len(set(zip(years, column, strict=True))))
    return [f"{year}-{month:02d}" for year, month in zip(years, months, strict=True)]


def _column(rows: list[Row], above: list[list[str]], request: ReadRequest) -> int:
    """Among the cells after the date."""
    width = max(len(cells) for _, cells in rows)
    used = [
        at
        for at in range(width)
        if any(_number([*cells, *[""] * width][at]) is not None for _, cells in rows)
    ]
    heading = next((cells for cells in reversed(above) if len(cells) > width), [])
    names = dict(enumerate(heading[len(heading) - width :]))
    wanted = [name.lower() for name in request.keys.variables or [request.layer]]
    if named := [at for at in used if names.get(at) in wanted]:
        return named[0]
    if len(used) == 1 and not (request.keys.variable and names):
        return used[0]
    choices = ", ".join(names[at] for at in used if at in names)
    advice = f"Set `variable` to one of: {choices}." if choices else "Give its columns a heading."
    raise EoFillError(
        f"it has {len(used)} column(s) of values, and none is {wanted[0]!r}. {advice}"
    )
