"""The nine ways to combine an output's candidates.

Each takes (batch, candidate, lat, lon) to (batch, lat, lon).
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from eo_fill.config.presets import EnsembleKind
from eo_fill.model.artifacts import Artifact
from eo_fill.model.networks.devices import device, load_weights, save_weights
from eo_fill.model.regression import trees

Ensemble = Callable[[Tensor], Tensor]

BOOSTED: dict[str, Mapping[str, object]] = {"XGB-L": trees.LINEAR, "XGB-T": trees.TREES}
CSHIFT_THRESHOLD = 0.25
HIDDEN = 16
STEPS = 150
BATCH_CELLS = 20_000
# The sum of the weights is held hardest: one unusual held-out year would otherwise set it.
FIRMNESS = {"gate": 1, "fixed": 100, "network": 4}


def median(candidates: Tensor) -> Tensor:
    ordered, count = torch.from_numpy(np.sort(candidates.numpy(), axis=1)), candidates.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def plain_mean(candidates: Tensor) -> Tensor:
    return candidates.mean(1)


def consensus_shift(candidates: Tensor) -> Tensor:
    """Average the candidates near their median, which takes part itself."""
    reference = median(candidates)[:, None]
    pool = torch.cat([candidates, reference], dim=1)
    distance = (pool - reference).abs()
    distance = distance / distance.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    weights = (1 - distance) * (distance <= CSHIFT_THRESHOLD)
    return (weights * pool).sum(1) / weights.sum(1)


UNLEARNED: dict[str, Ensemble] = {"NGC": plain_mean, "CShift": consensus_shift}


class Selecting(nn.Module):
    """A sigmoid gate on each candidate, then one of five combinations.

    All start as the gated mean, and are trained together with the gate.
    """

    def __init__(self, kind: EnsembleKind, gates: Tensor) -> None:
        super().__init__()
        count = len(gates)
        self.kind = kind
        self.gate = nn.Parameter(gates.clone())
        self.fixed = nn.Parameter(torch.zeros(count), requires_grad=kind != "S-Mean")
        if kind.startswith("S-NN"):
            self.features = nn.Sequential(nn.Conv2d(count, HIDDEN, 3, padding=1), nn.ReLU())
            self.head = nn.Conv2d(HIDDEN, 1 if kind == "S-NN_D" else count, 1, bias=False)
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
    restraint: float,
    seed: int,
) -> list[float]:
    """Save an ensemble into `part`, and return the weight that it gives each candidate.

    `gates` are the gate's starting values, and `restraint` is how firmly it is held to them.
    """
    count = candidates.shape[1]
    if kind in UNLEARNED:
        return [1 / count] * count
    if kind in BOOSTED:
        remainder = target - plain_mean(candidates)
        trees.fit_booster(artifact, BOOSTED[kind], candidates, remainder, weights, seed)
        return _sensitivities(load_ensemble(artifact, kind, count), candidates[:4])

    torch.manual_seed(seed)
    model = Selecting(kind, torch.tensor(gates)).to(device())
    start = [parameter.detach().clone() for parameter in model.parameters()]
    weights = weights * target.isfinite()
    candidates, target, weights = (
        tensor.to(device()) for tensor in (candidates, target.nan_to_num(), weights)
    )
    with torch.no_grad():
        initial = ((model(candidates) - target) ** 2 * weights).mean().clamp(min=1e-12)
    # The gate's logits have further to travel than the weights.
    rates = [0.15 if name == "gate" else 0.01 for name, _ in model.named_parameters()]
    groups = [
        {"params": [p], "lr": rate} for p, rate in zip(model.parameters(), rates, strict=True)
    ]
    optimiser = torch.optim.Adam(groups)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    size = max(4, BATCH_CELLS // target[0].numel())
    for _ in range(STEPS):
        batch = torch.randperm(len(target))[:size]
        loss = ((model(candidates[batch]) - target[batch]) ** 2 * weights[batch]).mean() / initial
        for (name, parameter), origin in zip(model.named_parameters(), start, strict=True):
            firmness = restraint * FIRMNESS.get(name, FIRMNESS["network"])
            loss = loss + firmness * (parameter - origin).square().sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        annealing.step()
    save_weights(artifact, model)
    return model.weights().tolist()


def load_ensemble(artifact: Artifact, kind: EnsembleKind, count: int) -> Ensemble:
    if kind in UNLEARNED:
        return UNLEARNED[kind]
    if kind in BOOSTED:
        booster = trees.Booster(artifact)
        return lambda candidates: plain_mean(candidates) + booster(candidates)
    model = Selecting(kind, torch.zeros(count))
    load_weights(artifact, model)
    return model.requires_grad_(False)


def _sensitivities(ensemble: Ensemble, candidates: Tensor) -> list[float]:
    """How far the result moves, on average, when one candidate does."""
    step = float(candidates.std(1, correction=0).mean()) or 1.0
    nudges = step * torch.eye(candidates.shape[1])[:, :, None, None]
    before = ensemble(candidates)
    return [float((ensemble(candidates + nudge) - before).mean()) / step for nudge in nudges]
