"""The terms of the per-cell regression, in groups that each share a prior variance."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import torch

from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import SMOOTHING, InputLayer
from eo_fill.model.keys import MEMORY

FIELD_TERMS = 64
JOINT_TERMS = 8
DRIFT_MONTHS = 24
MOST_KNOTS = 32
TREND_HORIZON = 120
CYCLE_TERMS = 12
"""The first terms: a constant and the harmonics, which together can draw any climatology."""


@dataclass(frozen=True)
class Term:
    group: str
    prior: float
    """A first guess at its coefficient's variance, over that of the noise."""


LOCAL_PRIORS = (
    ("here", 0.03),
    ("around", 0.03),
    ("slope", 0.01),
    ("slope", 0.01),
    ("before", 0.01),
    ("after", 0.01),
    ("remembered", 0.003),
    ("by season", 0.005),
    ("by season", 0.005),
)


def joint_rotation(inputs: Mapping[str, InputLayer], months: Sequence[int]) -> np.ndarray:
    """Takes the inputs' own components to the leading components of all of them together."""
    if not inputs:
        return np.zeros((0, 0), np.float32)
    stacked = np.concatenate([_components(layer, months) for layer in inputs.values()], axis=1)
    return np.linalg.svd(stacked, full_matrices=False)[2][:JOINT_TERMS].T / math.sqrt(len(inputs))


def shared_terms(
    inputs: Mapping[str, InputLayer],
    rotation: np.ndarray,
    labelled: Sequence[int],
    months: np.ndarray,
) -> tuple[list[Term], torch.Tensor]:
    """The first terms, which are the same in every cell, and their (term, month) values."""
    groups = list(_calendar(months, labelled))
    if inputs:
        groups += _fields(inputs, rotation, months)
    found = [Term(group, prior) for group, prior, columns in groups for _ in columns.T]
    values = np.vstack([columns.T for _, _, columns in groups])
    return found, torch.from_numpy(values).float().contiguous()


def local_terms(inputs: Iterable[str]) -> list[Term]:
    """The other terms: each input at and around the cell."""
    return [Term(f"{name} {kind}", prior) for name in inputs for kind, prior in LOCAL_PRIORS]


def local_values(
    setup: Setup, inputs: Iterable[InputLayer], patch: Patch, wanted: Iterable[int]
) -> Iterator[torch.Tensor]:
    """(batch, rows, columns) for each of the local terms with these numbers, in rising order."""

    @cache
    def beside(down: int, across: int) -> Patch:
        return Patch(patch.months, setup.neighbours[down, across].take(patch.cells))

    layers, waves = list(inputs), [wave[:, :1, :1] * math.sqrt(2) for wave in patch.season()]
    for layer, numbers in groupby(wanted, lambda number: number // len(LOCAL_PRIORS)):
        makers = _local(layers[layer], patch, beside, waves)
        yield from (makers[number % len(LOCAL_PRIORS)]() for number in numbers)


Columns = tuple[str, float, np.ndarray]


def _harmonic(months: np.ndarray, order: int) -> np.ndarray:
    angle = months % 12 * order * np.pi / 6
    if order == 6:
        return np.cos(angle)[:, None]
    return math.sqrt(2) * np.stack([np.cos(angle), np.sin(angle)], axis=1)


def _calendar(months: np.ndarray, labelled: Sequence[int]) -> Iterator[Columns]:
    yield "constant", 10, np.ones((len(months), 1))
    for order in range(1, 7):
        yield f"harmonic {order}", 4 / order**4, _harmonic(months, order)
    first, last = labelled[0], labelled[-1]
    # A trend is followed for as long as it was observed, at most, and then held.
    horizon = min(last - first, TREND_HORIZON)
    elapsed = months.clip(first - horizon, last + horizon) - np.mean(labelled)
    yield "trend", 0.05, elapsed[:, None] / 120
    # Slow departures from the trend, which persist into a gap and fade.
    knots = np.linspace(first, last, min((last - first) // 6 + 2, MOST_KNOTS))
    bumps = np.exp(-np.abs(months[:, None] - knots) / DRIFT_MONTHS)
    yield "drift", 0.03, bumps * math.sqrt((knots[1] - knots[0]) / DRIFT_MONTHS)


def _components(layer: InputLayer, months: Sequence[int]) -> np.ndarray:
    return np.stack([layer.components(month) for month in months])


def _fields(
    inputs: Mapping[str, InputLayer], rotation: np.ndarray, months: np.ndarray
) -> Iterator[Columns]:
    """Principal components of whole fields, which carry influence from afar."""
    for name, layer in inputs.items():
        own = _components(layer, months.tolist())[:, : max(FIELD_TERMS // len(inputs), 4)]
        yield f"{name} leading patterns", 0.1, own[:, :3]
        yield f"{name} finer patterns", 0.1, own[:, 3:]

    @cache
    def joint(lag: int) -> np.ndarray:
        lagged = (months - lag).tolist()
        return np.hstack([_components(layer, lagged) for layer in inputs.values()]) @ rotation

    yield "patterns before", 0.03, joint(1)
    yield "patterns after", 0.02, joint(-1)
    memory = np.sum([joint(lag) for lag in range(1, MEMORY + 1)], axis=0)
    yield "patterns remembered", 0.01, memory / math.sqrt(MEMORY)
    for wave in _harmonic(months, 1).T:
        yield "patterns by season", 0.02, joint(0) * wave[:, None]


def _local(
    layer: InputLayer,
    patch: Patch,
    beside: Callable[[int, int], Patch],
    waves: Sequence[torch.Tensor],
) -> list[Callable[[], torch.Tensor]]:
    """In the order of LOCAL_PRIORS."""
    smooth = patch.history(layer.smooth, range(-1, MEMORY + 1))

    def slope(down: int, across: int) -> torch.Tensor:
        ahead, behind = (beside(sign * down, sign * across).read(layer.smooth) for sign in (1, -1))
        return ahead.sub_(behind).nan_to_num_().mul_(SMOOTHING)

    def memory() -> torch.Tensor:
        total = smooth[1].clone()
        for lag in range(2, MEMORY + 1):
            total += smooth[lag]
        return total.div_(math.sqrt(MEMORY))

    return [
        lambda: patch.read(layer.anomaly).nan_to_num(),
        lambda: smooth[0],
        lambda: slope(1, 0),
        lambda: slope(0, 1),
        lambda: smooth[1],
        lambda: smooth[-1],
        memory,
        lambda: smooth[0] * waves[0],
        lambda: smooth[0] * waves[1],
    ]
