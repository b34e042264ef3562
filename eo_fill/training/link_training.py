"""Training one link on observations and, after the first iteration, on pseudolabels too."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn

from eo_fill.config.presets import Network, Schedule
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import finite
from eo_fill.model.data.patches import MonthlyMaps, Patch
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.networks import devices
from eo_fill.model.networks.learner import Learner, masked_loss
from eo_fill.model.networks.unet import UNet
from eo_fill.model.topology import Link

BATCH_CELLS = 8192
WHOLE_MAPS = 4
STEADY_EPOCHS = 10
PATIENCE = 5
VALIDATION_CELLS = 400_000
MOST_REPEATS = 4
NOISY_MONTHS = 32
"""What the regression leaves is mostly noise, which a network would learn by heart. With this
many labelled months it is asked to reproduce half of that remainder; with more, more."""


@dataclass(frozen=True)
class Budget:
    """How a schedule's epochs come to steps, for so many months of an output's cells."""

    schedule: Schedule
    shape: tuple[int, int]
    cells: int
    months: int

    @property
    def batch_shape(self) -> tuple[int, int, int]:
        if not (crop := self.schedule.crop):
            return WHOLE_MAPS, *self.shape
        rows, columns = (min(crop, side) for side in self.shape)
        return min(max(4, BATCH_CELLS // (rows * columns)), 32), rows, columns

    @property
    def steps_an_epoch(self) -> int:
        batch, rows, columns = self.batch_shape
        return math.ceil(self.months * max(1, self.cells / (rows * columns)) / batch)

    def steps(self, kind: str, is_student: bool) -> int:
        fewest, most = self.schedule.step_limits or (1, math.inf)
        steps = min(max(self.schedule.epochs * self.steps_an_epoch, fewest), most)
        if is_student:
            return int(steps * self.schedule.student_effort)
        return int(steps * (self.schedule.edge_effort if kind in ("E", "EH") else 1))


class Examples:
    """Batches for one link: what it sees, what it should add to its skip, and cell weights."""

    def __init__(self, graph: Hypergraph, link: Link, schedule: Schedule, seed: int) -> None:
        self.graph, self.link, self.schedule = graph, link, schedule
        self.random = np.random.default_rng(seed)
        self.outputs = [graph.output(target) for target in link.targets]
        self.domain = np.any([output.domain for output in self.outputs], axis=0)
        self.centres = np.flatnonzero(self.domain)
        self.pseudolabels: dict[str, MonthlyMaps] = {}
        taught: set[int] = set()
        for target in link.targets:
            if artifact := graph.artifacts.get(f"pseudolabels.{target}"):
                self.pseudolabels[target] = artifact.maps("cache_prediction")
                taught.update(artifact["cache_prediction_months"].tolist())
        labelled = {month for output in self.outputs for month in output.months}
        for node in link.nodes:
            cached = set(graph.artifacts[f"cache.{node}"]["cache_prediction_months"].tolist())
            labelled, taught = labelled & cached, taught & cached
        self.months = sorted(labelled | taught)
        self.damping = 1.0
        if graph.setup.anomalies:
            self.damping = len(labelled) / (len(labelled) + NOISY_MONTHS)
            # A student should follow its teacher, however few the gaps are beside the record.
            repeats = min(len(labelled) // max(len(taught), 1), MOST_REPEATS)
            self.months += sorted(taught) * max(repeats - 1, 0)
        self.queue: list[int] = []

        self.budget = Budget(schedule, graph.setup.shape, len(self.centres), len(self.months))
        self.batch = self.budget.batch_shape[0]

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        while len(self.queue) < self.batch:
            self.queue += self.random.permutation(self.months).tolist()
        months, self.queue = self.queue[: self.batch], self.queue[self.batch :]
        setup = self.graph.setup
        if self.schedule.crop:
            centres = self.random.choice(self.centres, self.batch)
            patch = setup.windows(np.array(months), centres, self.schedule.crop)
        else:
            patch = setup.whole(months)
        present = None
        if self.schedule.input_dropout:
            chance = self.random.random((len(self.link.inputs), self.batch, 1, 1))
            present = torch.from_numpy(chance >= self.schedule.input_dropout)
        labels = [self._labels(target, patch) for target in self.link.targets]
        return self.example(patch, labels, present)

    def _labels(self, target: str, patch: Patch) -> Tensor:
        observed = patch.read(self.graph.output(target).labels)
        if self.link.skip == "regression":
            skip = self.graph.skip(self.link, target, patch)
            observed = torch.lerp(skip, observed, self.damping)
        if target not in self.pseudolabels:
            return observed
        return torch.where(finite(observed), observed, patch.read(self.pseudolabels[target]))

    def example(
        self, patch: Patch, labels: Sequence[Tensor], present: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        wanted = torch.stack(
            [
                output.encode(patch, label) - self.graph.skip(self.link, target, patch)
                for target, output, label in zip(
                    self.link.targets, self.outputs, labels, strict=True
                )
            ],
            dim=1,
        )
        weights = torch.stack([patch.take(output.loss_weights) for output in self.outputs], dim=1)
        channels = self.graph.channels(self.link, patch, present)
        on = devices.device()
        return channels.to(on), wanted.nan_to_num().to(on), (weights * finite(wanted)).to(on)

    def validation(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The tuning months, where the link's outputs have any."""
        artifacts = [self.graph.artifacts[f"tuning.{target}"] for target in self.link.targets]
        months = sorted(
            {month for artifact in artifacts for month in artifact["cache_labels_months"].tolist()}
        )
        cubes = [artifact.maps("cache_labels") for artifact in artifacts]
        patches = self.graph.setup.sample(months, self.domain, VALIDATION_CELLS)
        return [
            self.example(patch, [patch.read(monthly) for monthly in cubes]) for patch in patches
        ]


