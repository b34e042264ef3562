"""A ridge regression for every cell: the linear path of a link, and a candidate of its own.

Climatology, trend, drift, nearby inputs and whole-field patterns are fitted together. Each group
of terms has one penalty for the whole layer, learned by leaving out blocks of months.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from eo_fill.hypergraph.layers import InputLayer, OutputLayer
from eo_fill.hypergraph.parts import Part, to_half
from eo_fill.hypergraph.patches import Patch
from eo_fill.hypergraph.regressors import CYCLE_TERMS, Term, joint_rotation, terms

BLOCK = 6
MOST_TERMS = 128
TUNING_CELLS = 1024
TUNING_BATCH = 48
TUNING_STEPS = 30
LARGEST_PRIOR = 100.0
CHUNK_CELLS = 512
SURE_OF_SEASONS = 120


class Regression:
    def __init__(self, part: Part, output: OutputLayer, inputs: Mapping[str, InputLayer]) -> None:
        self.part, self.output, self.inputs = part, output, inputs

    def terms(self, patch: Patch) -> list[Term]:
        output = self.output
        return terms(output.layout, self.inputs, self.part["rotation"], output.months, patch)

    def season_gain(self, patch: Patch) -> Tensor:
        """Responses are larger in the seasons in which a cell varies more.

        A short record measures that poorly, and so follows it only in part.
        """
        power = min(len(self.output.months) / SURE_OF_SEASONS, 1)
        return patch.by_season(self.output.part["season_scale"]) ** power

    def design(self, patch: Patch, kept: Sequence[int]) -> Tensor:
        """(cell, month, term), for a patch that is one row of cells."""
        found = self.terms(patch)
        columns = torch.stack([found[index].values().expand(patch.shape) for index in kept])
        columns[CYCLE_TERMS:] *= self.season_gain(patch)
        return columns[:, :, 0].permute(2, 1, 0).contiguous()

    def predict(self, patch: Patch) -> Tensor:
        found = self.terms(patch)
        cycle, response = torch.zeros(patch.shape), torch.zeros(patch.shape)
        for index, slopes in zip(self.part["kept"], self.part["coefficients"], strict=True):
            total = cycle if index < CYCLE_TERMS else response
            total.addcmul_(found[index].values(), patch.take(slopes))
        return cycle + response * self.season_gain(patch) - self.reference(patch)

    def reference(self, patch: Patch) -> Tensor:
        return patch.by_season(self.output.cycle)


class Solution:
    """Ridge fits with a unit penalty for a batch of cells. Unobserved months are rows of zeros."""

    def __init__(self, design: Tensor, target: Tensor) -> None:
        gram = design.mT @ design + torch.eye(design.shape[-1])
        self._factor = torch.linalg.cholesky(gram)
        self._whitened = torch.linalg.solve_triangular(self._factor, design.mT, upper=False)
        self._projection = self._whitened @ target[..., None]
        self.residual = target - (self._whitened.mT @ self._projection)[..., 0]

    def coefficients(self) -> Tensor:
        return torch.linalg.solve_triangular(self._factor.mT, self._projection, upper=True)[..., 0]

    def left_out(self, block: int) -> Tensor:
        """Each month's residual, had its block of months been left out of the fit."""
        cells, count = self.residual.shape
        padding = (0, -count % block)
        whitened = torch.nn.functional.pad(self._whitened, padding).mT
        rows = whitened.reshape(cells, -1, block, whitened.shape[-1])
        residual = torch.nn.functional.pad(self.residual, padding).reshape(cells, -1, block, 1)
        # The excess over the identity keeps rounding from making a sparse cell's system singular.
        unexplained = (1 + 1e-4) * torch.eye(block) - rows @ rows.mT
        return torch.linalg.solve(unexplained, residual).reshape(cells, -1)[:, :count]


