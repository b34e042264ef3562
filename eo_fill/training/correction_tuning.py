"""Tunes the residual correction on observations that the trial models never saw.

Holes cut into a model's own residuals would not do: the regression has spread each month's
residual into the others', so the covariance would know the answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from eo_fill.config.settings import KrigingSettings, Method
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import zeroed
from eo_fill.model.fill.correction import Correction, Corrector
from eo_fill.model.kriging.local_kriging import Covariance, System
from eo_fill.model.kriging.neighbourhoods import Blocks, Neighbourhoods
from eo_fill.model.networks.adam import Adam

BLOCKS_A_BATCH, BATCHES_A_STEP = 4, 3
LEAST_RELEVANCE = 0.005
SAMPLES_A_GAP = 10
"""About as many independent values as a map of errors holds."""


@dataclass(frozen=True)
class Withheld:
    """One month of one fold."""

    corrector: Corrector
    month: int
    observed: np.ndarray
    """NaN but for the cells that were withheld."""
    relevance: float
    """The share of the layer's real gaps that are of its kind."""

    @property
    def errors(self) -> np.ndarray:
        first_guess = self.corrector.first_guess
        scaled = first_guess.output.scaled(self.month, self.observed)
        largest = first_guess.graph.method.kriging.largest_residual * first_guess.spread(self.month)
        return (scaled - first_guess.estimate(self.month).anomaly).clip(-largest, largest)


def first_correction(calibration: Artifact, method: Method) -> Correction:
    lasting = calibration["correlations"][:, 1].mean() if method.corrects_residuals else 0
    return Correction(kriges_other_months=bool(lasting >= method.memory.kriged_from))


