"""Chooses the observations that each small block of a hole is estimated from."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import distance_transform_edt

from eo_fill.model.data.patches import Setup


@dataclass(frozen=True)
class Blocks:
    """For each block, its observed neighbours followed by its own cells."""

    cells: np.ndarray
    usable: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    """Positions in the square of `side` cells around the block."""
    stretch: np.ndarray
    """The width of the block's cells over their height."""
    neighbours: int
    side: int


@lru_cache(1)
def _thinning(shape: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 1, shape)


class Neighbourhoods:
    def __init__(
        self, setup: Setup, known: np.ndarray, wanted: np.ndarray, count: int | None = None
    ) -> None:
        self.setup, self.wanted = setup, wanted
        self.count = count or setup.method.kriging.neighbours
        height, width = setup.shape
        block, margin = setup.method.kriging.block, setup.method.kriging.margin
        starts = np.arange(0, height, block), np.arange(0, width, block)
        in_rows = np.logical_or.reduceat(wanted, starts[0], axis=0)
        self.corners = block * np.argwhere(np.logical_or.reduceat(in_rows, starts[1], axis=1))
        """(block, 2): the first row and column of each block with a wanted cell."""
        # The rim of a hole tells most; further cells are thinned, so that a few far ones count.
        cost = np.sqrt(distance_transform_edt(~wanted) * _thinning(setup.shape))
        cost = np.where(known, cost, np.inf).astype(np.float32)
        across = min(margin, max(width - block, 0) // 2) if setup.wraps else margin
        rows = np.arange(-margin, height + block + margin)[:, None]
        columns = np.arange(-across, width + block + across)
        inside = (rows >= 0) & (rows < height) & (setup.wraps | (columns >= 0) & (columns < width))
        padded = np.where(inside, cost.take(setup.cells(rows, columns)), np.inf)
        self._costs = sliding_window_view(padded, (block + 2 * margin, block + 2 * across))
        self._around = np.mgrid[-margin : block + margin, -across : block + across].reshape(2, -1)
        outside_by = np.hypot(*np.maximum(-self._around, self._around - block + 1).clip(0))
        self._remoteness = (1 + outside_by).astype(np.float32)

    def blocks(self, corners: np.ndarray) -> Blocks:
        """Those of these blocks that have an observation within reach."""
        (height, width), settings = self.setup.shape, self.setup.method.kriging
        block, margin, count = settings.block, settings.margin, self.count
        cost = self._costs[*corners.T].reshape(len(corners), -1) * self._remoteness
        in_reach = cost.min(1) < np.inf
        cost, corners = cost[in_reach], corners[in_reach]
        chosen = cost.argpartition(count, axis=1)[:, :count]
        own = np.mgrid[:block, :block].reshape(2, 1, -1).repeat(len(corners), axis=1)
        offsets = np.concatenate([self._around[:, chosen], own], axis=2)
        rows, columns = corners.T[..., None] + offsets
        cells = self.setup.cells(rows, columns)
        # On a global grid the last block may run past the seam, into the first one's cells.
        usable = (rows < height) & (columns < width) & self.wanted.take(cells)
        usable[:, :count] = np.take_along_axis(cost, chosen, 1) < np.inf
        stretch = self.setup.area.take(cells[:, count:]).mean(1).clip(0.2)
        rows, columns = offsets + margin
        return Blocks(cells, usable, rows, columns, stretch, count, block + 2 * margin)
