"""A ridge regression for every cell: the linear path of a link, and a candidate of its own.

Climatology, trend, drift, nearby inputs and whole-field patterns are fitted together. Each group
of terms has one penalty for the whole layer, learned by leaving out blocks of months.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from eo_fill.model.artifacts import PREDICTIONS, Artifact
from eo_fill.model.data.arrays import blur, finite
from eo_fill.model.data.patches import Patch
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.regression.penalties import CellSample
from eo_fill.model.regression.terms import (
    Term,
    local_terms,
    local_values,
    shared_values,
)
from eo_fill.model.topology import REGRESSION, SEASONAL, Node

LOO_CORRECTIONS = "cache_loo_correction"
"""Each labelled month's leave-one-out residual, less its residual in the fit."""
DRIFTS = "cache_drift"
"""What was fitted as drift and is not predicted, in the labelled months."""


@dataclass(frozen=True)
class RegressionDescription:
    terms: list[Term]
    """One for each map of coefficients."""
    inputs: tuple[str, ...]
    pooling: float = 0
    """Cells are fitted alone, so this share of a response's finest detail is sampling error."""


class Regression:
    """The seasonal one reads no inputs."""

    def __init__(
        self, graph: Hypergraph, layer: str, inputs: Sequence[str], rotation: np.ndarray | None
    ) -> None:
        """Without a `rotation`, it has no terms that join the inputs' patterns."""
        self.output, self.method, self.rotation = graph.output(layer), graph.method, rotation
        self.inputs = {name: graph.input(name) for name in inputs}
        self.shared = lru_cache(1)(self._shared)

    def _shared(self, *months: int) -> dict[Term, np.ndarray]:
        labelled = self.output.months
        return shared_values(self.inputs, self.rotation, labelled, np.array(months), self.method)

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
        scale = patch.by_season(self.output.artifact["season_scale"])
        return scale if power == 1 else scale.log().mul_(power).exp_()  # quicker than a power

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

    def target(self, cells: np.ndarray) -> tuple[Tensor, Tensor]:
        """(cell, month) labels with their seasonal cycle or else 0, and 1 where observed."""
        output = self.output
        patch = Patch(np.array(output.months), cells[None, None])
        values = (patch.read(output.labels) + output.cycle(patch))[:, 0].T.contiguous()
        return values.nan_to_num(), finite(values).float()

    def sample(self, seed: int) -> CellSample:
        """All its terms, on cells that are drawn by their importance."""
        output, random = self.output, np.random.default_rng(seed)
        chance = output.importance.ravel().astype(np.float64)
        count = self.method.regression.tuning_cells
        cells = random.choice(len(chance), count, p=chance / chance.sum())
        terms = [*self.shared(*output.months), *local_terms(self.inputs)]
        target, observed = self.target(cells)
        patch = Patch(np.array(output.months), cells[None, None])
        design, anomalies = self.design(patch, terms), patch.read(output.labels)[:, 0].nan_to_num()
        gram = anomalies.double() @ anomalies.double().T
        independent = max(float(gram.trace() ** 2 / gram.square().sum().clamp(min=1e-30)), 1)
        return CellSample(
            terms, design.mul_(observed[:, None]), observed, target, independent, random
        )

    def predict(self, artifact: Artifact, patch: Patch) -> Tensor:
        if patch.halo:
            whole = self.output.setup.whole(patch.months.tolist())
            return patch.with_halo(self.predict(artifact, whole))
        terms = artifact.description(RegressionDescription).terms
        shared, local = self.values(patch, terms)
        coefficients = artifact["coefficients"]
        shared_rows = [row for row, term in enumerate(terms) if not term.is_local]
        local_rows = [row for row, term in enumerate(terms) if term.is_local]
        is_cycle = torch.tensor([terms[row].is_cycle for row in shared_rows])
        weights = torch.stack([shared.T * is_cycle, shared.T * ~is_cycle])
        cycle, response = patch.combine(weights, coefficients, shared_rows)
        for row, values in zip(local_rows, local, strict=True):
            response.addcmul_(values, patch.take(coefficients[row]))
        return cycle + response * self.season_gain(patch) - self.output.cycle(patch)


def load(graph: Hypergraph, node: Node) -> Predictor:
    artifact, output = graph.artifacts[node], graph.output(node.layer)
    if graph.uses_caches:
        maps = artifact.maps(PREDICTIONS)
        return lambda patch: patch.read(maps)
    described = artifact.description(RegressionDescription)
    regression = Regression(graph, node.layer, described.inputs, artifact["rotation"])

    def pooled(patch: Patch) -> Tensor:
        fitted = regression.predict(artifact, patch)
        seasonal = graph.predict(Node(SEASONAL, node.layer), patch)
        return fitted - described.pooling * fine_detail(patch, output, fitted - seasonal)

    return pooled if node.kind == REGRESSION else partial(regression.predict, artifact)


def labels_less_drift(graph: Hypergraph, node: Node, patch: Patch) -> Tensor:
    """What is to be learned on top of a regression. A drift could only be learned by heart."""
    labels = patch.read(graph.output(node.layer).labels)
    if graph.method.regression.predicts_drift:
        return labels
    return labels - patch.read(graph.artifacts[node].maps(DRIFTS, absent=0))


def fine_detail(patch: Patch, output: OutputLayer, response: Tensor) -> Tensor:
    """What a slight blur within the layer's domain would remove."""
    inside, settings = patch.take(output.domain), output.setup.method.regression
    total, weight = (
        blur(maps, settings.pooling_radius, reach=settings.pooling_reach)
        for maps in (response * inside, inside[: len(patch.cells)])
    )
    return (response - total / weight.clamp(min=1e-6)) * inside