def fit_regression(
    part: Part, output: OutputLayer, inputs: Mapping[str, InputLayer], seed: int
) -> None:
    layout = output.layout
    part.save(rotation=joint_rotation(inputs, layout.months))
    regression = Regression(part, output, inputs)
    kept, spreads = _tune(regression, np.random.default_rng(seed))
    part.save(kept=np.array(kept))
    coefficients = part.allocate("coefficients", (len(kept), layout.size))
    # For labelled cells the cached prediction is out of block, so that what builds on it meets
    # the same errors in training as in a real gap.
    crossed = part.allocate_cube("cache_prediction", layout.months, layout.shape)
    optimism = part.allocate_cube("cache_optimism", output.months, layout.shape)
    labelled = torch.tensor(output.months) - layout.first
    domain = np.flatnonzero(output.domain)
    for start in range(0, len(domain), CHUNK_CELLS):
        cells = domain[start : start + CHUNK_CELLS]
        patch = Patch(np.array(layout.months), cells[None, None])
        design = regression.design(patch, kept)
        target, observed = _target(regression, cells)
        solution = Solution(design[:, labelled] * observed[..., None] * spreads, target)
        slopes = solution.coefficients() * spreads
        prediction = (design @ slopes[..., None])[..., 0] - regression.reference(patch)[:, 0].T
        prediction[:, labelled] += solution.residual - solution.left_out(BLOCK)
        coefficients[:, cells] = to_half(slopes.T.numpy())
        crossed.reshape(len(crossed), -1)[:, cells] = to_half(prediction.T.numpy())
        flattered = solution.left_out(1) - solution.residual
        optimism.reshape(len(optimism), -1)[:, cells] = to_half(flattered.T.numpy())


def _target(regression: Regression, cells: np.ndarray) -> tuple[Tensor, Tensor]:
    """(cell, month) labels with their seasonal cycle, 0 where unobserved, and where observed."""
    patch = Patch(np.array(regression.output.months), cells[None, None])
    values = (patch.read(regression.output.labels) + regression.reference(patch))[:, 0].T
    return values.nan_to_num(), values.isfinite()


def _tune(regression: Regression, random: np.random.Generator) -> tuple[list[int], Tensor]:
    """The terms worth keeping, and the prior standard deviation of each one's coefficient."""
    output = regression.output
    chance = output.importance.ravel().astype(np.float64)
    cells = random.choice(len(chance), TUNING_CELLS, p=chance / chance.sum())
    patch = Patch(np.array(output.months), cells[None, None])
    found = regression.terms(patch)
    target, observed = _target(regression, cells)
    design = regression.design(patch, range(len(found))) * observed[..., None]

    priors = {term.group: term.prior for term in found}
    group = torch.tensor([list(priors).index(term.group) for term in found])
    guess = torch.tensor(list(priors.values())).log()
    log_prior = guess.clone().requires_grad_()

    def spreads(logs: Tensor) -> Tensor:
        return logs.exp().clamp(max=LARGEST_PRIOR).sqrt()[group]

    optimiser = torch.optim.Adam([log_prior], 0.25, betas=(0.7, 0.95))
    visited = []
    for _ in range(TUNING_STEPS):
        batch = torch.from_numpy(random.choice(TUNING_CELLS, TUNING_BATCH, replace=False))
        error = Solution(design[batch] * spreads(log_prior), target[batch]).left_out(BLOCK)
        # A short record cannot tell the groups apart well, so it stays nearer the first guess.
        restraint = 0.05 / len(output.months) * (log_prior - guess).square().sum()
        optimiser.zero_grad()
        (error.square().mean().add(1e-9).log() + restraint).backward()
        optimiser.step()
        visited.append(log_prior.detach().clone())

    # The mean of the later steps is steadier than the last one.
    learned = spreads(torch.stack(visited[TUNING_STEPS // 2 :]).mean(0))
    influence = learned**2 * design.square().mean((0, 1))
    influence[:CYCLE_TERMS] = torch.inf
    kept = sorted(influence.argsort(descending=True, stable=True)[:MOST_TERMS].tolist())
    return kept, learned[kept]
