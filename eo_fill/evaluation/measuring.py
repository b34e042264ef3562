"""The steps that compare predictions with the withheld observations, month by month."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from eo_fill.compute.gpu import accelerated
from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import error_sums, temporal_variance
from eo_fill.core.months import from_ordinal
from eo_fill.evaluation.results import MeasuredMonths
from eo_fill.model.artifacts import PREDICTIONS, Artifact
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill.filler import Filler
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import Node


def fill_months(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    model: str,
    layer: str,
    months: Sequence[int],
) -> None:
    """What the finished model in the folder `model` would publish."""
    filler, output = Filler(Path(model), cube), graph.output(layer)
    maps = out.allocate_maps(PREDICTIONS, months, graph.setup.shape)
    for index, month in enumerate(months):
        maps[index] = to_half(output.scaled(month, filler.fill(layer, from_ordinal(month)).values))


@accelerated
def measure(
    out: Artifact,
    graph: Hypergraph,
    truth: LayerCube,
    climatology: Artifact,
    nodes: list[Node],
    months: list[int],
) -> None:
    """Per node and month: area-weighted sums, the paper's unweighted ones, and its variance.

    The paper's figures are for values scaled to [0, 1]. Anomalies are from
    `climatology`, that of every labelled month, which also stands in where a node has
    no prediction because it never trained on that cell.
    """
    layer, setup = nodes[0].layer, graph.setup
    output, reference = graph.output(layer), OutputLayer(setup, climatology)
    extent = reference.summary.extent
    weighted, plain = np.zeros((2, len(nodes), len(months), 5))
    variance = np.full((len(nodes), len(months)), np.nan)
    recent: dict[Node, dict[int, np.ndarray]] = {node: {} for node in nodes}
    for step, month in enumerate(months):
        observed, usual = truth.read(layer, from_ordinal(month)), reference.mean[month % 12]
        patch = setup.whole_with_halo([month])
        for index, node in enumerate(nodes):
            anomaly = graph.map(node, patch)
            predicted = np.where(output.domain, output.physical(month, anomaly), usual)
            weighted[index, step] = astuple(error_sums(predicted, observed, usual, setup.area))
            unit = [field / np.float64(extent) for field in (predicted, observed, usual)]
            plain[index, step] = astuple(error_sums(unit[0], unit[1], unit[2], np.ones(1)))
            window = {m: held for m, held in recent[node].items() if m >= month - 2}
            recent[node] = window = window | {month: unit[0]}
            if len(window) == 3:
                variance[index, step - 1] = temporal_variance(
                    list(window.values()), np.ones(setup.shape)
                )
    out.save(weighted=weighted, plain=plain, variance=variance)
    out.describe(MeasuredMonths(nodes, months))
