"""A layer's fill before any of its own observations are used."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_single, zeroed
from eo_fill.model.data.scaled_layers import observations
from eo_fill.model.fill.formula import CalibratedLink, Calibration, Estimate, fill_formula
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.topology import SEASONAL, Node

CELLS_KEPT, MOST_NEEDED = 2_000_000, 8
BATCHED_CELLS, MOST_BATCHED = 60_000, 12


def months_kept(cells: int, needed: int = 2) -> int:
    return max(CELLS_KEPT // cells, needed)


class Recalling(Protocol):
    def recall(self, node: Node, month: int, compute: Callable[[], np.ndarray]) -> np.ndarray: ...


class FirstGuess:
    def __init__(
        self,
        graph: Hypergraph,
        cube: LayerCube,
        layer: str,
        artifact: Artifact,
        cache: Recalling | None = None,
    ) -> None:
        """`cube` has only trusted values, and `artifact` is the layer's calibration."""
        self.graph, self.cube, self.layer = graph, cube, layer
        self.artifact, self._cache = artifact, cache
        self.calibration, self.output = artifact.description(Calibration), graph.output(layer)
        size = graph.setup.size
        self._batch_size = min(BATCHED_CELLS // size, MOST_BATCHED) or 1
        # A month is first predicted for those before it, and is last needed by the one after.
        needed = min(self.calibration.sight.count + 3, MOST_NEEDED)
        self.observed = lru_cache(months_kept(size))(observations(cube, layer))
        self.predictions = lru_cache(months_kept(size, needed))(self._recalled)
        self._batch = lru_cache(months_kept(size * self._batch_size))(self._predicted_batch)
        self.link, self.spread = lru_cache(None)(self._link), lru_cache(2)(self._spread)

    def _link(self, month: int) -> CalibratedLink | None:
        """The one that should do best with the layers that this month has."""
        method = self.graph.method

        def lacking(name: str) -> float:
            return 1 - self.graph.input(name).coverage(month)

        def expected_error(link: CalibratedLink) -> float:
            growth = 0.0
            for name, loss in link.without.items():
                share = 1 if self._is_lost(name, month) else method.inputs.estimated_loss
                growth += loss.growth * lacking(name) * share
            return link.error * (1 + growth)

        def is_usable(link: CalibratedLink) -> bool:
            present = [name for name in link.predictors if self.graph.input(name).is_present(month)]
            if not (present and method.shrinkage):
                return bool(present)
            kept = math.prod(1 - lacking(k) * (1 - v.gain_kept) for k, v in link.without.items())
            # Layers that it could do without show their worth only once the others are gone.
            spare = (
                sum(link.without[name].growth for name in present) < method.shrinkage.spare_growth
            )
            return kept >= method.shrinkage.least_kept[spare]

        return min(filter(is_usable, self.calibration.links), key=expected_error, default=None)

    def _is_lost(self, name: str, month: int) -> bool:
        """Absent, with no month near enough to estimate it from."""
        is_absent = not self.graph.input(name).is_present(month)
        return is_absent and bool(np.isnan(self.graph.input(name).anomaly(month)).all())

    def weight(self, month: int, link: CalibratedLink | None) -> np.ndarray:
        if link is None:
            return np.zeros(self.graph.setup.shape, np.float32)
        lost = [name for name in link.without if self._is_lost(name, month)]
        weight = self.artifact["link_weights"][self.calibration.links.index(link)]
        return weight * np.float32(math.prod(link.without[name].share for name in lost))

    def _spread(self, month: int) -> np.ndarray:
        """The standard deviation of the error, given what the other layers have near each cell."""
        *by_link, ceiling = to_single(self.artifact["spread_factors"]) ** 2
        variance = ceiling
        if link := self.link(month):
            lacking = {
                name: 1 - self.graph.input(name).local_coverage(month) for name in link.without
            }
            own = by_link[self.calibration.links.index(link)]
            grown = own * (1 + sum(link.without[k].growth * v for k, v in lacking.items()))
            # Layers that say the same can each be spared, but not all at once.
            without_all = own + (ceiling - own) * math.prod(lacking.values())
            variance = np.minimum(np.maximum(grown, without_all), np.maximum(ceiling, own))
            variance = np.where(self.weight(month, link) > 0, variance, ceiling)
        return to_single(self.artifact["spread"][month % 12]) * np.sqrt(variance, dtype=np.float32)

    def nodes(self, link: CalibratedLink | None) -> tuple[Node, ...]:
        """What `predictions` are of: the seasonal regression, the link and its linear path."""
        seasonal = Node(SEASONAL, self.layer)
        return (seasonal, link.node, link.linear_path) if link else (seasonal,) * 3

    def _recalled(self, month: int, link: CalibratedLink | None) -> np.ndarray:
        nodes = self.nodes(link)
        # Small maps are quicker in batches. These are fixed, so that rounding is too.
        batch, place = divmod(month, self._batch_size)

        def predicted() -> np.ndarray:
            return self._batch(nodes, batch)[place]

        return self._cache.recall(nodes[1], month, predicted) if self._cache else predicted()

    def _predicted_batch(self, nodes: tuple[Node, ...], batch: int) -> np.ndarray:
        months = range(batch * self._batch_size, (batch + 1) * self._batch_size)
        # On one patch, so that each node is worked out once for those that build on it.
        patch = self.graph.setup.whole_with_halo(months)
        return np.stack([patch.without_halo(self.graph.predict(node, patch)) for node in nodes], 1)

    def estimate(self, month: int, correction: np.ndarray | float = 0) -> Estimate:
        return self._estimate(month, self.link(month), correction)

    def _estimate(
        self, month: int, link: CalibratedLink | None, correction: np.ndarray | float
    ) -> Estimate:
        predictions = self.predictions(month, link)[:2]
        weights = self.artifact["seasonal_weight"], self.weight(month, link)
        return fill_formula(self.output, month, self.calibration, predictions, weights, correction)

    def responses(self, month: int, link: CalibratedLink | None) -> np.ndarray:
        """The part of a first guess that comes from other layers, and the network's part."""
        seasonal, predicted, linear = self.predictions(month, link)
        plainer = np.stack([self.artifact["seasonal_weight"] * seasonal, linear])
        return zeroed(self.weight(month, link) * (predicted - plainer))

    def residual(self, month: int, link: CalibratedLink | None) -> np.ndarray:
        """Observed less what the link expects, as if the model had not trained on this month."""
        error = self.output.scaled(month, self.observed(month))
        if np.isnan(error).all():
            return error
        error -= self._estimate(month, link, 0).anomaly
        own = self.link(month)
        # It is stored for the month's own link, and is much the same for any other.
        if (link is None) == (own is None):
            error += zeroed(to_single(self.artifact.maps("loo_correction")(month)))
        spread = self.spread(month) * (
            1 if link == own else to_single(self.artifact["spread_factors"][-1])
        )
        largest = self.graph.method.kriging.largest_residual * spread
        return error.clip(-largest, largest)
