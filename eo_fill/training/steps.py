"""The steps of training. Each writes the artifact `out`, from a hypergraph of what it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from eo_fill.compute.gpu import accelerated
from eo_fill.config.settings import EnsembleKind
from eo_fill.core.cube import LayerCube
from eo_fill.model.artifacts import LABELS, PREDICTIONS, Artifact
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.patches import Patch
from eo_fill.model.data.scaled_layers import observations, scale_input, scale_output, scale_static
from eo_fill.model.data.survey import survey_layer
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.networks.ensembles import TeacherDescription, fit_ensemble
from eo_fill.model.topology import TEACHER, Node


@dataclass(frozen=True)
class Scores:
    errors: dict[Node, float]
    """Each node's area-weighted squared error over the climatology's."""


def survey(
    out: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    survey_layer(out, graph.setup, observations(cube, layer), months)


def prepare_input(
    out: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    scale_input(out, graph.setup, observations(cube, layer), months, graph.survey(layer).fillable)


def prepare_output(
    out: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    scale_output(out, graph.setup, observations(cube, layer), months)


def prepare_static(
    out: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    scale_static(out, observations(cube, layer)(months[0]))


def cache_labels(
    out: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    """Held-out observations, scaled as the training months were."""
    output, observed = graph.output(layer), observations(cube, layer)
    labels = out.allocate_maps(LABELS, months, graph.setup.shape)
    for index, month in enumerate(months):
        labels[index] = to_half(output.scaled(month, observed(month)))


@accelerated
def cache_node(out: Artifact, graph: Hypergraph, node: Node, months: list[int]) -> None:
    if node.kind == TEACHER:
        teacher = graph.artifacts[node].description(TeacherDescription)
        sizes = np.abs(teacher.weights)
        is_slight = sizes < graph.method.teacher.least_share * sizes.sum()
        graph = replace(graph, skipped=set(compress(teacher.candidates, is_slight)))
    maps = out.allocate_maps(PREDICTIONS, months, graph.setup.shape)
    for index, values in enumerate(graph.maps(node, months)):
        maps[index] = to_half(values)


def _sample(graph: Hypergraph, layer: str, labels: Artifact) -> list[tuple[Patch, torch.Tensor]]:
    maps, domain = labels.maps(LABELS), graph.output(layer).domain
    patches = graph.setup.sample(maps.months, domain, graph.method.teacher.cells)
    return [(patch, patch.read(maps)) for patch in patches]


@accelerated
def fit_teacher(
    out: Artifact,
    graph: Hypergraph,
    labels: Artifact,
    candidates: list[Node],
    kind: EnsembleKind,
    seed: int,
) -> None:
    layer, settings = candidates[0].layer, graph.method.teacher
    output = graph.output(layer)
    batches = [
        (
            torch.stack(graph.encoded(candidates, patch), 1),
            graph.encoding.encode(output, patch, observed),
            patch.take(graph.encoding.loss_weights(output)),
        )
        for patch, observed in _sample(graph, layer, labels)
    ]
    stacked, wanted, weights = map(torch.cat, zip(*batches, strict=True))
    gates = [0.0] * len(candidates)
    if settings.prior_shares:
        kinds = [node.kind for node in candidates]
        shares = torch.tensor([settings.prior_shares[own] / kinds.count(own) for own in kinds])
        gates = (0.5 * shares / shares.max()).logit().tolist()
    penalty = settings.penalty / len(labels.maps(LABELS).months)
    learned = fit_ensemble(out, kind, stacked, wanted, weights, gates, penalty, graph.method, seed)
    out.describe(TeacherDescription(candidates, kind, learned))


@accelerated
def score_nodes(out: Artifact, graph: Hypergraph, labels: Artifact, nodes: Sequence[Node]) -> None:
    output = graph.output(nodes[0].layer)
    weight_map = graph.setup.area * (output.scale / output.scale.mean()) ** 2
    totals, reference = np.zeros(len(nodes)), 1e-30
    for patch, observed in _sample(graph, nodes[0].layer, labels):
        weights = patch.without_halo(patch.take(weight_map) * observed.isfinite())
        truth = patch.without_halo(observed).nan_to_num()
        reference += float((weights * truth**2).sum())
        for index, node in enumerate(nodes):
            error = patch.without_halo(graph.predict(node, patch)) - truth
            totals[index] += float((weights * error**2).sum())
    out.describe(Scores(dict(zip(nodes, (totals / reference).tolist(), strict=True))))
