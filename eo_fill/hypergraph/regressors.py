"""The terms of the per-cell regression, in groups that each share a prior variance."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from eo_fill.hypergraph.keys import MEMORY
from eo_fill.hypergraph.layers import SMOOTHING, InputLayer
from eo_fill.hypergraph.patches import Layout, Patch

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
    values: Callable[[], torch.Tensor]
    """(batch, rows, columns), or (batch, 1, 1) for a term that all cells share."""


def joint_rotation(inputs: Mapping[str, InputLayer], months: Sequence[int]) -> np.ndarray:
    """Takes the inputs' own components to the leading components of all of them together."""
    if not inputs:
        return np.zeros((0, 0), np.float32)
    stacked = np.concatenate([_components(layer, months) for layer in inputs.values()], axis=1)
    return np.linalg.svd(stacked, full_matrices=False)[2][:JOINT_TERMS].T / math.sqrt(len(inputs))


def terms(
    layout: Layout,
    inputs: Mapping[str, InputLayer],
    rotation: np.ndarray,
    labelled: Sequence[int],
    patch: Patch,
) -> list[Term]:
    shared = list(_calendar(patch.months, labelled))
    if inputs:
        shared += _fields(inputs, rotation, patch.months)
    found = [
        Term(group, prior, torch.tensor(column[:, None, None]).float)
        for group, prior, columns in shared
        for column in columns.T
    ]
    for name, layer in inputs.items():
        found += _local(layout, name, layer, patch)
    return found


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

    def joint(lag: int) -> np.ndarray:
        lagged = (months - lag).tolist()
        return np.hstack([_components(layer, lagged) for layer in inputs.values()]) @ rotation

    yield "patterns before", 0.03, joint(1)
    yield "patterns after", 0.02, joint(-1)
    memory = np.sum([joint(lag) for lag in range(1, MEMORY + 1)], axis=0)
    yield "patterns remembered", 0.01, memory / math.sqrt(MEMORY)
    for wave in _harmonic(months, 1).T:
        yield "patterns by season", 0.02, joint(0) * wave[:, None]


def _local(layout: Layout, name: str, layer: InputLayer, patch: Patch) -> list[Term]:
    """An input at and around the cell."""

    @cache
    def smooth(lag: int) -> torch.Tensor:
        return patch.read(layer.smooth, lag).nan_to_num()

    def slope(down: int, across: int) -> torch.Tensor:
        rows, columns = np.divmod(patch.cells, layout.shape[1])
        ahead, behind = (
            replace(patch, cells=layout.cells(rows + sign * down, columns + sign * across))
            for sign in (1, -1)
        )
        return (ahead.read(layer.smooth) - behind.read(layer.smooth)).nan_to_num() * SMOOTHING

    def memory() -> torch.Tensor:
        return torch.stack([smooth(lag) for lag in range(1, MEMORY + 1)]).sum(0) / math.sqrt(MEMORY)

    def by_season(wave: int) -> torch.Tensor:
        return smooth(0) * patch.season()[wave] * math.sqrt(2)

    return [
        Term(f"{name} here", 0.03, lambda: patch.read(layer.anomaly).nan_to_num()),
        Term(f"{name} around", 0.03, lambda: smooth(0)),
        Term(f"{name} slope", 0.01, lambda: slope(1, 0)),
        Term(f"{name} slope", 0.01, lambda: slope(0, 1)),
        Term(f"{name} before", 0.01, lambda: smooth(1)),
        Term(f"{name} after", 0.01, lambda: smooth(-1)),
        Term(f"{name} remembered", 0.003, memory),
        Term(f"{name} by season", 0.005, lambda: by_season(0)),
        Term(f"{name} by season", 0.005, lambda: by_season(1)),
    ]
