"""A ridge regression for every cell: the linear path of a link, and a candidate of its own.

Climatology, trend, drift, nearby inputs and whole-field patterns are fitted together. Each group
of terms has one penalty for the whole layer, learned by leaving out blocks of months.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from eo_fill.model.artifacts import PREDICTIONS, Artifact
from eo_fill.model.data.arrays import blur, finite, to_half
from eo_fill.model.data.patches import Patch
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.regression.ridge import fit_in_groups
from eo_fill.model.regression.terms import (
    Term,
    joint_rotation,
    local_terms,
    local_values,
    shared_values,
)
from eo_fill.model.topology import REGRESSION, SEASONAL, Node

LOO_CORRECTIONS = "cache_loo_correction"
"""Each labelled month's leave-one-out residual, less its residual in the fit."""
_CHUNK_VALUES = 8_000_000


@dataclass(frozen=True)
class RegressionDescription:
    terms: list[Term]
    """One for each map of coefficients."""
    pooling: float = 0
    """Cells are fitted alone, so this share of a response's finest detail is sampling error."""


class Regression:
    """The seasonal one reads no inputs."""

    def __init__(self, artifact: Artifact, graph: Hypergraph, node: Node) -> None:
        self.artifact, self.output, self.method = artifact, graph.output(node.layer), graph.method
        self.inputs = {
            name: graph.input(name) for name in graph.setup.inputs if node.kind == REGRESSION
        }
        self.shared = lru_cache(1)(self._shared)

    def _shared(self, *months: int) -> dict[Term, np.ndarray]:
        rotation, labelled = self.artifact["rotation"], self.output.months
        return shared_values(self.inputs, rotation, labelled, np.array(months), self.method)

    def values(self, patch: Patch, terms: Sequence[Term]) -> tuple[Tensor, Iterator[Tensor]]:
        """The shared terms as (term, month), and a map for each local one."""
        by_term = self.shared(*patch.months.tolist())
        shared = np.array([by_term[term] for term in terms if not term.is_local], np.float32)
        local = (term for term in terms if term.is_local)
        return torch.from_numpy(shared), local_values(self.output.setup, self.inputs, patch, local)

    def season_gain(self, patch: Patch) -> Tensor:
        """Responses are larger in the seasons in which a cell varies more.

        A short record measures that poorly, and so follows it only in part.
        """
        power = min(len(self.output.months) / self.method.regression.sure_of_seasons, 1)
        return patch.by_season(self.output.artifact["season_scale"]) ** power

    def design(self, patch: Patch, terms: Sequence[Term]) -> Tensor:
        """(cell, term, month), for one row of cells. The cycle comes first and local terms last."""
        (shared, local), cycle = self.values(patch, terms), sum(term.is_cycle for term in terms)
        gain = self.season_gain(patch)[:, 0].T.contiguous()
        design = torch.empty(len(gain), len(terms), len(patch.months))
        design[:, :cycle] = shared[:cycle]
        torch.mul(shared[cycle:], gain[:, None], out=design[:, cycle : len(shared)])
        for index, values in enumerate(local, start=len(shared)):
            np.multiply(values[:, 0].T.numpy(), gain.numpy(), out=design[:, index].numpy())
        return design

    def predict(self, patch: Patch) -> Tensor:
        if patch.halo:
            return patch.with_halo(self.predict(self.output.setup.whole(patch.months.tolist())))
        terms = self.artifact.description(RegressionDescription).terms
        shared, local = self.values(patch, terms)
        order = sorted(range(len(terms)), key=lambda index: terms[index].is_local)
        cycle, response = torch.zeros(patch.shape), torch.zeros(patch.shape)
        for index, values in zip(order, chain(shared[..., None, None], local), strict=True):
            total = cycle if terms[index].is_cycle else response
            total.addcmul_(values, patch.take(self.artifact["coefficients"][index]))
        return cycle + response * self.season_gain(patch) - patch.by_season(self.output.cycle)


def load(graph: Hypergraph, node: Node) -> Predictor:
    artifact, output = graph.artifacts[node], graph.output(node.layer)
    if graph.uses_caches:
        maps = artifact.maps(PREDICTIONS)
        return lambda patch: patch.read(maps)
    regression = Regression(artifact, graph, node)
    pooling = artifact.description(RegressionDescription).pooling

    def pooled(patch: Patch) -> Tensor:
        fitted = regression.predict(patch)
        seasonal = graph.predict(Node(SEASONAL, node.layer), patch)
        return fitted - pooling * _detail(patch, output, fitted - seasonal)

    return pooled if node.kind == REGRESSION else regression.predict


