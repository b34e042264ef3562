"""Matching a later source of a chain to the earlier ones, on the months that both have."""

from collections.abc import Collection, Iterable

import numpy as np

from eo_fill.archive.ledger import Entry
from eo_fill.core import units
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, ordinal

MIN_OVERLAP, MAX_OVERLAP = 12, 60
EARTHDATA_OVERLAP = 24
"""Fewer, since one month can take gigabytes to fetch."""
_MIN_CORRELATION = 0.5


def check_overlap(months: Collection[Month]) -> None:
    near = {(ordinal(month) + step) % 12 for month in months for step in (-1, 0, 1)}
    if len(months) < MIN_OVERLAP or len(near) < 12:
        raise EoFillError(
            f"its overlap with the earlier sources is {len(months)} month(s), but measuring its "
            f"offset takes {MIN_OVERLAP} that cover every season. Add months to either source, or "
            "set `adjust = false` if they are the same product."
        )


def check_same_quantity(earlier: str | None, later: str | None) -> None:
    if earlier and later and earlier != later:
        raise EoFillError(
            f"it is a different quantity: {later!r}, where the layer is {earlier!r}. "
            "Make it a layer of its own."
        )


def check_joinable(earlier: Entry, later: Entry) -> None:
    check_same_quantity(earlier.standard_name, later.standard_name)
    if earlier.units and later.units and not units.convertible(later.units, earlier.units):
        raise EoFillError(
            f"it is a different quantity: its {later.units} do not convert to the layer's "
            f"{earlier.units}. Make it a layer of its own, or set `units` and `scale`."
        )
    if bool(earlier.units) != bool(later.units):
        undeclared = later if earlier.units else earlier
        raise EoFillError(f"the units of {undeclared.source} are unknown. Set `units` there.")


def measure_offsets(
    pairs: Iterable[tuple[Month, np.ndarray, np.ndarray]], shape: tuple[int, int]
) -> np.ndarray:
    """What to add to the later source, by calendar month and cell, from (month, earlier, later).

    A cell that the two never share in some calendar month takes the months beside it, or failing
    those the whole year. One that they never share at all has no offset, and stays missing.
    """
    total, count = np.zeros((12, *shape)), np.zeros((12, *shape), np.int32)
    moments = np.zeros((3, 3))
    for month, earlier, later in pairs:
        both = ~np.isnan(earlier - later)
        total[ordinal(month) % 12] += np.where(both, earlier - later, 0)
        count[ordinal(month) % 12] += both
        samples = np.array([np.ones(both.sum()), earlier[both], later[both]])
        moments += samples @ samples.T
    _check_correlation(moments)
    offsets = np.full(total.shape, np.nan)
    for reach in (6, 1, 0):
        steps = {step % 12 for step in range(-reach, reach + 1)}
        sums, counts = (sum(np.roll(a, step, axis=0) for step in steps) for a in (total, count))
        np.divide(sums, counts, out=offsets, where=counts > 0)
    return offsets.astype(np.float32)


def _check_correlation(moments: np.ndarray) -> None:
    cells = moments[0, 0]
    if not cells:
        raise EoFillError("it shares no cell with the earlier sources. Make it a layer of its own.")
    means = moments[0, 1:] / cells
    covariance = moments[1:, 1:] / cells - np.outer(means, means)
    varies = (np.diag(covariance) > 1e-12 * means**2).all()
    correlation = covariance[0, 1] / np.sqrt(np.diag(covariance).prod()) if varies else 1
    if correlation < _MIN_CORRELATION:
        raise EoFillError(
            f"it seems a different quantity: where they overlap, its correlation with the earlier "
            f"sources is {correlation:.2f}, below {_MIN_CORRELATION}. Make it a layer of its own."
        )
