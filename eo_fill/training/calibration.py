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

from eo_fill.core.cube import Record
from eo_fill.core.metrics import temporal_variance
from eo_fill.model.artifacts import Part
from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.patches import Layout, Patch
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill import intervals
from eo_fill.model.fill.first_guess import Background
from eo_fill.model.kriging.correction import fit_persistence
from eo_fill.model.kriging.local_kriging import fit_covariance
from eo_fill.model.predictors import Graph
from eo_fill.training.shrinkage import Evidence, Trial, blend, link_trust, seasonal_trust

TRIAL_PREFIX = "trial/"
RESIDUAL_CELLS = 32_000_000
FEWEST_RESIDUAL_MAPS = 48
QUANTILE_SAMPLE = 1_000_000
MONTHS_WITHOUT_AN_INPUT = 12
CELLS_WITHOUT_AN_INPUT = 150_000
FLATTERY_MONTHS = 3


class Trials:
    def __init__(self, graph: Graph, layer: str, node: str) -> None:
        self.graph, self.layer, self.node = graph, layer, node
        self.output = graph.output(layer)
        folders = {
            name.removeprefix(TRIAL_PREFIX): folder
            for name, folder in graph.folders.items()
            if name.startswith(TRIAL_PREFIX)
        }
        self.trial = Graph(graph.layout, folders)
        described = graph.parts[node].meta if node != f"seasonal.{layer}" else {}
        self.predictors: Sequence[str] = described.get("link", {}).get(
            "inputs", graph.layout.inputs
        )
        sees_all = described.get("link", {}).get("skip", "regression") == "regression"
        has_regression = f"regression.{layer}" in graph.parts
        self.linear_path = f"{'regression' if sees_all and has_regression else 'seasonal'}.{layer}"
        """The regression that is nearest to the node, and stands in for it out of block."""
        others = self.output.part["count"].astype(np.float32) - 1
        self._leverage = ratio(np.ones_like(others), others, np.nan)
        self.held_out = list(self._held_out())

    def _held_out(self) -> Iterator[Trial]:
        part = self.trial.parts["labels"]
        months, labels = part["cache_labels_months"].tolist(), part.cube("cache_labels")
        seasonal = self.trial.maps(f"seasonal.{self.layer}", months)
        zero = np.zeros(self.graph.layout.shape, np.float32)
        for month, usual, link in zip(
            months, seasonal, self.trial.maps(self.node, months), strict=True
        ):
            yield Trial(month, to_single(labels(month)), zero, usual, link)

    def climatology_optimism(self, month: int) -> np.ndarray:
        """How much nearer a month's own value draws the climatology to it."""
        return to_single(self.output.labels(month)) * self._leverage[month % 12]

    def crossed(self) -> Iterator[Trial]:
        seasonal, linear = (
            self.graph.parts[node].cube("cache_prediction")
            for node in (f"seasonal.{self.layer}", self.linear_path)
        )
        for month in self.output.months:
            observed, usual, link = (
                to_single(cube(month)) for cube in (self.output.labels, seasonal, linear)
            )
            climatology = -self.climatology_optimism(month)
            # A season seen only once has no climatology without that month.
            yield Trial(
                month, observed, np.where(np.isnan(climatology), usual, climatology), usual, link
            )


def calibrate(
    part: Part,
    graph: Graph,
    record: Record,
    layer: str,
    node: str,
    valid_range: Sequence[float | None],
    safeguards: bool,
    for_holes: bool,
    seed: int,
) -> None:
    trials = Trials(graph, layer, node)
    output = trials.output
    full = np.ones(graph.layout.shape, np.float32)
    trust_seasonal, trust_link = _trust(trials) if safeguards else (full, full)
    floor, ceiling = (
        output.part.meta[name] if declared is None else declared
        for name, declared in zip(("floor", "ceiling"), valid_range, strict=True)
    )
    part.save(trust_seasonal=trust_seasonal, trust_link=trust_link)
    _save_optimism(part, trials)
    meta: dict[str, Any] = {
        "node": node,
        "predictors": list(trials.predictors),
        "floor": floor,
        "ceiling": ceiling,
        "without": _without_each_input(part, trials),
        "observed_variance": _observed_variance(output),
        **_error_sizes(part, trials, floor),
    }
    part.describe(**meta)
    if safeguards:
        live = Graph(graph.layout, graph.folders, live=True)
        background = Background(live, record, layer, part)
        part.describe(**meta, **_residual_structure(part, background, for_holes, seed))


