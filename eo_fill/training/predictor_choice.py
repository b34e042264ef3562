"""Which other layers an output is predicted from: those that its gaps have, and that help."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eo_fill.config.settings import FoldSettings, SelectionSettings
from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.survey import Survey
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.regression.penalties import useful_layers
from eo_fill.model.regression.per_cell import Regression
from eo_fill.training.folds import FoldPlanner, evenly
from eo_fill.training.holdout import Holdout
from eo_fill.training.splits import FEWEST_SHARED

MONTHS_SAMPLED = 48

LayerSets = list[tuple[str, ...]]


@dataclass(frozen=True)
class GapPlan:
    available: LayerSets
    """The sets of layers that its gaps have, the commonest first."""
    twins: list[str]
    folds: list[Holdout]


@dataclass(frozen=True)
class Chosen:
    sets: LayerSets


def plan_gaps(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    allowed: Sequence[str],
    selection: SelectionSettings,
    folds: FoldSettings,
    seed: int,
) -> None:
    survey = graph.survey(layer)
    others = {name: graph.survey(name) for name in allowed}
    others = {k: v for k, v in others.items() if len(_shared(survey, v)) >= FEWEST_SHARED}
    # A regression would lean on such a layer wherever it learns, and lack it wherever it fills.
    presence = {name: _presence(survey, other) for name, other in others.items()}
    absent = [k for k, v in presence.items() if v is not None and v < selection.least_presence]
    suspects = [*absent, *(name for name in others if presence[name] is None)]
    twins = [name for name in suspects if _is_twin(graph, cube, layer, name, selection)]
    others = {name: other for name, other in others.items() if name not in (*absent, *twins)}
    available = _available(survey, others, selection)
    planner = FoldPlanner(survey, others, available[0], folds, seed)
    out.describe(GapPlan([own for own in available if own], twins, planner.folds()))


def choose_predictors(
    out: Artifact,
    graph: Hypergraph,
    layer: str,
    available: LayerSets,
    selection: SelectionSettings,
    seed: int,
) -> None:
    errors: dict[tuple[str, ...], float] = {}
    offered: dict[tuple[str, ...], set[str]] = {}
    for layers in available:
        usable = [own for own in errors if {*own} <= {*layers}]
        if any(offered[own] >= {*layers} for own in usable):
            continue  # the best of more layers than these is among them
        sample = Regression(graph, layer, layers, rotation=None).sample(seed)
        useful, error = useful_layers(sample, graph.method.regression, selection)
        is_better = all(error * (1 + selection.least_set_gain) < errors[own] for own in usable)
        if useful and is_better and all({*useful} != {*own} for own in usable):
            errors[useful], offered[useful] = error, {*layers}
    out.describe(Chosen(list(errors)))


def _shared(one: Survey, other: Survey) -> list[int]:
    return sorted(set(one.described.months).intersection(other.described.months))


def _available(
    survey: Survey, others: Mapping[str, Survey], settings: SelectionSettings
) -> LayerSets:
    seen = {name: set(other.described.months) for name, other in others.items()}
    amounts: dict[tuple[str, ...], float] = defaultdict(float)
    for month, share in survey.gap_shares.items():
        # A layer without gaps will get them in months like its latest.
        amount = share + 1e-6 * (month == survey.described.months[-1])
        amounts[tuple(name for name in seen if month in seen[name])] += amount
    least = settings.least_share * sum(amounts.values())
    common = sorted(amounts.items(), key=lambda pair: -pair[1])[: settings.most_sets]
    return [layers for rank, (layers, amount) in enumerate(common) if not rank or amount >= least]


def _presence(survey: Survey, other: Survey) -> float | None:
    """The share of a layer's gaps in which the other is observed, while that goes on."""
    near = _months_near(other)
    shares = {month: share for month, share in survey.gap_shares.items() if share and month in near}
    areas = np.zeros(2)
    for month in evenly(sorted(shares, key=shares.__getitem__), min(len(shares), MONTHS_SAMPLED)):
        gaps, fillable = survey.gaps(month), other.fillable(month)
        # A layer of the sea bears on one of the land by its whole field.
        cells = gaps & fillable if 10 * (gaps & fillable).sum() > gaps.sum() else fillable
        areas += (
            shares[month] * other.trusted(month)[cells].sum() / max(cells.sum(), 1),
            shares[month],
        )
    return float(areas[0] / areas[1]) if areas[1] else None


def _months_near(survey: Survey) -> set[int]:
    """A layer that is absent for a month or two can be estimated, and so still counts."""
    return {month + lag for month in survey.described.months for lag in (-1, 0, 1)}


def _is_twin(
    graph: Hypergraph, cube: LayerCube, layer: str, name: str, settings: SelectionSettings
) -> bool:
    """The same measurement with the same gaps predicts all that is known, and nothing else."""
    survey, other = graph.survey(layer), graph.survey(name)
    if not (survey.screen and other.screen):
        return False
    sums = np.zeros((2, 2))
    for month in {*evenly(_shared(survey, other), FEWEST_SHARED)}:
        screens = {layer: survey.screen, name: other.screen}.items()
        both = np.stack([v.distances(month, cube.read(k, from_ordinal(month))) for k, v in screens])
        pairs = np.arcsinh(both[:, np.isfinite(both).all(0)], dtype=np.float64)
        sums += pairs @ pairs.T
    return bool(sums[0, 1] ** 2 > settings.twin_correlation**2 * sums[0, 0] * sums[1, 1])
