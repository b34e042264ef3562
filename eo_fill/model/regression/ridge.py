"""Ridge fits for a batch of cells, with the residuals that leaving months out would give."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from eo_fill.model.regression.solving import Cholesky, products, solve_tiny

CACHED_VALUES = 1_000_000
"""Cells are solved in groups whose design fits the processor's cache."""
# The excess over 1 keeps rounding from making a sparse cell's system singular.
WHOLE = 1 + 1e-4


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
        rows = design.mT.index_select(1, self._padded(labelled))
        rows *= self._padded(observed)[..., None]
        gram = products(rows.mT, rows.mT)
        gram.diagonal(dim1=1, dim2=2).add_(penalty)
        self._cholesky = Cholesky(gram)
        if self._cholesky.failed.any():
            raise FloatingPointError("A cell's regression is singular.")
        self._whitened = self._cholesky.solve(rows)
        projection = products(self._padded(target)[:, None], self._whitened.mT)
        coefficients = self._cholesky.solve(projection, transposed=True)
        self.coefficients = coefficients[:, 0]
        self.prediction = products(coefficients, design.mT)[:, 0]
        """For every month of the design."""
        self.residual = target - self.prediction[:, labelled] * observed
        blocks = self._whitened.unflatten(1, (-1, block))
        self._unexplained = WHOLE * torch.eye(block) - blocks @ blocks.mT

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
        columns = self._cholesky.solve(self._whitened.clone(), transposed=True)
        both = torch.stack([pulls, errors], 2) @ columns.unflatten(1, (-1, self._block))
        gradient = both[:, :, 0] * (self.coefficients[:, None] - both[:, :, 1])
        return errors.square().sum(), 2 * gradient.sum((0, 1))


def fit_in_groups(
    design: Tensor, labelled: Tensor, observed: Tensor, target: Tensor, penalty: Tensor, block: int
) -> Iterator[Ridge]:
    size = max(1, CACHED_VALUES // design[0].numel())
    for own in (slice(start, start + size) for start in range(0, len(design), size)):
        yield Ridge(design[own], labelled, observed[own], target[own], penalty, block)