def _trust(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    output = trials.output
    crossed, held_out = (
        Evidence(output.importance, ((t.observed, t.climatology, t.seasonal) for t in cases))
        for cases in (trials.crossed(), trials.held_out)
    )
    seasonal = seasonal_trust(output, crossed, held_out)
    crossed, held_out = (
        Evidence(output.importance, ((t.observed, t.usual(seasonal), t.link) for t in cases))
        for cases in (trials.crossed(), trials.held_out)
    )
    return seasonal, link_trust(output, crossed, held_out)


def _save_optimism(part: Part, trials: Trials) -> None:
    """How much smaller the fill's residuals are in the months that it was fitted to."""
    output = trials.output
    seasonal, linear = (
        trials.graph.parts[node].cube("cache_optimism")
        for node in (f"seasonal.{trials.layer}", trials.linear_path)
    )
    optimism = part.allocate_cube("optimism", output.months, output.layout.shape)
    for index, month in enumerate(output.months):
        climatology = zeroed(trials.climatology_optimism(month))
        usual = blend(climatology, to_single(seasonal(month)), part["trust_seasonal"])
        optimism[index] = to_half(blend(usual, to_single(linear(month)), part["trust_link"]))


def _error_sizes(part: Part, trials: Trials, floor: float | None) -> dict[str, Any]:
    output, layout = trials.output, trials.graph.layout

    def fill(trial: Trial, link: np.ndarray) -> np.ndarray:
        return blend(trial.usual(part["trust_seasonal"]), link, part["trust_link"])

    spread = intervals.measure_spread(
        layout, ((t.month, t.observed - fill(t, t.link)) for t in trials.crossed())
    )
    spread_usual = intervals.measure_spread(
        layout, ((t.month, t.observed - t.usual(part["trust_seasonal"])) for t in trials.crossed())
    )
    stride = max(1, output.part.meta["cells"] // QUANTILE_SAMPLE)
    errors, classes = [], []
    for trial in trials.crossed():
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
            sizes[index] += np.nansum(layout.area * error.clip(max=8))
    # Spreads and penalties were fitted to those same errors, which flatters a short record.
    spread *= sizes[0] / sizes[1] * (1 + FLATTERY_MONTHS / len(output.months))
    spread = spread.clip(intervals.SMALLEST_SPREAD)
    part.save(
        spread=to_half(spread),
        spread_without_inputs=to_half((spread_usual.mean(0) / spread.mean(0)).clip(1)),
    )
    return {
        "quantiles": intervals.measure_quantiles(np.concatenate(errors), np.concatenate(classes))
    }


def _without_each_input(part: Part, trials: Trials) -> dict[str, dict[str, float]]:
    """With one input lost: the share of the link's anomaly to keep, and its error's growth."""
    effects = {}
    output, layout = trials.output, trials.graph.layout
    step = -(-len(trials.held_out) // MONTHS_WITHOUT_AN_INPUT)
    cases = {trial.month: trial for trial in trials.held_out[::step]}
    patches = layout.sample(list(cases), output.domain, CELLS_WITHOUT_AN_INPUT)

    def sampled(read: Callable[[Patch], Tensor]) -> np.ndarray:
        return np.concatenate([patch.without_halo(read(patch)) for patch in patches])

    def of_trials(field: Callable[[Trial], np.ndarray]) -> np.ndarray:
        return sampled(lambda patch: patch.read(lambda month: field(cases[month])))

    importance = sampled(lambda patch: patch.take(output.importance))
    observed = of_trials(lambda trial: trial.observed)
    usual = of_trials(lambda trial: trial.usual(part["trust_seasonal"]))

    def evidence(link: np.ndarray) -> Evidence:
        return Evidence(importance, [(observed, usual, link)])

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
        if (variance := temporal_variance(window, output.layout.area)) is not None:
            by_season[month % 12].append(variance)
    return [float(np.mean(values)) if values else None for values in by_season]


def residual_maps(layout: Layout) -> int:
    """How many of the latest months the residuals' persistence and covariance are learned from."""
    return max(RESIDUAL_CELLS // layout.size, FEWEST_RESIDUAL_MAPS)


def _residual_structure(
    part: Part, background: Background, for_holes: bool, seed: int
) -> dict[str, Any]:
    output, layout = background.output, background.graph.layout
    months = output.months[-residual_maps(layout) :]
    maps = np.stack([background.residual(month) for month in months])
    importance = output.importance * part["spread"].astype(np.float32).mean(0) ** 2
    structure: dict[str, Any] = {
        "persistence": [
            asdict(scale) for scale in fit_persistence(layout, months, maps, importance)
        ]
    }
    if for_holes:
        covariance, errors = fit_covariance(layout, maps, importance, seed)
        part.save(modes=covariance.modes)
        sample = maps[:: max(1, maps.size // QUANTILE_SAMPLE)]
        width = intervals.covering_size(errors) / intervals.covering_size(
            sample[np.isfinite(sample)]
        )
        structure |= {"kriging": list(covariance.parameters), "hole_width": width}
    return structure
