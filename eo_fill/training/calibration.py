"""Learns what turns a link into a fill: trust, error sizes and the residuals' covariance.

It draws on two kinds of honest error: the regressions' out-of-block predictions for every
labelled month, and a trial model's predictions for the months that were held out from it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import temporal_variance
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill import intervals
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.kriging.correction import fit_persistence
from eo_fill.model.kriging.local_kriging import fit_covariance
from eo_fill.training.shrinkage import GainSums, Trial, blend, link_trust, seasonal_trust

TRIAL_PREFIX = "trial/"
RESIDUAL_CELLS = 32_000_000
FEWEST_RESIDUAL_MAPS = 48
QUANTILE_SAMPLE = 1_000_000
MONTHS_WITHOUT_AN_INPUT = 12
CELLS_WITHOUT_AN_INPUT = 150_000
FLATTERY_MONTHS = 3


class Trials:
    def __init__(self, graph: Hypergraph, layer: str, node: str) -> None:
        self.graph, self.layer, self.node = graph, layer, node
        self.output = graph.output(layer)
        folders = {
            name.removeprefix(TRIAL_PREFIX): folder
            for name, folder in graph.folders.items()
            if name.startswith(TRIAL_PREFIX)
        }
        self.trial = Hypergraph(graph.setup, folders)
        described = graph.artifacts[node].meta if node != f"seasonal.{layer}" else {}
        self.predictors: Sequence[str] = described.get("link", {}).get("inputs", graph.setup.inputs)
        sees_all = described.get("link", {}).get("skip", "regression") == "regression"
        has_regression = f"regression.{layer}" in graph.artifacts
        self.linear_path = f"{'regression' if sees_all and has_regression else 'seasonal'}.{layer}"
        """The regression that is nearest to the node, and stands in for it out of block."""
        others = self.output.artifact["count"].astype(np.float32) - 1
        self._leverage = ratio(np.ones_like(others), others, np.nan)
        self.held_out = list(self._held_out())

    def _held_out(self) -> Iterator[Trial]:
        artifact = self.trial.artifacts["labels"]
        months, labels = artifact["cache_labels_months"].tolist(), artifact.maps("cache_labels")
        seasonal = self.trial.maps(f"seasonal.{self.layer}", months)
        zero = np.zeros(self.graph.setup.shape, np.float32)
        for month, usual, link in zip(
            months, seasonal, self.trial.maps(self.node, months), strict=True
        ):
            yield Trial(month, to_single(labels(month)), zero, usual, link)

    def climatology_optimism(self, month: int) -> np.ndarray:
        """How much nearer a month's own value draws the climatology to it."""
        return to_single(self.output.labels(month)) * self._leverage[month % 12]

    def cross_validated(self) -> Iterator[Trial]:
        seasonal, linear = (
            self.graph.artifacts[node].maps("cache_prediction")
            for node in (f"seasonal.{self.layer}", self.linear_path)
        )
        for month in self.output.months:
            observed, usual, link = (
                to_single(monthly(month)) for monthly in (self.output.labels, seasonal, linear)
            )
            climatology = -self.climatology_optimism(month)
            # A season seen only once has no climatology without that month.
            yield Trial(
                month, observed, np.where(np.isnan(climatology), usual, climatology), usual, link
            )


def calibrate(
    artifact: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    node: str,
    valid_range: Sequence[float | None],
    safeguards: bool,
    for_holes: bool,
    seed: int,
) -> None:
    trials = Trials(graph, layer, node)
    output = trials.output
    full = np.ones(graph.setup.shape, np.float32)
    trust_seasonal, trust_link = _trust(trials) if safeguards else (full, full)
    floor, ceiling = (
        output.artifact.meta[name] if declared is None else declared
        for name, declared in zip(("floor", "ceiling"), valid_range, strict=True)
    )
    artifact.save(trust_seasonal=trust_seasonal, trust_link=trust_link)
    _save_optimism(artifact, trials)
    meta: dict[str, Any] = {
        "node": node,
        "predictors": list(trials.predictors),
        "floor": floor,
        "ceiling": ceiling,
        "without": _without_each_input(artifact, trials),
        "observed_variance": _observed_variance(output),
        **_error_sizes(artifact, trials, floor),
    }
    artifact.describe(**meta)
    if safeguards:
        live = Hypergraph(graph.setup, graph.folders, live=True)
        first_guess = FirstGuess(live, cube, layer, artifact)
        artifact.describe(**meta, **_residual_structure(artifact, first_guess, for_holes, seed))