def tune_correction(cases: Sequence[Withheld], untuned: Correction, seed: int) -> Correction:
    setup, random = cases[0].corrector.setup, np.random.default_rng(seed)
    has_own = [np.isfinite(one.corrector.first_guess.observed(one.month)).any() for one in cases]
    in_holes = list(compress(cases, has_own))
    # In holes, kriging takes over most of what the other months would tell.
    tuned = _carrying([*compress(cases, np.logical_not(has_own))] or cases, untuned)
    settings = setup.method.kriging
    each = -(-settings.tuning_blocks // (BLOCKS_A_BATCH * max(len(in_holes), 1)))
    batches = [batch for case in in_holes for batch in _batches(case, tuned, each, random)]
    if not batches:
        count = len(cases[0].corrector.covariates(cases[0].month, np.zeros(setup.shape)))
        kriging = (*settings.first_guess, *[settings.covariate_variance] * count)
        return replace(tuned, kriging=kriging, slopes=_first_slopes(count))
    effort = 1 if any(case.relevance for case in in_holes) else settings.spare_effort
    kriging, slopes = _kriging(batches, settings, round(effort * settings.tuning_steps), random)
    return replace(tuned, kriging=kriging, slopes=slopes)


def _first_slopes(count: int) -> tuple[float, ...]:
    return (*Correction().slopes, *[0.0] * count)[:count]


def _carrying(cases: Sequence[Withheld], untuned: Correction) -> Correction:
    """The gains are by least squares, held near the weights that the correlations gave."""
    prior = np.array(untuned.gains, float)
    moments = np.zeros((len(prior) + 1,) * 2)
    removed = 0.0
    for case in cases:
        residual, parts, _ = case.corrector.carried(case.month, untuned)
        # Judged as a user would: by area, in the layer's units, and with its extremes.
        output = case.corrector.output
        needed = case.observed - case.corrector.first_guess.estimate(case.month).values
        added = (residual * output.scale).astype(np.float64)
        gain = np.nansum(output.setup.area * added * (2 * needed - added))
        removed += (case.relevance + LEAST_RELEVANCE) * float(gain)
        errors = case.errors - residual
        scored = np.isfinite(errors)
        columns = np.vstack([parts[:, scored], errors[scored]]).astype(np.float64)
        moments += (columns * case.corrector.output.importance[scored]) @ columns.T
    deviation = cases[0].corrector.setup.method.memory.gain_deviation
    contrast = np.append(prior, -1)
    # The months of one gap lean on the same observations, and so err together.
    places = {(case.corrector, case.month) for case in cases}
    gaps = sum((corrector, month - 1) not in places for corrector, month in places)
    penalty = contrast @ moments @ contrast / (deviation**2 * SAMPLES_A_GAP * gaps) + 1e-12
    among, towards = moments[:-1, :-1] + penalty * np.eye(len(prior)), moments[:-1, -1]
    gains = np.linalg.solve(among, towards + penalty * prior)
    return replace(untuned, carries=removed > 0, gains=tuple(gains.tolist()))


@dataclass(frozen=True)
class _Batch:
    blocks: Blocks
    modes: np.ndarray
    covariates: Tensor
    values: Tensor
    weights: Tensor

    def errors(self, parameters: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """As `Corrector.correct` would make them, and the variance that it would expect."""
        both = torch.stack([self.values, self.covariates @ slopes], 1)
        around, own = both.tensor_split([self.blocks.neighbours], 2)
        system = System(self.blocks, self.modes, self.covariates, parameters)
        estimates, left = system.estimates(around)
        residual, trend = (own - estimates).unbind(1)
        return residual - (1 - left) * trend, left


def _batches(
    case: Withheld, tuned: Correction, count: int, random: np.random.Generator
) -> list[_Batch]:
    corrector, month, errors = case.corrector, case.month, case.errors
    first_guess, setup = corrector.first_guess, corrector.setup
    residual = first_guess.residual(month, first_guess.link(month))
    spread = first_guess.spread(month)
    expected = corrector.carried(month, tuned).expected(tuned)
    known, importance = np.isfinite(residual), corrector.output.importance * spread**2
    if not (importance := importance * np.isfinite(errors)).any():
        return []
    surprise = zeroed((np.where(known, residual, errors) - expected) / spread)
    covariance = Covariance(corrector.artifact["modes"], (), corrector.covariates(month, expected))
    neighbourhoods = Neighbourhoods(setup, known, corrector.output.domain & ~known)
    chance, side = importance.ravel().astype(np.float64), setup.method.kriging.block
    batches = []
    for cells in random.choice(setup.size, (count, BLOCKS_A_BATCH), p=chance / chance.sum()):
        corners = np.stack(np.unravel_index(cells, setup.shape), 1) // side * side
        if len((blocks := neighbourhoods.blocks(corners)).cells):
            weights = (importance.take(blocks.cells) * blocks.usable)[:, blocks.neighbours :]
            # Blocks were drawn by their importance, so each then counts the same.
            weights *= chance.sum() / weights.sum(1, keepdims=True)
            values = torch.from_numpy(surprise.take(blocks.cells) * blocks.usable)
            batches.append(
                _Batch(blocks, *covariance.at(blocks.cells), values, torch.from_numpy(weights))
            )
    return batches


def _kriging(
    batches: Sequence[_Batch], settings: KrigingSettings, steps: int, random: np.random.Generator
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The covariance's parameters, and the slopes."""
    count = batches[0].covariates.shape[-1]
    guess = torch.tensor([*settings.first_guess, *[settings.covariate_variance] * count]).log()
    usual = torch.tensor(_first_slopes(count))
    logs, slopes = guess.clone().requires_grad_(), usual.clone().requires_grad_()
    optimiser = Adam(([logs], 0.25), ([slopes], 0.03), betas=(0.8, 0.95))
    for step in range(steps):
        sums = torch.full((4,), 1e-12)
        for batch in (
            batches[index] for index in random.choice(len(batches), BATCHES_A_STEP).tolist()
        ):
            errors, left = batch.errors(logs.exp(), slopes)
            terms = errors.square(), errors.square() / left, left.log(), torch.ones_like(left)
            sums = sums + (torch.stack(terms) * batch.weights).sum((1, 2))
        # Mostly the squared error, and a little the likelihood, so that the variances are right.
        loss = sums[0].log() + 0.25 * (sums[1].log() + sums[2] / sums[3])
        prior = 1e-4 * (logs - guess).square().sum() + 0.02 * (slopes - usual).square().sum()
        optimiser.step(loss + prior, min(1, 2 - 2 * step / steps))
    return tuple(logs.detach().exp().tolist()), tuple(slopes.tolist())
