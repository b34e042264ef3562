"""Carries a link's residuals from observed cells into the gaps beside them, in space and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eo_fill.model.data.arrays import zeroed
from eo_fill.model.data.patches import MonthlyMaps, Setup
from eo_fill.model.kriging.local_kriging import Covariance, Kriging


@dataclass(frozen=True)
class Persistence:
    """Residuals k months apart correlate by `share * decay**k`."""

    share: float
    decay: float
    variance: float
    """This scale's part of the residuals' variance."""

    def weights(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the months at `lags`: their weights, and the variance that each explains."""
        among = self.share * self.decay ** np.abs(lags[:, None] - lags)
        np.fill_diagonal(among, 1)
        towards = self.share * self.decay ** np.abs(lags)
        weights = np.linalg.solve(among, towards)
        return weights, weights * towards * self.variance


def split_scales(setup: Setup, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Broad and fine patterns, which last for different times."""
    broad = setup.blur(field, setup.method.kriging.broad_radius)
    return broad, field - broad


def fit_persistence(
    setup: Setup, months: Sequence[int], maps: np.ndarray, importance: np.ndarray
) -> list[Persistence]:
    products, norms = np.zeros((2, 3)), np.full((2, 3), 1e-12)
    recent: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for month, field in zip(months, maps, strict=True):
        recent = {other: held for other, held in recent.items() if other >= month - 2}
        now = np.stack(split_scales(setup, zeroed(field)))
        recent[month] = now, np.isfinite(field)
        for other, (before, seen) in recent.items():
            weights = importance * (seen & np.isfinite(field))
            products[:, month - other] += (weights * now * before).sum((1, 2))
            norms[:, month - other] += (weights * (now**2 + before**2) / 2).sum((1, 2))
    fitted = []
    for (_, first, second), variance in zip(products / norms, norms[:, 0], strict=True):
        decay = float(np.clip(second / max(first, 1e-3), max(first, 0.2), max(first, 0.9)))
        share = float(np.clip(first / decay, 0, 0.99))
        fitted.append(Persistence(share, decay, float(variance / norms[:, 0].sum())))
    return fitted


class Corrector:
    """Works on residuals scaled to about unit variance, NaN where unobserved."""

    def __init__(
        self,
        setup: Setup,
        domain: np.ndarray,
        residuals: MonthlyMaps,
        persistence: Sequence[Persistence],
        covariance: Covariance | None,
    ) -> None:
        self.setup, self.domain = setup, domain
        self.persistence, self.covariance = persistence, covariance
        self.reach = setup.method.kriging.reach
        self.residuals = lru_cache(2 * self.reach + 2)(residuals)
        self._neighbour = lru_cache(2 * self.reach + 2)(self._completed_scales)
        # Months are filled in order, so weights are solved once and kept until their own month.
        self._month = 0
        self._krigings: dict[int, Kriging] = {}

    def _solve(self, month: int) -> Kriging:
        missing = np.isnan(self.residuals(month))
        return Kriging(self.setup, self.covariance, ~missing, self.domain & missing)

    def _completed_scales(self, month: int) -> tuple[tuple[np.ndarray, ...], np.ndarray] | None:
        field = self.residuals(month)
        if np.isnan(field).all():
            return None
        kriging = self._krigings.get(month) or self._solve(month)
        if month >= self._month:
            self._krigings[month] = kriging
        return split_scales(self.setup, kriging.complete(field)), 1 - kriging.left

    def correct(self, month: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected residual, and the shares of variance left after time and after space."""
        self._month = month
        self._krigings = {
            m: own for m, own in self._krigings.items() if 0 <= m - month <= self.reach
        }
        around = {lag: self._neighbour(month + lag) for lag in range(-self.reach, self.reach + 1)}
        nearby = {lag: found for lag, found in around.items() if lag and found is not None}
        expected = np.zeros(self.setup.shape, np.float32)
        after_time = np.ones_like(expected)
        for scale, persistence in enumerate(self.persistence if nearby else []):
            weights, explained = persistence.weights(np.array(list(nearby)))
            for weight, share, (scales, known) in zip(
                weights.tolist(), explained.tolist(), nearby.values(), strict=True
            ):
                expected += weight * scales[scale]
                after_time -= share * known
        kriging = self._krigings.pop(month, None) or self._solve(month)
        surprise = kriging.complete(self.residuals(month) - expected)
        return expected + surprise, after_time.clip(0.01, 1), kriging.left
