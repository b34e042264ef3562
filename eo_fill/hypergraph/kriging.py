"""Local kriging of a residual map into its holes.

The covariance mixes that of past residual maps, tapered with distance, with a stationary one.
Each small block of cells is solved from a bounded set of neighbours, so cost grows with the holes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from eo_fill.hypergraph.patches import Layout

BLOCK = 8
MARGIN = 20
NEIGHBOURS = 176
BLOCKS_AT_ONCE = 32

FIRST_GUESS = {
    "taper length": 16.0,
    "smooth share": 0.1,
    "smooth length": 4.0,
    "rough share": 0.03,
    "rough length": 4.0,
    "nugget": 0.01,
}
TUNING_MAPS = 24
TUNING_STEPS = 40
HOLE_RADII = (1, 2, 4)
HOLE_SHARE = 0.3


@dataclass(frozen=True)
class Covariance:
    modes: np.ndarray
    """(cell, map): weighted past residuals, whose products are the sample covariance."""
    parameters: Sequence[float]


@dataclass(frozen=True)
class Blocks:
    """For each block, NEIGHBOURS observed cells followed by its own cells."""

    cells: np.ndarray
    usable: Tensor
    positions: Tensor
    values: Tensor

    def __getitem__(self, which: np.ndarray) -> "Blocks":
        return Blocks(
            self.cells[which], self.usable[which], self.positions[which], self.values[which]
        )


class Neighbourhoods:
    """Chooses the observations that each block with a hole is estimated from."""

    def __init__(self, layout: Layout, field: np.ndarray, known: np.ndarray, wanted: np.ndarray):
        self.layout, self.field, self.known, self.wanted = layout, field, known, wanted
        rows, columns = np.nonzero(wanted)
        width = layout.shape[1]
        self.corners = np.unique(rows // BLOCK * BLOCK * width + columns // BLOCK * BLOCK)
        # The rim of a hole tells most; further cells are thinned, so that a few far ones count.
        thinning = np.random.default_rng(0).uniform(0.1, 1, layout.shape)
        self.cost = np.sqrt(distance_transform_edt(~wanted) * thinning)
        across = min(MARGIN, max(width - BLOCK, 0) // 2) if layout.wraps else MARGIN
        self.around = np.mgrid[-MARGIN : BLOCK + MARGIN, -across : BLOCK + across].reshape(2, -1)
        self.own = np.mgrid[:BLOCK, :BLOCK].reshape(2, -1)

    def _locate(self, corners: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.layout.shape
        rows, columns = (
            corners[:, None] // width + offsets[0],
            corners[:, None] % width + offsets[1],
        )
        inside = (rows >= 0) & (rows < height)
        if not self.layout.wraps:
            inside &= (columns >= 0) & (columns < width)
        return self.layout.cells(rows, columns), inside

    def blocks(self, corners: np.ndarray) -> Blocks:
        around, inside = self._locate(corners, self.around)
        outside_by = np.hypot(*np.maximum(-self.around, self.around - BLOCK + 1).clip(0))
        cost = np.where(inside & self.known.take(around), self.cost.take(around), np.inf)
        cost *= 1 + outside_by
        chosen = cost.argpartition(NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
        own, own_inside = self._locate(corners, self.own)
        # On a global grid the last block may run past the seam, into the first one's cells.
        own_inside &= corners[:, None] % self.layout.shape[1] + self.own[1] < self.layout.shape[1]
        cells = np.hstack([np.take_along_axis(around, chosen, 1), own])
        usable = np.hstack(
            [np.take_along_axis(cost, chosen, 1) < np.inf, own_inside & self.wanted.take(own)]
        )
        own_offsets = np.broadcast_to(self.own.T, (len(corners), BLOCK**2, 2))
        positions = np.hstack([self.around.T[chosen], own_offsets]).astype(np.float32)
        positions[..., 1] *= self.layout.area.take(own).mean(1, keepdims=True).clip(0.2)
        values = np.where(usable, self.field.take(cells), 0).astype(np.float32)
        return Blocks(cells, *map(torch.from_numpy, (usable, positions, values)))


def _solve(blocks: Blocks, modes: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Estimates for each block's own cells, and the share of their variance that is left."""
    taper, smooth_share, smooth_length, rough_share, rough_length, nugget = parameters
    size = modes.square().sum(-1).clamp(min=0.05).sqrt()
    shapes = modes / size[..., None]
    distance = torch.cdist(blocks.positions, blocks.positions[:, :NEIGHBOURS])
    reach = distance / smooth_length
    correlation = (
        shapes @ shapes[:, :NEIGHBOURS].mT * (1 + distance / taper) * torch.exp(-distance / taper)
        + smooth_share * (1 + reach) * torch.exp(-reach)
        + rough_share * torch.exp(-distance / rough_length)
    ) * (blocks.usable[..., None] & blocks.usable[:, None, :NEIGHBOURS])
    noise = nugget + 3e-4
    prior = 1 + smooth_share + rough_share + noise
    diagonal = torch.where(blocks.usable[:, :NEIGHBOURS], noise, 1.0)
    among = correlation[:, :NEIGHBOURS] + torch.diag_embed(diagonal)
    factor, failed = torch.linalg.cholesky_ex(among)
    if failed.any():
        # Rounding can break a nearly singular system; more noise only makes the estimate shyer.
        factor = torch.linalg.cholesky(
            among + 0.05 * (failed > 0)[:, None, None] * torch.eye(NEIGHBOURS)
        )
    observed = (blocks.values / size)[:, :NEIGHBOURS, None]
    sides = torch.cat([correlation[:, NEIGHBOURS:].mT, observed], dim=-1)
    whitened = torch.linalg.solve_triangular(factor, sides, upper=False)
    estimate = (whitened[..., :-1] * whitened[..., -1:]).sum(1) * size[:, NEIGHBOURS:]
    return estimate, (1 - whitened[..., :-1].square().sum(1) / prior).clamp(min=1e-4)


