"""How alike a series is from month to month, and the weights that follow for filling it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.optimize import nnls

from eo_fill.core.batches import slices
from eo_fill.model.data.arrays import to_single, zeroed
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.patches import MonthlyMaps

MONTHS_SAMPLED, CELLS_SAMPLED = 60, 20_000
LEAST_NOISE = 1e-3
_CACHED_VALUES = 100_000


def _kernels(lags: np.ndarray) -> np.ndarray:
    """(lag, kernel): noise, memories that fade roughly or smoothly, and a changing season."""
    rough = [decay**lags for decay in (0.3, 0.55, 0.75, 0.88, 0.96)]
    smooth = [(1 + lags / length) * np.exp(-lags / length) for length in (3, 8)]
    return np.stack([lags == 0, *rough, *smooth, 0.985**lags * np.cos(np.pi * lags / 6)], 1)


def lagged_sums(maps: np.ndarray, months: Sequence[int], longest: int) -> np.ndarray:
    """(2, lag, ...): for each cell of (month, ...), sums of products and of their mean squares."""
    series, sums = maps.reshape(len(maps), -1), np.zeros((2, longest + 1, maps[0].size), np.float32)
    places = np.array(months) - min(months)
    for own in slices(series.shape[1], _CACHED_VALUES // (places.max() + 1)):
        calendar = np.full((places.max() + 1, len(series[0, own])), np.nan, np.float32)
        calendar[places] = to_single(series[:, own])
        values, seen = zeroed(calendar), np.isfinite(calendar).astype(np.float32)
        halves = values**2 / 2
        for lag in range(min(longest, places.max()) + 1):
            now, then = np.s_[lag:], np.s_[: len(calendar) - lag]
            sums[0, lag, own] = _summed(values[now], values[then])
            sums[1, lag, own] = _summed(halves[now], seen[then]) + _summed(halves[then], seen[now])
    return sums.reshape(2, longest + 1, *maps.shape[1:])


_summed = partial(np.einsum, "mc,mc->c")


def fit_correlations(sums: np.ndarray, longest: int) -> np.ndarray:
    """By lag, the mixture of kernels nearest to (2, lag) sums. Measured ones need not be valid."""
    lags = np.arange(sums.shape[1])
    weights = (sums[1] > 0) / (1 + lags) ** 0.75
    weights[0] = 10
    measured = np.where(lags == 0, 1, ratio(sums[0], sums[1], 0))
    shares, _ = nnls(_kernels(lags) * weights[:, None], measured * weights)
    shares[0] += LEAST_NOISE + (not sums[1, 1:].any()) / LEAST_NOISE
    return _kernels(np.arange(longest + 1)) @ shares / shares.sum()


def layer_correlations(maps: MonthlyMaps, months: Sequence[int], longest: int) -> tuple[float, ...]:
    """From a sample of the cells, in the latest months."""
    latest, cells = months[-MONTHS_SAMPLED:], np.flatnonzero(np.ones_like(maps(months[-1])))
    cells = cells[:: len(cells) // CELLS_SAMPLED + 1]
    series = to_single(np.stack([maps(month).take(cells) for month in latest]))
    return tuple(fit_correlations(lagged_sums(series, latest, longest).sum(-1), longest).tolist())


def kriging_weights(correlations: np.ndarray, lags: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """From (class, lag) correlations: weights for the months at `lags`, and what each explains."""
    apart = np.array(lags, int)
    towards = correlations[:, np.abs(apart)]
    among = correlations[:, np.abs(apart[:, None] - apart)]
    weights = np.linalg.solve(among, towards[..., None])[..., 0]
    return weights.astype(np.float32), (weights * towards).astype(np.float32)
