"""How far each link is to be trusted, and what it loses with each of its predictors.

It draws on two kinds of honest error: the regressions' cross-validated predictions for every
labelled month, and trial models' predictions for what was withheld from them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np
from torch import Tensor

from eo_fill.model.artifacts import LABELS, PREDICTIONS, Artifact, Artifacts
from eo_fill.model.data.arrays import to_half, to_single
from eo_fill.model.data.patches import MonthlyMaps, Patch
from eo_fill.model.fill.formula import CalibratedLink, InputLoss, blend
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import SEASONAL, Node
from eo_fill.training.shrinkage import GainSums, Trial, link_weight, seasonal_weight


@dataclass(frozen=True)
class Weighed:
    links: list[CalibratedLink]
    over_linear_path: float
    """The size of the first link's errors, over that of its linear path's."""


def climatology_correction(graph: Hypergraph, layer: str, month: int) -> np.ndarray:
    """How much nearer a month's own value draws the climatology to it."""
    output = graph.output(layer)
    others = output.count[month % 12].astype(np.float32) - 1
    return to_single(output.labels(month)) / np.where(others > 0, others, np.nan)


def cross_validated(graph: Hypergraph, regression: Node, every: bool = False) -> Iterator[Trial]:
    """In `every` labelled month, or else in enough of them."""
    output, nodes = graph.output(regression.layer), (Node(SEASONAL, regression.layer), regression)
    maps: list[MonthlyMaps] = [
        output.labels,
        *(graph.artifacts[node].maps(PREDICTIONS) for node in nodes),
    ]
    for month in output.months if every else graph.setup.enough_of(output.months):
        observed, usual, link = (to_single(own(month)) for own in maps)
        climatology = -climatology_correction(graph, regression.layer, month)
        # A season seen only once has no climatology without that month.
        yield Trial(
            month, observed, np.where(np.isnan(climatology), usual, climatology), usual, link
        )


def node_in(graph: Hypergraph, link: CalibratedLink) -> Node:
    """A fold without networks has the link's linear path in its place."""
    return link.node if link.node in graph.artifacts else link.linear_path


class _Withheld:
    """A node's predictions for what a trial model never saw, held in half precision."""

    def __init__(self, trial: Hypergraph, node: Node, labels: Artifact) -> None:
        self._labels, self._zero = labels.maps(LABELS), np.zeros(trial.setup.shape, np.float32)
        self.months, nodes = self._labels.months, (Node(SEASONAL, node.layer), node)
        self._predictions: dict[int, np.ndarray] = {}
        for patch in trial.setup.whole_maps(self.months):
            both = np.stack([patch.without_halo(trial.predict(own, patch)) for own in nodes], 1)
            self._predictions.update(zip(patch.months.tolist(), to_half(both), strict=True))

    def __call__(self, month: int) -> Trial:
        usual, link = to_single(self._predictions[month])
        return Trial(month, to_single(self._labels(month)), self._zero, usual, link)

    def __iter__(self) -> Iterator[Trial]:
        return map(self, self.months)


def weigh(
    out: Artifact,
    graph: Hypergraph,
    layer: str,
    links: list[CalibratedLink],
    trials: list[Artifacts],
    labels: list[Artifact],
) -> None:
    """Each of `trials` is a model that never saw its `labels`."""
    output, settings = graph.output(layer), graph.method.shrinkage
    folds = [(Hypergraph(graph.setup, own), maps) for own, maps in zip(trials, labels, strict=True)]
    seasonal = np.ones(graph.setup.shape, np.float32)
    if settings:
        node = Node(SEASONAL, layer)
        withheld = (case for trial, maps in folds for case in _Withheld(trial, node, maps))
        cross, held = (
            GainSums(output.importance, ((t.observed, t.climatology, t.seasonal) for t in cases))
            for cases in (cross_validated(graph, node), withheld)
        )
        seasonal = seasonal_weight(output, cross, held, settings)

    kept, weights, ratio = list[CalibratedLink](), [], 1.0
    for link in links:
        by_fold = [_Withheld(trial, node_in(trial, link), maps) for trial, maps in folds]
        weight = np.ones_like(seasonal)
        if settings:
            cross, held = (
                GainSums(
                    output.importance, ((t.observed, t.usual(seasonal), t.link) for t in cases)
                )
                for cases in (cross_validated(graph, link.linear_path), chain(*by_fold))
            )
            weight = link_weight(output, cross, held, settings)
        if weight.any():
            (trial, maps), cases = folds[0], by_fold[0]
            errors = partial(_errors, output.importance, seasonal, weight)
            if not kept:
                ratio = (errors(cases) / errors(_Withheld(trial, link.linear_path, maps))) ** 0.5
            without = _without_each_input(trial, link, cases, seasonal)
            kept.append(replace(link, without=without, error=errors(chain(*by_fold))))
            weights.append(weight)
    out.save(seasonal_weight=seasonal, link_weights=np.array(weights, np.float32))
    out.describe(Weighed(kept, ratio))


def _errors(
    importance: np.ndarray, seasonal: np.ndarray, weight: np.ndarray, cases: Iterable[Trial]
) -> float:
    """The squared error with the link, over that without it."""
    triples = ((t.observed, t.usual(seasonal), t.fill(seasonal, weight)) for t in cases)
    return max(1 - GainSums(importance, triples).gain, 1e-6)


def _without_each_input(
    trial: Hypergraph, link: CalibratedLink, withheld: _Withheld, seasonal: np.ndarray
) -> dict[str, InputLoss]:
    effects, setup, output = {}, trial.setup, trial.output(link.node.layer)
    settings = setup.method.intervals
    months = withheld.months[:: -(-len(withheld.months) // settings.months_without_input)]
    patches = setup.sample(months, output.domain, settings.cells_without_input)

    def sampled(read: Callable[[Patch], Tensor]) -> np.ndarray:
        return np.concatenate([patch.without_halo(read(patch)) for patch in patches])

    def of_trials(field: Callable[[Trial], np.ndarray]) -> np.ndarray:
        maps = cache(lambda month: field(withheld(month)))
        return sampled(lambda patch: patch.read(maps))

    importance = sampled(lambda patch: patch.take(output.importance))
    observed = of_trials(lambda case: case.observed)
    usual = of_trials(lambda case: case.usual(seasonal))

    def gains(predicted: np.ndarray) -> GainSums:
        return GainSums(importance, [(observed, usual, predicted)])

    complete = gains(of_trials(lambda case: case.link))
    for name in link.predictors:
        lacking = replace(trial, uses_caches=False, lost_input=name)
        predicted = sampled(partial(lacking.predict, link.node))
        share = gains(predicted).best_share / np.clip(complete.best_share, 0.5, 1)
        gain = gains(blend(usual, predicted, share := float(np.clip(share, 0, 1)))).gain
        growth = max((1 - gain) / max(1 - complete.gain, 1e-3) - 1, 0)
        kept = float(np.clip(gain / complete.gain, 0, 1)) if complete.gain > 0 else 1
        effects[name] = InputLoss(share, growth, kept)
    return effects
