"""A layer's fill before any of its own observations are used."""

import math
from functools import lru_cache, partial

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_single, zeroed
from eo_fill.model.data.scaled_layers import observations
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import REACH
from eo_fill.training.shrinkage import blend


class FirstGuess:
    """The published node, shrunk towards climatology where it or its inputs are lacking."""

    def __init__(
        self,
        graph: Hypergraph,
        cube: LayerCube,
        layer: str,
        artifact: Artifact,
        memo: PredictionCache | None = None,
    ) -> None:
        self.graph, self.cube, self.layer, self.artifact = graph, cube, layer, artifact
        self.output = graph.output(layer)
        self.observed = lru_cache(2 * REACH + 2)(observations(cube, layer))
        self.anomaly = lru_cache(2 * REACH + 2)(self._recalled)
        self._memo = memo
        self._optimism = artifact.maps("optimism")

    def is_observed(self, layer: str, month: int) -> bool:
        return self.cube.digest(layer, from_ordinal(month)) is not None

    def missing_inputs(self, month: int) -> list[str]:
        return [
            name for name in self.artifact.meta["predictors"] if not self.is_observed(name, month)
        ]

    def trust(self, month: int) -> np.ndarray:
        missing = self.missing_inputs(month)
        if len(missing) == len(self.artifact.meta["predictors"]):
            return np.zeros(self.graph.setup.shape, np.float32)
        shares = [self.artifact.meta["without"][name]["share"] for name in missing]
        return self.artifact["trust_link"] * np.float32(np.prod(shares))

    def spread(self, month: int) -> np.ndarray:
        """The standard deviation of the error, given the inputs that this month has."""
        growth = 1 + sum(
            self.artifact.meta["without"][name]["growth"] for name in self.missing_inputs(month)
        )
        ceiling = to_single(self.artifact["spread_without_inputs"])
        factor = np.where(self.trust(month) > 0, np.minimum(math.sqrt(growth), ceiling), ceiling)
        return to_single(self.artifact["spread"][month % 12]) * factor

    def _recalled(self, month: int) -> np.ndarray:
        if self._memo is None:
            return self._anomaly(month)
        return self._memo.recall(f"anomaly.{self.layer}", month, partial(self._anomaly, month))

    def _anomaly(self, month: int) -> np.ndarray:
        trust = self.trust(month)
        link = seasonal = np.zeros(self.graph.setup.shape, np.float32)
        (patch,) = self.graph.setup.whole_maps([month])
        if trust.any():
            link = self.graph.map(self.artifact.meta["node"], patch)
        if (self.output.domain & (trust < 1)).any():
            seasonal = self.graph.map(f"seasonal.{self.layer}", patch)
        return blend(seasonal * self.artifact["trust_seasonal"], link, trust)

    def values(self, month: int) -> np.ndarray:
        return self.bounded(self.output.physical(month, self.anomaly(month)))

    def bounded(self, values: np.ndarray) -> np.ndarray:
        floor, ceiling = self.artifact.meta["floor"], self.artifact.meta["ceiling"]
        lowest, highest = (
            -np.inf if floor is None else floor,
            np.inf if ceiling is None else ceiling,
        )
        return values.astype(np.float32).clip(lowest, highest)

    def residual(self, month: int) -> np.ndarray:
        """Observed less expected, in spreads, as if the model had not trained on this month."""
        if not self.is_observed(self.layer, month):
            return np.full(self.graph.setup.shape, np.nan, np.float32)
        error = self.output.scaled(month, self.observed(month)) - self.anomaly(month)
        scaled = (error + zeroed(to_single(self._optimism(month)))) / self.spread(month)
        # A cell that never varied in training has next to no scale, and must not swamp the rest.
        return scaled.clip(-8, 8)
