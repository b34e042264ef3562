"""Fills the check months as if they were a real gap, and measures the result."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import ErrorSums, error_sums, total, trend_per_year
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.climatology import ratio
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.intervals import covering_size
from eo_fill.model.fill.layer_filler import GapWidths, LayerFiller, ValidationDescription
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.manifest import AgeError, Validation
from eo_fill.model.topology import CALIBRATION, REGRESSION, SEASONAL, Node

AGE_CLASSES = (1, 3, 6, 12, 24)
BASELINES = {SEASONAL: "climatology with trend", REGRESSION: "per-cell regression"}
ERROR_MAP_COLUMNS = 180


def validate(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    truth: LayerCube,
    layer: str,
    months: Sequence[int],
) -> None:
    """`cube` lacks the held-out months, which `truth` has."""
    setup, prior = graph.setup, graph.method.intervals
    calibration = graph.artifacts[Node(CALIBRATION, layer)]
    first_guess = FirstGuess(replace(graph, uses_caches=False), cube, calibration)
    output = first_guess.output
    ages = {month: min(abs(month - known) for known in output.months) for month in months}
    filler = LayerFiller(first_guess, GapWidths(max(ages.values()), prior.factor, prior.growth))
    stride = math.ceil(setup.shape[1] / ERROR_MAP_COLUMNS)
    sums: dict[str, dict[int, ErrorSums]] = defaultdict(dict)
    squared, covered = np.zeros((2, *setup.shape)), 0.0
    misses, thinned = {}, []
    for month in months:
        observed, usual = truth.read(layer, from_ordinal(month)), output.mean[month % 12]
        values, _, lower, upper = filler.fill(month)
        methods = {"fill": values, "climatology": usual}
        for kind, name in BASELINES.items():
            if Node(kind, layer) in graph.artifacts:
                methods[name] = output.physical(month, *graph.maps(Node(kind, layer), [month]))
        for name, predicted in methods.items():
            sums[name][month] = error_sums(predicted, observed, usual, setup.area)
        squared += np.nan_to_num(np.array([values - observed, usual - observed], np.float64) ** 2)
        covered += float(setup.area[(lower <= observed) & (observed <= upper)].sum())
        error = values - observed
        allowed = np.where(error > 0, values - lower, upper - values)
        miss = ratio(error, allowed, np.where(error == 0, 0, error * np.nan))
        # An interval cut off at a bound holds a value on that bound at any width.
        miss[(observed == lower) | (observed == upper)] = 0
        misses[month] = miss[np.isfinite(miss)][:: stride**2]
        thinned.append(to_half(ratio(error, (upper - lower) / 2, error * 0)[::stride, ::stride]))

    scored = [month for month in months if sums["fill"][month].weight]
    overall = total(sums["fill"].values())
    if not scored:
        overall = ErrorSums(weight=1)  # nothing was observed within the training months' domain
    summary = Validation(
        months=[from_ordinal(month) for month in scored],
        rmse=overall.rmse,
        bias=overall.bias,
        climatology_rmse=overall.climatology_rmse,
        relative_mse=overall.relative_mse,
        interval_coverage=covered / overall.weight,
        longest_gap=filler.widths.longest,
        trend_error=trend_per_year(scored, [sums["fill"][month].bias for month in scored]),
        spread_ratio=overall.spread_ratio,
        by_age=_by_age(sums, {month: ages[month] for month in scored}),
    )
    out.save(
        skill=ratio(squared[0], squared[1], np.nan).astype(np.float32), errors=np.stack(thinned)
    )
    widths = _widths(filler.widths, misses, ages, prior.prior_months)
    out.describe(ValidationDescription(summary, widths))


def _age_groups(ages: Mapping[int, int]) -> list[list[int]]:
    groups = defaultdict(list)
    for month, age in ages.items():
        groups[int(np.searchsorted(AGE_CLASSES, age))].append(month)
    return [groups[number] for number in sorted(groups)]


def _by_age(sums: Mapping[str, Mapping[int, ErrorSums]], ages: Mapping[int, int]) -> list[AgeError]:
    return [
        AgeError(
            first_age=min(ages[month] for month in group),
            last_age=max(ages[month] for month in group),
            months=len(group),
            rmse={name: total(own[month] for month in group).rmse for name, own in sums.items()},
        )
        for group in _age_groups(ages)
    ]


def _widths(
    prior: GapWidths, misses: Mapping[int, np.ndarray], ages: Mapping[int, int], prior_months: int
) -> GapWidths:
    """Move the widths towards those that would have covered the check months."""
    months = [month for month in misses if len(misses[month])]
    if not months:
        return prior
    log_age = np.log([ages[month] for month in months])
    needed = np.log([covering_size(misses[month]) for month in months]).clip(-1.5, 1.5)
    centred = log_age - log_age.mean()
    steeper = max(float(centred @ needed / (centred @ centred + prior_months)), -prior.growth)
    pooled = np.concatenate(
        [
            misses[month] / np.exp(steeper * step)
            for month, step in zip(months, centred, strict=True)
        ]
    )
    wider = np.log(max(covering_size(pooled), 0.5)) * len(months) / (len(months) + prior_months)
    factor = prior.factor * float(np.exp(wider - steeper * log_age.mean()))
    return GapWidths(prior.longest, factor, prior.growth + steeper)
