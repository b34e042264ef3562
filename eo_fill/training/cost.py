"""What training will take, from the size of the job and a short trial on the cluster itself."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from eo_fill.compute.executor import Executor, Task
from eo_fill.compute.gpu import accelerated
from eo_fill.config.presets import RegressionSettings, Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.progress import count
from eo_fill.model.data.encoding import ENCODINGS
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import Roles
from eo_fill.model.networks import devices
from eo_fill.model.networks.learner import Learner
from eo_fill.model.networks.unet import UNet
from eo_fill.model.regression.ridge import Ridge
from eo_fill.model.topology import AH, E
from eo_fill.training.calibration import residual_maps
from eo_fill.training.link_training import Budget
from eo_fill.training.plan import sample_size

TRIAL_SECONDS = 0.1
TRIAL_CELLS = 100_000
MAPS_SURVEYED = 4

# These were fitted to the runs in docs/speed.md. Work on the CPU is counted in trial ridge fits.
RIDGES_A_CELL, RIDGES_A_CELL_MONTH = 0.3, 0.007
RIDGES_A_MAP_CELL = 0.002
RIDGES_AN_OUTPUT = 30_000
CROWDING = 1.4
"""How much longer it all takes than the trials, on a machine whose cores are all busy."""
READING_BY_CHANNEL = 0.014
"""What cutting one channel's windows adds to a step of a light network."""
BASE_BYTES, WORKER_BYTES = 0.8e9, 0.7e9
BYTES_A_CELL, BYTES_A_RESIDUAL = 3700, 60
BYTES_AN_ACTIVATION = 60


@dataclass(frozen=True)
class TrainingCost:
    seconds: float
    memory: float
    disk: float
    workers: int
    gpus: int

    def describe(self, folder: Path) -> str:
        minutes = max(round(self.seconds / 60), 1)
        duration = count(minutes, "minute") if minutes < 120 else f"{minutes / 60:.0f} hours"
        gpus = f" and {count(self.gpus, 'GPU')}" if self.gpus else ""
        free = shutil.disk_usage(folder).free
        short = f" Only {free / 1e9:.1f} GB of disk is free." if free < self.disk else ""
        return (
            f"Training from the start should take about {duration} on "
            f"{count(self.workers, 'worker')}{gpus}, with {self.memory / 1e9:.1f} GB of memory "
            f"and {max(self.disk / 1e9, 0.1):.1f} GB of disk.{short}"
        )


def estimate_cost(
    cube: LayerCube, roles: Roles, settings: Settings, executor: Executor
) -> TrainingCost:
    setup, workers, gpus = Setup.of(cube, roles, settings.method), executor.workers, executor.gpus
    batch = Budget(settings.schedule, setup.shape, setup.size, 1).batch_shape
    trials = Task.of(_time_a_step, settings, batch), Task.of(_time_a_ridge, setup.method.regression)
    seconds = dict(executor.run(trials))
    step, ridge = seconds["step"], seconds["ridge"]
    sizes = {name: _domain_size(cube, name) for name in setup.outputs}
    networks = elsewhere = 0.0
    for name, cells in sizes.items():
        months = len(cube.months(name))
        networks += step * training_steps(setup, settings, cells, months)
        networks += step / 3 / math.prod(batch) * _predicted_cells(setup, settings, months)
        elsewhere += ridge * _ridges(setup, settings, cells, months)
    # An output's regressions and calibration are a few long tasks, which more workers cannot share.
    sharing = max(min(workers, len(setup.outputs)), 1)
    busy = max(min(workers, len(setup.inputs) + len(setup.outputs)), 1)
    activations = math.prod(batch) * settings.network.width * BYTES_AN_ACTIVATION * (not gpus)
    residuals = min(residual_maps(setup), len(setup.months))
    return TrainingCost(
        seconds=CROWDING * (networks / (gpus or busy) + elsewhere / sharing),
        memory=BASE_BYTES
        + workers * WORKER_BYTES
        + max(
            sharing * setup.size * (BYTES_A_CELL + BYTES_A_RESIDUAL * residuals),
            busy * activations,
        ),
        disk=2 * setup.size * _stored_maps(cube, setup, settings),
        workers=workers,
        gpus=gpus,
    )


