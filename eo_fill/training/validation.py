"""Fills what each fold withheld as if it were a real gap, and measures the result."""

import math
from dataclasses import replace

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import error_sums
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.climatology import ratio
from eo_fill.model.fill.intervals import GapWidths
from eo_fill.model.fill.layer_filler import LayerFiller, ValidationDescription, interval
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.manifest import kind_of
from eo_fill.model.topology import CALIBRATION, Node
from eo_fill.training.correction_tuning import Withheld, first_correction, tune_correction
from eo_fill.training.error_fitting import ErrorMap, fit_error_model
from eo_fill.training.figures import Scored, summarise
from eo_fill.training.holdout import WHOLE, CutCube, Holdout
from eo_fill.training.strata import Stratum, age_of, real_areas, strata_of
from eo_fill.training.trial_fills import BASELINES, TrialCorrector, Worked, scored_months
from eo_fill.training.widths import Misses, fit_widths

ERROR_MAP_COLUMNS = 180


def validate(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    trials: list[Artifacts],
    holdouts: list[Holdout],
    worked: list[list[Artifact]],
    seed: int,
) -> None:
    """Each of `trials` is a calibrated model that never saw what its holdout cuts from `cube`."""
    setup, prior, real = graph.setup, graph.method.intervals, real_areas(graph.survey(layer))
    correction = first_correction(trials[0][Node(CALIBRATION, layer)], graph.method)
    correctors = [
        TrialCorrector(setup, trial, cube, layer, holdout, parts)
        for trial, holdout, parts in zip(trials, holdouts, worked, strict=True)
    ]
    fillers, cases = [], []
    for fold, (corrector, holdout) in enumerate(zip(correctors, holdouts, strict=True)):
        months, seen = scored_months(cube, layer, holdout), corrector.seen
        longest = max(1, *(age_of(month, corrector.output.months) for month in months))
        widths = GapWidths(longest, prior.factor, prior.growth)
        fillers.append(filler := LayerFiller(corrector, seen, widths, correction))
        cases += [(fold, _withheld(filler, replace(seen, rest=True), m, real)) for m in months]
    if graph.method.corrects_residuals:
        correction = tune_correction([case for _, case in cases], correction, seed)

    stride, squared = math.ceil(setup.shape[1] / ERROR_MAP_COLUMNS), np.zeros((2, *setup.shape))
    results, thinned, maps = list[tuple[Scored, Misses]](), [], []
    for fold, case in cases:
        (filler := fillers[fold]).correction = correction
        own, errors, misses = _score(fold, filler, correctors[fold].worked, case, squared)
        kind = kind_of(case.month, filler.output.months)
        maps.append(ErrorMap(fold, case.month, kind, misses))
        results += own
        if holdouts[fold].cuts[case.month] == WHOLE:
            thinned.append(to_half(errors[::stride, ::stride]))
    out.save(
        skill=ratio(squared[0], squared[1], np.nan).astype(np.float32), errors=np.stack(thinned)
    )
    first = GapWidths(max(filler.widths.longest for filler in fillers), prior.factor, prior.growth)
    widths = fit_widths(first, [misses for _, misses in results], prior.prior_months)
    # Coverage is judged by widths that were fitted to the other folds.
    by_fold = [
        fit_widths(
            first, [misses for one, misses in results if one.fold != fold], prior.prior_months
        )
        for fold in range(len(trials))
    ]
    covered = [misses.covered(first, by_fold[one.fold]) for one, misses in results]
    scored = [one for one, _ in results]
    summary = summarise(scored, covered, real, first.longest)
    sizes = np.concatenate([[], *(misses.under(first, widths) for _, misses in results)])
    error_model = fit_error_model(maps, sizes, setup)
    out.describe(ValidationDescription(summary, widths, correction, error_model))


def _withheld(
    filler: LayerFiller, cut: CutCube, month: int, real: dict[Stratum, float]
) -> Withheld:
    output, values = filler.output, cut.read(filler.layer, from_ordinal(month))
    kind = kind_of(month, output.months)
    share = sum(area for own, area in real.items() if own.kind == kind) / (sum(real.values()) or 1)
    # A cell's season that the trial never saw has no climatology to be judged against.
    return Withheld(
        filler.corrector, month, np.where(output.count[month % 12], values, np.nan), share
    )


def _score(
    fold: int, filler: LayerFiller, worked: Worked, case: Withheld, squared: np.ndarray
) -> tuple[list[tuple[Scored, Misses]], np.ndarray, np.ndarray]:
    """Adds to the fill's and the climatology's `squared` errors.

    Also gives maps of them: in half-widths, and over what the interval allowed on their side.
    """
    month, observed, output = case.month, case.observed, filler.output
    known, usual = np.isfinite(filler.first_guess.observed(month)), output.mean[month % 12]
    fill = filler.estimates(month, output.domain & ~known)
    lower, upper = interval(output, filler.calibration, fill)
    methods = {"fill": fill.values, "climatology": usual}
    for kind, name in BASELINES.items():
        if (predicted := worked.maps(kind, month)) is not None:
            methods[name] = output.physical(month, predicted)
    error = fill.values - observed
    squared += np.nan_to_num(np.array([error, usual - observed], np.float64) ** 2)
    allowed = np.where(error > 0, fill.values - lower, upper - fill.values)
    miss = ratio(error, allowed, np.where(error == 0, 0, np.inf))
    # An interval cut off at a bound holds a value on that bound at any width.
    miss[(observed == lower) | (observed == upper)] = 0
    scored = []
    for stratum, cells in strata_of(month, known, output.months):
        if (cells := cells & np.isfinite(observed)).any():
            truth, area = np.where(cells, observed, np.nan), filler.setup.area
            sums = {name: error_sums(own, truth, usual, area) for name, own in methods.items()}
            misses = Misses.sampled(cells, miss, fill, area)
            scored.append(
                (Scored(fold, month, age_of(month, output.months), stratum, sums), misses)
            )
    signed = np.where(fill.gaps & np.isfinite(error), np.where(allowed > 0, miss, 0), np.nan)
    return scored, ratio(error, (upper - lower) / 2, error * 0), to_half(signed)
