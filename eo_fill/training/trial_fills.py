"""Filling what a fold withheld. The months around its gaps are worked through once, in steps."""

from collections.abc import Callable, Sequence

import numpy as np

from eo_fill.core.batches import slices
from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import CACHE_PREFIX, Artifact, Artifacts
from eo_fill.model.data.arrays import to_half, to_single
from eo_fill.model.data.patches import Setup
from eo_fill.model.data.survey import surveys_in
from eo_fill.model.fill.correction import Carried, Correction, Corrector
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.formula import CalibratedLink
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import CALIBRATION, REGRESSION, SEASONAL, Node
from eo_fill.training.correction_tuning import first_correction
from eo_fill.training.holdout import WHOLE, Cut, CutCube, Holdout
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.step_cache import KeyedCube, Step

BASELINES = {SEASONAL: "climatology with trend", REGRESSION: "per-cell regression"}
CELLS_A_STEP = 2_000_000
FEWEST_WORKED, FEWEST_CARRIED = 24, 3
"""Months in a step. One that predicts must first derive its inputs for the months before."""
_CARRIED = "carried"


def scored_months(cube: LayerCube, layer: str, holdout: Holdout) -> list[int]:
    return [month for month in holdout.check if cube.digest(layer, from_ordinal(month))]


def submit_trial_fills(
    plan: TrainingPlan, layer: str, trial: Artifacts, holdout: Holdout, deciding: Artifact
) -> list[Artifact]:
    """`deciding` is the calibration that settles the first correction for all folds."""
    cube, setup = plan.prepared.cube, plan.setup

    def in_steps(step: Step, months: Sequence[int], fewest: int, **more: object) -> list[Artifact]:
        more |= {"cube": KeyedCube(cube), "layer": layer, "holdout": holdout, "deciding": deciding}
        runs = slices(len(months), max(CELLS_A_STEP // setup.size, fewest))
        return [plan.submit(step, trial, months=months[run], **more) for run in runs]

    worked = in_steps(work_through, setup.months, FEWEST_WORKED)
    scored = scored_months(cube, layer, holdout) if plan.method.corrects_residuals else []
    return worked + in_steps(carry, scored, FEWEST_CARRIED, worked=worked)


def _file(what: str, month: int) -> str:
    return f"{CACHE_PREFIX}{what}_{month}"


def _predicted(node: Node) -> str:
    return f"predicted_{node}"


def _completed(link: CalibratedLink | None) -> str:
    return f"completed_{link.node if link else SEASONAL}"


class Worked:
    """The maps that earlier steps have left."""

    def __init__(self, parts: Sequence[Artifact]) -> None:
        self._folders = {path.stem: own.folder for own in parts for path in own.folder.iterdir()}

    def stored(self, what: str, month: int) -> np.ndarray | None:
        folder = self._folders.get(name := _file(what, month))
        # Opened anew, since an artifact would keep a file descriptor for each of its maps.
        return Artifact(folder)[name] if folder else None

    def maps(self, what: str, month: int) -> np.ndarray | None:
        return None if (found := self.stored(what, month)) is None else to_single(found)

    def recall(self, node: Node, month: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return compute() if (found := self.maps(_predicted(node), month)) is None else found


class TrialCorrector(Corrector):
    """Any other month is completed with the kriging's first guess, since tuning comes later."""

    def __init__(
        self,
        setup: Setup,
        trial: Artifacts,
        cube: LayerCube,
        layer: str,
        holdout: Holdout,
        worked: Sequence[Artifact] = (),
    ) -> None:
        surveys = surveys_in(setup, trial)
        cuts = {k: v for k, v in holdout.companions.items() if k in surveys} | {layer: holdout.cuts}
        self.seen, self.worked = CutCube(cube, surveys, cuts), Worked(worked)
        graph = Hypergraph(setup, trial, self.seen, uses_caches=False, altered=cuts)
        calibration = trial[Node(CALIBRATION, layer)]
        super().__init__(FirstGuess(graph, self.seen, layer, calibration, self.worked))

    def completed(
        self, month: int, link: CalibratedLink | None, tuned: Correction
    ) -> np.ndarray | None:
        found = self.worked.stored(_completed(link), month)
        return super().completed(month, link, tuned) if found is None else found

    def carried(self, month: int, tuned: Correction) -> Carried:
        if tuned.carries and (maps := self.worked.maps(_CARRIED, month)) is not None:
            return Carried(maps[0], maps[1:-1], maps[-1])
        return super().carried(month, tuned)


def work_through(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    holdout: Holdout,
    months: range,
    deciding: Artifact,
) -> None:
    """Predicts those of a run of `months` that are scored, and completes those in their sight."""
    corrector = TrialCorrector(graph.setup, graph.artifacts, cube, layer, holdout)
    first_guess, untuned = corrector.first_guess, first_correction(deciding, graph.method)
    sights = {month: corrector.in_sight(month) for month in scored_months(cube, layer, holdout)}
    for month in months:
        found = _predictions(first_guess, month, holdout.cuts[month]) if month in sights else {}
        for link in {first_guess.link(own) for own in sights if month in sights[own]}:
            if (maps := corrector.completed(month, link, untuned)) is not None:
                found[_completed(link)] = maps
        out.save(**{_file(what, month): to_half(own) for what, own in found.items()})


def _predictions(first_guess: FirstGuess, month: int, cut: Cut) -> dict[str, np.ndarray]:
    graph, link = first_guess.graph, first_guess.link(month)
    nodes, maps = first_guess.nodes(link), first_guess.predictions(month, link)
    found = {_predicted(nodes[1]): maps}
    for kind in BASELINES if cut == WHOLE else ():
        if (node := Node(kind, first_guess.layer)) in nodes:
            found[kind] = maps[nodes.index(node)]
        elif node in graph.artifacts:
            (found[kind],) = graph.maps(node, [month])
    return found


def carry(
    out: Artifact,
    graph: Hypergraph,
    cube: LayerCube,
    layer: str,
    holdout: Holdout,
    months: list[int],
    deciding: Artifact,
    worked: list[Artifact],
) -> None:
    """What the months in sight suggest for these scored `months`."""
    corrector = TrialCorrector(graph.setup, graph.artifacts, cube, layer, holdout, worked)
    untuned = first_correction(deciding, graph.method)
    for month in months:
        residual, parts, left = corrector.carried(month, untuned)
        out.save(**{_file(_CARRIED, month): to_half(np.stack([residual, *parts, left]))})
