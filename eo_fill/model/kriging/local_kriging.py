"""Local kriging of a residual map into its holes.

The covariance mixes that of past residual maps, tapered with distance, with a stationary one.
Each small block of cells is solved from a bounded set of neighbours, so cost grows with the holes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.patches import Setup
from eo_fill.model.kriging.neighbourhoods import Blocks, Neighbourhoods
from eo_fill.model.regression.solving import Cholesky, products

BLOCKS_AT_ONCE = 32


@dataclass(frozen=True)
class Covariance:
    modes: np.ndarray
    """(cell, map): weighted past residuals, whose products are the sample covariance."""
    parameters: Sequence[float]


def _by_distance(blocks: Blocks, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """(block, cell, neighbour): the taper, and the stationary covariance.

    Both are looked up by offset, of which there are far fewer than there are pairs of cells.
    """
    taper, smooth_share, smooth_length, rough_share, rough_length, _ = parameters
    stretches, table = np.unique(blocks.stretch, return_inverse=True)
    steps = torch.arange(1.0 - blocks.side, blocks.side)
    across = torch.from_numpy(stretches).float()[:, None, None] * steps
    distance = torch.hypot(steps[:, None], across).flatten()
    fading, reach = distance / taper, distance / smooth_length
    tapered = (1 + fading) * torch.exp(-fading)
    stationary = smooth_share * (1 + reach) * torch.exp(-reach)
    stationary = stationary + rough_share * torch.exp(-distance / rough_length)
    places, size = blocks.rows * len(steps) + blocks.columns, len(steps) ** 2
    centred = torch.from_numpy(places + table[:, None] * size + size // 2).int()
    pairs = centred[..., None] - torch.from_numpy(places[:, None, : blocks.neighbours]).int()
    return (
        tapered.index_select(0, pairs.flatten()).view(pairs.shape),
        stationary.index_select(0, pairs.flatten()).view(pairs.shape),
    )


def _solve(blocks: Blocks, modes: np.ndarray, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Each own cell's weights on its block's neighbours, and the share of its variance left."""
    (_, smooth_share, _, rough_share, _, nugget), count = parameters, blocks.neighbours
    shapes = torch.from_numpy(to_single(modes))
    size = torch.linalg.vector_norm(shapes, dim=-1).clamp(min=0.05**0.5)
    shapes /= size[..., None]
    tapered, stationary = _by_distance(blocks, parameters)
    correlation = stationary.addcmul_(tapered, products(shapes, shapes[:, :count]))
    usable = torch.from_numpy(blocks.usable)
    if not usable[:, :count].all():
        correlation = correlation * usable.float()[..., None] * usable[:, None, :count].float()
    noise = nugget + 3e-4

    def factorised(noises: Tensor) -> Cholesky:
        among = correlation[:, :count].clone()
        among.diagonal(dim1=1, dim2=2).add_(torch.where(usable[:, :count], noises, 1.0))
        return Cholesky(among)

    cholesky = factorised(noise)
    if cholesky.failed.any():
        # Rounding can break a nearly singular system; more noise only makes the estimate shyer.
        cholesky = factorised(noise + 0.05 * torch.from_numpy(cholesky.failed)[:, None])
    whitened = cholesky.solve(correlation[:, count:])
    left = 1 - whitened.square().sum(-1) / (1 + smooth_share + rough_share + noise)
    weights = cholesky.solve(whitened, transposed=True) / size[:, None, :count]
    return weights * size[:, count:, None], left.clamp(min=1e-4)


class Kriging:
    """The weights that fill one pattern of holes, for any field that has it."""

    def __init__(
        self, setup: Setup, covariance: Covariance | None, known: np.ndarray, wanted: np.ndarray
    ) -> None:
        self.left = (~known).astype(np.float32)
        """The share of each cell's variance that is left."""
        self._groups = []
        if covariance is None or not (known.any() and wanted.any()):
            return
        neighbourhoods = Neighbourhoods(setup, known, wanted)
        parameters, count = torch.tensor(covariance.parameters), setup.method.kriging.neighbours
        for start in range(0, len(neighbourhoods.corners), BLOCKS_AT_ONCE):
            blocks = neighbourhoods.blocks(neighbourhoods.corners[start : start + BLOCKS_AT_ONCE])
            if not len(blocks.cells):
                continue
            weights, left = _solve(blocks, covariance.modes[blocks.cells], parameters)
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


