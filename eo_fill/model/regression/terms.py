"""The terms of the per-cell regression. Those with one name and layer share a prior variance."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
from torch import Tensor

from eo_fill.config.settings import Method, RegressionSettings
from eo_fill.model.data.patches import SIDES, MonthlyMaps, Patch, Setup
from eo_fill.model.data.scaled_layers import InputLayer

Inputs = Mapping[str, InputLayer]
Beside = Callable[[MonthlyMaps, int, int], Tensor]
"""Reads maps so many cells down and across from a patch's own."""


@dataclass(frozen=True)
class Term:
    name: str
    layer: str
    """The input that it reads, if it reads just one."""
    index: int

    @property
    def is_cycle(self) -> bool:
        """The constant and the harmonics, which together can draw any climatology."""
        return self.name == "constant" or self.name.startswith("harmonic")

    @property
    def is_local(self) -> bool:
        """Any other is the same in every cell."""
        return self.name in _LOCAL


class _Surroundings:
    """An input at and around a patch's cells and months."""

    def __init__(self, setup: Setup, layer: InputLayer, patch: Patch, beside: Beside) -> None:
        self.settings, self.layer, self.patch = setup.method.inputs, layer, patch
        self.beside = beside
        self.smooth = patch.history(layer.smooth, range(-1, self.settings.memory + 1))

    def _difference(self, maps: MonthlyMaps, axis: int) -> Tensor:
        ahead, behind = (self.beside(maps, sign * (1 - axis), sign * axis) for sign in (1, -1))
        return ahead.sub_(behind).nan_to_num_()

    def slope(self, axis: int) -> Tensor:
        return self._difference(self.layer.smooth, axis).mul_(self.settings.smoothing)

    def fine_slope(self, axis: int) -> Tensor:
        return self._difference(self.layer.anomaly, axis)

    def further(self, side: int) -> Tensor:
        down, across = self.settings.further * np.array(SIDES[side])
        return self.beside(self.layer.smooth, down, across).nan_to_num_()

    def lately(self, which: int) -> Tensor:
        return self.smooth(2) if which else self.patch.read(self.layer.anomaly, 1).nan_to_num_()

    def remembered(self, _: int) -> Tensor:
        total = self.smooth(1).clone()
        for lag in range(2, self.settings.memory + 1):
            total += self.smooth(lag)
        return total.div_(math.sqrt(self.settings.memory))

    def by_season(self, wave: int) -> Tensor:
        return self.smooth(0) * (self.patch.season()[wave][:, :1, :1] * math.sqrt(2))


_LOCAL: dict[str, tuple[int, Callable[[_Surroundings, int], Tensor]]] = {
    "here": (1, lambda near, _: near.patch.read(near.layer.anomaly).nan_to_num_()),
    "around": (1, lambda near, _: near.smooth(0)),
    "slope": (2, _Surroundings.slope),
    "before": (1, lambda near, _: near.smooth(1)),
    "after": (1, lambda near, _: near.smooth(-1)),
    "remembered": (1, _Surroundings.remembered),
    "by season": (2, _Surroundings.by_season),
    "fine slope": (2, _Surroundings.fine_slope),
    "further": (4, _Surroundings.further),
    "lately": (2, _Surroundings.lately),
}
"""By name: how many terms each input has, and their values."""


def local_terms(inputs: Iterable[str]) -> list[Term]:
    sizes = [(name, count) for name, (count, _) in _LOCAL.items()]
    return [Term(name, layer, i) for layer in inputs for name, count in sizes for i in range(count)]


def local_values(
    setup: Setup, inputs: Inputs, patch: Patch, terms: Iterable[Term]
) -> Iterator[Tensor]:
    """(batch, rows, columns) for each of these local terms."""

    @cache
    def moved(down: int, across: int) -> Patch:
        rows, columns = np.divmod(patch.cells, setup.width)
        return Patch(patch.months, setup.cells(rows + down, columns + across))

    def beside(maps: MonthlyMaps, down: int, across: int) -> Tensor:
        if patch.is_whole and not patch.halo:
            return patch.read(lambda month: setup.shifted(maps(month), down, across))
        return moved(down, across).read(maps)

    for layer, own in groupby(terms, lambda term: term.layer):
        near = _Surroundings(setup, inputs[layer], patch, beside)
        yield from (_LOCAL[term.name][1](near, term.index) for term in own)


