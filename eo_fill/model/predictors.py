"""Every kind of predictor. docs/code.md says how to add one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from eo_fill.model import topology as kinds
from eo_fill.model.artifacts import Artifact
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.networks import ensembles, links
from eo_fill.model.regression import per_cell, trees
from eo_fill.model.topology import Kind, Link, Node


@dataclass(frozen=True)
class PredictorKind:
    load: Callable[[Hypergraph, Node], Predictor]
    fit: Callable[[Artifact, Hypergraph, Link, int], None] | None = None
    """For a candidate that learns from all that the AH link sees. The number is its seed."""


PREDICTORS: dict[Kind, PredictorKind] = {
    **dict.fromkeys((*kinds.LINK_KINDS, kinds.STUDENT, kinds.MTE), PredictorKind(links.load)),
    kinds.MEDIAN: PredictorKind(ensembles.load_median),
    kinds.TEACHER: PredictorKind(ensembles.load_teacher),
    kinds.CLIMATOLOGY: PredictorKind(lambda graph, node: lambda patch: torch.zeros(patch.shape)),
    kinds.SEASONAL: PredictorKind(per_cell.load),
    kinds.REGRESSION: PredictorKind(per_cell.load),
    Kind("trees"): PredictorKind(trees.load, trees.fit),
}
