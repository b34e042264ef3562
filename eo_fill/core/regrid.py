"""Conservative regridding: each cell is the area-weighted mean of the valid cells under it."""

from functools import lru_cache

import numpy as np
from scipy import sparse

from eo_fill.core.grid import SAME_PLACE, Grid

_ROUNDING = 1e-5
"""Allowance for float32 sums, so that a cell exactly at the coverage threshold counts."""


def regrid(values: np.ndarray, source: Grid, target: Grid, min_coverage: float) -> np.ndarray:
    """A float32 map on `target`, NaN where less than `min_coverage` of a cell's area is valid."""
    rows, columns = _shares(source, target)
    if _is_selection(rows) and _is_selection(columns):
        return values[np.ix_(rows.indices, columns.indices)]
    valid = values == values
    total = columns @ (rows @ np.where(valid, values, np.float32(0))).T
    covered = columns @ (rows @ valid.astype(np.float32)).T
    enough = covered > max(min_coverage - _ROUNDING, 0)
    mean = np.divide(total, covered, out=np.full_like(total, np.nan), where=enough)
    # Rounding must not carry a mean past its source's extremes, such as 100%.
    return mean.T.clip(np.fmin.reduce(values, None), np.fmax.reduce(values, None), order="C")


def overlap(source: Grid, target: Grid) -> bool:
    return all(axis.nnz for axis in _shares(source, target))


@lru_cache(maxsize=16)
def _shares(source: Grid, target: Grid) -> tuple[sparse.csr_array, sparse.csr_array]:
    """For rows and for columns, the share of each target cell that each source cell covers."""
    lat_edges, lon_edges = source.lat_edges, source.lon_edges
    # Files on one grid may still differ in whether they declare its edges.
    if source.lat.shape == target.lat.shape and abs(source.lat - target.lat).max() < SAME_PLACE:
        lat_edges = target.lat_edges
    rows = _axis_shares(lat_edges, target.lat_edges, by_sine=True)
    turns = [_axis_shares(lon_edges + 360 * turn, target.lon_edges) for turn in range(-2, 3)]
    return rows, sum(turns[1:], turns[0])


def _axis_shares(source: np.ndarray, target: np.ndarray, by_sine: bool = False) -> sparse.csr_array:
    cuts = np.union1d(source, target)
    middles = (cuts[:-1] + cuts[1:]) / 2
    into, out_of = np.digitize(middles, target) - 1, np.digitize(middles, source) - 1
    shape = len(target) - 1, len(source) - 1
    # Slivers come from coordinates rounded to float32, not from a real overlap.
    sliver = min(SAME_PLACE, abs(np.diff(source)).min() / 10, abs(np.diff(target)).min() / 10)
    real = np.diff(cuts) > sliver
    inside = real & (into >= 0) & (into < shape[0])
    lengths = np.diff(np.sin(np.radians(cuts)) if by_sine else cuts)
    whole = np.bincount(into[inside], lengths[inside], shape[0])
    shared = inside & (out_of >= 0) & (out_of < shape[1])
    shares = (lengths[shared] / whole[into[shared]]).astype(np.float32)
    return sparse.csr_array((shares, (into[shared], out_of[shared])), shape=shape)


def _is_selection(shares: sparse.csr_array) -> bool:
    """Whether every target cell lies within one source cell, whose value it can take as it is."""
    return bool((np.diff(shares.indptr) == 1).all() and (shares.data > 1 - _ROUNDING).all())
