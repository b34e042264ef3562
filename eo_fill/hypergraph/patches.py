"""Where and when: the grid and span of a model, and batches of windows cut from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

Cube = Callable[[int], np.ndarray]
"""Gives the (lat, lon) map for a month's ordinal."""

WRAP_HALO = 16
BATCH_CELLS = 200_000


@dataclass(frozen=True)
class Layout:
    inputs: Sequence[str]
    outputs: Sequence[str]
    lat: Sequence[float]
    lon: Sequence[float]
    first: int
    last: int
    anomalies: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lat), len(self.lon)

    @property
    def size(self) -> int:
        return len(self.lat) * len(self.lon)

    @property
    def months(self) -> range:
        return range(self.first, self.last + 1)

    @cached_property
    def wraps(self) -> bool:
        if len(self.lon) < 3:
            return False
        step = (self.lon[-1] - self.lon[0]) / (len(self.lon) - 1)
        return abs(step * len(self.lon) - 360) < step / 2

    @cached_property
    def area(self) -> np.ndarray:
        rows = np.cos(np.deg2rad(self.lat)).clip(1e-3)
        return np.repeat(rows[:, None], len(self.lon), axis=1)

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Flat indices. Columns wrap on a global grid; other positions stop at the border."""
        height, width = self.shape
        columns = columns % width if self.wraps else columns.clip(0, width - 1)
        return rows.clip(0, height - 1) * width + columns

    def blur(self, field: np.ndarray, radius: float) -> np.ndarray:
        modes = ("nearest", "wrap" if self.wraps else "nearest")
        return gaussian_filter(field, radius, mode=modes, axes=(-2, -1), truncate=3)

    def whole(self, months: Sequence[int]) -> "Patch":
        return Patch(np.asarray(months), np.arange(self.size).reshape(1, *self.shape))

    def whole_maps(self, months: Sequence[int]) -> Iterator["Patch"]:
        """Batches of whole maps; on a global grid they overlap themselves by a halo."""
        height, width = self.shape
        halo = WRAP_HALO if self.wraps else 0
        cells = self.cells(np.arange(height)[:, None], np.arange(-halo, width + halo))[None]
        count = max(1, BATCH_CELLS // cells.size)
        for start in range(0, len(months), count):
            yield Patch(np.asarray(months[start : start + count]), cells, halo)

    def windows(self, months: np.ndarray, centres: np.ndarray, side: int) -> "Patch":
        """For each month, a window of at most `side` cells each way that holds its centre."""
        height, width = self.shape
        rows, columns = min(side, height), min(side, width)
        if (rows, columns) == self.shape and not self.wraps:
            return self.whole(months.tolist())
        top = (centres // width - rows // 2).clip(0, height - rows)
        left = centres % width - columns // 2
        if not self.wraps:
            left = left.clip(0, width - columns)
        cells = self.cells(
            top[:, None, None] + np.arange(rows)[:, None], left[:, None, None] + np.arange(columns)
        )
        return Patch(months, cells)

    def sample(self, months: Sequence[int], domain: np.ndarray, cells: int) -> list["Patch"]:
        """About `cells` cells of these months: whole maps where they fit, else windows."""
        if self.size * len(months) <= cells:
            return list(self.whole_maps(months))
        side = 64 if cells > 64 * 64 * len(months) else 32
        window = min(side, self.shape[0]) * min(side, self.shape[1])
        count = max(cells // window, len(months))
        centres = np.random.default_rng(0).choice(np.flatnonzero(domain), count)
        each = np.resize(months, count)
        step = BATCH_CELLS // window
        return [
            self.windows(each[start : start + step], centres[start : start + step], side)
            for start in range(0, count, step)
        ]


@dataclass(frozen=True, eq=False)
class Patch:
    """A batch of windows, one for each month."""

    months: np.ndarray
    cells: np.ndarray
    """Flat indices into a map, (batch, rows, columns); a batch of 1 serves every month."""
    halo: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.months), *self.cells.shape[1:]

    def read(self, cube: Cube, lag: int = 0) -> torch.Tensor:
        windows = np.broadcast_to(self.cells, self.shape)
        cut = [
            cube(month - lag).take(cells)
            for month, cells in zip(self.months.tolist(), windows, strict=True)
        ]
        return torch.from_numpy(np.stack(cut)).float()

    def take(self, field: np.ndarray) -> torch.Tensor:
        """Cut a map that is the same in every month."""
        return torch.from_numpy(field.take(self.cells)).float().expand(self.shape)

    def by_season(self, maps: np.ndarray) -> torch.Tensor:
        """Cut from twelve maps, one for each calendar month."""
        return self.read(lambda month: maps[month % 12])

    def season(self) -> list[torch.Tensor]:
        angle = torch.from_numpy(self.months % 12 * np.pi / 6).float()[:, None, None]
        return [angle.cos().expand(self.shape), angle.sin().expand(self.shape)]

    def without_halo(self, values: torch.Tensor) -> torch.Tensor:
        return values[..., self.halo : values.shape[-1] - self.halo]
