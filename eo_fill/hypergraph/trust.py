"""How far a link is trusted, region by region, over the climatology that it would replace."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from eo_fill.hypergraph.layers import OutputLayer
from eo_fill.hypergraph.normals import ratio

HELD_OUT_WEIGHT = 2
REGIONS_ACROSS = 12
# Tuning the regression's penalties flatters its out-of-block error by a few percent, so a gain
# below this counts only if the held-out months show one too.
CONVINCING_GAIN = 0.1


@dataclass(frozen=True)
class Trial:
    """One month's scaled observations, and predictions that were made without them."""

    month: int
    observed: np.ndarray
    climatology: np.ndarray
    seasonal: np.ndarray
    link: np.ndarray

    def usual(self, trust: np.ndarray) -> np.ndarray:
        return blend(self.climatology, self.seasonal, trust)


def blend(fallback: np.ndarray, bolder: np.ndarray, trust: np.ndarray | float) -> np.ndarray:
    return fallback + trust * (bolder - fallback)


class Evidence:
    """Per cell, the sums that regress what was needed on what a bolder prediction added."""

    def __init__(
        self, output: OutputLayer, cases: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
    ) -> None:
        self.sums = np.zeros((3, *output.layout.shape))
        for observed, fallback, bolder in cases:
            needed, added = observed - fallback, bolder - fallback
            weights = output.importance * np.isfinite(needed + added)
            self.sums += weights * np.nan_to_num([added * needed, added**2, needed**2])

    @property
    def gain(self) -> float:
        """The share of the fallback's squared error that the bolder prediction removes."""
        agreement, boldness, need = self.sums.sum((1, 2))
        return float((2 * agreement - boldness) / need) if need else 0.0

    @property
    def best_share(self) -> float:
        agreement, boldness, _ = self.sums.sum((1, 2))
        return float(agreement / boldness) if boldness else 1.0


def regional_trust(output: OutputLayer, crossed: Evidence, held_out: Evidence) -> np.ndarray:
    """1 where the bolder prediction holds up, falling to 0 where it does no good."""
    layout = output.layout
    if held_out.gain <= 0 and crossed.gain < CONVINCING_GAIN:
        return np.zeros(layout.shape, np.float32)
    sums = (crossed.sums + HELD_OUT_WEIGHT * held_out.sums)[:2]
    agreement, boldness = layout.blur(sums, max(min(layout.shape) / REGIONS_ACROSS, 2))
    overall = ratio(sums[0].sum(), sums[1].sum(), 0)
    share = 0.75 * ratio(agreement, boldness, overall) + 0.25 * overall
    # At a best share of one half, the bolder prediction only ties with the fallback.
    return ((share - 0.3) / 0.4).clip(0, 1).astype(np.float32)