def fit_regression(out: Artifact, graph: Hypergraph, node: Node, seed: int) -> None:
    regression, setup, output = Regression(out, graph, node), graph.setup, graph.output(node.layer)
    out.save(rotation=joint_rotation(regression.inputs, setup))
    terms, spreads = _tune(regression, np.random.default_rng(seed))
    coefficients = out.allocate("coefficients", (len(terms), setup.size))
    # For labelled cells the cached prediction is cross-validated, so that what builds on it meets
    # the same errors in training as in a real gap.
    predictions = out.allocate_maps(PREDICTIONS, setup.months, setup.shape)
    corrections = out.allocate_maps(LOO_CORRECTIONS, output.months, setup.shape)
    labelled, domain = torch.tensor(output.months) - setup.first, np.flatnonzero(output.domain)
    chunk = max(1, _CHUNK_VALUES // (len(terms) * len(setup.months)))
    block = graph.method.regression.block
    for start in range(0, len(domain), chunk):
        cells = domain[start : start + chunk]
        patch = Patch(np.array(setup.months), cells[None, None])
        design, (target, observed) = regression.design(patch, terms), _target(output, cells)
        groups = [
            (
                one.coefficients,
                one.prediction,
                one.residual,
                one.without_block(),
                one.without_month(),
            )
            for one in fit_in_groups(design, labelled, observed, target, spreads**-2, block)
        ]
        slopes, fitted, residual, by_block, by_month = map(torch.cat, zip(*groups, strict=True))
        fitted -= patch.by_season(output.cycle)[:, 0].T
        fitted[:, labelled] += residual - by_block
        results = (coefficients, slopes), (predictions, fitted), (corrections, by_month - residual)
        for stored, values in results:
            stored.reshape(len(stored), -1)[:, cells] = to_half(values.T.numpy())
    seasonal = graph.artifacts.get(Node(SEASONAL, node.layer))
    out.describe(RegressionDescription(terms, _pool(out, output, seasonal) if seasonal else 0))


def _target(output: OutputLayer, cells: np.ndarray) -> tuple[Tensor, Tensor]:
    """(cell, month) labels with their seasonal cycle, 0 where unobserved, and 1 where observed."""
    patch = Patch(np.array(output.months), cells[None, None])
    values = (patch.read(output.labels) + patch.by_season(output.cycle))[:, 0].T.contiguous()
    return values.nan_to_num(), finite(values).float()


def _tune(regression: Regression, random: np.random.Generator) -> tuple[list[Term], Tensor]:
    """The terms worth keeping, and the prior standard deviation of each one's coefficient."""
    output, settings = regression.output, regression.method.regression
    chance = output.importance.ravel().astype(np.float64)
    cells = random.choice(len(chance), settings.tuning_cells, p=chance / chance.sum())
    terms = [*regression.shared(*output.months), *local_terms(regression.inputs)]
    target, observed = _target(output, cells)
    patch = Patch(np.array(output.months), cells[None, None])
    every_month = torch.arange(len(output.months))
    design = regression.design(patch, terms).mul_(observed[:, None])

    groups = list(dict.fromkeys((term.name, term.layer) for term in terms))
    group = torch.tensor([groups.index((term.name, term.layer)) for term in terms])
    guess = torch.tensor([settings.priors[name] for name, _ in groups]).log()
    log_prior = guess.clone().requires_grad_()

    def spreads(logs: Tensor) -> Tensor:
        return logs.exp().clamp(max=settings.largest_prior).sqrt()[group]

    optimiser, visited = torch.optim.Adam([log_prior], 0.25, betas=(0.7, 0.95)), []
    for _ in range(settings.tuning_steps):
        batch = torch.from_numpy(random.choice(len(cells), settings.tuning_batch, replace=False))
        penalty = spreads(log_prior) ** -2
        problem = design[batch], every_month, observed[batch], target[batch], penalty.detach()
        fits = fit_in_groups(*problem, settings.block)
        errors, gradients = zip(*(fit.error_and_gradient() for fit in fits), strict=True)
        # This has the gradient of the mean error's logarithm.
        loss = penalty @ sum(gradients) / (sum(errors) + 1e-9 * target[batch].numel())
        # A short record cannot tell the groups apart well, so it stays nearer the first guess.
        departure = 0.05 / len(output.months) * (log_prior - guess).square().sum()
        optimiser.zero_grad()
        (loss + departure).backward()
        optimiser.step()
        visited.append(log_prior.detach().clone())

    # The mean of the later steps is steadier than the last one.
    learned = spreads(torch.stack(visited[len(visited) // 2 :]).mean(0))
    influence = learned**2 * torch.linalg.vector_norm(design, dim=2).square().sum(0)
    influence[[term.is_cycle for term in terms]] = torch.inf
    kept = sorted(influence.argsort(descending=True, stable=True)[: settings.most_terms].tolist())
    return [terms[index] for index in kept], learned[kept]


def _detail(patch: Patch, output: OutputLayer, response: Tensor) -> Tensor:
    inside, settings = patch.take(output.domain), output.setup.method.regression
    total, weight = (
        blur(maps, settings.pooling_radius, reach=settings.pooling_reach)
        for maps in (response * inside, inside[: len(patch.cells)])
    )
    return (response - total / weight.clamp(min=1e-6)) * inside


def _pool(out: Artifact, output: OutputLayer, seasonal: Artifact) -> float:
    """Measure the share of detail to remove, and remove it from the regression's caches."""
    setup, own, base = output.setup, out.maps(PREDICTIONS), seasonal.maps(PREDICTIONS)
    excess, size = 0.0, 1e-12
    for patch in setup.whole_maps(output.months):
        error = patch.read(own) - patch.read(output.labels)
        fine = _detail(patch, output, patch.read(own) - patch.read(base))
        weighted = patch.without_halo(fine * patch.take(output.importance) * finite(error))
        excess += float((weighted * patch.without_halo(error.nan_to_num())).sum())
        size += float((weighted * patch.without_halo(fine)).sum())
    share = float(np.clip(excess / size, 0, 1))
    for name in (PREDICTIONS, LOO_CORRECTIONS):
        own, base, stored = out.maps(name), seasonal.maps(name), out.writable(name)
        for index, month in enumerate(own.months):
            (patch,) = setup.whole_maps([month])
            fitted = patch.read(own)
            pooled = fitted - share * _detail(patch, output, fitted - patch.read(base))
            stored[index] = to_half(patch.without_halo(pooled)[0].numpy())
    return share
