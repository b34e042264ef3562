"""Calendar months, written YYYY-MM so that they sort as text."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby

from eo_fill.core.errors import EoFillError

Month = str
ALWAYS = "0001-01"
"""The month under which a static layer keeps its one map. It is on no time axis."""
MAX_SPANS_SHOWN = 6

_MOMENT = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2])(?:-\d\d(?:[T ].*)?)?)?")


def ordinal(month: Month) -> int:
    """Months since January of year 0, so that `ordinal(month) % 12` is 0 in January."""
    return int(month[:4]) * 12 + int(month[5:7]) - 1


def from_ordinal(number: int) -> Month:
    return f"{number // 12:04d}-{number % 12 + 1:02d}"


def shift(month: Month, by: int) -> Month:
    return from_ordinal(ordinal(month) + by)


def month_range(first: Month, last: Month) -> list[Month]:
    """Every month from `first` to `last`, both included."""
    return [from_ordinal(number) for number in range(ordinal(first), ordinal(last) + 1)]


def span(months: Iterable[Month]) -> list[Month]:
    """Every month from the earliest to the latest of `months`."""
    ordered = sorted(set(months) - {ALWAYS})
    return month_range(ordered[0], ordered[-1]) if ordered else []


def this_month() -> Month:
    return f"{datetime.now(UTC):%Y-%m}"


def is_over(month: Month) -> bool:
    return month < this_month()


def is_recent(month: Month) -> bool:
    """Whether a provider may still be delivering its last days."""
    return month >= shift(this_month(), -2)


def consecutive(months: Iterable[Month], joiner: str) -> list[str]:
    """Each unbroken run of months, as its first and last with `joiner` between them."""
    runs = groupby(enumerate(sorted(months)), key=lambda pair: ordinal(pair[1]) - pair[0])
    unbroken = ([month for _, month in run] for _, run in runs)
    return [joiner.join(dict.fromkeys([run[0], run[-1]])) for run in unbroken]


def describe_months(months: Iterable[Month], limit: int | None = MAX_SPANS_SHOWN) -> str:
    """Such as "2017-03 to 2017-08, 2019-01"."""
    spans = ["all months" if own == ALWAYS else own for own in consecutive(months, " to ")]
    shown = spans[:limit]
    return ", ".join(shown) + (f" and {len(spans) - len(shown)} more" if shown != spans else "")


def as_key(key: str, months: Iterable[Month]) -> str:
    """The project file's line that lists these months, such as skip = ["2017-03..2017-08"]."""
    quoted = (f'"{text}"' for text in consecutive(months, ".."))
    return f"{key} = [{', '.join(quoted)}]"


def parse_period(text: str) -> tuple[Month | None, Month | None]:
    """The ends of FIRST..LAST or FIRST/LAST, or of one year or month. None for an open end."""
    ends = [end.strip(". ") for end in text.split("/" if "/" in text else "..")]
    found = [_MOMENT.fullmatch(end) for end in ends]
    is_misspelt = any(end and not match for end, match in zip(ends, found, strict=True))
    if is_misspelt or len(ends) > 2 or not text.strip():
        raise EoFillError(f"{text!r} is no period. Write it as 2017, 2017-03 or 2017-03..2019-12.")
    first, last = (
        match and f"{match[1]}-{match[2] or month}"
        for match, month in ((found[0], "01"), (found[-1], "12"))
    )
    if first and last and first > last:
        raise EoFillError(f"The period {text} ends before it starts. Write the earlier end first.")
    return first, last
