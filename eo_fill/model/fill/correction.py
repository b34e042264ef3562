"""Carries the first guess's residuals into the gaps: from other months, then from other cells."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from eo_fill.core.batches import slices
from eo_fill.core.months import ordinal
from eo_fill.model.data.arrays import arcsinh, to_half, to_single, zeroed
from eo_fill.model.data.autocorrelation import kriging_weights
from eo_fill.model.data.patches import SIDES
from eo_fill.model.fill.first_guess import FirstGuess, months_kept
from eo_fill.model.fill.formula import CalibratedLink
from eo_fill.model.keys import months_in_sight
from eo_fill.model.kriging.local_kriging import Covariance, Kriging

CACHED_CELLS = 16_000


@dataclass(frozen=True)
class Correction:
    """What validation tuned."""

    carries: bool = True
    """Whether the other months' residuals did any good."""
    kriges_other_months: bool = False
    """Where memory is strong, a rough guess at their holes would show in this month's."""
    gains: tuple[float, ...] = (0, 0, -1)
    """On the `adjustments` of `Carried`. A network learns its months by heart a little, so beside
    those months it is distrusted until shown otherwise."""
    kriging: tuple[float, ...] = ()
    """The covariance's parameters, and then each covariate's variance."""
    slopes: tuple[float, ...] = (0, 0, -0.5)
    """On what kriging would miss of each covariate. The first three match the gains."""


class Carried(NamedTuple):
    residual: np.ndarray
    """What the other months' residuals suggest."""
    adjustments: np.ndarray
    """More of that where memory is weak, since leaving months out understates it there; and what
    is new in each response, which may be worth less beside that memory than in a long gap."""
    left: np.ndarray
    """The share of the variance that they leave."""

    def expected(self, tuned: Correction) -> np.ndarray:
        gains = np.array(tuned.gains, np.float32)
        return self.residual + np.tensordot(gains, self.adjustments, 1)


