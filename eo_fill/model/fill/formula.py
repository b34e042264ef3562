"""The formula of a fill, and what calibration stores for it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.kriging.correction import Persistence
from eo_fill.model.topology import Node


@dataclass(frozen=True)
class InputLoss:
    """With one input missing: the share of the link's weight to keep, and its variance's growth."""

    share: float
    growth: float


@dataclass(frozen=True)
class Calibration:
    node: Node
    """The published predictor."""
    predictors: tuple[str, ...]
    floor: float | None
    ceiling: float | None
    without: dict[str, InputLoss]
    observed_variance: list[float | None]
    quantiles: list[list[float]]
    persistence: list[Persistence] = field(default_factory=list)
    kriging: list[float] | None = None
    hole_width: float = 1

    def bounded(self, values: np.ndarray) -> np.ndarray:
        low = -np.inf if self.floor is None else self.floor
        return values.astype(np.float32).clip(low, np.inf if self.ceiling is None else self.ceiling)


class Estimate(NamedTuple):
    anomaly: np.ndarray
    values: np.ndarray


def blend(fallback: np.ndarray, candidate: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
    return fallback + weight * (candidate - fallback)


def fill_formula(
    output: OutputLayer,
    month: int,
    calibration: Calibration,
    predictions: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    correction: np.ndarray | float = 0,
) -> Estimate:
    """Shrink the link towards the seasonal regression, and that towards the climatology.

    `predictions` are those two's scaled anomalies, and `weights` their shrinkage factors.
    `correction` is the kriged residual times its spread.
    """
    (seasonal, link), (seasonal_weight, link_weight) = predictions, weights
    anomaly = blend(seasonal_weight * seasonal, link, link_weight) + correction
    return Estimate(anomaly, calibration.bounded(output.mean[month % 12] + output.scale * anomaly))
