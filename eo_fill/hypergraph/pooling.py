"""Shares a cell's response to the inputs with its neighbours.

Each cell's regression is fitted alone, so in a noisy layer the finest detail of the response is
sampling error. How much of it to remove is measured out of block.
"""

import numpy as np
from torch import Tensor

from eo_fill.hypergraph.arrays import blur, finite, to_half
from eo_fill.hypergraph.layers import OutputLayer
from eo_fill.hypergraph.parts import Part
from eo_fill.hypergraph.patches import Patch

RADIUS = 1.2
REACH = 4


def _detail(patch: Patch, output: OutputLayer, response: Tensor) -> Tensor:
    inside = patch.take(output.domain)
    total = blur(response * inside, RADIUS, reach=REACH)
    weight = blur(inside[: len(patch.cells)], RADIUS, reach=REACH)
    return (response - total / weight.clamp(min=1e-6)) * inside


def pooled(
    patch: Patch, output: OutputLayer, fitted: Tensor, seasonal: Tensor, part: Part
) -> Tensor:
    return fitted - part.meta["pooling"] * _detail(patch, output, fitted - seasonal)


def fit_pooling(part: Part, output: OutputLayer, seasonal: Part) -> None:
    """Measure the share to remove, and remove it from the regression's caches."""
    layout = output.layout
    crossed, base = part.cube("cache_prediction"), seasonal.cube("cache_prediction")
    excess, size = 0.0, 1e-12
    for patch in layout.whole_maps(output.months):
        error = patch.read(crossed) - patch.read(output.labels)
        fine = _detail(patch, output, patch.read(crossed) - patch.read(base))
        weighted = patch.without_halo(fine * patch.take(output.importance) * finite(error))
        excess += float((weighted * patch.without_halo(error.nan_to_num())).sum())
        size += float((weighted * patch.without_halo(fine)).sum())
    part.describe(pooling=float(np.clip(excess / size, 0, 1)))

    for name, months in (("cache_prediction", layout.months), ("cache_optimism", output.months)):
        own, base, stored = part.cube(name), seasonal.cube(name), part.writable(name)
        for index, month in enumerate(months):
            (patch,) = layout.whole_maps([month])
            values = pooled(patch, output, patch.read(own), patch.read(base), part)
            stored[index] = to_half(patch.without_halo(values)[0].numpy())
