"""Passes over whole maps, each done by whichever of NumPy and torch is several times quicker."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from eo_fill.core.batches import slices

HALF_LIMIT = 60_000
FILTER_BLOCK = 48


def tensor(values: np.ndarray) -> Tensor:
    """Shares memory with a contiguous array, which may be read-only: never write to the result."""
    values = np.ascontiguousarray(values)
    return torch.from_numpy(values) if values.flags.writeable else torch.from_dlpack(values)


def to_half(values: np.ndarray) -> np.ndarray:
    return tensor(values).clamp(-HALF_LIMIT, HALF_LIMIT).half().numpy()


def to_single(values: np.ndarray) -> np.ndarray:
    return tensor(values).to(torch.float32, copy=True).numpy()


def zeroed(values: np.ndarray) -> np.ndarray:
    """With 0 in place of NaN."""
    return tensor(values).nan_to_num().numpy()


def arcsinh(values: np.ndarray) -> np.ndarray:
    """Quicker than NumPy's, with an error that is small beside 1, if not beside 0."""
    size = np.minimum(np.abs(values), 1e18)
    return np.copysign(np.log(size + np.sqrt(size * size + 1)), values)


def finite(values: Tensor) -> Tensor:
    return torch.from_numpy(np.isfinite(values.numpy()))


@lru_cache(64)
def _filter_blocks(
    size: int, radius: float, wraps: bool, reach: float, kind: np.dtype
) -> list[tuple[slice, slice | np.ndarray, np.ndarray]]:
    """A filter's banded matrix, in blocks: the places that each gives, those it reads, and it."""
    blocks, places = [], np.arange(size)
    taps = np.arange(-(half := int(reach * radius + 0.5)), half + 1)
    weights = np.exp(-0.5 * (taps / radius) ** 2)
    for block in slices(size, FILTER_BLOCK):
        given = places[block]
        sources = given[:, None] + taps
        read, columns = np.unique(
            sources % size if wraps else sources.clip(0, size - 1), return_inverse=True
        )
        matrix = np.zeros((len(given), len(read)))
        np.add.at(matrix, (given[:, None] - block.start, columns), weights / weights.sum())
        is_run = read[-1] - read[0] < len(read)
        own = slice(read[0], read[-1] + 1) if is_run else read
        blocks.append((block, own, matrix.astype(kind)))
    return blocks


def blur(maps: Tensor, radius: float, wraps: bool = False, reach: float = 3) -> Tensor:
    """A Gaussian filter over the last two axes of finite maps, cut off at `reach` radii.

    Borders repeat, but for the columns of a map that wraps. Matrix products do this in one
    pass, and not one for each tap.
    """
    values = np.ascontiguousarray(maps.numpy())
    (height, width), down, blurred = values.shape[-2:], np.empty_like(values), np.empty_like(values)
    for given, read, matrix in _filter_blocks(height, radius, False, reach, values.dtype):
        np.matmul(matrix, values[..., read, :], out=down[..., given, :])
    rows, results = down.reshape(-1, width), blurred.reshape(-1, width)
    for given, read, matrix in _filter_blocks(width, radius, wraps, reach, values.dtype):
        np.matmul(rows[:, read], matrix.T, out=results[:, given])
    return torch.from_numpy(blurred)


def inpaint(maps: Tensor, wraps: bool, radius: float, leanings: Sequence[float]) -> Tensor:
    """A quick, smooth estimate at every cell of (2, lat, lon): values times weights, and weights.

    The result's second map is what a field of ones would come to.
    """
    (leaning, *coarser), total, coarse = leanings, blur(maps, radius, wraps), torch.zeros(1)
    if coarser:
        halved = inpaint(avg_pool2d(maps, 2, ceil_mode=True), wraps, radius, coarser)
        coarse = interpolate(halved[None], maps.shape[1:], mode="bilinear")[0]
    return (total + leaning * coarse) / (total[1] + leaning)
