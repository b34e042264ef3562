"""Filling what a fold withheld. The months around each gap are worked through once, in steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import CALIBRATION, REGRESSION, SEASONAL, Node
from eo_fill.training.correction_tuning import first_correction
from eo_fill.training.holdout import WHOLE, CutCube, Holdout

BASELINES = {SEASONAL: "climatology with trend", REGRESSION: "per-cell regression"}
CELLS_A_STEP, FEWEST_A_STEP = 300_000, 3
_PREDICTED, _CARRIED = "predicted", "carried"


def scored_months(cube: LayerCube, layer: str, holdout: Holdout) -> list[int]:
    return [month for month in holdout.check if cube.digest(layer, from_ordinal(month))]


def in_steps(setup: Setup, months: list[int]) -> list[list[int]]:
    most = max(CELLS_A_STEP // setup.size, FEWEST_A_STEP)
    return [months[own] for own in slices(len(months), most)]


def _file(what: str, month: int) -> str:
    return f"{CACHE_PREFIX}{what}_{month}"


@dataclass(frozen=True)
class Worked:
    """What `work_through` has left."""

    parts: Sequence[Artifact]

    def maps(self, what: str, month: int) -> np.ndarray | None:
        name = _file(what, month)
        found = (to_single(own[name]) for own in self.parts if name in own)
        return next(found, None)

    def recall(self, node: Node, month: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        found = self.maps(f"{_PREDICTED}_{node}", month)
        return compute() if found is None else found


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
        graph = Hypergraph(setup, trial, self.seen, uses_caches=False)
        calibration = trial[Node(CALIBRATION, layer)]
        super().__init__(FirstGuess(graph, self.seen, layer, calibration, self.worked))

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
    months: list[int],
    deciding: Artifact,
) -> None:
    """`deciding` is the calibration that settles the first correction for all folds."""
    corrector = TrialCorrector(graph.setup, graph.artifacts, cube, layer, holdout)
    first_guess, untuned = corrector.first_guess, first_correction(deciding, graph.method)
    for month in months:
        found = {}
        if graph.method.corrects_residuals:
            residual, adjustments, left = corrector.carried(month, untuned)
            found[_CARRIED] = np.stack([residual, *adjustments, left])
        nodes = first_guess.nodes(link := first_guess.link(month))
        found[f"{_PREDICTED}_{nodes[1]}"] = maps = first_guess.predictions(month, link)
        for kind in BASELINES if holdout.cuts[month] == WHOLE else ():
            if (node := Node(kind, layer)) in nodes:
                found[kind] = maps[nodes.index(node)]
            elif node in graph.artifacts:
                (found[kind],) = first_guess.graph.maps(node, [month])
        out.save(**{_file(what, month): to_half(own) for what, own in found.items()})