def krige(
    layout: Layout, covariance: Covariance, field: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`field` completed at the `wanted` cells, and the share of each cell's variance left."""
    known = np.isfinite(field)
    estimate, left = np.where(known, field, 0).astype(np.float32), (~known).astype(np.float32)
    if not (known.any() and wanted.any()):
        return estimate, left
    neighbourhoods = Neighbourhoods(layout, field, known, wanted)
    parameters = torch.tensor(covariance.parameters)
    for start in range(0, len(neighbourhoods.corners), BLOCKS_AT_ONCE):
        blocks = neighbourhoods.blocks(neighbourhoods.corners[start : start + BLOCKS_AT_ONCE])
        blocks = blocks[np.flatnonzero(blocks.usable[:, :NEIGHBOURS].any(1))]
        modes = torch.from_numpy(covariance.modes[blocks.cells]).float()
        values, variances = _solve(blocks, modes, parameters)
        filled = blocks.usable[:, NEIGHBOURS:]
        cells = blocks.cells[:, NEIGHBOURS:][filled.numpy()]
        estimate.ravel()[cells], left.ravel()[cells] = values[filled], variances[filled]
    return estimate, left


def _inpaint(layout: Layout, field: np.ndarray) -> np.ndarray:
    """A quick, smooth completion, for maps that only serve to estimate the covariance."""
    known = np.isfinite(field)
    values, weights = np.where(known, field, 0), known.astype(np.float32)
    guess = np.zeros_like(values)
    for radius in (6, 2.5, 1):
        guess = (layout.blur(values, radius) + 0.02 * guess) / (layout.blur(weights, radius) + 0.02)
    return np.where(known, field, guess)


def fit_covariance(
    layout: Layout, maps: np.ndarray, importance: np.ndarray, seed: int
) -> tuple[Covariance, np.ndarray]:
    """Learn from (month, lat, lon) residuals, by cutting holes in some and refilling them.

    Also returns the errors in those holes, over the standard deviation that kriging expected.
    """
    random = np.random.default_rng(seed)
    counts = np.isfinite(maps).sum((1, 2))
    weights = (counts / counts.max()) ** 4
    modes = np.empty((layout.size, len(maps)), np.float16)
    for index, weight in enumerate(weights / weights.sum()):
        modes[:, index] = _inpaint(layout, maps[index]).ravel() * np.sqrt(weight)

    trials = []
    for index in random.choice(len(maps), TUNING_MAPS, p=weights / weights.sum()):
        noise = layout.blur(random.normal(size=layout.shape), random.choice(HOLE_RADII))
        observed = np.isfinite(maps[index])
        hidden = observed & (noise <= np.quantile(noise[observed], HOLE_SHARE))
        neighbourhoods = Neighbourhoods(layout, maps[index], observed & ~hidden, hidden)
        blocks = neighbourhoods.blocks(random.choice(neighbourhoods.corners, 4))
        # A map must not help to predict itself, nor may its neighbours in time.
        others = np.abs(np.arange(len(maps)) - index) > 1
        weight = (
            importance.take(blocks.cells[:, NEIGHBOURS:]) * blocks.usable[:, NEIGHBOURS:].numpy()
        )
        trials.append(
            (
                blocks,
                torch.from_numpy(modes[blocks.cells] * others).float(),
                torch.from_numpy(weight),
            )
        )

    logs = torch.tensor(list(FIRST_GUESS.values())).log().requires_grad_()
    optimiser = torch.optim.Adam([logs], 0.25, betas=(0.7, 0.95))
    for step in range(TUNING_STEPS):
        loss = torch.tensor(1e-12)
        for index in random.choice(len(trials), 2):
            blocks, past, cell_weight = trials[index]
            error = _solve(blocks, past, logs.exp())[0] - blocks.values[:, NEIGHBOURS:]
            loss = loss + (error.square() * cell_weight).sum()
        optimiser.zero_grad()
        loss.log().backward()
        optimiser.step()
        optimiser.param_groups[0]["lr"] = 0.25 * min(1, 2 - 2 * step / TUNING_STEPS)

    parameters, errors = logs.detach().exp(), []
    for blocks, past, _ in trials:
        estimate, left = _solve(blocks, past, parameters)
        surprise = (estimate - blocks.values[:, NEIGHBOURS:]) / left.sqrt()
        errors.append(surprise[blocks.usable[:, NEIGHBOURS:]].numpy())
    return Covariance(modes, parameters.tolist()), np.concatenate(errors)
