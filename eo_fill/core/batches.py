"""Cutting long work into batches."""

from collections.abc import Iterator


def slices(length: int, most: int) -> Iterator[slice]:
    """Cuts `length` places into runs of `most`, or of one if that is less."""
    step = max(most, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