def _trust(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    output = trials.output
    cross_validated, held_out = (
        GainSums(output.importance, ((t.observed, t.climatology, t.seasonal) for t in cases))
        for cases in (trials.cross_validated(), trials.held_out)
    )
    seasonal = seasonal_trust(output, cross_validated, held_out)
    cross_validated, held_out = (
        GainSums(output.importance, ((t.observed, t.usual(seasonal), t.link) for t in cases))
        for cases in (trials.cross_validated(), trials.held_out)
    )
    return seasonal, link_trust(output, cross_validated, held_out)


def _save_optimism(artifact: Artifact, trials: Trials) -> None:
    """How much smaller the fill's residuals are in the months that it was fitted to."""
    output = trials.output
    seasonal, linear = (
        trials.graph.artifacts[node].maps("cache_optimism")
        for node in (f"seasonal.{trials.layer}", trials.linear_path)
    )
    loo_correction = artifact.allocate_maps("optimism", output.months, output.setup.shape)
    for index, month in enumerate(output.months):
        climatology = zeroed(trials.climatology_optimism(month))
        usual = blend(climatology, to_single(seasonal(month)), artifact["trust_seasonal"])
        loo_correction[index] = to_half(
            blend(usual, to_single(linear(month)), artifact["trust_link"])
        )


def _error_sizes(artifact: Artifact, trials: Trials, floor: float | None) -> dict[str, Any]:
    output, setup = trials.output, trials.graph.setup

    def fill(trial: Trial, link: np.ndarray) -> np.ndarray:
        return blend(trial.usual(artifact["trust_seasonal"]), link, artifact["trust_link"])

    spread = intervals.measure_spread(
        setup, ((t.month, t.observed - fill(t, t.link)) for t in trials.cross_validated())
    )
    spread_usual = intervals.measure_spread(
        setup,
        (
            (t.month, t.observed - t.usual(artifact["trust_seasonal"]))
            for t in trials.cross_validated()
        ),
    )
    stride = max(1, output.artifact.meta["cells"] // QUANTILE_SAMPLE)
    errors, classes = [], []
    for trial in trials.cross_validated():
        size, expected = spread[trial.month % 12], fill(trial, trial.link)
        varying = np.isfinite(trial.observed) & (size > intervals.SMALLEST_SPREAD)
        cells = np.flatnonzero(varying)[::stride]
        physical = output.physical(trial.month, expected).take(cells)
        errors.append(((trial.observed - expected) / size).take(cells))
        classes.append(intervals.headroom_class(physical, (size * output.scale).take(cells), floor))

    # Those were the linear path's errors. The held-out months show how the link's compare.
    linear = trials.trial.maps(trials.linear_path, [trial.month for trial in trials.held_out])
    sizes = np.full(2, 1e-9)
    for trial, stand_in in zip(trials.held_out, linear, strict=True):
        for index, link in enumerate((trial.link, stand_in)):
            error = np.abs(trial.observed - fill(trial, link)) / spread[trial.month % 12]
            sizes[index] += np.nansum(setup.area * error.clip(max=8))
    # Spreads and penalties were fitted to those same errors, which flatters a short record.
    spread *= sizes[0] / sizes[1] * (1 + FLATTERY_MONTHS / len(output.months))
    spread = spread.clip(intervals.SMALLEST_SPREAD)
    artifact.save(
        spread=to_half(spread),
        spread_without_inputs=to_half((spread_usual.mean(0) / spread.mean(0)).clip(1)),
    )
    return {
        "quantiles": intervals.measure_quantiles(np.concatenate(errors), np.concatenate(classes))
    }


def _without_each_input(artifact: Artifact, trials: Trials) -> dict[str, dict[str, float]]:
    """With one input lost: the share of the link's anomaly to keep, and its error's growth."""
    effects = {}
    output, setup = trials.output, trials.graph.setup
    step = -(-len(trials.held_out) // MONTHS_WITHOUT_AN_INPUT)
    cases = {trial.month: trial for trial in trials.held_out[::step]}
    patches = setup.sample(list(cases), output.domain, CELLS_WITHOUT_AN_INPUT)

    def sampled(read: Callable[[Patch], Tensor]) -> np.ndarray:
        return np.concatenate([patch.without_halo(read(patch)) for patch in patches])

    def of_trials(field: Callable[[Trial], np.ndarray]) -> np.ndarray:
        return sampled(lambda patch: patch.read(lambda month: field(cases[month])))

    importance = sampled(lambda patch: patch.take(output.importance))
    observed = of_trials(lambda trial: trial.observed)
    usual = of_trials(lambda trial: trial.usual(artifact["trust_seasonal"]))

    def evidence(link: np.ndarray) -> GainSums:
        return GainSums(importance, [(observed, usual, link)])

    complete = evidence(of_trials(lambda trial: trial.link))
    for name in trials.predictors:
        lacking = trials.trial.lacking(name)
        link = sampled(partial(lacking.predict, trials.node))
        share = float(
            np.clip(evidence(link).best_share / np.clip(complete.best_share, 0.5, 1), 0, 1)
        )
        gain = evidence(blend(usual, link, share)).gain
        effects[name] = {
            "share": share,
            "growth": max((1 - gain) / max(1 - complete.gain, 1e-3) - 1, 0),
        }
    return effects


def _observed_variance(output: OutputLayer) -> list[float | None]:
    """The observations' own three-month variance, for each calendar month."""
    by_season: list[list[float]] = [[] for _ in range(12)]
    physical = lru_cache(3)(lambda month: output.physical(month, to_single(output.labels(month))))
    for month in output.months:
        window = [physical(other) for other in range(month - 1, month + 2)]
        if (variance := temporal_variance(window, output.setup.area)) is not None:
            by_season[month % 12].append(variance)
    return [float(np.mean(values)) if values else None for values in by_season]


def residual_maps(setup: Setup) -> int:
    """How many of the latest months the residuals' persistence and covariance are learned from."""
    return max(RESIDUAL_CELLS // setup.size, FEWEST_RESIDUAL_MAPS)


def _residual_structure(
    artifact: Artifact, first_guess: FirstGuess, for_holes: bool, seed: int
) -> dict[str, Any]:
    output, setup = first_guess.output, first_guess.graph.setup
    months = output.months[-residual_maps(setup) :]
    maps = np.stack([first_guess.residual(month) for month in months])
    importance = output.importance * artifact["spread"].astype(np.float32).mean(0) ** 2
    structure: dict[str, Any] = {
        "persistence": [asdict(scale) for scale in fit_persistence(setup, months, maps, importance)]
    }
    if for_holes:
        covariance, errors = fit_covariance(setup, maps, importance, seed)
        artifact.save(modes=covariance.modes)
        sample = maps[:: max(1, maps.size // QUANTILE_SAMPLE)]
        width = intervals.covering_size(errors) / intervals.covering_size(
            sample[np.isfinite(sample)]
        )
        structure |= {"kriging": list(covariance.parameters), "hole_width": width}
    return structure
