"""One interface to every predictor: any node, for any months and window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eo_fill.hypergraph import devices
from eo_fill.hypergraph.ensembles import load_ensemble, median
from eo_fill.hypergraph.layers import InputLayer, OutputLayer, observations
from eo_fill.hypergraph.parts import Part
from eo_fill.hypergraph.patches import Layout, Patch
from eo_fill.hypergraph.pooling import pooled
from eo_fill.hypergraph.regression import Regression
from eo_fill.hypergraph.settings import Network
from eo_fill.hypergraph.topology import Link, edges, kind_of, output_of
from eo_fill.hypergraph.trees import Booster
from eo_fill.hypergraph.unet import UNet
from eo_fill.record import Record

Predictor = Callable[[Patch], Tensor]


class Graph:
    """The nodes that a set of parts makes, each predicting its output's scaled anomaly.

    Given a record, it reads the inputs from that. Without one, it uses the training caches, in
    which the regressions' predictions for labelled cells are out of block.
    """

    def __init__(
        self, layout: Layout, folders: Mapping[str, Path], record: Record | None = None
    ) -> None:
        self.layout, self.folders, self.record = layout, folders, record
        self.parts = {name: Part(folder) for name, folder in folders.items()}
        self.input = cache(self._input)
        self.output = cache(self._output)
        self._predictor = cache(self._load)
        self._known: Callable[[Patch], dict[str, Tensor]] = lru_cache(1)(lambda patch: {})

    def _input(self, name: str) -> InputLayer:
        observed = None if self.record is None else observations(self.record, name)
        return InputLayer(self.layout, self.parts[f"input.{name}"], observed)

    def _output(self, name: str) -> OutputLayer:
        return OutputLayer(self.layout, self.parts[f"output.{name}"])

    def regressed_inputs(self, node: str) -> dict[str, InputLayer]:
        names = self.layout.inputs if kind_of(node) == "regression" else []
        return {name: self.input(name) for name in names}

    def predict(self, node: str, patch: Patch) -> Tensor:
        """(batch, rows, columns). Results are kept while the same patch is asked for."""
        known = self._known(patch)
        if node not in known:
            with torch.no_grad():
                known[node] = self._predictor(node)(patch)
        return known[node]

    def maps(self, node: str, months: Sequence[int]) -> Iterator[np.ndarray]:
        for patch in self.layout.whole_maps(months):
            yield from patch.without_halo(self.predict(node, patch)).numpy()

    def encoded(self, nodes: Sequence[str], patch: Patch) -> list[Tensor]:
        """Predictions in the networks' units, and 0 outside their output's domain."""
        layers = [self.output(output_of(node)) for node in nodes]
        return [
            layer.encode(patch, self.predict(node, patch)).nan_to_num() * patch.take(layer.domain)
            for node, layer in zip(nodes, layers, strict=True)
        ]

    def channels(self, link: Link, patch: Patch, present: Tensor | None = None) -> Tensor:
        """What a link sees. `present` (input, batch, 1, 1) drops inputs in training."""
        seen = []
        for index, name in enumerate(link.inputs):
            own = self.input(name).channels(patch)
            seen += own if present is None else [channel * present[index] for channel in own]
        seen += self.encoded(link.nodes, patch)
        for target in link.targets:
            seen += self.output(target).context(patch)
        stacked = torch.stack(seen, dim=1).nan_to_num_()
        return stacked.contiguous(memory_format=torch.channels_last)

    def skip(self, link: Link, target: str, patch: Patch) -> Tensor:
        """What a link's network adds to."""
        if not self.layout.anomalies:
            return torch.zeros(patch.shape)
        return self.predict(f"{link.skip}.{target}", patch)

    def _load(self, node: str) -> Predictor:
        kind, name = kind_of(node), output_of(node)
        if self.record is None and f"cache.{node}" in self.parts:
            return self._cached(self.parts[f"cache.{node}"])
        if kind == "climatology":
            return lambda patch: torch.zeros(patch.shape)
        if kind == "median":
            nodes = [edge.name for edge in edges(self.layout.inputs, name)]
            return lambda patch: median(torch.stack([self.predict(n, patch) for n in nodes], 1))
        part, output = self.parts[node], self.output(name)
        if kind in ("seasonal", "regression"):
            if self.record is None:
                return self._cached(part)
            regression = Regression(part, output, self.regressed_inputs(node)).predict
            if kind == "seasonal":
                return regression
            return lambda patch: pooled(
                patch, output, regression(patch), self.predict(f"seasonal.{name}", patch), part
            )
        if "candidates" in part.meta:
            candidates = part.meta["candidates"]
            ensemble = load_ensemble(part, part.meta["ensemble"], len(candidates))
            return lambda patch: output.decode(
                patch, ensemble(torch.stack(self.encoded(candidates, patch), 1))
            )
        return self._link(part, name)

    @staticmethod
    def _cached(part: Part) -> Predictor:
        cube = part.cube("cache_prediction")
        return lambda patch: patch.read(cube)

    def _link(self, part: Part, target: str) -> Predictor:
        link = Link(**part.meta["link"])
        if link.kind == "trees":
            respond: Callable[[Tensor], Tensor] = Booster(part)
        else:
            network = UNet(
                part.meta["channels"], len(link.targets), Network(**part.meta["network"])
            )
            devices.load_weights(part, network)
            devices.place(network).eval()

            def respond(channels: Tensor) -> Tensor:
                return network(channels.to(devices.device()))[:, link.targets.index(target)].cpu()

        return lambda patch: self.output(target).decode(
            patch, self.skip(link, target, patch) + respond(self.channels(link, patch))
        )
