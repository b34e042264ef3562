"""Smooth Gaussian noise, of which any part can be made without the rest.

Each field has an independent value at every knot of a lattice, and quadratic B-splines between
them. A knot's value follows from its place alone, and all arithmetic is cell by cell. So a cell has
the same value, to the last bit, in whatever selection it is drawn.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eo_fill.model.manifest import Spacing

_POOL = 2**19
_MOST_COLUMNS = 2**17


@dataclass(frozen=True)
class Spline:
    """How the places along one axis are made from knots."""

    knots: np.ndarray
    taps: np.ndarray
    """(tap, place): indices into `knots`."""
    weights: np.ndarray | None = None
    """(tap, place). Their squares add up to 1, which keeps the variance."""

    @classmethod
    def of(cls, places: np.ndarray, spacing: Spacing, period: int | None = None) -> Spline:
        """`period` is the axis's length, if its ends meet."""
        if spacing == 0:
            return cls(places, np.empty((0, 0), int))
        if spacing is None:
            return cls(np.zeros(1, int), np.zeros((1, len(places)), int))
        count = max(round(period / spacing), 3) if period else None
        step = period / count if period and count else spacing
        first, part = np.divmod((places + 0.25) / step, 1)
        knots = first.astype(int) + np.arange(3)[:, None]
        knots, taps = np.unique(knots % count if count else knots, return_inverse=True)
        weights = np.array([(1 - part) ** 2, 1 + 2 * part * (1 - part), part**2])
        return cls(knots, taps, (weights / np.sqrt((weights**2).sum(0))).astype(np.float32))

    def expand(self, field: np.ndarray, axis: int) -> np.ndarray:
        """From knots to places, along an axis that is counted from the last."""
        if self.weights is None:
            return field.take(self.taps[0], axis) if self.taps.size else field
        parts = (field.take(tap, axis) for tap in self.taps)
        weights = self.weights.reshape(3, -1, *[1] * (-1 - axis))
        total, *others = (np.multiply(p, w, out=p) for p, w in zip(parts, weights, strict=True))
        for other in others:
            total += other
        return total


def correlation(lags: np.ndarray, spacing: Spacing) -> np.ndarray:
    """Between places this far apart, on average: a quintic B-spline."""
    if not spacing:
        return np.ones(lags.shape) if spacing is None else (lags == 0).astype(float)
    distance = np.abs(lags) / spacing
    return np.sum([c * (3 - k - distance).clip(0) ** 5 for k, c in enumerate((1, -6, 15))], 0) / 66


def at_knots(
    key: int, members: np.ndarray, months: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """(member, month, row, column). Each row is a stretch of one pool of normal values."""
    state = np.array([key], np.uint64)
    for axis in (members, months, rows):
        state = _scrambled(state[..., None] + _scrambled(axis.astype(np.uint64)))
    first, span = columns.min(), np.ptp(columns) + 1
    starts = (state[0] % np.uint64(_POOL)).astype(int) + first
    stretches = sliding_window_view(_pool(), span)[starts]
    is_whole = np.array_equal(columns, np.arange(first, first + span))
    return stretches if is_whole else stretches.take(columns - first, -1)


@cache
def _pool() -> np.ndarray:
    """Not from NumPy's generators, whose streams may change from one release to the next."""
    from scipy.special import ndtri  # slow to import, and most readers draw no members

    bits = _scrambled(np.arange(_POOL + _MOST_COLUMNS, dtype=np.uint64)) >> np.uint64(12)
    return ndtri((bits + 0.5) / 2**52).astype(np.float32)


def _scrambled(state: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)
