"""Scores a whole training on holes, gaps and ends that it never received."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eo_fill.config.settings import FoldSettings, SelectionSettings, Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.metrics import error_sums
from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.evaluation.results import Json
from eo_fill.model.artifacts import Artifact
from eo_fill.model.fill.filler import Filler
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import model_id
from eo_fill.model.manifest import Manifest, Roles, Validation
from eo_fill.training.figures import Scored, summarise
from eo_fill.training.holdout import CutCube
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.preparation import Preparation
from eo_fill.training.splits import FEWEST_LABELLED
from eo_fill.training.step_cache import KeyedCube, StepCache
from eo_fill.training.strata import Stratum, age_of, real_areas, strata_of
from eo_fill.training.train import build_model


@dataclass(frozen=True)
class _Result:
    figures: Validation


def score_gap_kinds(steps: StepCache, cube: LayerCube, roles: Roles, settings: Settings) -> Json:
    """By output; nothing if a record is too short to spare any more."""
    planning = replace(settings, selection=SelectionSettings(), folds=FoldSettings())
    outer = Preparation(steps, cube, roles, planning)
    # Each output's last fold has every kind.
    fold = {name: own for each in outer.folds for name, own in each.items()}
    seen = outer.seen(fold)
    if any(len(seen.months(name)) < FEWEST_LABELLED for name in roles.outputs):
        return {}
    model = steps.folder / f"model-{model_id(seen, roles, settings)}"
    if not model.exists():
        build_model(TrainingPlan(Preparation(steps, seen, roles, settings), settings), model)
    scores = {}
    for name, holdout in fold.items():
        cuts = {
            other: holdout.companions.get(other, {}) | seen.cuts.get(other, {})
            for other in roles.layers
        }
        scores[name] = steps.submit(
            _score,
            {},
            given=KeyedCube(replace(seen, cuts=cuts)),
            model=str(model),
            layer=name,
            months=holdout.check,
            real=real_areas(outer.surveys[name]),
        )
    steps.wait("Scoring each kind of gap")
    stated, overall = (
        Manifest.load(model).layers,
        {"rmse", "relative_mse", "interval_coverage", "by_kind"},
    )
    return {
        name: score.description(_Result).figures.model_dump(include=overall)
        | {"stated_relative_mse": stated[name].validation.relative_mse}
        for name, score in scores.items()
    }


def _score(
    out: Artifact,
    graph: Hypergraph,
    given: CutCube,
    model: str,
    layer: str,
    months: tuple[int, ...],
    real: dict[Stratum, float],
) -> None:
    filler, withheld = Filler(Path(model), given), replace(given, rest=True)
    output, area = filler.graph.output(layer), graph.setup.area
    observed, scored, covered = list(map(ordinal, given.months(layer))), [], []
    for month in months:
        (values, _, lower, upper), _ = filler.layer(layer).fill(month)
        truth, known = (cube.read(layer, from_ordinal(month)) for cube in (withheld, given))
        judged = np.isfinite(truth + values) & (output.count[month % 12] > 0)
        for stratum, cells in strata_of(month, np.isfinite(known), observed):
            if (cells := cells & judged).any():
                sums = error_sums(
                    values, np.where(cells, truth, np.nan), output.mean[month % 12], area
                )
                scored.append(Scored(0, month, age_of(month, observed), stratum, {"fill": sums}))
                inside = (lower <= truth) & (truth <= upper)
                covered.append(float(np.average(inside[cells], weights=area[cells])))
    out.describe(_Result(summarise(scored, covered, real, 0)))
