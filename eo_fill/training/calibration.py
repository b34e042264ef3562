"""The sizes of a model's errors, and how its residuals hang together in time and space."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from eo_fill.core.batches import slices
from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import temporal_variance
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.patches import Setup
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill import intervals
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.formula import Calibration, blend
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.manifest import Sight
from eo_fill.model.regression.per_cell import LOO_CORRECTIONS
from eo_fill.model.topology import SEASONAL, Node
from eo_fill.training.memory import fit_memory
from eo_fill.training.weighing import Weighed, climatology_correction, cross_validated, node_in

_CACHED_CELLS = 4096


def calibrate(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    weights: Artifact,
    valid_range: Sequence[float | None],
    seed: int,
) -> None:
    """`cube` has what the model was trained on."""
    output, weighed = graph.output(layer), weights.description(Weighed)
    links = [replace(link, node=node_in(graph, link)) for link in weighed.links]
    out.save(seasonal_weight=weights["seasonal_weight"], link_weights=weights["link_weights"])
    floor, ceiling = (
        seen if declared is None else declared
        for seen, declared in zip(
            (output.summary.floor, output.summary.ceiling), valid_range, strict=True
        )
    )
    regressions = [*(link.linear_path for link in links), Node(SEASONAL, layer)]
    over_linear_path = weighed.over_linear_path if links == weighed.links else 1
    quantiles = _error_quantiles(out, graph, regressions, over_linear_path, floor)
    variance = _observed_variance(output)
    calibration = Calibration(floor, ceiling, variance, quantiles, links, Sight(reach=0, count=0))
    if graph.method.corrects_residuals:
        # The linear paths' residuals, since a network's are flattered in the months it learned.
        linear = [replace(link, node=link.linear_path) for link in links]
        out.describe(replace(calibration, links=linear))
        first_guess = FirstGuess(replace(graph, uses_caches=False), cube, layer, out)
        _save_loo_correction(out, first_guess)
        calibration = replace(calibration, sight=_save_residual_structure(out, first_guess, seed))
    out.describe(calibration)


def _error_quantiles(
    out: Artifact,
    graph: Hypergraph,
    regressions: list[Node],
    over_linear_path: float,
    floor: float | None,
) -> list[list[float]]:
    """Also saves the spreads that they are counted in. The last regression is the seasonal one."""
    output, setup = graph.output(regressions[0].layer), graph.setup
    settings = graph.method.intervals
    seasonal, weights = out["seasonal_weight"], [*out["link_weights"], 0]
    spread, *others = (
        intervals.measure_spread(
            setup,
            (
                (t.month, t.observed - t.fill(seasonal, weight))
                for t in cross_validated(graph, node, every=True)
            ),
        )
        for node, weight in zip(regressions, weights, strict=True)
    )
    stride = max(1, output.described.cells // settings.quantile_sample)
    errors, classes = [], []
    for trial in cross_validated(graph, regressions[0]):
        size, expected = spread[trial.month % 12], trial.fill(seasonal, weights[0])
        varying = np.isfinite(trial.observed) & (size > settings.smallest_spread)
        cells = np.flatnonzero(varying)[::stride]
        physical = output.physical(trial.month, expected).take(cells)
        errors.append(((trial.observed - expected) / size).take(cells))
        classes.append(
            intervals.headroom_class(physical, (size * output.scale).take(cells), floor, setup)
        )

    # Spreads and penalties were fitted to those same errors, which flatters a short record.
    factors = [
        np.ones(setup.shape),
        *(own.mean(0) / spread.mean(0) / over_linear_path for own in others),
    ]
    spread *= over_linear_path * (1 + settings.small_sample_months / len(output.months))
    out.save(
        spread=to_half(spread.clip(settings.smallest_spread)),
        spread_factors=to_half(np.array(factors)),
    )
    return intervals.measure_quantiles(np.concatenate(errors), np.concatenate(classes), setup)


def _observed_variance(output: OutputLayer) -> list[float | None]:
    """The observations' own three-month variance, for each calendar month."""
    by_season: list[list[float]] = [[] for _ in range(12)]
    physical = lru_cache(3)(lambda month: output.physical(month, to_single(output.labels(month))))
    for month in output.setup.enough_of(output.months):
        window = [physical(other) for other in range(month - 1, month + 2)]
        if (variance := temporal_variance(window, output.setup.area)) is not None:
            by_season[month % 12].append(variance)
    return [float(np.mean(values)) if values else None for values in by_season]


def _save_loo_correction(out: Artifact, first_guess: FirstGuess) -> None:
    """How much smaller the fill's residuals are in the months that it was fitted to."""
    graph, layer, output = first_guess.graph, first_guess.layer, first_guess.output
    corrections = out.allocate_maps("loo_correction", output.months, graph.setup.shape)

    def of(node: Node, month: int) -> np.ndarray:
        return to_single(graph.artifacts[node].maps(LOO_CORRECTIONS)(month))

    for index, month in enumerate(output.months):
        climatology = zeroed(climatology_correction(graph, layer, month))
        own = blend(climatology, of(Node(SEASONAL, layer), month), out["seasonal_weight"])
        if link := first_guess.link(month):
            own = blend(own, of(link.linear_path, month), first_guess.weight(month, link))
        corrections[index] = to_half(own)


def residual_maps(setup: Setup) -> int:
    """How many of the latest months the residuals' memory and covariance are learned from."""
    return max(setup.method.kriging.residual_cells // setup.size, setup.method.kriging.fewest_maps)


def _save_residual_structure(out: Artifact, first_guess: FirstGuess, seed: int) -> Sight:
    output, setup = first_guess.output, first_guess.graph.setup
    months, unit = output.months[-residual_maps(setup) :], to_single(out["spread"]).mean(0)
    maps = np.empty((len(months), *setup.shape), np.float16)
    modes = np.empty((len(months), setup.size), np.float16)
    counts = np.array([np.isfinite(output.labels(month)).sum() for month in months])
    # Holes are inpainted too smoothly, so the fullest maps count most.
    shares = (counts / counts.max()) ** 4 / ((counts / counts.max()) ** 4).sum()
    for index, month in enumerate(months):
        residual = first_guess.residual(month, first_guess.link(month))
        maps[index] = to_half(residual / unit)
        completed, _ = setup.inpaint(residual / first_guess.spread(month))
        modes[index] = to_half(completed.ravel() * float(shares[index]) ** 0.5)
    by_cell = out.allocate("modes", modes.T.shape)
    for cells in slices(setup.size, _CACHED_CELLS):
        by_cell[cells] = modes[:, cells].T
    del modes
    gaps = list(first_guess.graph.survey(first_guess.layer).gap_shares.values())
    lacks_months = gaps.count(1) > sum(gaps) / 5
    return fit_memory(out, setup, maps, months, output.importance * unit**2, lacks_months, seed)
