"""The formula of a fill, and what calibration stores for it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.manifest import Sight
from eo_fill.model.topology import Node


@dataclass(frozen=True)
class InputLoss:
    """With one input missing: the share of the link's weight to keep, and its variance's growth."""

    share: float
    growth: float
    gain_kept: float = 1
    """The share that is left of its gain over the seasonal regression."""


@dataclass(frozen=True)
class CalibratedLink:
    node: Node
    linear_path: Node
    """The regression that is nearest to it, and stands in for it in cross-validation."""
    predictors: tuple[str, ...]
    statics: tuple[str, ...] = ()
    without: dict[str, InputLoss] = field(default_factory=dict, hash=False)
    error: float = 1
    """On withheld observations, over that of the seasonal regression."""


@dataclass(frozen=True)
class BaseCalibration:
    """What every format of model has."""

    floor: float | None
    ceiling: float | None
    observed_variance: list[float | None]
    quantiles: list[list[float]]

    def bounded(self, values: np.ndarray) -> np.ndarray:
        low = -np.inf if self.floor is None else self.floor
        return values.astype(np.float32).clip(low, np.inf if self.ceiling is None else self.ceiling)


@dataclass(frozen=True)
class Calibration(BaseCalibration):
    links: list[CalibratedLink]
    """Those with any weight: the published one, and regressions for months with other layers."""
    sight: Sight


class Estimate(NamedTuple):
    anomaly: np.ndarray
    values: np.ndarray


def blend(fallback: np.ndarray, candidate: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
    return fallback + weight * (candidate - fallback)


def fill_formula(
    output: OutputLayer,
    month: int,
    calibration: BaseCalibration,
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
