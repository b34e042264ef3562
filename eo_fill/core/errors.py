"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class EoFillError(Exception):
    """A failure whose message names the file or key, the cause and the next step."""


class TransientError(EoFillError):
    """A failure that the same work may not meet a little later."""


@contextmanager
def reading_stored(place: object, otherwise: str) -> Iterator[None]:
    """Around the reading of something that eo-fill wrote itself."""
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise EoFillError(f"{place} is missing or damaged. Restore it, or {otherwise}.") from error


def check_format(found: int, newest: int, place: object) -> int:
    if found > newest:
        raise EoFillError(
            f"{place} has format {found}, and this eo-fill reads up to {newest}. Upgrade eo-fill."
        )
    return found
