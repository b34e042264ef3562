"""A layer's fill before any of its own observations are used."""

import math
from functools import lru_cache, partial

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_single, zeroed
from eo_fill.model.data.scaled_layers import observations
from eo_fill.model.fill.formula import Calibration, Estimate, fill_formula
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import SEASONAL, Node


class FirstGuess:
    def __init__(
        self,
        graph: Hypergraph,
        cube: LayerCube,
        artifact: Artifact,
        cache: PredictionCache | None = None,
    ) -> None:
        """`artifact` is the layer's calibration."""
        self.graph, self.cube, self.artifact, self._cache = graph, cube, artifact, cache
        self.calibration = artifact.description(Calibration)
        self.layer = self.calibration.node.layer
        self.output, keep = graph.output(self.layer), lru_cache(2 * graph.method.kriging.reach + 2)
        self.observed = keep(observations(cube, self.layer))
        self._predictions = keep(self._recalled)
        self._loo_correction = artifact.maps("loo_correction")

    def is_observed(self, layer: str, month: int) -> bool:
        return self.cube.digest(layer, from_ordinal(month)) is not None

    def missing_inputs(self, month: int) -> list[str]:
        return [name for name in self.calibration.predictors if not self.is_observed(name, month)]

    def link_weight(self, month: int) -> np.ndarray:
        missing = self.missing_inputs(month)
        if len(missing) == len(self.calibration.predictors):
            return np.zeros(self.graph.setup.shape, np.float32)
        shares = [self.calibration.without[name].share for name in missing]
        return self.artifact["link_weight"] * np.float32(np.prod(shares))

    def spread(self, month: int) -> np.ndarray:
        """The standard deviation of the error, given the inputs that this month has."""
        growth = 1 + sum(
            self.calibration.without[name].growth for name in self.missing_inputs(month)
        )
        ceiling = to_single(self.artifact["spread_without_inputs"])
        factor = np.where(
            self.link_weight(month) > 0, np.minimum(math.sqrt(growth), ceiling), ceiling
        )
        return to_single(self.artifact["spread"][month % 12]) * factor

    def _recalled(self, month: int) -> np.ndarray:
        compute = partial(self._predicted, month)
        return (
            self._cache.recall(self.calibration.node, month, compute) if self._cache else compute()
        )

    def _predicted(self, month: int) -> np.ndarray:
        """The seasonal regression's map and the link's, each only if it has any weight."""
        weight, maps = self.link_weight(month), np.zeros((2, *self.graph.setup.shape), np.float32)
        (patch,) = self.graph.setup.whole_maps([month])
        if weight.any():
            maps[1] = self.graph.map(self.calibration.node, patch)
        if (self.output.domain & (weight < 1)).any():
            maps[0] = self.graph.map(Node(SEASONAL, self.layer), patch)
        return maps

    def estimate(self, month: int, correction: np.ndarray | float = 0) -> Estimate:
        predictions = self._predictions(month)
        weights = self.artifact["seasonal_weight"], self.link_weight(month)
        return fill_formula(self.output, month, self.calibration, predictions, weights, correction)

    def residual(self, month: int) -> np.ndarray:
        """Observed less expected, in spreads, as if the model had not trained on this month."""
        if not self.is_observed(self.layer, month):
            return np.full(self.graph.setup.shape, np.nan, np.float32)
        error = self.output.scaled(month, self.observed(month)) - self.estimate(month).anomaly
        scaled = (error + zeroed(to_single(self._loo_correction(month)))) / self.spread(month)
        largest = self.graph.method.kriging.largest_residual
        return scaled.clip(-largest, largest)
