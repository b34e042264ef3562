"""The dates in a file's name and folders."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal

from eo_fill.core.errors import EoFillError
from eo_fill.core.periods import DAY, Period, moment_at, position

SET_PATTERN = 'Set `date_pattern` to the form of its name, as in date_pattern = "*_%Y%m_*".'

_NAMES = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
MONTH_NAME = (
    r"(?<![A-Z])(?P<name>JAN(?:UARY)?|FEB(?:RUARY)?|MAR(?:CH)?|APR(?:IL)?|MAY|JUNE?|JULY?"
    r"|AUG(?:UST)?|SEP(?:T|TEMBER)?|OCT(?:OBER)?|NOV(?:EMBER)?|DEC(?:EMBER)?)(?![A-Z])"
)
_ANY_YEAR, _GAP = r"(?:1[7-9]|2[01])\d\d", r"[-_. ]"
_YEAR, _MONTH = rf"(?P<year>{_ANY_YEAR})", r"(?P<month>0[1-9]|1[0-2])"
_DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
_NUMBERED_DAY = r"(?P<number>00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])"
_NO_SIZE = r"(?![\dX]|(?:[.P]\d+)?(?:KM|M(?![A-Z])|DEG|MIN|DAY|HPA))"
"""What follows shows that a number is a resolution, a length or a level."""
_PRODUCTION_STAMP = rf"(?<!\d){_ANY_YEAR}(?:\d{{9}}(?!\d)|M\d{{4}}T\d{{6}})"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?<!\d){_YEAR}{_NUMBERED_DAY}(?={_ANY_YEAR}[0-3]\d\d(?<!000)(?!\d))",
        rf"(?<!\d){_YEAR}{_MONTH}{_DAY}(?:T?(?:\d\d){{1,3}})?{_NO_SIZE}",
        rf"(?<!\d){_YEAR}{_GAP}?M?{_MONTH}{_GAP}?D?{_DAY}{_NO_SIZE}",
        rf"(?<!\d){_YEAR}(?:{_GAP}?(?:DOY|DAY|D){_GAP}?)?{_NUMBERED_DAY}(?!\d)",
        rf"(?<!\d){_YEAR}{_GAP}?{MONTH_NAME}(?:{_GAP}?{_DAY}{_NO_SIZE})?",
        rf"(?:(?<![\dA-Z]){_DAY}{_GAP}?)?{MONTH_NAME}{_GAP}?{_YEAR}(?!\d)",
        rf"(?<!\d){_YEAR}{_GAP}?M?{_MONTH}{_NO_SIZE}",
        rf"(?<!\d){_YEAR}(?:[-_]M?|M)(?P<month>[1-9])(?![\dA-Z]|\.\d)",
        rf"(?<![\dA-Z])(?<!\d{_GAP}){_MONTH}{_GAP}?{_YEAR}(?!\d)",
        rf"(?<!\d)(?<!\dX){_YEAR}{_NO_SIZE}",
    )
]
"""The most telling first. What one has read, no later one sees."""
_FIELDS = {"Y": r"\d{4}", "y": r"\d\d", "m": r"\d\d?", "d": r"\d\d?", "j": r"\d{3}"}

Precision = Literal["year", "month", "day"]


@dataclass(frozen=True)
class Named:
    """What a name, or a provider's catalogue, says about a file's time."""

    start: datetime
    precision: Precision
    last: datetime | None = None
    """Where it gives a range: the start of that range's last year, month or day."""
    counts_days: bool = False
    """It gives a day of the year, as products of 8 or 16 days do for their first."""
    days: float | None = None
    """How long a file with this one day lasts, where its series shows that."""
    is_followed: bool = False
    """Whether its source has a later file."""

    @property
    def period(self) -> Period:
        last = self.last or self.start
        if self.precision == "day":
            return Period.between(self.start, last + (self.days or 1) * DAY)
        return Period(
            position(self.start), position(last) + (12 if self.precision == "year" else 1)
        )

    @property
    def is_one_day(self) -> bool:
        """Such a name may stand for the day, for some days from it, or for its month."""
        return self.precision == "day" and not (self.last or self.days)

    @property
    def likely_period(self) -> Period:
        return Period.around(self.start) if self.is_one_day else self.period


@dataclass(frozen=True)
class _Found:
    span: tuple[int, int]
    named: Named


@lru_cache(50_000)
def _scan(name: str) -> list[_Found]:
    """From left to right, without the stamps of production."""
    text, found = re.sub(_PRODUCTION_STAMP, lambda stamp: "#" * len(stamp[0]), name.upper()), []
    for form in _FORMS:
        for match in form.finditer(text):
            with suppress(ValueError):  # such as 30 February
                found.append(_Found(match.span(), _named(match.groupdict())))
                text = f"{text[: match.start()]}{'#' * len(match[0])}{text[match.end() :]}"
    return sorted(found, key=lambda one: one.span)


def _named(parts: dict[str, str | None]) -> Named:
    year, name = int(parts["year"] or 0), parts.get("name")
    if number := parts.get("number"):
        return Named(datetime(year, 1, 1) + (int(number) - 1) * DAY, "day", counts_days=True)
    month = _NAMES.index(name[:3]) + 1 if name else int(parts.get("month") or 0)
    day = int(parts.get("day") or 0)
    return Named(
        datetime(year, month or 1, day or 1), "day" if day else "month" if month else "year"
    )


