"""Batches of small symmetric positive-definite systems, as the regressions and kriging make.

On a CPU, SciPy's LAPACK takes them one at a time quicker than torch takes the batch.
"""

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor


def products(rows: Tensor, columns: Tensor) -> Tensor:
    """Every row of `rows` times every row of `columns`, for each member of the batch."""
    return torch.from_numpy(rows.numpy() @ columns.numpy().mT)


class Cholesky:
    """The factors L of a batch of matrices L L'. It may overwrite any argument."""

    def __init__(self, matrices: Tensor) -> None:
        self._factors = matrices.contiguous().numpy().mT
        # Transposed, they are in Fortran's order, which LAPACK overwrites without a copy.
        statuses = [lapack.spotrf(one, lower=1, clean=0, overwrite_a=1)[1] for one in self._factors]
        self.failed = np.array(statuses) > 0

    def solve(self, rows: Tensor, transposed: bool = False) -> Tensor:
        """Multiply each vector of (batch, vector, entry) by the inverse of L, or of L'."""
        rows = rows.contiguous()
        for factor, own in zip(self._factors, rows.numpy(), strict=True):
            blas.strsm(1, factor, own.T, lower=1, trans_a=transposed, overwrite_b=1)
        return rows


def solve_tiny(matrices: Tensor, sides: Tensor) -> Tensor:
    """Solve (..., n, n) for (..., n) by elimination, one step for all the systems at once."""
    systems = torch.cat([matrices, sides[..., None]], -1).movedim((-2, -1), (0, 1)).contiguous()
    for step in range(len(systems)):
        pivot = systems[step, 1:] / systems[step, 0]
        systems = systems[:, 1:] - systems[:, :1] * pivot
        systems[step] = pivot
    return systems[:, 0].movedim(0, -1)
