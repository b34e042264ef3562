"""Learns what turns a link into a fill: shrinkage, error sizes and the residuals' covariance.

It draws on two kinds of honest error: the regressions' cross-validated predictions for every
labelled month, and a trial model's predictions for the months that were held out from it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from eo_fill.config.presets import ShrinkageSettings
from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import temporal_variance
from eo_fill.model.artifacts import LABELS, PREDICTIONS, Artifact, Artifacts
from eo_fill.model.data.arrays import to_half, to_single, zeroed
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill import intervals
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.formula import Calibration, InputLoss, blend
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.kriging.correction import fit_persistence
from eo_fill.model.kriging.local_kriging import fit_covariance
from eo_fill.model.networks.links import LinkDescription
from eo_fill.model.regression.per_cell import LOO_CORRECTIONS
from eo_fill.model.topology import REGRESSION, SEASONAL, STUDENT, Node
from eo_fill.training.shrinkage import GainSums, Trial, link_weight, seasonal_weight


class Trials:
    def __init__(self, graph: Hypergraph, node: Node, trial: Artifacts, labels: Artifact) -> None:
        self.graph, self.node, self.output = graph, node, graph.output(node.layer)
        self.trial, self._labels = Hypergraph(graph.setup, trial), labels.maps(LABELS)
        self.predictors, linear = graph.setup.inputs, Node(REGRESSION, node.layer)
        if node.kind == STUDENT:
            link = graph.artifacts[node].description(LinkDescription).link
            self.predictors, linear = link.inputs, Node(link.skip, node.layer)
        self.seasonal = Node(SEASONAL, node.layer)
        self.linear_path = linear if linear in graph.artifacts else self.seasonal
        """The regression that is nearest to the node, and stands in for it in cross-validation."""
        others = self.output.count.astype(np.float32) - 1
        self._leverage = ratio(np.ones_like(others), others, np.nan)
        self.held_out = list(self._held_out())

    def regressions(self, name: str) -> Iterator[Callable[[int], np.ndarray]]:
        return (self.graph.artifacts[node].maps(name) for node in (self.seasonal, self.linear_path))

    def _held_out(self) -> Iterator[Trial]:
        months, labels = self._labels.months, self._labels
        seasonal = self.trial.maps(self.seasonal, months)
        zero = np.zeros(self.graph.setup.shape, np.float32)
        for month, usual, link in zip(
            months, seasonal, self.trial.maps(self.node, months), strict=True
        ):
            yield Trial(month, to_single(labels(month)), zero, usual, link)

    def climatology_correction(self, month: int) -> np.ndarray:
        """How much nearer a month's own value draws the climatology to it."""
        return to_single(self.output.labels(month)) * self._leverage[month % 12]

    def cross_validated(self) -> Iterator[Trial]:
        seasonal, linear = self.regressions(PREDICTIONS)
        for month in self.output.months:
            observed, usual, link = (
                to_single(monthly(month)) for monthly in (self.output.labels, seasonal, linear)
            )
            climatology = -self.climatology_correction(month)
            # A season seen only once has no climatology without that month.
            yield Trial(
                month, observed, np.where(np.isnan(climatology), usual, climatology), usual, link
            )


def calibrate(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    node: Node,
    trial: Artifacts,
    labels: Artifact,
    valid_range: Sequence[float | None],
    for_holes: bool,
    seed: int,
) -> None:
    """`trial` is a model that never saw `labels`."""
    trials, method = Trials(graph, node, trial, labels), graph.method
    summary, full = trials.output.summary, np.ones(graph.setup.shape, np.float32)
    weights = _shrinkage(trials, method.shrinkage) if method.shrinkage else (full, full)
    out.save(seasonal_weight=weights[0], link_weight=weights[1])
    _save_loo_correction(out, trials)
    floor, ceiling = (
        seen if declared is None else declared
        for seen, declared in zip((summary.floor, summary.ceiling), valid_range, strict=True)
    )
    calibration = Calibration(
        node,
        trials.predictors,
        floor,
        ceiling,
        _without_each_input(out, trials),
        _observed_variance(trials.output),
        _error_quantiles(out, trials, floor),
    )
    out.describe(calibration)
    if method.corrects_residuals:
        first_guess = FirstGuess(replace(graph, uses_caches=False), cube, out)
        out.describe(_with_residual_structure(out, first_guess, for_holes, seed))


def _shrinkage(trials: Trials, settings: ShrinkageSettings) -> tuple[np.ndarray, np.ndarray]:
    output = trials.output
    cross_validated, held_out = (
        GainSums(output.importance, ((t.observed, t.climatology, t.seasonal) for t in cases))
        for cases in (trials.cross_validated(), trials.held_out)
    )
    seasonal = seasonal_weight(output, cross_validated, held_out, settings)
    cross_validated, held_out = (
        GainSums(output.importance, ((t.observed, t.usual(seasonal), t.link) for t in cases))
        for cases in (trials.cross_validated(), trials.held_out)
    )
    return seasonal, link_weight(output, cross_validated, held_out, settings)