def in_name(name: str) -> Named | None:
    """Raises if it has several dates, and nothing shows which is the data's."""
    text, found = name.upper(), _scan(name)
    found = [f for f in found if not re.search(r"(?<![A-Z])[VRC]$", text[: f.span[0]])] or found
    found = [one for one in found if one.named.precision != "year"] or found
    if not found:
        return None
    dates = [one.named for one in found]
    for at, (first, last) in enumerate(pairwise(found)):
        joiner = text[first.span[1] : last.span[0]]
        is_alike = first.named.precision == last.named.precision
        is_range = first.named.precision == "year" or re.fullmatch(r"[-_. ]*(TO|E)?[-_ ]*", joiner)
        if is_alike and is_range and first.named.start <= last.named.start:
            dates[at : at + 2] = [replace(first.named, last=last.named.start)]
            break
    own, *others = sorted(dates, key=lambda one: (one.start, -one.period.length))
    # A later day is that of the file's making.
    for other in (other for other in others if not other.is_one_day):
        if not other.period.meets(own.period):
            raise EoFillError(f"its name has both {own.period} and {other.period}. {SET_PATTERN}")
    if own.precision == "year" and not own.last and (word := re.search(MONTH_NAME, text)):
        return _named({"year": str(own.start.year), "name": word[0]})
    return own


def in_path(location: str, pattern: str | None = None) -> Named | None:
    """By the name and, where that gives no month, by the folders above it."""
    if pattern:
        return None if pattern == "*" else _by_pattern(location, pattern)
    *folders, name = PurePosixPath(location).parts[-4:] or ("",)
    own = in_name(name)
    if own and (own.precision != "year" or own.last):
        return own
    for depth, folder in reversed(list(enumerate(folders))):
        if not (outer := of_folder(folder)) or (own and own.start.year != outer.start.year):
            continue
        inner = [part for part in folders[depth + 1 :] if re.fullmatch(r"\d{2,3}", part)]
        parts = [*inner, *([] if own else _lone_number(name))]
        joined = (
            "-".join([folder, *parts]) if all(len(p) != 3 or p.isalpha() for p in parts) else ""
        )
        return in_name(joined or f"{folder}{parts[0]}")
    return own


def has_month(location: str) -> bool:
    try:
        return bool((own := in_path(location)) and own.precision != "year")
    except EoFillError:
        return True


def of_folder(name: str) -> Named | None:
    """Only a folder that is nothing but a date counts."""
    found = _scan(name)
    return found[0].named if found and found[0].span == (0, len(name)) else None


def _lone_number(name: str) -> list[str]:
    """A name's one month, day, or month and day, to go with its folder's year."""
    stem = (
        name.upper().partition(".")[0] if name.count(".") < 2 else name.upper().rpartition(".")[0]
    )
    words = [word[:3] for word in re.findall(MONTH_NAME, stem)]
    numbers = re.findall(rf"(?:(?<![A-Z\d])|(?<={_GAP}[MD])|(?<=^[MD]))\d{{1,4}}(?![A-Z\d])", stem)
    return words or ([numbers[0].zfill(2)] if len(numbers) == 1 else [])


def _by_pattern(location: str, pattern: str) -> Named:
    """A field that comes a second time starts the end of a range."""
    fields = re.findall(r"%(.)", pattern)
    parts = (
        f"({_FIELDS.get(part[1], '[a-z]{3,9}')})" if part.startswith("%") else re.escape(part)
        for part in re.split(r"(%.)", pattern)
    )
    expression = "".join(parts).replace(r"\*", "[^/]*?")
    tail = "/".join(PurePosixPath(location).parts[-1 - pattern.count("/") :])
    if match := re.search(expression, tail, re.IGNORECASE):
        ends: list[dict[str, str]] = [{}, {}]
        for field, text in zip(fields, match.groups(), strict=True):
            key, text = ("b", text[:3]) if field in "bB" else (field, text)
            ends[key in ends[0]][key] = text
        with suppress(ValueError):
            first, last = (
                datetime.strptime(" ".join(end.values()), " ".join(f"%{key}" for key in end))
                for end in (ends[0], ends[0] | ends[1])
            )
            is_day, is_month = {*"dj"} & {*fields}, {*"mbB"} & {*fields}
            precision: Precision = "day" if is_day else "month" if is_month else "year"
            return Named(first, precision, last if last > first else None, "j" in fields)
    raise EoFillError(f"its name does not fit `date_pattern`, {pattern}. Correct one of them.")


def of_period(period: Period) -> Named:
    """As a name with exactly this range would be read."""
    return Named(moment_at(period.start), "day", moment_at(period.end) - DAY)


def _dated_spans(name: str) -> Iterator[tuple[int, int]]:
    text = name.upper()
    yield from (one.span for one in _scan(name))
    for pattern in (_PRODUCTION_STAMP, MONTH_NAME):
        yield from (match.span() for match in re.finditer(pattern, text))


def without_dates(name: str) -> str:
    """With * for each date and stamp: the same for all the files of a series."""
    letters = list(name)
    for start, end in _dated_spans(name) if len(name) == len(name.upper()) else ():
        letters[start:end] = "\0" * (end - start)
    return re.sub("\0+", "*", "".join(letters))
