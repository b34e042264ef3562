"""The 90% interval: its size by place and season, and its shape by nearness to a bound."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from eo_fill.core.metrics import Z_90
from eo_fill.model.data.climatology import SeasonalSums, seasonal_factor, typical_size
from eo_fill.model.data.patches import Setup

COVERAGE = 0.9


@dataclass(frozen=True)
class GapWidths:
    """The interval is widened by `factor * age**growth`, at `age` months from an observation."""

    longest: int
    """The greatest age that was validated."""
    factor: float
    growth: float
    in_holes: float = 1

    def of(self, age: np.ndarray, after_time: np.ndarray, after_space: np.ndarray) -> np.ndarray:
        """The error's size in spreads, given the shares of variance that kriging left."""
        by_age = self.factor * age.astype(np.float32) ** self.growth
        # Near the rim of a hole its own calibration applies; deep inside, that of a whole month.
        calibrated = by_age**after_space * self.in_holes ** (1 - after_space)
        return np.sqrt(after_space * after_time**after_space) * calibrated


def measure_spread(setup: Setup, errors: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """(12, lat, lon): a standard deviation, from absolute errors so that outliers count less."""
    sums = SeasonalSums(setup.shape)
    for month, error in errors:
        sums.add(month, np.abs(error))
    yearly = typical_size(setup, sums.total.sum(0), sums.count.sum(0))
    spread = seasonal_factor(setup, sums.total, sums.count)
    spread *= np.sqrt(np.pi / 2) * yearly
    return spread.clip(setup.method.intervals.smallest_spread, out=spread)


def headroom_class(
    fill: np.ndarray, spread: np.ndarray, floor: float | None, setup: Setup
) -> np.ndarray:
    edges = setup.method.intervals.headroom_edges
    if floor is None:
        return np.full(fill.shape, len(edges))
    return np.count_nonzero([fill - floor >= edge * spread for edge in edges], axis=0)


def measure_quantiles(errors: np.ndarray, classes: np.ndarray, setup: Setup) -> list[list[float]]:
    """For each class, how far below and above the fill the interval ends, in spreads."""
    quantiles, settings = [], setup.method.intervals
    for number in range(len(settings.headroom_edges) + 1):
        own = errors[classes == number]
        sample = own if len(own) >= settings.fewest_in_class else errors
        ends: Sequence[float] = [-Z_90, Z_90]
        if len(sample):
            ends = np.quantile(sample, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]).tolist()
        quantiles.append([max(-ends[0], 0.1), max(ends[1], 0.1)])
    return quantiles


def covering_size(errors: np.ndarray) -> float:
    """The half-width that would hold 90% of these errors."""
    return max(float(np.quantile(np.abs(errors), COVERAGE)), 1e-3)
