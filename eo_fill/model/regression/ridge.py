"""Ridge fits for a batch of cells, with the residuals that leaving months out would give."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from eo_fill.core.batches import slices
from eo_fill.model.data.arrays import tensor
from eo_fill.model.regression.solving import Cholesky, products, solve_tiny

CACHED_VALUES = 1_000_000
"""Cells are solved in groups whose design fits the processor's cache."""
ROUNDING = 1e-4
"""Added to each month's unexplained share, or rounding could make a sparse cell's singular."""


def _factorised(rows: Tensor, diagonal: Tensor | float) -> Cholesky:
    gram = products(rows, rows)
    gram.diagonal(dim1=1, dim2=2).add_(diagonal)
    if (cholesky := Cholesky(gram)).failed.any():
        raise FloatingPointError("A cell's regression is singular.")
    return cholesky


def _within_blocks(rows: Tensor, block: int) -> Tensor:
    blocks = rows.unflatten(1, (-1, block))
    return blocks @ blocks.mT


class _ByTerms:
    """The primal form. `rows` are (cell, month, term), and are overwritten."""

    def __init__(self, rows: Tensor, penalty: Tensor) -> None:
        self._cholesky = _factorised(rows.mT, penalty)
        self._whitened = self._cholesky.solve(rows)

    def coefficients(self, target: Tensor) -> Tensor:
        return self._cholesky.solve(products(target, self._whitened.mT), transposed=True)

    def unexplained(self, block: int) -> Tensor:
        """The identity less the hat matrix, within each block of months."""
        return torch.eye(block) - _within_blocks(self._whitened, block)

    def influences(self) -> Tensor:
        """(cell, month, term): what each month's target adds to each coefficient."""
        return self._cholesky.solve(self._whitened.clone(), transposed=True)


class _ByMonths:
    """The dual form, with the same methods."""

    def __init__(self, rows: Tensor, penalty: Tensor) -> None:
        self._spread = penalty**-0.5
        self._rows = rows.mul_(self._spread)
        self._cholesky = _factorised(self._rows, 1)
        self._whitened = self._cholesky.solve(torch.eye(rows.shape[1]).repeat(len(rows), 1, 1))

    def coefficients(self, target: Tensor) -> Tensor:
        residual = self._cholesky.solve(self._cholesky.solve(target.clone()), transposed=True)
        return products(residual, self._rows.mT) * self._spread

    def unexplained(self, block: int) -> Tensor:
        return _within_blocks(self._whitened, block)

    def influences(self) -> Tensor:
        return (products(self._whitened, self._whitened) @ self._rows).mul_(self._spread)


class Ridge:
    """Fits (cell, term, month) to `target`, in the `labelled` months where `observed` is 1.

    Residuals are by (cell, labelled month), and 0 where unobserved.
    """

    def __init__(
        self,
        design: Tensor,
        labelled: Tensor,
        observed: Tensor,
        target: Tensor,
        penalty: Tensor | float,
        block: int,
    ) -> None:
        self._block, self._count = block, len(labelled)
        # NumPy transposes twice as fast as torch.
        rows = tensor(design.numpy().mT).index_select(1, self._padded(labelled))
        rows *= self._padded(observed)[..., None]
        # Both give the same fit, at a cost that goes with the cube of what they solve for.
        form = _ByMonths if rows.shape[1] < rows.shape[2] else _ByTerms
        self._system = form(rows, torch.as_tensor(penalty))
        coefficients = self._system.coefficients(self._padded(target)[:, None])
        self.coefficients = coefficients[:, 0]
        self.prediction = products(coefficients, design.mT)[:, 0]
        """For every month of the design."""
        self.residual = target - self.prediction[:, labelled] * observed
        self._unexplained = self._system.unexplained(block) + ROUNDING * torch.eye(block)

    def _padded(self, by_month: Tensor) -> Tensor:
        """Months of no weight make up the last block."""
        return pad(by_month, (0, -self._count % self._block))

    def _by_block(self, by_month: Tensor) -> Tensor:
        return self._padded(by_month).unflatten(1, (-1, self._block))

    def without_block(self) -> Tensor:
        """Each month's residual, had its block of months been left out of the fit."""
        errors = solve_tiny(self._unexplained, self._by_block(self.residual))
        return errors.flatten(1)[:, : self._count]

    def without_month(self) -> Tensor:
        own = self._unexplained.diagonal(dim1=2, dim2=3).flatten(1)
        return self.residual / own[:, : self._count]

    def error_and_gradient(self) -> tuple[Tensor, Tensor]:
        """The sum of the squares of `without_block`, and its gradient in the penalties."""
        errors = self._by_block(self.without_block())
        pulls = solve_tiny(self._unexplained, errors)
        # Raising a term's penalty lowers the hat matrix by the outer square of its column here.
        columns = self._system.influences()
        both = torch.stack([pulls, errors], 2) @ columns.unflatten(1, (-1, self._block))
        gradient = both[:, :, 0] * (self.coefficients[:, None] - both[:, :, 1])
        return errors.square().sum(), 2 * gradient.sum((0, 1))


def fit_in_groups(
    design: Tensor, labelled: Tensor, observed: Tensor, target: Tensor, penalty: Tensor, block: int
) -> Iterator[Ridge]:
    for own in slices(len(design), CACHED_VALUES // design[0].numel()):
        yield Ridge(design[own], labelled, observed[own], target[own], penalty, block)
