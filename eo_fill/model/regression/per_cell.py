"""A ridge regression for every cell: the linear path of a link, and a candidate of its own.

Climatology, trend, drift, nearby inputs and whole-field patterns are fitted together. Each group
of terms has one penalty for the whole layer, learned by leaving out blocks of months.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import blur, finite, to_half
from eo_fill.model.data.patches import Patch
from eo_fill.model.data.scaled_layers import InputLayer, OutputLayer
from eo_fill.model.regression.ridge import fit_in_groups
from eo_fill.model.regression.terms import (
    CYCLE_TERMS,
    Term,
    joint_rotation,
    local_terms,
    local_values,
    shared_terms,
)

BLOCK = 6
MOST_TERMS = 128
TUNING_CELLS = 1024
TUNING_BATCH = 48
TUNING_STEPS = 30
LARGEST_PRIOR = 100.0
CHUNK_VALUES = 8_000_000
SURE_OF_SEASONS = 120


class Regression:
    def __init__(
        self, artifact: Artifact, output: OutputLayer, inputs: Mapping[str, InputLayer]
    ) -> None:
        self.artifact, self.output, self.inputs = artifact, output, inputs
        self._shared = lru_cache(1)(
            lambda *months: shared_terms(
                inputs, artifact["rotation"], output.months, np.array(months)
            )
        )

    def terms(self) -> list[Term]:
        return self._shared(*self.output.months)[0] + local_terms(self.inputs)

    def values(self, patch: Patch, kept: Sequence[int]) -> tuple[Tensor, Iterator[Tensor]]:
        """Of the kept terms: the shared ones as (term, month), and a map for each local one."""
        _, shared = self._shared(*patch.months.tolist())
        local = [index - len(shared) for index in kept if index >= len(shared)]
        maps = local_values(self.output.setup, self.inputs.values(), patch, local)
        return shared[[index for index in kept if index < len(shared)]], maps

    def season_gain(self, patch: Patch) -> Tensor:
        """Responses are larger in the seasons in which a cell varies more.

        A short record measures that poorly, and so follows it only in part.
        """
        power = min(len(self.output.months) / SURE_OF_SEASONS, 1)
        return patch.by_season(self.output.artifact["season_scale"]) ** power

    def design(self, patch: Patch, kept: Sequence[int]) -> Tensor:
        """(cell, term, month), for a patch that is one row of cells."""
        shared, local = self.values(patch, kept)
        gain = self.season_gain(patch)[:, 0].T.contiguous()
        design = torch.empty(len(gain), len(kept), len(patch.months))
        design[:, :CYCLE_TERMS] = shared[:CYCLE_TERMS]
        torch.mul(shared[CYCLE_TERMS:], gain[:, None], out=design[:, CYCLE_TERMS : len(shared)])
        for index, values in enumerate(local, start=len(shared)):
            np.multiply(values[:, 0].T.numpy(), gain.numpy(), out=design[:, index].numpy())
        return design

    def predict(self, patch: Patch) -> Tensor:
        if patch.halo:
            return patch.with_halo(self.predict(self.output.setup.whole(patch.months.tolist())))
        shared, local = self.values(patch, self.artifact["kept"].tolist())
        terms = zip(
            chain(shared[..., None, None], local), self.artifact["coefficients"], strict=True
        )
        cycle, response = torch.zeros(patch.shape), torch.zeros(patch.shape)
        for index, (values, slopes) in enumerate(terms):
            total = cycle if index < CYCLE_TERMS else response
            total.addcmul_(values, patch.take(slopes))
        return cycle + response * self.season_gain(patch) - self.reference(patch)

    def reference(self, patch: Patch) -> Tensor:
        return patch.by_season(self.output.cycle)


def fit_regression(
    artifact: Artifact, output: OutputLayer, inputs: Mapping[str, InputLayer], seed: int
) -> None:
    setup = output.setup
    artifact.save(rotation=joint_rotation(inputs, setup.months))
    regression = Regression(artifact, output, inputs)
    kept, spreads = _tune(regression, np.random.default_rng(seed))
    artifact.save(kept=np.array(kept))
    coefficients = artifact.allocate("coefficients", (len(kept), setup.size))
    # For labelled cells the cached prediction is out of block, so that what builds on it meets
    # the same errors in training as in a real gap.
    cross_validated = artifact.allocate_maps("cache_prediction", setup.months, setup.shape)
    loo_correction = artifact.allocate_maps("cache_optimism", output.months, setup.shape)
    labelled = torch.tensor(output.months) - setup.first
    domain = np.flatnonzero(output.domain)
    chunk = max(1, CHUNK_VALUES // (len(kept) * len(setup.months)))
    for start in range(0, len(domain), chunk):
        cells = domain[start : start + chunk]
        patch = Patch(np.array(setup.months), cells[None, None])
        design = regression.design(patch, kept)
        target, observed = _target(regression, cells)
        groups = [
            (
                fit.coefficients,
                fit.prediction,
                fit.residual,
                fit.without_block(),
                fit.without_month(),
            )
            for fit in fit_in_groups(design, labelled, observed, target, spreads**-2, BLOCK)
        ]
        slopes, prediction, residual, out_of_block, out_of_month = map(
            torch.cat, zip(*groups, strict=True)
        )
        prediction -= regression.reference(patch)[:, 0].T
        prediction[:, labelled] += residual - out_of_block
        for stored, values in (
            (coefficients, slopes),
            (cross_validated, prediction),
            (loo_correction, out_of_month - residual),
        ):
            stored.reshape(len(stored), -1)[:, cells] = to_half(values.T.numpy())


def _target(regression: Regression, cells: np.ndarray) -> tuple[Tensor, Tensor]:
    """(cell, month) labels with their seasonal cycle, 0 where unobserved, and 1 where observed."""
    patch = Patch(np.array(regression.output.months), cells[None, None])
    values = patch.read(regression.output.labels) + regression.reference(patch)
    values = values[:, 0].T.contiguous()
    return values.nan_to_num(), finite(values).float()


def _tune(regression: Regression, random: np.random.Generator) -> tuple[list[int], Tensor]:
    """The terms worth keeping, and the prior standard deviation of each one's coefficient."""
    output = regression.output
    chance = output.importance.ravel().astype(np.float64)
    cells = random.choice(len(chance), TUNING_CELLS, p=chance / chance.sum())
    patch = Patch(np.array(output.months), cells[None, None])
    found = regression.terms()
    target, observed = _target(regression, cells)
    design = regression.design(patch, range(len(found))).mul_(observed[:, None])
    every_month = torch.arange(len(output.months))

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
        penalty = spreads(log_prior) ** -2
        fits = fit_in_groups(
            design[batch], every_month, observed[batch], target[batch], penalty.detach(), BLOCK
        )
        errors, gradients = zip(*(fit.error_and_gradient() for fit in fits), strict=True)
        # This has the gradient of the mean error's logarithm.
        loss = penalty @ sum(gradients) / (sum(errors) + 1e-9 * target[batch].numel())
        # A short record cannot tell the groups apart well, so it stays nearer the first guess.
        restraint = 0.05 / len(output.months) * (log_prior - guess).square().sum()
        optimiser.zero_grad()
        (loss + restraint).backward()
        optimiser.step()
        visited.append(log_prior.detach().clone())

    # The mean of the later steps is steadier than the last one.
    learned = spreads(torch.stack(visited[TUNING_STEPS // 2 :]).mean(0))
    influence = learned**2 * torch.linalg.vector_norm(design, dim=2).square().sum(0)
    influence[:CYCLE_TERMS] = torch.inf
    kept = sorted(influence.argsort(descending=True, stable=True)[:MOST_TERMS].tolist())
    return kept, learned[kept]


RADIUS = 1.2
REACH = 4


def _detail(patch: Patch, output: OutputLayer, response: Tensor) -> Tensor:
    inside = patch.take(output.domain)
    total = blur(response * inside, RADIUS, reach=REACH)
    weight = blur(inside[: len(patch.cells)], RADIUS, reach=REACH)
    return (response - total / weight.clamp(min=1e-6)) * inside


def pooled(
    patch: Patch, output: OutputLayer, fitted: Tensor, seasonal: Tensor, artifact: Artifact
) -> Tensor:
    return fitted - artifact.meta["pooling"] * _detail(patch, output, fitted - seasonal)


def fit_pooling(artifact: Artifact, output: OutputLayer, seasonal: Artifact) -> None:
    """Measure the share to remove, and remove it from the regression's caches."""
    setup = output.setup
    cross_validated, base = artifact.maps("cache_prediction"), seasonal.maps("cache_prediction")
    excess, size = 0.0, 1e-12
    for patch in setup.whole_maps(output.months):
        error = patch.read(cross_validated) - patch.read(output.labels)
        fine = _detail(patch, output, patch.read(cross_validated) - patch.read(base))
        weighted = patch.without_halo(fine * patch.take(output.importance) * finite(error))
        excess += float((weighted * patch.without_halo(error.nan_to_num())).sum())
        size += float((weighted * patch.without_halo(fine)).sum())
    artifact.describe(pooling=float(np.clip(excess / size, 0, 1)))

    for name, months in (("cache_prediction", setup.months), ("cache_optimism", output.months)):
        own, base, stored = artifact.maps(name), seasonal.maps(name), artifact.writable(name)
        for index, month in enumerate(months):
            (patch,) = setup.whole_maps([month])
            values = pooled(patch, output, patch.read(own), patch.read(base), artifact)
            stored[index] = to_half(patch.without_halo(values)[0].numpy())