def joint_rotation(inputs: Inputs, setup: Setup) -> np.ndarray:
    """Takes the inputs' own components to the leading components of all of them together."""
    if not inputs:
        return np.zeros((0, 0), np.float32)
    stacked = np.hstack([_components(layer, setup.months) for layer in inputs.values()])
    leading = np.linalg.svd(stacked, full_matrices=False)[2][: setup.method.regression.joint_terms]
    return leading.T / math.sqrt(len(inputs))


def shared_values(
    inputs: Inputs,
    rotation: np.ndarray | None,
    labelled: Sequence[int],
    months: np.ndarray,
    method: Method,
) -> dict[Term, np.ndarray]:
    """The terms that are the same in every cell, with their values by month."""
    groups = [(name, "", own) for name, own in _calendar(months, labelled, method.regression)]
    groups += _fields(inputs, rotation, months, method) if inputs else []
    return {Term(name, layer, i): row for name, layer, own in groups for i, row in enumerate(own.T)}


def _harmonic(months: np.ndarray, order: int) -> np.ndarray:
    angle = months % 12 * order * np.pi / 6
    if order == 6:
        return np.cos(angle)[:, None]
    return math.sqrt(2) * np.stack([np.cos(angle), np.sin(angle)], axis=1)


def _calendar(
    months: np.ndarray, labelled: Sequence[int], settings: RegressionSettings
) -> Iterator[tuple[str, np.ndarray]]:
    yield "constant", np.ones((len(months), 1))
    for order in range(1, 7):
        yield f"harmonic {order}", _harmonic(months, order)
    first, last = labelled[0], labelled[-1]
    # A trend is followed for as long as it was observed, at most, and then held.
    horizon = min(last - first, settings.trend_horizon)
    elapsed = months.clip(first - horizon, last + horizon) - np.mean(labelled)
    yield "trend", elapsed[:, None] / 120
    # Slow departures from the trend, which persist into a gap and fade.
    knots = np.linspace(first, last, min((last - first) // 6 + 2, settings.most_knots))
    bumps = np.exp(-np.abs(months[:, None] - knots) / settings.drift_months)
    yield "drift", bumps * math.sqrt((knots[1] - knots[0]) / settings.drift_months)


def _components(layer: InputLayer, months: Sequence[int]) -> np.ndarray:
    return np.stack([layer.components(month) for month in months])


def _fields(
    inputs: Inputs, rotation: np.ndarray | None, months: np.ndarray, method: Method
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Principal components of whole fields, which carry influence from afar."""
    each, memory = max(method.regression.field_terms // len(inputs), 4), method.inputs.memory
    waves = _harmonic(months, 1).T
    for name, layer in inputs.items():
        own, before = (_components(layer, (months - lag).tolist())[:, :each] for lag in (0, 1))
        yield "leading patterns", name, own[:, :3]
        yield "finer patterns", name, own[:, 3:32]
        yield "finest patterns", name, own[:, 32:]
        yield "own patterns before", name, before[:, : each // 5]
        by_season = [own[:, : each // 8] * wave[:, None] for wave in waves]
        yield "own patterns by season", name, np.hstack(by_season)
    if rotation is None:
        return

    @cache
    def joint(lag: int) -> np.ndarray:
        lagged = (months - lag).tolist()
        return np.hstack([_components(layer, lagged) for layer in inputs.values()]) @ rotation

    yield "patterns before", "", joint(1)
    yield "patterns after", "", joint(-1)
    remembered = np.sum([joint(lag) for lag in range(1, memory + 1)], axis=0)
    yield "patterns remembered", "", remembered / math.sqrt(memory)
    yield "patterns by season", "", np.hstack([joint(0) * wave[:, None] for wave in waves])
