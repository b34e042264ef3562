"""Where and when: the grid and span of a model, and batches of windows cut from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch

from eo_fill.config.settings import Method
from eo_fill.core.batches import slices
from eo_fill.core.cube import LayerCube
from eo_fill.core.months import ordinal
from eo_fill.model.artifacts import StoredMaps
from eo_fill.model.data.arrays import blur, inpaint, tensor, zeroed
from eo_fill.model.manifest import Roles

MonthlyMaps = Callable[[int], np.ndarray]
"""Gives the (lat, lon) map for a month's ordinal."""

BATCH_CELLS = 200_000
BAND_CELLS = 250_000
_CACHED_VALUES = 400_000
SIDES = (1, 0), (-1, 0), (0, 1), (0, -1)
"""Steps down and across to a cell's neighbours."""
GOLDEN_RATIO = (1 + 5**0.5) / 2


def spread_out(months: Iterable[int], count: int) -> list[int]:
    """As many of these, spread over the years and the seasons."""
    return sorted(sorted(months, key=lambda month: month * GOLDEN_RATIO % 1)[:count])


@dataclass(frozen=True)
class Setup:
    """The layers, cells, months and method of one model."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    row_areas: tuple[float, ...]
    width: int
    wraps: bool
    first: int
    last: int
    method: Method

    @classmethod
    def of(cls, cube: LayerCube, roles: Roles, method: Method) -> Setup:
        months, grid = [ordinal(m) for layer in roles.layers for m in cube.months(layer)], cube.grid
        cells = tuple(grid.areas.mean(1).tolist()), grid.shape[1], grid.wraps and grid.shape[1] > 2
        first, last = min(months), max(months)
        sized = method.for_size(grid.areas.size * (last - first + 1))
        return cls(tuple(roles.inputs), tuple(roles.outputs), *cells, first, last, sized)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_areas), self.width

    @property
    def size(self) -> int:
        return len(self.row_areas) * self.width

    @property
    def months(self) -> range:
        return range(self.first, self.last + 1)

    @cached_property
    def area(self) -> np.ndarray:
        return np.repeat(np.array(self.row_areas)[:, None], self.width, axis=1)

    def enough_of(self, months: Sequence[int]) -> list[int]:
        """For a statistic of the whole layer or of its regions."""
        cells, fewest = self.method.statistic_sample
        return spread_out(months, max(cells // self.size, fewest))

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Flat indices. Columns wrap on a global grid; other positions stop at the border."""
        height, width = self.shape
        columns = columns % width if self.wraps else columns.clip(0, width - 1)
        return rows.clip(0, height - 1) * width + columns

    def shifted(self, field: np.ndarray, down: int, across: int) -> np.ndarray:
        """Each cell gets the value of the one so far from it, as `cells` finds that."""
        (height, width), edge = self.shape, abs(across)
        rows = field[(np.arange(height) + down).clip(0, height - 1)] if down else field
        moved = np.roll(rows, -across, 1)
        if across and not self.wraps:
            beyond = np.s_[max(width - edge, 0) :] if across > 0 else np.s_[:edge]
            moved[:, beyond] = rows[:, -1 if across > 0 else 0, None]
        return moved

    def blur(self, field: np.ndarray, radius: float) -> np.ndarray:
        return blur(tensor(field), radius, self.wraps).numpy()

    def inpaint(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The field with its NaN estimated from nearby, and how well each cell is known."""
        known = np.isfinite(field)
        if known.all() or not known.any():
            return zeroed(field), known.astype(np.float32)
        stacked = tensor(np.stack([zeroed(field), known], dtype=np.float32))
        settings = self.method.inpainting
        guess, support = inpaint(stacked, self.wraps, settings.radius, settings.leanings).numpy()
        return np.where(known, field, guess), np.where(known, 1, support**2 * settings.most_trust)

    def around(self, cells: np.ndarray) -> np.ndarray:
        """(side, cell): their neighbours."""
        rows, columns = np.divmod(cells, self.width)
        return np.array([self.cells(rows + down, columns + across) for down, across in SIDES])

    @cached_property
    def _map_with_halo(self) -> Patch:
        height, width = self.shape
        halo = self.method.inputs.halo if self.wraps else 0
        cells = self.cells(np.arange(height)[:, None], np.arange(-halo, width + halo))[None]
        return Patch(np.array([]), cells, halo, slice(None))

    def whole(self, months: Sequence[int]) -> Patch:
        cells = self._map_with_halo.without_halo(self._map_with_halo.cells)
        return Patch(np.asarray(months), cells, rows=slice(None))

    def whole_with_halo(self, months: Sequence[int]) -> Patch:
        """On a global grid, the maps overlap themselves by a halo."""
        return replace(self._map_with_halo, months=np.asarray(months))

    def whole_maps(self, months: Sequence[int]) -> Iterator[Patch]:
        """The same, in batches."""
        for own in slices(len(months), BATCH_CELLS // self._map_with_halo.cells.size):
            yield self.whole_with_halo(months[own])

    def windows(self, months: np.ndarray, centres: np.ndarray, side: int) -> Patch:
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

    def sample(self, months: Sequence[int], domain: np.ndarray, cells: int) -> list[Patch]:
        """About `cells` cells of these months: whole maps where they fit, else windows."""
        if self.size * len(months) <= cells:
            return list(self.whole_maps(months))
        side = 64 if cells > 64 * 64 * len(months) else 32
        window = min(side, self.shape[0]) * min(side, self.shape[1])
        count = max(cells // window, len(months))
        centres = np.random.default_rng(0).choice(np.flatnonzero(domain), count)
        each = np.resize(months, count)
        batches = slices(count, BATCH_CELLS // window)
        return [self.windows(each[own], centres[own], side) for own in batches]


@dataclass(frozen=True, eq=False)
class Patch:
    """A batch of windows, one for each month."""

    months: np.ndarray
    cells: np.ndarray
    """Flat indices into a map, (batch, rows, columns); a batch of 1 serves every month."""
    halo: int = 0
    rows: slice | None = None
    """If each window is these rows of the map, with that halo. Those are read without indexing."""

    @property
    def is_whole(self) -> bool:
        return self.rows == slice(None)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.months), *self.cells.shape[1:]

    def read(self, monthly: MonthlyMaps, lag: int = 0) -> torch.Tensor:
        months = (self.months - lag).tolist()
        if self.rows:
            maps = [monthly(month)[self.rows] for month in months]
            return self.with_halo(tensor(np.stack(maps) if maps[1:] else maps[0][None])).float()
        if isinstance(monthly, StoredMaps) and monthly.positions:
            return torch.from_numpy(monthly.cut(months, self.cells)).float()
        windows = np.broadcast_to(self.cells, self.shape)
        cut = [monthly(month).take(cells) for month, cells in zip(months, windows, strict=True)]
        return torch.from_numpy(np.stack(cut)).float()

    def history(self, monthly: MonthlyMaps, lags: range) -> Callable[[int], torch.Tensor]:
        """Gives the maps at any of these lags, with 0 for NaN. Each is read once, if at all."""
        if len(self.cells) > 1 or len(self.months) == 1:
            return cache(lambda lag: self.read(monthly, lag).nan_to_num())
        months = np.unique(self.months[:, None] - lags)
        series = cache(lambda: replace(self, months=months).read(monthly).nan_to_num())
        is_run = (np.diff(self.months) == 1).all()

        def at(lag: int) -> torch.Tensor:
            places = months.searchsorted(self.months - lag)
            return series()[places[0] : places[-1] + 1] if is_run else series()[places]

        return at

    def take(self, field: np.ndarray) -> torch.Tensor:
        """Cut a map that is the same in every month."""
        if self.rows:
            width = self.cells.shape[2] - 2 * self.halo
            values = self.with_halo(tensor(field).view(1, -1, width)[:, self.rows])
        else:
            values = torch.from_numpy(field.take(self.cells))
        return values.float().expand(self.shape)

    def combine(self, weights: torch.Tensor, maps: np.ndarray, rows: list[int]) -> torch.Tensor:
        """Sums of these rows of (row, cell) `maps`, with weights that are (sum, month, row)."""
        total = torch.empty(*weights.shape[:2], count := self.cells[0].size)
        for own in slices(count, _CACHED_VALUES // (len(rows) * len(self.cells))):
            if self.is_whole and not self.halo:
                total[..., own] = weights @ tensor(maps[rows, own]).float()
            else:
                cells = self.cells.reshape(len(self.cells), 1, count)[..., own]
                cut = tensor(maps[np.array(rows)[:, None], cells]).float()
                total[..., own] = (weights[:, :, None] @ cut)[:, :, 0]
        return total.view(-1, *self.shape)

    def bands(self, margin: int) -> Iterator[tuple[Patch, slice]]:
        """Large maps in bands that overlap by `margin`, each with the rows that it answers for."""
        _, height, width = self.cells.shape
        step = max(BAND_CELLS // width // margin + 1, 4) * margin
        if not self.is_whole or height <= step:
            yield self, slice(None)
            return
        for own in slices(height, step):
            rows = slice(top := max(own.start - margin, 0), own.stop + margin)
            band = replace(self, cells=self.cells[:, rows], rows=rows)
            yield band, slice(own.start - top, own.stop - top)

    def by_season(self, maps: np.ndarray) -> torch.Tensor:
        """Cut from twelve maps, one for each calendar month."""
        return replace(self, months=self.months % 12).read(StoredMaps(maps, range(12)))

    def season(self) -> list[torch.Tensor]:
        angle = torch.from_numpy(self.months % 12 * np.pi / 6).float()[:, None, None]
        return [angle.cos().expand(self.shape), angle.sin().expand(self.shape)]

    def with_halo(self, values: torch.Tensor) -> torch.Tensor:
        if not self.halo:
            return values
        turns = -(-self.halo // values.shape[-1])  # a very coarse globe is narrower than the halo
        around = values if turns == 1 else values.tile(turns)
        return torch.cat([around[..., -self.halo :], values, around[..., : self.halo]], -1)

    def without_halo[Maps: (torch.Tensor, np.ndarray)](self, values: Maps) -> Maps:
        return values[..., self.halo : values.shape[-1] - self.halo]