def _inpaint(setup: Setup, field: np.ndarray) -> np.ndarray:
    """A quick, smooth completion, for maps that only serve to estimate the covariance."""
    known = np.isfinite(field)
    values, weights = zeroed(field), known.astype(np.float32)
    guess = np.zeros_like(values)
    for radius in (6, 2.5, 1):
        guess = (setup.blur(values, radius) + 0.02 * guess) / (setup.blur(weights, radius) + 0.02)
    return np.where(known, field, guess)


@dataclass(frozen=True)
class _Trial:
    """Blocks of holes that were cut in a known map."""

    blocks: Blocks
    modes: np.ndarray
    values: Tensor

    def errors(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        weights, left = _solve(self.blocks, self.modes, parameters)
        around, own = self.values.tensor_split([self.blocks.neighbours], 1)
        return (weights * around[:, None]).sum(-1) - own, left


def fit_covariance(
    setup: Setup, maps: np.ndarray, importance: np.ndarray, seed: int
) -> tuple[Covariance, np.ndarray]:
    """Learn from (month, lat, lon) residuals, by cutting holes in some and refilling them.

    Also returns the errors in those holes, over the standard deviation that kriging expected.
    """
    random, settings = np.random.default_rng(seed), setup.method.kriging
    count = settings.neighbours
    counts = np.isfinite(maps).sum((1, 2))
    weights = (counts / counts.max()) ** 4
    by_map = np.empty((len(maps), setup.size), np.float16)
    for index, weight in enumerate(weights / weights.sum()):
        by_map[index] = to_half(_inpaint(setup, maps[index]).ravel() * float(weight) ** 0.5)
    modes = np.ascontiguousarray(by_map.T)

    trials = []
    for index in random.choice(len(maps), settings.tuning_maps, p=weights / weights.sum()):
        noise = setup.blur(random.normal(size=setup.shape), random.choice(settings.hole_radii))
        observed = np.isfinite(maps[index])
        hidden = observed & (noise <= np.quantile(noise[observed], settings.hole_share))
        neighbourhoods = Neighbourhoods(setup, observed & ~hidden, hidden)
        blocks = neighbourhoods.blocks(random.choice(neighbourhoods.corners, 4))
        # A map must not help to predict itself, nor may its neighbours in time.
        others = np.abs(np.arange(len(maps)) - index) > 1
        values = np.where(blocks.usable, maps[index].take(blocks.cells), 0)
        if len(values):
            trials.append(_Trial(blocks, modes[blocks.cells] * others, torch.from_numpy(values)))

    logs = torch.tensor(settings.first_guess).log().requires_grad_()
    if not trials:  # no hole had an observation within reach
        return Covariance(modes, settings.first_guess), maps[np.isfinite(maps)]
    optimiser = torch.optim.Adam([logs], 0.25, betas=(0.7, 0.95))
    for step in range(settings.tuning_steps):
        loss = torch.tensor(1e-12)
        for trial in (trials[index] for index in random.choice(len(trials), 2)):
            weight = (importance.take(trial.blocks.cells) * trial.blocks.usable)[:, count:]
            loss = loss + (trial.errors(logs.exp())[0].square() * torch.from_numpy(weight)).sum()
        optimiser.zero_grad()
        loss.log().backward()
        optimiser.step()
        optimiser.param_groups[0]["lr"] = 0.25 * min(1, 2 - 2 * step / settings.tuning_steps)

    parameters, surprises = logs.detach().exp(), []
    for trial in trials:
        errors, left = trial.errors(parameters)
        surprises.append((errors / left.sqrt()).numpy()[trial.blocks.usable[:, count:]])
    return Covariance(modes, parameters.tolist()), np.concatenate(surprises)
