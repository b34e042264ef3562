"""Learns the regression's penalties, and which layers it needs, by leaving out blocks of months."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from eo_fill.config.settings import RegressionSettings, SelectionSettings
from eo_fill.model.networks.adam import Adam
from eo_fill.model.regression.ridge import Ridge, fit_in_groups
from eo_fill.model.regression.terms import Term


@dataclass(frozen=True)
class CellSample:
    """A sample of cells, in the labelled months."""

    terms: list[Term]
    design: Tensor
    observed: Tensor
    target: Tensor
    independent_cells: float
    random: np.random.Generator

    def fits(
        self, cells: Tensor | slice, terms: list[int], penalty: Tensor, block: int
    ) -> Iterator[Ridge]:
        count, each, months = self.design.shape
        # In one copy, of whole rows.
        rows = torch.arange(count)[cells, None] * each + torch.tensor(terms)
        design = self.design.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)
        observed, target = self.observed[cells], self.target[cells]
        return fit_in_groups(design, torch.arange(months), observed, target, penalty, block)


@dataclass(frozen=True)
class Tuned:
    """The terms worth keeping."""

    terms: list[Term]
    positions: list[int]
    penalties: Tensor
    influence: Tensor
    """The variance that each is expected to explain."""


def tune_penalties(sample: CellSample, settings: RegressionSettings) -> Tuned:
    terms, (cells, months) = sample.terms, sample.target.shape
    groups = list(dict.fromkeys((term.name, term.layer) for term in terms))
    group = torch.tensor([groups.index((term.name, term.layer)) for term in terms])
    guess = torch.tensor([settings.priors[name] for name, _ in groups]).log()
    log_prior = guess.clone().requires_grad_()

    def spreads(logs: Tensor) -> Tensor:
        return logs.exp().clamp(max=settings.largest_prior).sqrt()[group]

    sizes = torch.linalg.vector_norm(sample.design, dim=2).square().sum(0)
    is_cycle = torch.tensor([term.is_cycle for term in terms])

    def worthwhile(logs: Tensor, most: int, least: float) -> list[int]:
        influence = (spreads(logs) ** 2 * sizes).masked_fill(is_cycle, torch.inf)
        ordered, order = influence.sort(stable=True)
        slight = ordered.cumsum(0) < least * influence[~is_cycle].sum()
        return sorted(order[~slight][-most:].tolist())

    optimiser, visited = Adam(([log_prior], 0.25), betas=(0.7, 0.95)), list[Tensor]()
    active = list(range(len(terms)))
    firmness = float(
        np.clip(
            settings.few_values / (sample.independent_cells * months),
            *settings.departure_penalties,
        )
    )
    for step in range(settings.tuning_steps):
        # A step costs the cube of the terms, and a few steps show which have no chance.
        if step and step == settings.tuning_steps // 4:
            active = worthwhile(visited[-1], settings.most_terms * 5 // 4, 0)
        batch = torch.from_numpy(sample.random.choice(cells, settings.tuning_batch, replace=False))
        penalty = spreads(log_prior)[active] ** -2
        fits = sample.fits(batch, active, penalty.detach(), settings.block)
        errors, gradients = zip(*(fit.error_and_gradient() for fit in fits), strict=True)
        # This has the gradient of the mean error's logarithm.
        loss = penalty @ torch.stack(gradients).sum(0) / (sum(errors) + 1e-9 * len(batch) * months)
        # A short record cannot tell the groups apart well, so it stays nearer the first guess.
        departure = (
            2 * firmness / months * huber_loss(log_prior, guess, "sum", settings.plain_departure)
        )
        optimiser.step(loss + departure)
        visited.append(log_prior.detach().clone())

    # The mean of the later steps is steadier than the last one.
    learned = torch.stack(visited[len(visited) // 2 :]).mean(0)
    sizes[sorted(set(range(len(terms))).difference(active))] = 0
    kept = worthwhile(learned, settings.most_terms, settings.least_influence)
    spread = spreads(learned)[kept]
    return Tuned([terms[index] for index in kept], kept, spread**-2, spread**2 * sizes[kept])


def useful_layers(
    sample: CellSample, settings: RegressionSettings, selection: SelectionSettings
) -> tuple[tuple[str, ...], float]:
    """Those that lower the error, the best first, and the error that they leave."""
    tuned = tune_penalties(sample, settings)

    def error(layers: Collection[str]) -> float:
        own = [at for at, term in enumerate(tuned.terms) if not term.layer or term.layer in layers]
        terms, cells = [tuned.positions[at] for at in own], slice(selection.cells)
        fits = sample.fits(cells, terms, tuned.penalties[own], settings.block)
        return sum(float(fit.without_block().square().sum()) for fit in fits)

    influence: dict[str, float] = defaultdict(float)
    for term, own in zip(tuned.terms, tuned.influence.tolist(), strict=True):
        if term.layer:
            influence[term.layer] += own
    kept, least = set(influence), selection.least_influence * sum(influence.values())
    without = {layer: error(kept - {layer}) for layer in sorted(kept)}
    ranked, lowest = sorted(without, key=without.__getitem__), error(kept)
    for layer in ranked:
        is_crowded = len(kept) > selection.most_predictors
        # One error alone is too unsteady to drop a layer by.
        if is_crowded or influence[layer] < least:
            lacking = error(kept - {layer})
            if is_crowded or lacking < lowest * (1 + selection.least_gain):
                kept, lowest = kept - {layer}, lacking
    return tuple(layer for layer in reversed(ranked) if layer in kept), lowest
