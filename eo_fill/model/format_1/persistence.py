"""Format 1 carries residuals three months at most, as broad and as fine patterns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eo_fill.model.data.patches import MonthlyMaps, Setup
from eo_fill.model.format_1.reading import REACH
from eo_fill.model.kriging.local_kriging import Kriging

BROAD_RADIUS = 3


@dataclass(frozen=True)
class Persistence:
    """Residuals k months apart correlate by `share * decay**k`."""

    share: float
    decay: float
    variance: float
    """This scale's part of the residuals' variance."""

    def weights(self, lags: np.ndarray) -> tuple[list[float], list[float]]:
        """For the months at `lags`: their weights, and the variance that each explains."""
        among = self.share * self.decay ** np.abs(lags[:, None] - lags)
        np.fill_diagonal(among, 1)
        towards = self.share * self.decay ** np.abs(lags)
        weights = np.linalg.solve(among, towards)
        return weights.tolist(), (weights * towards * self.variance).tolist()


class PersistenceCorrector:
    """Works on residuals scaled to about unit variance, NaN where unobserved."""

    def __init__(
        self,
        setup: Setup,
        residuals: MonthlyMaps,
        persistence: Sequence[Persistence],
        kriging: Callable[[np.ndarray], Kriging],
    ) -> None:
        """`kriging` solves for a map of the cells that are known."""
        self.setup, self.persistence = setup, persistence
        self._residuals = lru_cache(2 * REACH + 2)(residuals)
        self._neighbour = lru_cache(2 * REACH + 2)(self._completed_scales)
        self._kriging = lru_cache(REACH + 2)(lambda m: kriging(np.isfinite(self._residuals(m))))

    def _completed_scales(self, month: int) -> tuple[tuple[np.ndarray, ...], np.ndarray] | None:
        if np.isnan(field := self._residuals(month)).all():
            return None
        completed = self._kriging(month).complete(field)
        broad = self.setup.blur(completed, BROAD_RADIUS)
        return (broad, completed - broad), 1 - self._kriging(month).left

    def correct(self, month: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected residual, and the shares of variance left after time and after space."""
        kriging = self._kriging(month)
        around = {lag: self._neighbour(month + lag) for lag in range(-REACH, REACH + 1)}
        nearby = {lag: found for lag, found in around.items() if lag and found is not None}
        expected = np.zeros(self.setup.shape, np.float32)
        after_time = np.ones_like(expected)
        for scale, persistence in enumerate(self.persistence if nearby else []):
            weights, shares = persistence.weights(np.array(list(nearby)))
            for weight, share, (maps, known) in zip(weights, shares, nearby.values(), strict=True):
                expected += weight * maps[scale]
                after_time -= share * known
        surprise = kriging.complete(self._residuals(month) - expected)
        return expected + surprise, after_time.clip(0.01, 1), kriging.left
