"""The nine ways to combine an output's candidates.

Each takes (batch, candidate, lat, lon) to (batch, lat, lon).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from eo_fill.config.settings import EnsembleKind, Method
from eo_fill.model.artifacts import Artifact
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.networks.adam import Adam
from eo_fill.model.networks.devices import device, load_weights, save_weights, seeded
from eo_fill.model.regression import trees
from eo_fill.model.topology import E, Node

Ensemble = Callable[[Tensor], Tensor]

LINEAR_BOOSTER = {"booster": "gblinear", "updater": "coord_descent", "lambda": 1e-4}
UNLEARNED, BOOSTED = ("NGC", "CShift"), ("XGB-L", "XGB-T")


@dataclass(frozen=True)
class TeacherDescription:
    candidates: list[Node]
    ensemble: EnsembleKind
    weights: list[float]


def load_teacher(graph: Hypergraph, node: Node) -> Predictor:
    artifact, output = graph.artifacts[node], graph.output(node.layer)
    teacher = artifact.description(TeacherDescription)
    ensemble = load_ensemble(artifact, teacher.ensemble, len(teacher.candidates), graph.method)
    return lambda patch: graph.encoding.decode(
        output, patch, ensemble(torch.stack(graph.encoded(teacher.candidates, patch), 1))
    )


def load_median(graph: Hypergraph, node: Node) -> Predictor:
    edges = [Node(E, node.layer, name) for name in graph.setup.inputs]
    return lambda patch: median(torch.stack([graph.predict(edge, patch) for edge in edges], 1))


def median(candidates: Tensor) -> Tensor:
    ordered, count = torch.from_numpy(np.sort(candidates.numpy(), axis=1)), candidates.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def consensus_shift(candidates: Tensor, threshold: float) -> Tensor:
    """Average the candidates near their median, which takes part itself."""
    reference = median(candidates)[:, None]
    pool = torch.cat([candidates, reference], dim=1)
    distance = (pool - reference).abs()
    distance = distance / distance.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    weights = (1 - distance) * (distance <= threshold)
    return (weights * pool).sum(1) / weights.sum(1)


class Selecting(nn.Module):
    """A sigmoid gate on each candidate, then one of five combinations.

    All start as the gated mean, and are trained together with the gate.
    """

    def __init__(self, kind: EnsembleKind, gates: Tensor, hidden: int) -> None:
        super().__init__()
        count = len(gates)
        self.kind = kind
        self.gate = nn.Parameter(gates.clone())
        self.fixed = nn.Parameter(torch.zeros(count), requires_grad=kind != "S-Mean")
        if kind.startswith("S-NN"):
            self.features = nn.Sequential(nn.Conv2d(count, hidden, 3, padding=1), nn.ReLU())
            self.head = nn.Conv2d(hidden, 1 if kind == "S-NN_D" else count, 1, bias=False)
            nn.init.zeros_(self.head.weight)

    def weights(self) -> Tensor:
        """Each candidate's weight, before any that depends on the maps."""
        opened = self.gate.sigmoid()
        return opened / opened.sum() * (1 + self.fixed)

    def forward(self, candidates: Tensor) -> Tensor:
        weighted = candidates * self.weights()[:, None, None]
        if not self.kind.startswith("S-NN"):
            return weighted.sum(1)
        features = self.features(candidates * self.gate.sigmoid()[:, None, None])
        if self.kind == "S-NN_D":
            return weighted.sum(1) + self.head(features)[:, 0]
        if self.kind == "S-NN_DW":
            features = features.mean((2, 3), keepdim=True)
        return (weighted * (1 + self.head(features))).sum(1)


def fit_ensemble(
    artifact: Artifact,
    kind: EnsembleKind,
    candidates: Tensor,
    target: Tensor,
    weights: Tensor,
    gates: Sequence[float],
    penalty: float,
    method: Method,
    seed: int,
) -> list[float]:
    """Save an ensemble into `artifact`, and return the weight that it gives each candidate.

    `gates` are the gate's starting values, and `penalty` is how firmly it is held to them.
    """
    count, settings = candidates.shape[1], method.teacher
    if kind in UNLEARNED:
        return [1 / count] * count
    if kind in BOOSTED:
        examples = [(candidates, target - candidates.mean(1), weights)]
        trees.fit_booster(
            artifact, examples, method.trees, seed, LINEAR_BOOSTER if kind == "XGB-L" else None
        )
        return _sensitivities(load_ensemble(artifact, kind, count, method), candidates[:4])

    with seeded(seed):
        model = Selecting(kind, torch.tensor(gates), settings.hidden).to(device())
        generator = torch.default_generator.clone_state()
    start = [parameter.detach().clone() for parameter in model.parameters()]
    weights = weights * target.isfinite()
    candidates, target, weights = (
        tensor.to(device()) for tensor in (candidates, target.nan_to_num(), weights)
    )
    with torch.no_grad():
        initial = ((model(candidates) - target) ** 2 * weights).mean().clamp(min=1e-12)
    # The gate's logits have further to travel than the weights.
    optimiser = Adam(*(([p], 0.15 if n == "gate" else 0.01) for n, p in model.named_parameters()))
    size = max(4, settings.batch_cells // target[0].numel())
    factors = {"gate": 1, "fixed": settings.fixed_penalty}
    for step in range(settings.steps):
        batch = torch.randperm(len(target), generator=generator)[:size]
        loss = ((model(candidates[batch]) - target[batch]) ** 2 * weights[batch]).mean() / initial
        for (name, parameter), origin in zip(model.named_parameters(), start, strict=True):
            weight = penalty * factors.get(name, settings.network_penalty)
            loss = loss + weight * (parameter - origin).square().sum()
        optimiser.step(loss, math.cos(math.pi / 2 * step / settings.steps) ** 2)
    save_weights(artifact, model)
    return model.weights().tolist()


def load_ensemble(artifact: Artifact, kind: EnsembleKind, count: int, method: Method) -> Ensemble:
    if kind == "NGC":
        return lambda candidates: candidates.mean(1)
    if kind == "CShift":
        return lambda candidates: consensus_shift(candidates, method.teacher.cshift_threshold)
    if kind in BOOSTED:
        booster = trees.Booster(artifact)
        return lambda candidates: candidates.mean(1) + booster(candidates)
    with seeded(0):
        model = Selecting(kind, torch.zeros(count), method.teacher.hidden)
    load_weights(artifact, model)
    return model.requires_grad_(False)


def _sensitivities(ensemble: Ensemble, candidates: Tensor) -> list[float]:
    """How far the result moves, on average, when one candidate does."""
    step = float(candidates.std(1, correction=0).mean()) or 1.0
    nudges = step * torch.eye(candidates.shape[1])[:, :, None, None]
    before = ensemble(candidates)
    return [float((ensemble(candidates + nudge) - before).mean()) / step for nudge in nudges]
