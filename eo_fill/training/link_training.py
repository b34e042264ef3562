"""Training one link on observations and, after the first iteration, on pseudolabels too."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from eo_fill.compute.gpu import accelerated
from eo_fill.config.settings import Network, Schedule
from eo_fill.model.artifacts import LABELS, PREDICTIONS, Artifact
from eo_fill.model.data.arrays import finite
from eo_fill.model.data.patches import Patch
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.networks import devices
from eo_fill.model.networks.learner import Learner, masked_loss
from eo_fill.model.networks.links import LinkDescription
from eo_fill.model.networks.unet import UNet
from eo_fill.model.regression.per_cell import labels_less_drift
from eo_fill.model.topology import EH, REGRESSION, E, Kind, Link, Node

Batch = tuple[Tensor, Tensor, Tensor]
"""What a link sees, what it should add to its linear path, and the cells' weights."""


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
            return self.schedule.batch_maps, *self.shape
        rows, columns = (min(crop, side) for side in self.shape)
        return min(max(4, self.schedule.batch_cells // (rows * columns)), 32), rows, columns

    @property
    def steps_an_epoch(self) -> int:
        batch, rows, columns = self.batch_shape
        return math.ceil(self.months * max(1, self.cells / (rows * columns)) / batch)

    def steps(self, kind: Kind, is_student: bool) -> int:
        fewest, most = self.schedule.step_limits or (1, math.inf)
        steps = min(max(self.schedule.epochs * self.steps_an_epoch, fewest), most)
        if is_student:
            return int(steps * self.schedule.student_effort)
        return int(steps * (self.schedule.edge_effort if kind in (E, EH) else 1))


class Examples:
    """Draws one link's batches."""

    def __init__(
        self,
        graph: Hypergraph,
        link: Link,
        pseudolabels: Mapping[str, Artifact],
        schedule: Schedule,
        seed: int,
    ) -> None:
        self.graph, self.link, self.schedule = graph, link, schedule
        self.random = np.random.default_rng(seed)
        self.outputs = [graph.output(target) for target in link.targets]
        self.domain = np.any([output.domain for output in self.outputs], axis=0)
        self.centres = np.flatnonzero(self.domain)
        self.pseudolabels = {name: own.maps(PREDICTIONS) for name, own in pseudolabels.items()}
        taught = {month for maps in self.pseudolabels.values() for month in maps.months}
        labelled = {month for output in self.outputs for month in output.months}
        for node in link.nodes:
            cached = set(graph.artifacts[node.cache].maps(PREDICTIONS).months)
            labelled, taught = labelled & cached, taught & cached
        self.damping = len(labelled) / (len(labelled) + schedule.damping_months or 1)
        repeats = min(len(labelled) // max(len(taught), 1), schedule.most_repeats)
        self.months = sorted(labelled | taught) + sorted(taught) * max(repeats - 1, 0)
        self.queue: list[int] = []

        self.budget = Budget(schedule, graph.setup.shape, len(self.centres), len(self.months))
        self.batch = self.budget.batch_shape[0]

    def draw(self) -> Batch:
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
        observed = labels_less_drift(self.graph, Node(self.link.skip, target), patch)
        if self.link.skip == REGRESSION and self.schedule.damping_months:
            linear = self.graph.linear_path(self.link, target, patch)
            observed = torch.lerp(linear, observed, self.damping)
        if target not in self.pseudolabels:
            return observed
        return torch.where(finite(observed), observed, patch.read(self.pseudolabels[target]))

    def example(
        self, patch: Patch, labels: Sequence[Tensor], present: Tensor | None = None
    ) -> Batch:
        encoding = self.graph.encoding
        wanted = torch.stack(
            [
                encoding.encode(output, patch, label)
                - self.graph.linear_path(self.link, target, patch)
                for target, output, label in zip(
                    self.link.targets, self.outputs, labels, strict=True
                )
            ],
            dim=1,
        )
        weights = torch.stack(
            [patch.take(encoding.loss_weights(output)) for output in self.outputs], dim=1
        )
        channels = self.graph.channels(self.link, patch, present)
        on = devices.device()
        return channels.to(on), wanted.nan_to_num().to(on), (weights * finite(wanted)).to(on)

    def validation(self, tuning: Mapping[str, Artifact]) -> list[Batch]:
        labels = [tuning[target].maps(LABELS) for target in self.link.targets]
        months = sorted({month for maps in labels for month in maps.months})
        patches = self.graph.setup.sample(months, self.domain, self.schedule.validation_cells)
        return [self.example(patch, [patch.read(maps) for maps in labels]) for patch in patches]


class Plateau:
    """Halves the rate whenever several epochs bring no improvement."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.pace = schedule, 1.0
        self.epochs = self.stalled = 0
        self.lowest = math.inf

    def improved(self, loss: float) -> bool:
        self.epochs += 1
        if loss < self.lowest:
            self.lowest, self.stalled = loss, 0
            return True
        self.stalled += self.epochs > self.schedule.steady_epochs
        if self.stalled == self.schedule.patience:
            self.stalled = 0
            self.pace /= 2
        return False


@accelerated
def train_link(
    out: Artifact,
    graph: Hypergraph,
    link: Link,
    pseudolabels: Mapping[str, Artifact],
    tuning: Mapping[str, Artifact],
    start: Artifact | None,
    network: Network,
    schedule: Schedule,
    seed: int,
) -> None:
    """`tuning` has the labels that choose the best epoch, and `start` the first weights."""
    examples = Examples(graph, link, pseudolabels, schedule, seed)
    channels = examples.draw()[0].shape[1]
    with devices.seeded(seed):
        model = UNet(channels, len(link.targets), network)
    if start:
        devices.load_weights(start, model)
    learner = Learner(model, schedule)
    steps = examples.budget.steps(link.kind, bool(examples.pseudolabels))
    plateau, best = Plateau(schedule), None
    validation = examples.validation(tuning) if schedule.plateau else []
    for step in range(1, steps + 1):
        pace = plateau.pace if schedule.plateau else _one_cycle(step / (steps + 1))
        learner.step(*examples.draw(), pace)
        epoch_ends = step % examples.budget.steps_an_epoch == 0 or step == steps
        if validation and epoch_ends and plateau.improved(_validation_loss(model, validation)):
            best = copy.deepcopy(model)
    devices.save_weights(out, best or model)
    out.describe(LinkDescription(link, network, channels))


def _one_cycle(progress: float) -> float:
    rise = 0.3
    phase = progress / rise if progress < rise else (1 - progress) / (1 - rise)
    return math.sin(phase * math.pi / 2) ** 2


def _validation_loss(model: nn.Module, batches: Sequence[Batch]) -> float:
    model.eval()
    with torch.no_grad(), devices.mixed_precision():
        total = sum(
            float(masked_loss(model(seen), wanted, weights) * weights.sum())
            for seen, wanted, weights in batches
        )
    model.train()
    return total
