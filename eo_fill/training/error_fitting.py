"""Fits the error model: how validation's errors go together in space and time, and their tail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import nnls

from eo_fill.core.metrics import Z_90
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import ErrorModel, ErrorScale, GapKind, Spacing
from eo_fill.model.members.noise import correlation

_CELLS_SAMPLED = 10_000
_MONTH_LAGS = (0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 27)
"""No whole years, at which an error of the climatology repeats without being a drift."""
_MONTH_SPACINGS = (0, 1, 2, 4, 8, 16, 32)
_LARGEST_ERROR = 4  # in standard deviations, so that a few cells do not settle a correlation
_LEAST_SHARE = 0.001
_HEAVIEST_TAIL = 0.5
_Z_99 = 2.576

_Spacings = tuple[Spacing, Spacing, Spacing]


@dataclass(frozen=True)
class ErrorMap:
    """A withheld month's errors, over what its interval allowed on their side."""

    fold: int
    month: int
    kind: GapKind
    misses: np.ndarray


def fit_error_model(maps: Sequence[ErrorMap], sizes: np.ndarray, setup: Setup) -> ErrorModel:
    """`sizes` is a sample of absolute errors, in half-widths of the final intervals."""
    candidates = _candidates(setup.shape)
    shares: dict[GapKind, np.ndarray] = {}
    for kind in sorted({own.kind for own in maps}):
        usable = {(m.fold, m.month): m.misses for m in maps if m.kind == kind and _any(m.misses)}
        if usable:
            shares[kind] = _shares(*_correlations(usable, setup), candidates)
    scales = [
        ErrorScale(rows=rows, columns=columns, months=months, shares=own)
        for at, (rows, columns, months) in enumerate(candidates)
        if (own := {kind: round(float(of[at]), 5) for kind, of in shares.items() if of[at]})
    ]
    if not scales:
        return ErrorModel.cautious()
    return ErrorModel(scales=scales, tail=_tail(sizes))


def _any(misses: np.ndarray) -> bool:
    return bool((np.abs(misses) > 0).any())


def _candidates(shape: tuple[int, int]) -> list[_Spacings]:
    """Octaves of size, from round to drawn out along either axis."""

    def spacing(octave: int, cells: int) -> Spacing:
        size = 2**octave // 2
        return size if size <= cells // 3 else None

    octaves = range(max(shape).bit_length() + 1)
    lattices = {
        (spacing(down, shape[0]), spacing(across, shape[1]))
        for down, across in product(octaves, octaves)
        if -1 <= across - down <= 2
    }
    ordered = sorted(lattices, key=lambda pair: [np.inf if own is None else own for own in pair])
    return [(*lattice, months) for lattice in ordered for months in _MONTH_SPACINGS]


def _correlations(
    maps: Mapping[tuple[int, int], np.ndarray], setup: Setup
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lags as (rows, columns, months), the correlation at each, and how many pairs show it.

    No mean is removed: a bias is an error that all cells and months share.
    """
    height, width = setup.shape
    stack = np.stack(list(maps.values()))
    # In proportion to area, and evenly, which leaves less to chance than a random sample.
    totals = np.cumsum([setup.area[np.isfinite(own)].sum() for own in stack])
    step, sampled = totals[-1] / _CELLS_SAMPLED, []
    for own, start, end in zip(stack, [0, *totals], totals, strict=False):
        running = np.cumsum(np.isfinite(own) * setup.area)
        marks = np.arange(np.ceil(start / step + 0.5), end / step + 0.5) - 0.5
        sampled.append(
            np.unique(running.searchsorted((marks * step - start).clip(max=running[-1])))
        )
    which = np.repeat(np.arange(len(stack)), [len(own) for own in sampled])
    rows, columns = np.divmod(np.concatenate(sampled), width)
    here = stack[which, rows, columns].astype(np.float32)
    limit = _LARGEST_ERROR * np.nanquantile(np.abs(here), 0.9) / Z_90 or np.inf
    here, places = here.clip(-limit, limit), {key: at for at, key in enumerate(maps)}

    distances = np.unique(np.round(1.5 ** np.arange(30))).astype(int).tolist()
    reach = width // 2 if setup.wraps else width - 1
    directions = (1, 0), (0, 1), (1, 1), (1, -1)
    offsets = [(0, 0), *((a * d, b * d) for d in distances for a, b in directions)]
    found = []
    for months in _MONTH_LAGS:
        later = np.array([places.get((fold, month + months), -1) for fold, month in maps])[which]
        for down, across in offsets:
            if down >= height or abs(across) > reach:
                continue
            row, column = (
                rows + down,
                (columns + across) % width if setup.wraps else columns + across,
            )
            inside = (later >= 0) & (row < height) & (column >= 0) & (column < width)
            there = stack[later[inside], row[inside], column[inside]].astype(np.float32)
            pairs = np.array([here[inside], there.clip(-limit, limit)], float)
            first, second = pairs[:, np.isfinite(pairs).all(0)]
            if power := np.sqrt((first @ first) * (second @ second)):
                found.append((down, across, months, first @ second / power, len(first)))
    table = np.array(found or [(0, 0, 0, 1, 1)])
    return table[:, :3], table[:, 3], table[:, 4]


def _shares(
    lags: np.ndarray, found: np.ndarray, pairs: np.ndarray, candidates: Sequence[_Spacings]
) -> np.ndarray:
    """Of the variance, for each candidate: the mixture with the nearest correlations."""
    by_axis = [
        {spacing: correlation(lag, spacing) for spacing in set(spacings)}
        for lag, spacings in zip(lags.T, zip(*candidates, strict=True), strict=True)
    ]
    down, across, along = by_axis
    design = np.array([down[r] * across[c] * along[m] for r, c, m in candidates]).T
    # A correlation near 1 is measured more exactly, and it sets how rough a map is.
    weights = np.sqrt(pairs / pairs.max()) / (1.02 - found**2)
    # What no withheld pair of months shows is taken not to last.
    lasting = [0.002 * np.log2(1 + (months or 0)) for *_, months in candidates]
    system = np.vstack([design * weights[:, None], lasting])
    shares = nnls(system, np.append(found * weights, 0), maxiter=100 * len(candidates))[0]
    shares[shares < _LEAST_SHARE] = 0
    return shares / shares.sum()


def _tail(sizes: np.ndarray) -> float:
    """That which puts the 99th percentile as far beyond the 90th as it was found."""
    common, rare = np.quantile(sizes, [0.9, 0.99]) if sizes.size else (0, 0)
    if not common:
        return 0
    heaviest = (1 + _HEAVIEST_TAIL * _Z_99**2) / (1 + _HEAVIEST_TAIL * Z_90**2)
    excess = np.clip(rare / common * Z_90 / _Z_99, 1, heaviest)
    return round(float((excess - 1) / (_Z_99**2 - excess * Z_90**2)), 4)
