"""Shrinkage: a prediction's weight, region by region, against the plainer one behind it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from eo_fill.config.settings import ShrinkageSettings
from eo_fill.model.data.arrays import zeroed
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill.formula import blend


@dataclass(frozen=True)
class Trial:
    """One month's scaled observations, and predictions that were made without them."""

    month: int
    observed: np.ndarray
    climatology: np.ndarray
    seasonal: np.ndarray
    link: np.ndarray

    def usual(self, seasonal_weight: np.ndarray) -> np.ndarray:
        return blend(self.climatology, self.seasonal, seasonal_weight)

    def fill(self, seasonal_weight: np.ndarray, link_weight: np.ndarray | float) -> np.ndarray:
        return blend(self.usual(seasonal_weight), self.link, link_weight)


class GainSums:
    """Per cell, the sums that regress what was needed on what a bolder prediction added."""

    def __init__(
        self, importance: np.ndarray, cases: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
    ) -> None:
        self.sums = np.zeros((3, *importance.shape))
        self._monthly_gains: list[float] = []
        for observed, fallback, candidate in cases:
            needed, added = observed - fallback, candidate - fallback
            weights = importance * np.isfinite(needed + added)
            terms = [zeroed(weights * term) for term in (added * needed, added**2, needed**2)]
            for total, term in zip(self.sums, terms, strict=True):
                total += term
            self._monthly_gains.append(float(2 * terms[0].sum() - terms[1].sum()))

    @property
    def significance(self) -> float:
        """The mean monthly gain, in standard errors."""
        gains = np.array(self._monthly_gains)
        return float(gains.mean() / gains.std() * (len(gains) - 1) ** 0.5) if gains.std() else 0.0

    @property
    def gain(self) -> float:
        """The share of the fallback's squared error that the bolder prediction removes."""
        agreement, boldness, need = self.sums.reshape(3, -1).sum(1)
        return float((2 * agreement - boldness) / need) if need else 0.0

    @property
    def best_share(self) -> float:
        agreement, boldness, _ = self.sums.reshape(3, -1).sum(1)
        return float(agreement / boldness) if boldness else 1.0


def seasonal_weight(
    output: OutputLayer, cross_validated: GainSums, held_out: GainSums, settings: ShrinkageSettings
) -> np.ndarray:
    """The seasonal regression against the climatology."""
    shown = held_out.gain > 0 or cross_validated.gain >= settings.cross_validated_gain
    return shown * _regional_weight(output, cross_validated, held_out, settings)


def link_weight(
    output: OutputLayer, cross_validated: GainSums, held_out: GainSums, settings: ShrinkageSettings
) -> np.ndarray:
    """The link against the blend of those two.

    Only held-out months can show that there is skill at all. On a short record, tuning so many
    penalties gives even pure noise a large gain out of block.
    """
    evidence = max(
        held_out.significance / settings.significance, held_out.gain / settings.plain_gain
    )
    return float(np.clip(3 * evidence - 2, 0, 1)) * _regional_weight(
        output, cross_validated, held_out, settings
    )


def _regional_weight(
    output: OutputLayer, cross_validated: GainSums, held_out: GainSums, settings: ShrinkageSettings
) -> np.ndarray:
    """1 where the bolder prediction holds up, falling to 0 where it does no good."""
    setup = output.setup
    sums = (cross_validated.sums + settings.held_out_weight * held_out.sums)[:2]
    agreement, boldness = setup.blur(sums, max(min(setup.shape) / settings.regions_across, 2))
    overall = ratio(sums[0].sum(), sums[1].sum(), 0)
    share = 0.75 * ratio(agreement, boldness, overall) + 0.25 * overall
    # At a best share of one half, the bolder prediction only ties with the fallback.
    return ((share - 0.3) / 0.4).clip(0, 1).astype(np.float32)