class Plateau:
    """After ten epochs, halve the rate whenever five bring no improvement. Keeps the best."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        self.optimiser = optimiser
        self.epochs = self.stalled = 0
        self.lowest = math.inf

    def improved(self, loss: float) -> bool:
        self.epochs += 1
        if loss < self.lowest:
            self.lowest, self.stalled = loss, 0
            return True
        self.stalled += self.epochs > STEADY_EPOCHS
        if self.stalled == PATIENCE:
            self.stalled = 0
            self.optimiser.param_groups[0]["lr"] /= 2
        return False


@devices.accelerated
def train_link(
    artifact: Artifact,
    graph: Hypergraph,
    link: Link,
    network: Network,
    schedule: Schedule,
    seed: int,
) -> None:
    """Starts from the part named "start", where the graph has one."""
    examples = Examples(graph, link, schedule, seed)
    channels = examples.draw()[0].shape[1]
    torch.manual_seed(seed)
    model = UNet(channels, len(link.targets), network)
    if "start" in graph.artifacts:
        devices.load_weights(graph.artifacts["start"], model)
    learner = Learner(model, schedule)
    optimiser = learner.optimiser
    steps = examples.budget.steps(link.kind, bool(examples.pseudolabels))
    plateau, best = Plateau(optimiser), None
    validation = examples.validation() if schedule.plateau else []
    for step in range(1, steps + 1):
        if not schedule.plateau:
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * _one_cycle(
                step / (steps + 1)
            )
        learner.step(*examples.draw())
        epoch_ends = step % examples.budget.steps_an_epoch == 0 or step == steps
        if validation and epoch_ends and plateau.improved(_validation_loss(model, validation)):
            best = copy.deepcopy(model)
    devices.save_weights(artifact, best or model)
    artifact.describe(link=asdict(link), network=asdict(network), channels=channels)


def _one_cycle(progress: float) -> float:
    rise = 0.3
    phase = progress / rise if progress < rise else (1 - progress) / (1 - rise)
    return math.sin(phase * math.pi / 2) ** 2


def _validation_loss(model: nn.Module, batches: Sequence[tuple[Tensor, Tensor, Tensor]]) -> float:
    model.eval()
    with torch.no_grad(), devices.mixed_precision():
        total = sum(
            float(masked_loss(model(seen), wanted, weights) * weights.sum())
            for seen, wanted, weights in batches
        )
    model.train()
    return total
