"""Conservative regridding: each cell is the area-weighted mean of the valid cells under it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eo_fill.core.grid import SAME_PLACE, Grid
from eo_fill.core.meshes import AnyGrid, Mesh, Sinusoidal, boxes_meet, unit_vectors

_ROUNDING = 1e-5
"""Allowance for float32 sums, so that a cell exactly at the coverage threshold counts."""
_SAMPLES, _SAMPLES_AT_ONCE = 4_000_000, 1_000_000
_SAMPLES_A_SIDE = 4, 64


class Averaged(NamedTuple):
    """Float32 maps on the target grid."""

    mean: np.ndarray
    covered: np.ndarray
    """The share of each cell's area that is valid."""

    def where_covered(self, least: float) -> np.ndarray:
        return np.where(self.covered > max(least - _ROUNDING, 0), self.mean, np.float32("nan"))


def regrid(values: np.ndarray, source: AnyGrid, target: Grid, min_coverage: float) -> np.ndarray:
    """A float32 map on `target`, NaN where less than `min_coverage` of a cell's area is valid."""
    return averaged(values, source, target).where_covered(min_coverage)


def averaged(values: np.ndarray, source: AnyGrid, target: Grid) -> Averaged:
    if isinstance(source, Grid) and all(map(_is_selection, shares := _shares(source, target))):
        chosen = values[np.ix_(*(axis.indices for axis in shares))]
        return Averaged(chosen, (chosen == chosen).astype(np.float32))
    valid = values == values
    total, covered = (
        _sum(own, source, target) for own in (np.where(valid, values, np.float32(0)), valid)
    )
    mean = np.divide(total, covered, out=np.full_like(total, np.nan), where=covered > 0)
    # Rounding must not carry a mean past its source's extremes, such as 100%.
    extremes = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    return Averaged(mean.clip(*extremes, order="C"), covered)


def overlap(source: AnyGrid, target: Grid) -> bool:
    if isinstance(source, Grid):
        return all(axis.nnz for axis in _shares(source, target))
    return boxes_meet(source.bounds, target.bounds)


def _sum(field: np.ndarray, source: AnyGrid, target: Grid) -> np.ndarray:
    """Of the source cells under each target cell, each by the share of it that they cover."""
    if isinstance(source, Sinusoidal):
        return _sinusoidal_sum(field, source, target)
    field = field.astype(np.float32, copy=False)
    if isinstance(source, Mesh):
        return (_sampled_shares(source, target) @ field.ravel()).reshape(target.shape)
    rows, columns = _shares(source, target)
    return (columns @ (rows @ field).T).T


def _sinusoidal_sum(field: np.ndarray, source: Sinusoidal, target: Grid) -> np.ndarray:
    """Each row lies at one latitude, so every meridian cuts it at one place."""
    (step, _, left, _, down, top), (height, width) = source.transform, source.shape
    lat_edges = np.degrees((top + down * np.arange(height + 1)) / source.radius)
    rows = _axis_shares(lat_edges, target.lat_edges, by_sine=True)
    cells_a_degree = np.cos(np.radians(lat_edges[:-1] + lat_edges[1:]) / 2)[:, None]
    cells_a_degree *= np.radians(source.radius) / step
    total, (west, _, east, _) = np.zeros(target.shape, np.float32), source.bounds
    for edges in (target.lon_edges + turn for turn in (-360, 0, 360)):
        if len(columns := np.flatnonzero((edges[1:] > west) & (edges[:-1] < east))):
            meridians = edges[columns[0] : columns[-1] + 2]
            cuts = (meridians.clip(-180, 180) * cells_a_degree - left / step).clip(0, width)
            cells = cuts.astype(int).clip(max=width - 1)
            starts = (cells + width * np.arange(height)[:, None]).ravel()
            whole = np.add.reduceat(field.ravel(), starts, dtype=np.float32).reshape(cells.shape)
            parts = (cuts - cells) * field.take(starts).reshape(cells.shape)
            between = whole[:, :-1] * (np.diff(cells) > 0) + np.diff(parts)
            total[:, columns] += rows @ (between / (np.diff(meridians) * cells_a_degree))
    return total


@lru_cache(maxsize=8)
def _sampled_shares(source: Mesh, target: Grid) -> sparse.csr_array:
    """From points that are spread evenly over the area of each target cell near the source."""
    from scipy.spatial import KDTree

    lat, lon = source.probes[np.isfinite(source.probes).all(-1)].T
    cell = np.hypot(*(abs(np.diff(edges)).max() for edges in (target.lat_edges, target.lon_edges)))
    distance, _ = KDTree(unit_vectors(lat, lon)).query(
        unit_vectors(target.lat[:, None], target.lon).reshape(-1, 3),
        distance_upper_bound=np.radians(2 * source.probe_spacing.max() + cell),
    )
    near, size = np.flatnonzero(np.isfinite(distance)), int(np.prod(source.shape))
    affordable = np.clip(np.sqrt(_SAMPLES / max(len(near), 1)), *_SAMPLES_A_SIDE)
    # Several points in each source cell, so that none is missed.
    needed = min(1.5 * np.sqrt(target.cell_size / source.cell_size), 2 * np.sqrt(size))
    side = int(max(affordable, needed))
    across, sines = (np.arange(side) + 0.5) / side, np.sin(np.radians(target.lat_edges))
    shares = sparse.csr_array((distance.size, size), dtype=np.float32)
    for cells in np.array_split(near, len(near) * side**2 // _SAMPLES_AT_ONCE + 1):
        rows, columns = (own[:, None, None] for own in np.divmod(cells, len(target.lon)))
        lat = np.degrees(np.arcsin(sines[rows] + np.diff(sines)[rows] * across[:, None]))
        lon = target.lon_edges[columns] + np.diff(target.lon_edges)[columns] * across
        found = source.locate(*(own.ravel() for own in np.broadcast_arrays(lat, lon)))
        pairs = cells.repeat(side**2)[found >= 0], found[found >= 0]
        shares += sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), shares.shape)
    return shares / np.float32(side**2)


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
