"""One interface to every predictor: any node, for any months and window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eo_fill.config.presets import Network
from eo_fill.core.cube import LayerCube
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.scaled_layers import InputLayer, OutputLayer, observations
from eo_fill.model.networks import devices
from eo_fill.model.networks.ensembles import load_ensemble, median
from eo_fill.model.networks.unet import UNet
from eo_fill.model.regression.per_cell import Regression, pooled
from eo_fill.model.regression.trees import Booster
from eo_fill.model.topology import Link, edges, kind_of, output_of

Predictor = Callable[[Patch], Tensor]


class Hypergraph:
    """The nodes that a set of parts makes, each predicting its output's scaled anomaly.

    Given a record, it reads the inputs from that. Without one, it uses the training caches. In
    those the regressions' predictions for labelled cells are out of block, unless it is `live`.
    """

    def __init__(
        self,
        setup: Setup,
        folders: Mapping[str, Path],
        cube: LayerCube | None = None,
        live: bool = False,
    ) -> None:
        self.setup, self.folders, self.cube = setup, folders, cube
        self.live = live or cube is not None
        self.shut: set[str] = set()
        """Links that are not to be run: each gives only what its network would add to."""
        self.artifacts = {name: Artifact(folder) for name, folder in folders.items()}
        self.input = cache(self._input)
        self.output = cache(self._output)
        self._predictor = cache(self._load)
        self._known: Callable[[Patch], dict[str, Tensor]] = lru_cache(1)(lambda patch: {})

    def _input(self, name: str) -> InputLayer:
        observed = None if self.cube is None else observations(self.cube, name)
        return InputLayer(self.setup, self.artifacts[f"input.{name}"], observed)

    def _output(self, name: str) -> OutputLayer:
        return OutputLayer(self.setup, self.artifacts[f"output.{name}"])

    def lacking(self, name: str) -> "Hypergraph":
        """The live graph that is left when this input is lost."""
        graph = Hypergraph(self.setup, self.folders, self.cube, live=True)
        graph.output = self.output
        graph.input(name).lose()
        return graph

    def regressed_inputs(self, node: str) -> dict[str, InputLayer]:
        names = self.setup.inputs if kind_of(node) == "regression" else []
        return {name: self.input(name) for name in names}

    def predict(self, node: str, patch: Patch) -> Tensor:
        """(batch, rows, columns). Results are kept while the same patch is asked for."""
        known = self._known(patch)
        if node not in known:
            with torch.no_grad():
                known[node] = self._predictor(node)(patch)
        return known[node]

    def map(self, node: str, patch: Patch) -> np.ndarray:
        return patch.without_halo(self.predict(node, patch))[0].numpy()

    def maps(self, node: str, months: Sequence[int]) -> Iterator[np.ndarray]:
        for patch in self.setup.whole_maps(months):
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
        return torch.stack(seen, dim=1).nan_to_num_()

    def skip(self, link: Link, target: str, patch: Patch) -> Tensor:
        """What a link's network adds to."""
        if not self.setup.anomalies:
            return torch.zeros(patch.shape)
        return self.predict(f"{link.skip}.{target}", patch)

    def _load(self, node: str) -> Predictor:
        if self.live or f"cache.{node}" not in self.artifacts:
            return self._compute(node)
        monthly = self.artifacts[f"cache.{node}"].maps("cache_prediction")
        computed = cache(lambda: self._compute(node))

        def predict(patch: Patch) -> Tensor:
            is_cached = all(month in monthly.positions for month in patch.months.tolist())
            return patch.read(monthly) if is_cached else computed()(patch)

        return predict

    def _compute(self, node: str) -> Predictor:
        kind, name = kind_of(node), output_of(node)
        if kind == "climatology":
            return lambda patch: torch.zeros(patch.shape)
        if kind == "median":
            nodes = [edge.name for edge in edges(self.setup.inputs, name)]
            return lambda patch: median(torch.stack([self.predict(n, patch) for n in nodes], 1))
        artifact, output = self.artifacts[node], self.output(name)
        if kind in ("seasonal", "regression"):
            if not self.live:
                monthly = artifact.maps("cache_prediction")
                return lambda patch: patch.read(monthly)
            regression = Regression(artifact, output, self.regressed_inputs(node)).predict
            if kind == "seasonal":
                return regression
            return lambda patch: pooled(
                patch, output, regression(patch), self.predict(f"seasonal.{name}", patch), artifact
            )
        if "candidates" in artifact.meta:
            candidates = artifact.meta["candidates"]
            ensemble = load_ensemble(artifact, artifact.meta["ensemble"], len(candidates))
            return lambda patch: output.decode(
                patch, ensemble(torch.stack(self.encoded(candidates, patch), 1))
            )
        return self._link(artifact, name)

    def _link(self, artifact: Artifact, target: str) -> Predictor:
        link = Link(**artifact.meta["link"])
        output = self.output(target)
        if link.name in self.shut:
            return lambda patch: self.skip(link, target, patch)
        if link.kind == "trees":
            booster = Booster(artifact)

            def respond(patch: Patch) -> Tensor:
                return booster(self.channels(link, patch), patch.take(output.domain) > 0)
        else:
            network = UNet(
                artifact.meta["channels"], len(link.targets), Network(**artifact.meta["network"])
            )
            devices.load_weights(artifact, network)
            devices.place(network).eval()

            def respond(patch: Patch) -> Tensor:
                channels = self.channels(link, patch).to(devices.device())
                with nullcontext() if self.live else devices.mixed_precision():
                    return network(channels)[:, link.targets.index(target)].cpu()

        return lambda patch: output.decode(patch, self.skip(link, target, patch) + respond(patch))
