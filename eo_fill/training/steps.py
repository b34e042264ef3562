"""The steps of training. Each writes one part, given the graph of the parts that it needs."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import compress

import numpy as np
import torch

from eo_fill.config.presets import EnsembleKind
from eo_fill.core.cube import LayerCube
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data import scaled_layers
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.patches import Patch
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.networks.devices import accelerated
from eo_fill.model.networks.ensembles import fit_ensemble
from eo_fill.model.regression import trees
from eo_fill.model.regression.per_cell import fit_pooling, fit_regression
from eo_fill.model.topology import Link, kind_of, output_of

TREE_CELLS = 500_000
LABELLED_CELLS = 200_000
SHUT_SHARE = 0.009
"""A link with less of the teacher's weight than this is not run for pseudolabels."""

# On anomalies, each kind of candidate starts with this share of the weight, and is held near it:
# a few held-out months are too little to learn the weights from nothing.
PRIOR_SHARES = {
    "trees": 0.45,
    "regression": 0.15,
    "AH": 0.15,
    "CH": 0.1,
    "E": 0.1,
    "EH": 0.02,
    "seasonal": 0.02,
    "climatology": 0.01,
}
RESTRAINT = 0.15


def prepare_input(
    artifact: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    scaled_layers.prepare_input(
        artifact, graph.setup, scaled_layers.observations(cube, layer), months
    )


def prepare_output(
    artifact: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    scaled_layers.prepare_output(
        artifact, graph.setup, scaled_layers.observations(cube, layer), months
    )


def cache_labels(
    artifact: Artifact, graph: Hypergraph, cube: LayerCube, layer: str, months: list[int]
) -> None:
    """Held-out observations, scaled as the training months were."""
    output, observed = graph.output(layer), scaled_layers.observations(cube, layer)
    labels = artifact.allocate_maps("cache_labels", months, graph.setup.shape)
    for index, month in enumerate(months):
        labels[index] = to_half(output.scaled(month, observed(month)))


@accelerated
def cache_node(artifact: Artifact, graph: Hypergraph, node: str, months: list[int]) -> None:
    maps = artifact.allocate_maps("cache_prediction", months, graph.setup.shape)
    for index, values in enumerate(graph.maps(node, months)):
        maps[index] = to_half(values)


@accelerated
def teach(artifact: Artifact, graph: Hypergraph, node: str, months: list[int]) -> None:
    """A teacher's pseudolabels."""
    teacher = graph.artifacts[node].meta
    if graph.setup.anomalies and "weights" in teacher:
        sizes = np.abs(teacher["weights"])
        graph.shut = set(compress(teacher["candidates"], sizes < SHUT_SHARE * sizes.sum()))
    cache_node(artifact, graph, node, months)


def regress(artifact: Artifact, graph: Hypergraph, node: str, seed: int) -> None:
    layer = output_of(node)
    output = graph.output(layer)
    fit_regression(artifact, output, graph.regressed_inputs(node), seed)
    if kind_of(node) == "regression":
        fit_pooling(artifact, output, graph.artifacts[f"seasonal.{layer}"])


def grow_trees(artifact: Artifact, graph: Hypergraph, link: Link, seed: int) -> None:
    (target,) = link.targets
    output = graph.output(target)
    batches = [
        (
            graph.channels(link, patch),
            patch.read(output.labels) - graph.skip(link, target, patch),
            patch.take(output.importance),
        )
        for patch in graph.setup.sample(output.months, output.domain, TREE_CELLS)
    ]
    channels, wanted, weights = map(torch.cat, zip(*batches, strict=True))
    trees.fit_booster(artifact, trees.TREES, channels, wanted, weights, seed)
    artifact.describe(link=asdict(link))


def _labelled_sample(graph: Hypergraph, layer: str) -> list[tuple[Patch, torch.Tensor]]:
    """Windows of the part named "labels", with its values."""
    artifact = graph.artifacts["labels"]
    months, monthly = artifact["cache_labels_months"].tolist(), artifact.maps("cache_labels")
    patches = graph.setup.sample(months, graph.output(layer).domain, LABELLED_CELLS)
    return [(patch, patch.read(monthly)) for patch in patches]


@accelerated
def fit_teacher(
    artifact: Artifact, graph: Hypergraph, candidates: Sequence[str], kind: EnsembleKind, seed: int
) -> None:
    layer = output_of(candidates[0])
    output = graph.output(layer)
    batches = [
        (
            torch.stack(graph.encoded(candidates, patch), 1),
            output.encode(patch, labels),
            patch.take(output.loss_weights),
        )
        for patch, labels in _labelled_sample(graph, layer)
    ]
    stacked, wanted, weights = map(torch.cat, zip(*batches, strict=True))
    gates, restraint = [0.0] * len(candidates), 0.0
    if graph.setup.anomalies:
        kinds = [kind_of(node) for node in candidates]
        shares = torch.tensor([PRIOR_SHARES[own] / kinds.count(own) for own in kinds])
        gates = (0.5 * shares / shares.max()).logit().tolist()
        restraint = RESTRAINT / len(graph.artifacts["labels"]["cache_labels_months"])
    learned = fit_ensemble(artifact, kind, stacked, wanted, weights, gates, restraint, seed)
    artifact.describe(candidates=list(candidates), ensemble=kind, weights=learned)


@accelerated
def score_nodes(artifact: Artifact, graph: Hypergraph, nodes: Sequence[str]) -> None:
    """Each node's area-weighted squared error over the climatology's."""
    layer = output_of(nodes[0])
    output = graph.output(layer)
    weight_map = graph.setup.area * (output.scale / output.scale.mean()) ** 2
    totals, reference = np.zeros(len(nodes)), 1e-30
    for patch, labels in _labelled_sample(graph, layer):
        weights = patch.without_halo(patch.take(weight_map) * labels.isfinite())
        truth = patch.without_halo(labels).nan_to_num()
        reference += float((weights * truth**2).sum())
        for index, node in enumerate(nodes):
            error = patch.without_halo(graph.predict(node, patch)) - truth
            totals[index] += float((weights * error**2).sum())
    artifact.describe(errors=dict(zip(nodes, (totals / reference).tolist(), strict=True)))
