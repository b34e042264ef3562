"""What a user could do instead, each as a step that predicts the scored months."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from eo_fill.model.artifacts import PREDICTIONS, Artifact
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.patches import Patch
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.regression import trees
from eo_fill.model.regression.ridge import Ridge

RIDGE_PENALTY = 20
CHUNK_CELLS = 512


def climatology(out: Artifact, graph: Hypergraph, layer: str, months: Sequence[int]) -> None:
    out.allocate_maps(PREDICTIONS, months, graph.setup.shape)


def climatology_with_trend(
    out: Artifact, graph: Hypergraph, layer: str, months: Sequence[int]
) -> None:
    """Each cell's least-squares line, with a level of its own for each calendar month."""
    labelled = np.array(graph.output(layer).months)

    def years(patch: Patch) -> list[Tensor]:
        seen = Patch(labelled, patch.cells).read(graph.output(layer).labels).isfinite()
        same_season = torch.from_numpy(patch.months[:, None] % 12 == labelled % 12).float()
        offsets = torch.from_numpy(patch.months[:, None] - labelled) * same_season / 12
        count = torch.tensordot(same_season, seen.float(), 1).clamp(min=1)
        return [torch.tensordot(offsets, seen.float(), 1) / count]

    _per_cell(out, graph, layer, months, years, penalty=1e-3)


def per_pixel_ridge(out: Artifact, graph: Hypergraph, layer: str, months: Sequence[int]) -> None:
    _per_cell(
        out, graph, layer, months, lambda patch: _input_anomalies(graph, patch), RIDGE_PENALTY
    )


def xgboost(out: Artifact, graph: Hypergraph, layer: str, months: Sequence[int]) -> None:
    output, setup = graph.output(layer), graph.setup

    def channels(patch: Patch) -> Tensor:
        position = [patch.take(field) for field in np.indices(setup.shape)]
        return torch.stack([*_input_anomalies(graph, patch), *position, *patch.season()], 1)

    batches = [
        (channels(patch), patch.read(output.labels), patch.take(output.importance))
        for patch in setup.sample(output.months, output.domain, graph.method.trees.cells)
    ]
    trees.fit_booster(out, batches, graph.method.trees, seed=0)
    booster = trees.Booster(out)
    maps = out.allocate_maps(PREDICTIONS, months, setup.shape)
    for index, month in enumerate(months):
        maps[index] = to_half(booster(channels(setup.whole([month])))[0].numpy())


def _input_anomalies(graph: Hypergraph, patch: Patch) -> list[Tensor]:
    """This month's and last month's."""
    layers = [graph.input(name) for name in graph.setup.inputs]
    return [patch.read(layer.anomaly, lag).nan_to_num() for layer in layers for lag in (0, 1)]


def _per_cell(
    out: Artifact,
    graph: Hypergraph,
    layer: str,
    months: Sequence[int],
    columns: Callable[[Patch], list[Tensor]],
    penalty: float,
) -> None:
    output = graph.output(layer)
    maps = out.allocate_maps(PREDICTIONS, months, graph.setup.shape).reshape(len(months), -1)
    domain = np.flatnonzero(output.domain)
    for start in range(0, len(domain), CHUNK_CELLS):
        cells = domain[start : start + CHUNK_CELLS]
        known, wanted = (
            Patch(np.array(when), cells[None, None]) for when in (output.months, months)
        )
        design, ahead = (
            torch.stack(columns(patch))[:, :, 0].permute(2, 0, 1) for patch in (known, wanted)
        )
        target, every_month = known.read(output.labels)[:, 0].T, torch.arange(len(known.months))
        fit = Ridge(design, every_month, target.isfinite(), target.nan_to_num(), penalty, block=1)
        maps[:, cells] = to_half((fit.coefficients[:, None] @ ahead)[:, 0].T.numpy())


BASELINES = {
    "climatology": climatology,
    "climatology with trend": climatology_with_trend,
    "per-pixel ridge": per_pixel_ridge,
    "XGBoost": xgboost,
}
