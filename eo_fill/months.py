"""Calendar months, written YYYY-MM so that they sort as text."""

from collections.abc import Iterable

Month = str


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
    ordered = sorted(months)
    return month_range(ordered[0], ordered[-1]) if ordered else []