class Corrector:
    def __init__(self, first_guess: FirstGuess) -> None:
        self.first_guess, self.artifact = first_guess, first_guess.artifact
        self.setup, self.output = first_guess.graph.setup, first_guess.output
        self._observed = list(map(ordinal, first_guess.cube.months(first_guess.layer)))
        self._sight = first_guess.calibration.sight
        kept = months_kept(self.setup.size, 2 * self._sight.count + 2)
        self._neighbour = lru_cache(kept)(self.completed)

    @cached_property
    def _unit(self) -> np.ndarray:
        """The same in all seasons, or a lasting anomaly would seem to come and go."""
        return to_single(self.artifact["spread"]).mean(0)

    def in_sight(self, month: int) -> list[int]:
        later = self.setup.method.memory.later_months
        return months_in_sight(self._observed, month, self._sight, later, self.setup.last)

    def completed(
        self, month: int, link: CalibratedLink | None, tuned: Correction
    ) -> np.ndarray | None:
        """A month's residuals, the responses, and how well each residual is known."""
        if np.isnan(residual := self.first_guess.residual(month, link)).all():
            return None
        if tuned.kriges_other_months:
            untuned = self.setup.method.kriging.first_guess
            parameters = tuned.kriging[: len(untuned)] or untuned
            covariance = Covariance(self.artifact["modes"], parameters)
            fewer = self.setup.method.kriging.neighbours // self.setup.method.memory.thinning
            kriging = self._kriging(month, residual, covariance, fewer)
            spread = self.first_guess.spread(month)
            completed, known = kriging.complete(residual / spread) * spread, 1 - kriging.left
        else:
            completed, known = self.setup.inpaint(residual / self._unit)
            completed = completed * self._unit
        responses = self.first_guess.responses(month, link)
        return to_half(np.array([completed, *responses, known], np.float32))

    def _kriging(
        self,
        month: int,
        residual: np.ndarray,
        covariance: Covariance,
        neighbours: int | None = None,
    ) -> Kriging:
        known, survey = np.isfinite(residual), self.first_guess.graph.survey(self.first_guess.layer)
        wanted = survey.fillable(month) & self.output.domain & ~known
        return Kriging(self.setup, covariance, known, wanted, neighbours)

    def carried(self, month: int, tuned: Correction) -> Carried:
        # All from this month's link: what it leaves out is then carried in from the others.
        link = self.first_guess.link(month)
        others = self.in_sight(month) if tuned.carries else []
        found = {other - month: self._neighbour(other, link, tuned) for other in others}
        nearby = {lag: maps for lag, maps in found.items() if maps is not None}
        sums = np.zeros((4, *self.setup.shape), np.float32)
        if not nearby:
            return Carried(sums[0], sums[1:], 1 - sums[0])
        weights, shares = kriging_weights(self.artifact["correlations"], list(nearby))
        by_class, classes = np.stack([weights.T, shares.T]), self.artifact["classes"]
        # In bands of rows, which stay in the processor's cache.
        for rows in slices(len(sums[0]), CACHED_CELLS // self.setup.width):
            by_cell, own = np.tensordot(by_class, to_single(classes[:, rows]), 1), sums[:, rows]
            for weight, share, maps in zip(*by_cell, nearby.values(), strict=True):
                band = to_single(maps[:, rows])
                own[:3] += weight * band[:3]
                own[3] += share * band[3]
        residual, responses, explained = sums[0], sums[1:3], sums[3].clip(0, 0.999)
        relevance = np.sqrt(self.setup.method.memory.news_slope * explained).clip(max=1)
        news = relevance * (self.first_guess.responses(month, link) - responses)
        return Carried(residual, np.stack([residual * (1 - explained), *news]), 1 - explained)

    def covariates(self, month: int, expected: np.ndarray) -> np.ndarray:
        """Fields that are known inside the holes, and that the residual may follow locally.

        An anomaly often is the climatology moved a little in space or season, hence its slopes.
        """
        graph, output, link = self.first_guess.graph, self.output, self.first_guess.link(month)
        spread, usual = self.first_guess.spread(month), output.mean[month % 12]
        before, after = output.mean[[(month - 1) % 12, (month + 1) % 12]]
        beside = {step: self.setup.shifted(usual, *step) for step in SIDES}
        slopes = [beside[1, 0] - beside[-1, 0], beside[0, 1] - beside[0, -1], after - before]
        fields = [expected / spread, *self.first_guess.responses(month, link) / spread]
        fields += [arcsinh(slope / output.scale / spread / 2) for slope in slopes]
        used, blank = link.predictors + link.statics if link else (), np.zeros_like(spread)
        for first in self.first_guess.calibration.links[:1]:
            fields += [
                graph.input(n).anomaly(month) if n in used else blank for n in first.predictors
            ]
            fields += [graph.static(name) if name in used else blank for name in first.statics]
        return zeroed(np.array(fields, np.float32))

    def correct(self, month: int, tuned: Correction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected residual, and the shares of variance left after time and after space."""
        carried = self.carried(month, tuned)
        expected, after_time = carried.expected(tuned), carried.left
        spread = self.first_guess.spread(month)
        residual = self.first_guess.residual(month, self.first_guess.link(month))
        if not tuned.kriging or not (known := np.isfinite(residual)).any():
            return expected, after_time, np.ones_like(after_time)
        covariates = self.covariates(month, expected)
        covariance = Covariance(self.artifact["modes"], tuned.kriging, covariates)
        kriging = self._kriging(month, residual, covariance)
        trend = np.tensordot(np.array(tuned.slopes, np.float32), covariates, 1)
        missed = trend - kriging.complete(np.where(known, trend, np.nan))
        surprise = kriging.complete((residual - expected) / spread) + (1 - kriging.left) * missed
        return expected + surprise * spread, after_time, kriging.left
