"""Passes over whole maps, each done by whichever of NumPy and torch is several times quicker."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

HALF_LIMIT = 60_000
FEW_VALUES = 16_000
"""On fewer, a call to torch takes longer than its work."""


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


def finite(values: Tensor) -> Tensor:
    return torch.from_numpy(np.isfinite(values.numpy()))


def blur(maps: Tensor, radius: float, wraps: bool = False, reach: float = 3) -> Tensor:
    """A Gaussian filter over the last two axes, cut off at `reach` radii.

    Borders repeat, but for the columns of a map that wraps.
    """
    if maps.numel() < FEW_VALUES:
        borders = "nearest", "wrap" if wraps else "nearest"
        blurred = gaussian_filter(maps.numpy(), radius, mode=borders, truncate=reach, axes=(-2, -1))
        return torch.from_numpy(blurred)
    reach = int(reach * radius + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / radius) ** 2)
    first, *others = (taps / taps.sum()).tolist()
    for axis in (-2, -1):
        size = maps.shape[axis]
        beyond = torch.cat([torch.arange(-reach, 0), torch.arange(size, size + reach)])
        beyond = beyond % size if wraps and axis == -1 else beyond.clamp(0, size - 1)
        before, after = maps.index_select(axis, beyond).tensor_split(2, axis)
        padded = torch.cat([before, maps, after], axis)
        maps = padded.narrow(axis, 0, size) * first
        for offset, tap in enumerate(others, start=1):
            maps.add_(padded.narrow(axis, offset, size), alpha=tap)
    return maps


def inpaint(maps: Tensor, wraps: bool, radius: float, leanings: Sequence[float]) -> Tensor:
    """A quick, smooth estimate at every cell of (2, lat, lon): values times weights, and weights.

    The result's second map is what a field of ones would come to.
    """
    (leaning, *coarser), total, coarse = leanings, blur(maps, radius, wraps), torch.zeros(1)
    if coarser:
        halved = inpaint(avg_pool2d(maps, 2, ceil_mode=True), wraps, radius, coarser)
        coarse = interpolate(halved[None], maps.shape[1:], mode="bilinear")[0]
    return (total + leaning * coarse) / (total[1] + leaning)
