"""The paper's metrics and the practical ones.

Errors are kept as sums that add up, over any months and cells, and are divided once at the end.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

Z_90 = 1.645
"""Half the width of a normal distribution's 90% interval, in standard deviations."""


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums over scored cells. Anomalies are from the reference climatology."""

    weight: float = 0
    error: float = 0
    squared_error: float = 0
    predicted_squared: float = 0
    observed_squared: float = 0

    def __add__(self, other: ErrorSums) -> ErrorSums:
        return ErrorSums(*np.add(astuple(self), astuple(other)).tolist())

    def __mul__(self, factor: float) -> ErrorSums:
        return ErrorSums(*(factor * own for own in astuple(self)))

    @property
    def mse(self) -> float:
        return self.squared_error / self.weight

    @property
    def rmse(self) -> float:
        return self.mse**0.5

    @property
    def bias(self) -> float:
        return self.error / self.weight

    @property
    def climatology_rmse(self) -> float:
        return (self.observed_squared / self.weight) ** 0.5

    @property
    def relative_mse(self) -> float:
        """Over the climatology's; 1 where that is perfect and there is nothing to improve."""
        return self.squared_error / self.observed_squared if self.observed_squared else 1.0

    @property
    def spread_ratio(self) -> float:
        if not self.observed_squared:
            return 1.0
        return (self.predicted_squared / self.observed_squared) ** 0.5

    @property
    def anomaly_correlation(self) -> float:
        """Uncentred; 0 for a prediction that has no anomalies."""
        product = (self.predicted_squared + self.observed_squared - self.squared_error) / 2
        size = self.predicted_squared**0.5 * self.observed_squared**0.5
        return product / size if size else 0.0


def error_sums(
    predicted: np.ndarray, observed: np.ndarray, climatology: np.ndarray, weights: np.ndarray
) -> ErrorSums:
    """Scores the cells with an observation and a climatology; a NaN predicted there surfaces."""
    scored = np.isfinite(observed) & np.isfinite(climatology)
    weight = np.broadcast_to(weights, scored.shape)[scored].astype(np.float64)
    usual = climatology[scored].astype(np.float64)
    guess, truth = predicted[scored] - usual, observed[scored] - usual
    terms = (np.ones_like(guess), guess - truth, (guess - truth) ** 2, guess**2, truth**2)
    return ErrorSums(*(float(weight @ term) for term in terms))


def total(sums: Iterable[ErrorSums]) -> ErrorSums:
    return sum(sums, ErrorSums())


def rpi(baseline_l2: float, l2: float) -> float:
    """Relative performance improvement over the baseline, in percent."""
    return 0.0 if l2 == baseline_l2 else (baseline_l2 / l2 - 1) * 100


def arpi(improvements: Sequence[float]) -> float:
    """The mean RPI over the output layers."""
    return float(np.mean(improvements))


def area_mean(field: np.ndarray, weights: np.ndarray) -> float | None:
    """Over the valid cells; None where there are none."""
    valid = np.isfinite(field)
    return float(np.average(field[valid], weights=weights[valid])) if valid.any() else None


def temporal_variance(window: Sequence[np.ndarray], weights: np.ndarray) -> float | None:
    """The paper's consistency measure: each cell's variance over a few months, averaged."""
    return area_mean(np.var(np.array(window, np.float64), axis=0), weights)


def trend_per_year(months: Sequence[int], values: Sequence[float]) -> float | None:
    return float(np.polyfit(months, values, 1)[0] * 12) if len(months) >= 3 else None


def skill_interval(
    errors: Sequence[float], reference: Sequence[float], block: int = 6, draws: int = 1000
) -> tuple[float, float, float]:
    """Skill (1 - error / reference) and its 90% interval, from months' summed squared errors.

    Months are resampled in circular blocks, the same for both, since neighbours err alike.
    """
    own, other = np.asarray(errors), np.asarray(reference)
    count = len(own)
    block = max(1, min(block, count // 3))
    starts = np.random.default_rng(0).integers(count, size=(draws, -(-count // block), 1))
    picks = ((starts + np.arange(block)) % count).reshape(draws, -1)[:, :count]

    def skill(error: np.ndarray, base: np.ndarray) -> np.ndarray:
        return np.where(base > 0, 1 - error / np.where(base > 0, base, 1), 0)

    low, high = np.quantile(skill(own[picks].sum(1), other[picks].sum(1)), [0.05, 0.95])
    return float(skill(own.sum(), other.sum())), float(low), float(high)
