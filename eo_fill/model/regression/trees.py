"""XGBoost models over the channels of a cell: a cheap candidate, and two of the ensembles."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from eo_fill.config.settings import TreeSettings
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Patch
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.regression.per_cell import labels_less_drift
from eo_fill.model.topology import Link, Node


@dataclass(frozen=True)
class TreesDescription:
    link: Link


def fit(out: Artifact, graph: Hypergraph, link: Link, seed: int) -> None:
    """Trees on what the link's linear path leaves."""
    layer, settings = link.name.layer, graph.method.trees
    output = graph.output(layer)

    def example(patch: Patch) -> tuple[Tensor, Tensor, Tensor]:
        remainder = labels_less_drift(graph, Node(link.skip, layer), patch)
        remainder -= graph.linear_path(link, layer, patch)
        return graph.channels(link, patch), remainder, patch.take(output.importance)

    patches = graph.setup.sample(output.months, output.domain, settings.cells)
    fit_booster(out, map(example, patches), settings, seed)
    out.describe(TreesDescription(link))


def load(graph: Hypergraph, node: Node) -> Predictor:
    link = graph.artifacts[node].description(TreesDescription).link
    output = graph.output(node.layer)
    booster = Booster(graph.artifacts[node])

    def added(channels: Tensor, patch: Patch) -> Tensor:
        return booster(channels, patch.take(output.domain) > 0)

    def predict(patch: Patch) -> Tensor:
        linear = graph.linear_path(link, node.layer, patch)
        return linear if node in graph.skipped else linear + graph.applied(added, link, patch)

    return predict


def fit_booster(
    artifact: Artifact,
    examples: Iterable[tuple[Tensor, Tensor, Tensor]],
    settings: TreeSettings,
    seed: int,
    parameters: Mapping[str, object] | None = None,
) -> None:
    """From batches of channels (batch, channel, lat, lon), targets and their weights."""
    import xgboost

    channels, target, weights = map(torch.cat, zip(*examples, strict=True))
    usable = (weights > 0) & target.isfinite()
    rows = torch.randperm(int(usable.sum()), generator=torch.Generator().manual_seed(seed))
    features, labels, weight = (
        tensor[usable][rows[: settings.most_rows]].numpy()
        for tensor in (channels.movedim(1, -1), target, weights)
    )
    threads = torch.get_num_threads()
    data = xgboost.DMatrix(features, labels, weight=weight, nthread=threads)
    fixed = {"base_score": 0, "seed": seed, "nthread": threads, "verbosity": 0}
    booster = xgboost.train({**(parameters or settings.parameters), **fixed}, data, settings.rounds)
    (artifact.folder / "booster.ubj").write_bytes(booster.save_raw("ubj"))


class Booster:
    def __init__(self, artifact: Artifact) -> None:
        import xgboost

        self._matrix = xgboost.DMatrix
        self._booster = xgboost.Booster(
            {"nthread": torch.get_num_threads()}, model_file=artifact.folder / "booster.ubj"
        )

    def __call__(self, channels: Tensor, wanted: Tensor | None = None) -> Tensor:
        """For (batch, channel, lat, lon). Cells that are not `wanted` get 0."""
        values = torch.zeros_like(channels[:, 0])
        wanted = torch.ones_like(values, dtype=torch.bool) if wanted is None else wanted
        if wanted.any():
            cells = self._matrix(channels.movedim(1, -1)[wanted].numpy())
            values[wanted] = torch.from_numpy(self._booster.predict(cells))
        return values
