"""Fitting the per-cell regression: its penalties, then tiles of cells, then their join."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch

from eo_fill.core.batches import slices
from eo_fill.model.artifacts import CACHE_PREFIX, PREDICTIONS, Artifact
from eo_fill.model.data.arrays import finite, to_half
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.regression.penalties import tune_penalties
from eo_fill.model.regression.per_cell import (
    DRIFTS,
    LOO_CORRECTIONS,
    Regression,
    RegressionDescription,
    fine_detail,
)
from eo_fill.model.regression.ridge import fit_in_groups
from eo_fill.model.regression.terms import Term, joint_rotation
from eo_fill.model.topology import SEASONAL, Node

TILE_VALUES = 5_000_000
"""Cells times months. A tile takes some seconds."""
_CHUNK_VALUES = 8_000_000
_COEFFICIENTS = f"{CACHE_PREFIX}coefficients"


def tile_count(setup: Setup) -> int:
    return -(-setup.size * len(setup.months) // TILE_VALUES)


def tune_regression(
    out: Artifact, graph: Hypergraph, layer: str, inputs: tuple[str, ...], seed: int
) -> None:
    out.save(rotation=joint_rotation({name: graph.input(name) for name in inputs}, graph.setup))
    sample = Regression(graph, layer, inputs, out["rotation"]).sample(seed)
    tuned = tune_penalties(sample, graph.method.regression)
    out.save(penalties=tuned.penalties.numpy())
    out.describe(RegressionDescription(tuned.terms, inputs))


def _is_predicted(terms: Sequence[Term], setup: Setup) -> list[bool]:
    return [term.name != "drift" or setup.method.regression.predicts_drift for term in terms]


def _cached_months(output: OutputLayer, keeps_drift: bool) -> dict[str, Sequence[int]]:
    labelled = output.months
    drifting = labelled if keeps_drift else []
    return {PREDICTIONS: output.setup.months, LOO_CORRECTIONS: labelled, DRIFTS: drifting}


def fit_tile(
    out: Artifact, graph: Hypergraph, layer: str, tuned: Artifact, tile: int, keeps_drift: bool
) -> None:
    """Each array has a column for each of the tile's share of the layer's cells."""
    setup, output = graph.setup, graph.output(layer)
    described = tuned.description(RegressionDescription)
    terms, penalties = described.terms, torch.tensor(tuned["penalties"])
    regression = Regression(graph, layer, described.inputs, tuned["rotation"])
    predicted = torch.tensor(_is_predicted(terms, setup))
    domain = np.array_split(np.flatnonzero(output.domain), tile_count(setup))[tile]
    rows = {name: len(own) for name, own in _cached_months(output, keeps_drift).items()}
    rows[_COEFFICIENTS] = int(predicted.sum())
    arrays = {name: np.empty((count, len(domain)), np.float16) for name, count in rows.items()}
    labelled, block = torch.tensor(output.months) - setup.first, graph.method.regression.block
    for chunk in slices(len(domain), _CHUNK_VALUES // (len(terms) * len(setup.months))):
        cells = domain[chunk]
        patch = Patch(np.array(setup.months), cells[None, None])
        design, (target, observed) = regression.design(patch, terms), regression.target(cells)
        groups = [
            (
                fit.coefficients,
                fit.prediction,
                fit.residual,
                fit.without_block(),
                fit.without_month(),
            )
            for fit in fit_in_groups(design, labelled, observed, target, penalties, block)
        ]
        slopes, fitted, residual, by_block, by_month = map(torch.cat, zip(*groups, strict=True))
        drift = ((slopes * ~predicted)[:, None] @ design)[:, 0]
        fitted -= output.cycle(patch)[:, 0].T + drift
        # For labelled cells the cached prediction is cross-validated, so that what builds on it
        # meets the same errors in training as in a real gap.
        fitted[:, labelled] += residual - by_block
        results = {
            _COEFFICIENTS: slopes[:, predicted],
            PREDICTIONS: fitted,
            LOO_CORRECTIONS: by_month - residual,
            DRIFTS: drift[:, labelled[: rows[DRIFTS]]],
        }
        for name, values in results.items():
            arrays[name][:, chunk] = to_half(values.numpy()).T
    out.save(**arrays)


def join_tiles(
    out: Artifact,
    graph: Hypergraph,
    layer: str,
    tuned: Artifact,
    tiles: list[Artifact],
    keeps_drift: bool,
) -> None:
    setup, output = graph.setup, graph.output(layer)
    described = tuned.description(RegressionDescription)
    terms = list(compress(described.terms, _is_predicted(described.terms, setup)))
    out.save(rotation=tuned["rotation"])
    coefficients = out.allocate("coefficients", (len(terms), setup.size))
    caches = {
        name: out.allocate_cells(name, months, output.domain)
        for name, months in _cached_months(output, keeps_drift).items()
    }
    domain, start = np.flatnonzero(output.domain), 0
    # Each is opened for its turn alone, or a large grid's would use up the file descriptors.
    for tile in (Artifact(own.folder) for own in tiles):
        own = slice(start, start := start + tile[_COEFFICIENTS].shape[1])
        coefficients[:, domain[own]] = tile[_COEFFICIENTS]
        for name, cache in caches.items():
            cache[:, own] = tile[name]
    seasonal, pooling = graph.artifacts.get(Node(SEASONAL, layer)), 0.0
    if seasonal:
        pooling = _noisy_share(out, output, seasonal)
        for name in (PREDICTIONS, LOO_CORRECTIONS):
            _pool(caches[name], out, seasonal, name, output, pooling)
    out.describe(RegressionDescription(terms, described.inputs, pooling))


def _noisy_share(out: Artifact, output: OutputLayer, seasonal: Artifact) -> float:
    """Of the response's finest detail."""
    own, base, excess, size = out.maps(PREDICTIONS), seasonal.maps(PREDICTIONS), 0.0, 1e-12
    for patch in output.setup.whole_maps(output.setup.enough_of(output.months)):
        error = (fitted := patch.read(own)) - patch.read(output.labels)
        fine = fine_detail(patch, output, fitted - patch.read(base))
        weighted = patch.without_halo(fine * patch.take(output.importance) * finite(error))
        excess += float((weighted * patch.without_halo(error.nan_to_num())).sum())
        size += float((weighted * patch.without_halo(fine)).sum())
    return float(np.clip(excess / size, 0, 1))


def _pool(
    cache: np.ndarray,
    out: Artifact,
    seasonal: Artifact,
    name: str,
    output: OutputLayer,
    share: float,
) -> None:
    own, base, row = out.maps(name), seasonal.maps(name), 0
    domain = np.flatnonzero(output.domain)
    for patch in output.setup.whole_maps(own.months):
        fitted = patch.read(own)
        pooled = fitted - share * fine_detail(patch, output, fitted - patch.read(base))
        for values in to_half(patch.without_halo(pooled).numpy()):
            cache[row], row = values.take(domain), row + 1