def _domain_size(cube: LayerCube, layer: str) -> int:
    months = cube.months(layer)[-12 :: 12 // MAPS_SURVEYED]
    return int(np.any([np.isfinite(cube.read(layer, month)) for month in months], axis=0).sum())


def training_steps(setup: Setup, settings: Settings, cells: int, months: int) -> float:
    """Of all the links into one output, in steps of a network that reads nothing."""
    if not setup.inputs:
        return 0
    first, taught = (
        Budget(settings.schedule, setup.shape, cells, seen) for seen in (months, len(setup.months))
    )
    edges = len(setup.inputs) + len(setup.outputs) - 1
    channels = ENCODINGS[setup.method.encoding].channels_an_input * len(setup.inputs)
    wide = 1 + READING_BY_CHANNEL * channels * settings.network.light
    steps = edges * first.steps(E, False) + 2 * wide * first.steps(AH, False)
    student = taught.steps(AH, True)
    if settings.iterations > 1:
        shortlist = settings.shortlist or len(setup.inputs)
        steps += student * (shortlist + wide * (settings.publish != "edge"))
        steps += student * (settings.iterations - 2) * (edges + 2 * wide)
    return steps + settings.refit * wide * (2 * first.steps(AH, False) + student)


def _predicted_cells(setup: Setup, settings: Settings, months: int) -> float:
    """How many cells networks predict for one output: caches, samples, teaching and calibration."""
    if not setup.inputs:
        return 0
    cached = min(sample_size(setup, settings), len(setup.months)) * setup.size
    sampled = min(setup.method.teacher.cells, setup.size * months / 4) * len(setup.outputs)
    taught = cached * (len(setup.outputs) + 8)
    calibrated = 5 * setup.size * min(residual_maps(setup), months)
    return len(setup.inputs) * (1.5 * cached + 3 * sampled) + taught + calibrated


def _ridges(setup: Setup, settings: Settings, cells: int, months: int) -> float:
    """The rest of one output's work."""
    fits = (1 + settings.refit) * (1 if setup.inputs and setup.method.linear_path else 0.25)
    regressions = fits * cells * (RIDGES_A_CELL + RIDGES_A_CELL_MONTH * len(setup.months))
    return RIDGES_AN_OUTPUT + regressions + RIDGES_A_MAP_CELL * setup.size * months


def _stored_maps(cube: LayerCube, setup: Setup, settings: Settings) -> float:
    """Half-precision maps in the caches and the model, when there are most."""
    inputs = sum(3 * len(cube.months(name)) + 26 for name in setup.inputs)
    regressions = 2 if setup.inputs and setup.method.linear_path else 1
    cached = min(sample_size(setup, settings), len(setup.months))
    a_round = (
        (2 + 2 * regressions) * len(setup.months)
        + 3 * cached
        + 2 * setup.method.regression.most_terms
    )
    return inputs + len(setup.outputs) * (1 + settings.refit) * a_round


def _usual_time(work: Callable[[], object]) -> float:
    """The first call, which also sets things up, is left out."""
    work()
    times: list[float] = []
    while sum(times) < TRIAL_SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@accelerated
def _time_a_step(settings: Settings, batch: tuple[int, int, int]) -> tuple[str, float]:
    windows, rows, columns = batch
    # Whole maps of a wide network would keep the user waiting, so a strip stands in for them.
    strip = min(rows, max(TRIAL_CELLS // (windows * columns), 32))
    with devices.seeded(0):
        learner = Learner(UNet(1, 1, settings.network), settings.schedule)
        maps = torch.randn(windows, 1, max(strip, 2), columns).to(devices.device())
    return "step", _usual_time(lambda: float(learner.step(maps, maps, maps.abs()))) * rows / strip


def _time_a_ridge(settings: RegressionSettings) -> tuple[str, float]:
    cells, months = 32, 240
    with devices.seeded(0):
        design, target = torch.randn(cells, settings.most_terms, months), torch.randn(cells, months)
    problem = design, torch.arange(months), torch.ones_like(target), target, 1.0, settings.block
    return "ridge", _usual_time(lambda: Ridge(*problem).without_block()) / cells
