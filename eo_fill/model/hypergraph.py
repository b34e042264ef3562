"""One interface to every predictor: any node, for any months and window."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from eo_fill.core.cube import LayerCube
from eo_fill.model.artifacts import PREDICTIONS, Artifacts
from eo_fill.model.data.encoding import ENCODINGS
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import (
    AlteredInput,
    InputLayer,
    LostInput,
    OutputLayer,
    observations,
)
from eo_fill.model.data.survey import Survey
from eo_fill.model.topology import INPUT, OUTPUT, STATIC, SURVEY, Link, Node

Predictor = Callable[[Patch], Tensor]
"""Gives an output's scaled anomaly, as (batch, rows, columns)."""


@dataclass(eq=False)
class Hypergraph:
    """The nodes that a set of artifacts makes."""

    setup: Setup
    artifacts: Artifacts
    cube: LayerCube | None = None
    """Where inputs are read. Without one they come from the training caches."""
    uses_caches: bool = True
    """Cached predictions are cross-validated wherever there are labels."""
    skipped: Collection[Node] = ()
    """Links that are not to be run: each gives only its linear path."""
    lost_input: str | None = None
    altered: Mapping[str, Collection[int]] | None = None
    """In training: the only months in which `cube` differs from the inputs' caches."""

    def __post_init__(self) -> None:
        self.method, self.encoding = self.setup.method, ENCODINGS[self.setup.method.encoding]
        self.input, self.output = cache(self._input), cache(self._output)
        self.survey = cache(lambda name: Survey(self.setup, self.artifacts[Node(SURVEY, name)]))
        self._predictor = cache(self._load)
        self._known: Callable[[Patch], dict[Node, Tensor]] = lru_cache(1)(lambda patch: {})

    def _input(self, name: str) -> InputLayer:
        artifact = self.artifacts[Node(INPUT, name)]
        if name == self.lost_input:
            return LostInput(self.setup, artifact)
        observed = observations(self.cube, name) if self.cube else None

        def fillable(month: int) -> np.ndarray:
            return self.survey(name).fillable(month)

        if observed and self.altered is not None:
            return AlteredInput(
                self.setup, artifact, observed, fillable, self.altered.get(name, ())
            )
        return InputLayer(self.setup, artifact, observed, fillable)

    def static(self, name: str) -> np.ndarray:
        return self.artifacts[Node(STATIC, name)]["map"]

    def _output(self, name: str) -> OutputLayer:
        return OutputLayer(self.setup, self.artifacts[Node(OUTPUT, name)])

    def predict(self, node: Node, patch: Patch) -> Tensor:
        """Results are kept while the same patch is asked for."""
        known = self._known(patch)
        if node not in known:
            with torch.no_grad():
                known[node] = self._predictor(node)(patch)
        return known[node]

    def map(self, node: Node, patch: Patch) -> np.ndarray:
        return patch.without_halo(self.predict(node, patch))[0].numpy()

    def maps(self, node: Node, months: Sequence[int]) -> Iterator[np.ndarray]:
        for patch in self.setup.whole_maps(months):
            yield from patch.without_halo(self.predict(node, patch)).numpy()

    def encoded(self, nodes: Sequence[Node], patch: Patch) -> list[Tensor]:
        """Predictions in the networks' units, and 0 outside their output's domain."""
        return [
            self.encoding.encode(output, patch, self.predict(node, patch)).nan_to_num()
            * patch.take(output.domain)
            for node, output in ((node, self.output(node.layer)) for node in nodes)
        ]

    def channels(self, link: Link, patch: Patch, present: Tensor | None = None) -> Tensor:
        """What a link sees. `present` (input, batch, 1, 1) drops inputs in training."""
        seen = []
        for index, name in enumerate(link.inputs):
            own = self.encoding.channels(self.input(name), patch)
            seen += own if present is None else [channel * present[index] for channel in own]
        seen += self.encoded(link.nodes, patch)
        seen += [patch.take(self.static(name)) for name in link.statics]
        for target in link.targets:
            seen += self.encoding.context(self.output(target), patch)
        return torch.stack(seen, dim=1).nan_to_num_()

    def applied(
        self, model: Callable[[Tensor, Patch], Tensor], link: Link, patch: Patch, reach: int = 1
    ) -> Tensor:
        """What a model makes of the link's channels, which for a large map come in bands."""
        # Other nodes are predicted whole, or a band would need their margins too.
        bands = [(patch, slice(None))] if link.nodes else patch.bands(reach)
        return torch.cat([model(self.channels(link, band), band)[:, own] for band, own in bands], 1)

    def linear_path(self, link: Link, target: str, patch: Patch) -> Tensor:
        """What a link's network adds to."""
        if not self.method.linear_path:
            return torch.zeros(patch.shape)
        return self.predict(Node(link.skip, target), patch)

    def _load(self, node: Node) -> Predictor:
        from eo_fill.model.predictors import PREDICTORS  # which are built on this class

        computed = cache(lambda: PREDICTORS[node.kind].load(self, node))
        if not (self.uses_caches and node.cache in self.artifacts):
            return computed()
        maps = self.artifacts[node.cache].maps(PREDICTIONS)

        def predict(patch: Patch) -> Tensor:
            is_cached = all(month in maps.positions for month in patch.months.tolist())
            return patch.read(maps) if is_cached else computed()(patch)

        return predict