def _save_loo_correction(out: Artifact, trials: Trials) -> None:
    """How much smaller the fill's residuals are in the months that it was fitted to."""
    output, (seasonal, linear) = trials.output, trials.regressions(LOO_CORRECTIONS)
    loo_correction = out.allocate_maps("loo_correction", output.months, output.setup.shape)
    for index, month in enumerate(output.months):
        climatology = zeroed(trials.climatology_correction(month))
        usual = blend(climatology, to_single(seasonal(month)), out["seasonal_weight"])
        loo_correction[index] = to_half(blend(usual, to_single(linear(month)), out["link_weight"]))


def _error_quantiles(out: Artifact, trials: Trials, floor: float | None) -> list[list[float]]:
    """Also saves the spreads that they are counted in."""
    output, setup, settings = trials.output, trials.graph.setup, trials.graph.method.intervals

    def fill(trial: Trial, link: np.ndarray) -> np.ndarray:
        return blend(trial.usual(out["seasonal_weight"]), link, out["link_weight"])

    spread = intervals.measure_spread(
        setup, ((t.month, t.observed - fill(t, t.link)) for t in trials.cross_validated())
    )
    spread_usual = intervals.measure_spread(
        setup,
        ((t.month, t.observed - t.usual(out["seasonal_weight"])) for t in trials.cross_validated()),
    )
    stride = max(1, output.described.cells // settings.quantile_sample)
    errors, classes = [], []
    for trial in trials.cross_validated():
        size, expected = spread[trial.month % 12], fill(trial, trial.link)
        varying = np.isfinite(trial.observed) & (size > settings.smallest_spread)
        cells = np.flatnonzero(varying)[::stride]
        physical = output.physical(trial.month, expected).take(cells)
        errors.append(((trial.observed - expected) / size).take(cells))
        classes.append(
            intervals.headroom_class(physical, (size * output.scale).take(cells), floor, setup)
        )

    # Those were the linear path's errors. The held-out months show how the link's compare.
    linear = trials.trial.maps(trials.linear_path, [trial.month for trial in trials.held_out])
    sizes = np.full(2, 1e-9)
    for trial, stand_in in zip(trials.held_out, linear, strict=True):
        for index, link in enumerate((trial.link, stand_in)):
            error = np.abs(trial.observed - fill(trial, link)) / spread[trial.month % 12]
            sizes[index] += np.nansum(setup.area * error.clip(max=8))
    # Spreads and penalties were fitted to those same errors, which flatters a short record.
    spread *= sizes[0] / sizes[1] * (1 + settings.small_sample_months / len(output.months))
    spread = spread.clip(settings.smallest_spread)
    out.save(
        spread=to_half(spread),
        spread_without_inputs=to_half((spread_usual.mean(0) / spread.mean(0)).clip(1)),
    )
    return intervals.measure_quantiles(np.concatenate(errors), np.concatenate(classes), setup)


def _without_each_input(out: Artifact, trials: Trials) -> dict[str, InputLoss]:
    effects = {}
    output, setup = trials.output, trials.graph.setup
    step = -(-len(trials.held_out) // setup.method.intervals.months_without_input)
    cases = {trial.month: trial for trial in trials.held_out[::step]}
    patches = setup.sample(list(cases), output.domain, setup.method.intervals.cells_without_input)

    def sampled(read: Callable[[Patch], Tensor]) -> np.ndarray:
        return np.concatenate([patch.without_halo(read(patch)) for patch in patches])

    def of_trials(field: Callable[[Trial], np.ndarray]) -> np.ndarray:
        return sampled(lambda patch: patch.read(lambda month: field(cases[month])))

    importance = sampled(lambda patch: patch.take(output.importance))
    observed = of_trials(lambda trial: trial.observed)
    usual = of_trials(lambda trial: trial.usual(out["seasonal_weight"]))

    def gains(link: np.ndarray) -> GainSums:
        return GainSums(importance, [(observed, usual, link)])

    complete = gains(of_trials(lambda trial: trial.link))
    for name in trials.predictors:
        lacking = replace(trials.trial, uses_caches=False, lost_input=name)
        link = sampled(partial(lacking.predict, trials.node))
        share = float(np.clip(gains(link).best_share / np.clip(complete.best_share, 0.5, 1), 0, 1))
        gain = gains(blend(usual, link, share)).gain
        effects[name] = InputLoss(share, max((1 - gain) / max(1 - complete.gain, 1e-3) - 1, 0))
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
    return max(setup.method.kriging.residual_cells // setup.size, setup.method.kriging.fewest_maps)


def _with_residual_structure(
    out: Artifact, first_guess: FirstGuess, for_holes: bool, seed: int
) -> Calibration:
    output, setup = first_guess.output, first_guess.graph.setup
    months = output.months[-residual_maps(setup) :]
    maps = np.stack([first_guess.residual(month) for month in months])
    importance = output.importance * out["spread"].astype(np.float32).mean(0) ** 2
    persistence = fit_persistence(setup, months, maps, importance)
    calibration = replace(first_guess.calibration, persistence=persistence)
    if not for_holes:
        return calibration
    covariance, errors = fit_covariance(setup, maps, importance, seed)
    out.save(modes=covariance.modes)
    sample = maps[:: max(1, maps.size // setup.method.intervals.quantile_sample)]
    width = intervals.covering_size(errors) / intervals.covering_size(sample[np.isfinite(sample)])
    return replace(calibration, kriging=list(covariance.parameters), hole_width=width)
