"""Local kriging of a residual map into its holes.

The covariance mixes that of past residual maps, tapered with distance, with a stationary one and
with that of some covariates, whose local slopes are thereby fitted month by month.
Each small block of cells is solved from a bounded set of neighbours, so cost grows with the holes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eo_fill.core.batches import slices
from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.patches import Setup
from eo_fill.model.kriging.neighbourhoods import Blocks, Neighbourhoods
from eo_fill.model.regression.solving import Cholesky, products

PAIRS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Covariance:
    modes: np.ndarray
    """(cell, map): weighted past residuals, whose products are the sample covariance."""
    parameters: Sequence[float]
    """Those of `KrigingSettings.first_guess`, and then a variance for each covariate."""
    covariates: np.ndarray | None = None
    """(covariate, lat, lon)"""

    def at(self, cells: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """The modes and the covariates, along a last axis."""
        if self.covariates is None:
            return self.modes[cells], torch.zeros(*cells.shape, 0)
        flat = self.covariates.reshape(len(self.covariates), -1)
        return self.modes[cells], torch.from_numpy(flat[:, cells]).movedim(0, -1)


def _tables(stretches: np.ndarray, side: int, parameters: Tensor) -> Tensor:
    """(2, stretch, offset): the taper and the stationary covariance between two cells."""
    taper, smooth_share, smooth_length, rough_share, rough_length, _, *eastward = parameters
    steps = torch.arange(float(side))
    # Never quite 0, where a distance has no gradient.
    across = torch.from_numpy(stretches).float()[:, None, None] * steps + 1e-12
    distance, apart = (torch.hypot(steps[:, None], across * own) for own in eastward)
    fading, reach = apart / taper, distance / smooth_length
    tapered = (1 + fading) * torch.exp(-fading)
    stationary = smooth_share * (1 + reach) * torch.exp(-reach)
    quarter = torch.stack([tapered, stationary + rough_share * torch.exp(-distance / rough_length)])
    half = torch.cat([quarter[..., 1:].flip(-1), quarter], -1)
    return torch.cat([half[..., 1:, :].flip(-2), half], -2).flatten(2)


def _by_distance(blocks: Blocks, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """(block, cell, neighbour): the taper, and the stationary covariance.

    Both are looked up by offset, of which there are far fewer than there are pairs of cells.
    """
    stretches, table = np.unique(blocks.stretch, return_inverse=True)
    tapered, stationary = _tables(stretches, blocks.side, parameters).flatten(1)
    width = 2 * blocks.side - 1
    places, size = blocks.rows * width + blocks.columns, width**2
    centred = places + table[:, None] * size + size // 2
    pairs = centred[..., None] - places[:, None, : blocks.neighbours]
    return _LookUp.apply(tapered, pairs), _LookUp.apply(stationary, pairs)


class _LookUp(torch.autograd.Function):
    """`table[places]`, which NumPy does three times as fast as torch."""

    @staticmethod
    def forward(context: Any, table: Tensor, places: np.ndarray) -> Tensor:
        context.places, context.size = places, len(table)
        return torch.from_numpy(table.detach().numpy().take(places, mode="wrap"))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        sums = np.bincount(context.places.ravel(), gradients[0].numpy().ravel(), context.size)
        return torch.from_numpy(sums).float(), None


class System:
    """The kriging equations of some blocks, in correlations. They keep `parameters`' gradient."""

    def __init__(
        self, blocks: Blocks, modes: np.ndarray, covariates: Tensor, parameters: Tensor
    ) -> None:
        parameters, variances = parameters.tensor_split([len(parameters) - covariates.shape[-1]])
        (_, smooth_share, _, rough_share, _, nugget, _, _), count = parameters, blocks.neighbours
        shapes = torch.from_numpy(to_single(modes))
        size = torch.linalg.vector_norm(shapes, dim=-1).clamp(min=0.05**0.5)
        shapes /= size[..., None]
        tapered, stationary = _by_distance(blocks, parameters)
        correlation = stationary.addcmul_(tapered, products(shapes, shapes[:, :count]))
        slopes = covariates * variances.sqrt() / size[..., None]
        correlation = correlation.baddbmm_(slopes, slopes[:, :count].mT)
        usable = torch.from_numpy(blocks.usable)
        if not usable[:, :count].all():
            correlation = correlation * (usable[..., None] & usable[:, None, :count])
        noise = nugget + 3e-4
        self._among, self._across = correlation.split([count, len(size[0]) - count], 1)
        self._their_size, self._own_size = size.tensor_split([count], 1)
        self._variance = 1 + smooth_share + rough_share + noise + slopes[:, count:].square().sum(-1)
        self._noise = torch.where(usable[:, :count], noise, 1.0)
        self._cholesky = self._factorised()
        if self._cholesky.failed.any():
            # Rounding can break a nearly singular system; more noise only makes the estimate shyer.
            self._noise = self._noise + 0.05 * torch.from_numpy(self._cholesky.failed)[:, None]
            self._cholesky = self._factorised()

    def _factorised(self) -> Cholesky:
        among = self._among.detach().clone()
        among.diagonal(dim1=1, dim2=2).add_(self._noise.detach())
        return Cholesky(among)

    def _solved(self, rows: Tensor) -> Tensor:
        return self._cholesky.solve(self._cholesky.solve(rows.detach().clone()), transposed=True)

    def _left(self, explained: Tensor) -> Tensor:
        return (1 - explained / self._variance).clamp(min=1e-4)

    def weights(self) -> tuple[Tensor, Tensor]:
        """Each own cell's weights on its block's neighbours, and the share of its variance left."""
        whitened = self._cholesky.solve(self._across.clone())
        left = self._left(torch.linalg.vector_norm(whitened, dim=-1).square_())
        weights = self._cholesky.solve(whitened, transposed=True)
        return weights.div_(self._their_size[:, None]).mul_(self._own_size[..., None]), left

    def estimates(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """(block, field, own cell) from (block, field, neighbour), and the share of variance left.

        Each has a term that is zero at the solution, and carries the solution's part of the
        gradient, which is far quicker than differentiating the factorisation.
        """
        fields = fields / self._their_size[:, None]
        weights, duals = self._solved(self._across), self._solved(fields)
        solutions = torch.cat([weights, duals], 1)
        implied = torch.baddbmm(solutions * self._noise[:, None], solutions, self._among)
        implied_across, implied_fields = implied.split([weights.shape[1], duals.shape[1]], 1)
        estimates = duals @ self._across.mT + (fields - implied_fields) @ weights.mT
        explained = torch.linalg.vecdot(weights, 2 * self._across - implied_across)
        return estimates * self._own_size[:, None], self._left(explained)


class Kriging:
    """The weights that fill one pattern of holes, for any field that has it."""

    def __init__(
        self,
        setup: Setup,
        covariance: Covariance | None,
        known: np.ndarray,
        wanted: np.ndarray,
        neighbours: int | None = None,
    ) -> None:
        self.left = (~known).astype(np.float32)
        """The share of each cell's variance that is left."""
        self._groups = []
        if covariance is None or not (known.any() and wanted.any()):
            return
        neighbourhoods = Neighbourhoods(setup, known, wanted, neighbours)
        parameters, count = torch.tensor(covariance.parameters).float(), neighbourhoods.count
        together = PAIRS_AT_ONCE // (count * (count + setup.method.kriging.block**2))
        for some in slices(len(neighbourhoods.corners), together):
            blocks = neighbourhoods.blocks(neighbourhoods.corners[some])
            if not len(blocks.cells):
                continue
            weights, left = System(blocks, *covariance.at(blocks.cells), parameters).weights()
            block, own = np.nonzero(blocks.usable[:, count:])
            cells = blocks.cells[block, count + own]
            self.left.ravel()[cells] = left.numpy()[block, own]
            sources = blocks.cells[:, :count].astype(np.int32)
            self._groups.append((cells, block, sources, to_half(weights.numpy()[block, own])))

    def complete(self, field: np.ndarray) -> np.ndarray:
        """With estimates at the wanted cells, and 0 at any other that is not known."""
        known = zeroed(to_single(field))
        completed = known.copy()
        for cells, block, sources, weights in self._groups:
            completed.ravel()[cells] = np.vecdot(to_single(weights), known.take(sources)[block])
        return completed
