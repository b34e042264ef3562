"""Synthetic layers in memory, with a planted signal, for tests of training and filling."""

import hashlib

import numpy as np
from scipy.ndimage import gaussian_filter

from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.presets import STANDARD
from eo_fill.core.grid import from_centres
from eo_fill.core.months import month_range
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import Roles

MONTHS = month_range("2001-01", "2006-12")
SHAPE = (10, 14)
SEA = np.s_[..., :3, :4]
GLOBE = Setup(
    (), (), tuple(np.cos(np.deg2rad(range(-85, 90, 10)))), 36, True, 0, 0, STANDARD.method
)


class MemoryCube:
    def __init__(self, layers):
        rows, columns = next(iter(layers.values())).shape[1:]
        self.grid, *_ = from_centres(np.linspace(10, 28, rows), np.linspace(0, 26, columns))
        self.maps = {
            name: {m: v for m, v in zip(MONTHS, cube, strict=True) if np.isfinite(v).any()}
            for name, cube in ((name, cube.astype("f4")) for name, cube in layers.items())
        }

    def months(self, layer):
        return list(self.maps[layer])

    def read(self, layer, month):
        blank = np.full(self.grid.shape, np.nan, "f4")
        return self.maps[layer].get(month, blank)

    def digest(self, layer, month):
        values = self.maps[layer].get(month)
        return None if values is None else hashlib.sha256(values.tobytes()).hexdigest()


def weather(seed, shape=SHAPE, radius=1.5):
    noise = np.random.default_rng(seed).normal(size=(len(MONTHS), *shape))
    field = gaussian_filter(noise, (0, radius, radius), mode="wrap")
    return field / field.std()


def synthetic_layers(shape=SHAPE):
    """Leaf follows the rain on land; fire follows the heat and is mostly zero."""
    season = np.sin(np.arange(len(MONTHS)) * np.pi / 6)[:, None, None]
    rain, heat = weather(1, shape), weather(2, shape)
    leaf = 8 + 2 * season + rain + 0.3 * weather(3, shape)
    leaf[SEA] = np.nan
    fire = 1e-12 * np.maximum(heat + 0.3 * weather(4, shape) - 0.5, 0) ** 2
    return {"rain": rain + season, "heat": 290 + heat, "leaf": leaf, "fire": fire}


def without(cube, where):
    cube = cube.copy()
    cube[where] = np.nan
    return cube


def roles_of(layers):
    outputs = [name for name in ("fire", "leaf") if name in layers]
    return Roles(inputs=sorted(set(layers) - set(outputs)), outputs=outputs)


class Counting:
    """A local executor that notes the work that it has done, and can be interrupted."""

    gpus = 0

    def __init__(self, workers=1, stop_after=None):
        self.workers, self.stop_after, self.done = workers, stop_after, []

    def run(self, tasks):
        tasks = list(tasks)
        for task, result in zip(tasks, LocalExecutor(self.workers).run(tasks), strict=True):
            self.done.append(task.work)
            if len(self.done) == self.stop_after:
                raise KeyboardInterrupt
            yield result
