"""One layer's month, from a model of format 1."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.data.arrays import to_single, zeroed
from eo_fill.model.data.scaled_layers import observations
from eo_fill.model.fill.filled_month import Fields, Provenance
from eo_fill.model.fill.formula import BaseCalibration, Estimate, InputLoss, fill_formula
from eo_fill.model.fill.intervals import GapWidths
from eo_fill.model.fill.layer_filler import Fill, ages_of, assemble, seen_cells
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.format_1.persistence import Persistence, PersistenceCorrector
from eo_fill.model.format_1.reading import REACH
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import months_around
from eo_fill.model.kriging.local_kriging import Covariance, Kriging
from eo_fill.model.topology import CALIBRATION, SEASONAL, VALIDATION, Node


@dataclass(frozen=True)
class _Calibration(BaseCalibration):
    node: Node
    predictors: tuple[str, ...]
    without: dict[str, InputLoss]
    persistence: list[Persistence] = field(default_factory=list)
    kriging: list[float] | None = None
    hole_width: float = 1


@dataclass(frozen=True)
class _Validation:
    widths: GapWidths


class Format1Filler:
    def __init__(
        self, graph: Hypergraph, cube: LayerCube, layer: str, cache: PredictionCache
    ) -> None:
        self.graph, self.cube, self.layer, self.output = graph, cube, layer, graph.output(layer)
        self._stored = graph.artifacts[Node(CALIBRATION, layer)]
        self.calibration = self._stored.description(_Calibration)
        self.node, self.predictors = self.calibration.node, self.calibration.predictors
        self._widths = graph.artifacts[Node(VALIDATION, layer)].description(_Validation).widths
        keep, self._seen = lru_cache(2 * REACH + 2), seen_cells(cube, layer)
        self._observed = keep(observations(cube, layer))
        self._predictions = keep(lambda m: cache.recall(self.node, m, partial(self._predicted, m)))
        self._corrector = PersistenceCorrector(
            graph.setup, self._residual, self.calibration.persistence, self._kriging
        )

    def _kriging(self, known: np.ndarray) -> Kriging:
        parameters = self.calibration.kriging
        covariance = Covariance(self._stored["modes"], [*parameters, 1, 1]) if parameters else None
        return Kriging(self.graph.setup, covariance, known, self.output.domain & ~known)

    def _is_observed(self, layer: str, month: int) -> bool:
        return self.cube.digest(layer, from_ordinal(month)) is not None

    def missing(self, month: int) -> list[str]:
        return [name for name in self.predictors if not self._is_observed(name, month)]

    def _link_weight(self, month: int) -> np.ndarray:
        missing = self.missing(month)
        if len(missing) == len(self.predictors):
            return np.zeros(self.graph.setup.shape, np.float32)
        shares = [self.calibration.without[name].share for name in missing]
        return self._stored["link_weight"] * np.float32(np.prod(shares))

    def _spread(self, month: int) -> np.ndarray:
        growth = 1 + sum(self.calibration.without[name].growth for name in self.missing(month))
        ceiling = to_single(self._stored["spread_without_inputs"])
        factor = np.where(
            self._link_weight(month) > 0, np.minimum(math.sqrt(growth), ceiling), ceiling
        )
        return to_single(self._stored["spread"][month % 12]) * factor

    def _predicted(self, month: int) -> np.ndarray:
        weight, maps = self._link_weight(month), np.zeros((2, *self.graph.setup.shape), np.float32)
        patch = self.graph.setup.whole_with_halo([month])
        if weight.any():
            maps[1] = self.graph.map(self.node, patch)
        if (self.output.domain & (weight < 1)).any():
            maps[0] = self.graph.map(Node(SEASONAL, self.layer), patch)
        return maps

    def estimate(self, month: int, correction: np.ndarray | float = 0) -> Estimate:
        weights = self._stored["seasonal_weight"], self._link_weight(month)
        predictions = self._predictions(month)
        return fill_formula(self.output, month, self.calibration, predictions, weights, correction)

    def _residual(self, month: int) -> np.ndarray:
        if not self._is_observed(self.layer, month):
            return np.full(self.graph.setup.shape, np.nan, np.float32)
        error = self.output.scaled(month, self._observed(month)) - self.estimate(month).anomaly
        error += zeroed(to_single(self._stored.maps("loo_correction")(month)))
        largest = self.graph.method.kriging.largest_residual
        return (error / self._spread(month)).clip(-largest, largest)

    def fill(self, month: int) -> tuple[Fields, Provenance]:
        observed, widths = self._observed(month), self._widths
        gaps = self.output.domain & np.isnan(observed)
        if not gaps.any():
            return assemble(self.output, self.calibration, observed, None)
        spread = self._spread(month)
        residual = np.zeros(gaps.shape, np.float32)
        after_time = after_space = np.ones_like(residual)
        if self.calibration.persistence:
            residual, after_time, after_space = self._corrector.correct(month)
        around = months_around(month, widths.longest, REACH, self.graph.setup.last)
        age = ages_of(month, gaps, around, self._seen, widths.longest)
        width = replace(widths, in_holes=self.calibration.hole_width)
        fill = Fill(
            gaps,
            self.estimate(month, residual * spread).values,
            spread * self.output.scale * width.of(age, after_time, after_space),
            by_link=self._link_weight(month) > 0,
            corrected=after_space * after_time < self.graph.method.kriging.notable,
            extrapolated=((age > widths.longest) | (self.output.count[month % 12] == 0))
            & (after_space > 0.5),
            node=self.node,
            predictors=[name for name in self.predictors if name not in self.missing(month)],
            age=age,
            after_space=after_space,
        )
        return assemble(self.output, self.calibration, observed, fill)
