"""Filling any month from a finished model and a cube of layers."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.metrics import temporal_variance
from eo_fill.core.months import Month, ordinal
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.fill.filled_month import Consistency, FilledMonth
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.layer_filler import LayerFiller, ValidationDescription
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import last_observed
from eo_fill.model.manifest import Manifest
from eo_fill.model.networks.ensembles import TeacherDescription
from eo_fill.model.topology import CALIBRATION, LINK_KINDS, TEACHER, VALIDATION, Node


class Filler:
    def __init__(self, model: Path, cube: LayerCube, cache_folder: Path | None = None) -> None:
        self.manifest, self.cube = Manifest.load(model), cube
        self.setup = self.manifest.artifact(model).description(Setup)
        if self.setup.shape != cube.grid.shape:
            raise EoFillError(
                f"The model in {model} was trained on another grid than the archive's. "
                "Train a new one with `eo-fill reprocess`."
            )
        nodes = [Node.parse(folder.name) for folder in model.iterdir() if folder.is_dir()]
        artifacts = {node: self.manifest.artifact(model, node) for node in nodes}
        self.graph = Hypergraph(self.setup, artifacts, cube, uses_caches=False)
        self._cache = PredictionCache(cache_folder, self.manifest, cube)
        self.layer = cache(self._load_layer)
        self._sampled: tuple[int, list[Patch]] | None = None

    def _load_layer(self, layer: str) -> LayerFiller:
        calibration, validation = (
            self.graph.artifacts[Node(k, layer)] for k in (CALIBRATION, VALIDATION)
        )
        first_guess = FirstGuess(self.graph, self.cube, calibration, self._cache)
        return LayerFiller(first_guess, validation.description(ValidationDescription).widths)

    def predict(self, layer: str, month: Month) -> np.ndarray:
        """The fill that the layer would get if none of its observations were near."""
        return self.layer(layer).first_guess.estimate(ordinal(month)).values

    def fill(self, layer: str, month: Month) -> FilledMonth:
        return FilledMonth(*self.layer(layer).fill(ordinal(month)), self._consistency(layer, month))

    def _consistency(self, layer: str, month: Month) -> Consistency:
        first_guess, number = self.layer(layer).first_guess, ordinal(month)
        window = [first_guess.estimate(other).values for other in range(number - 1, number + 2)]
        missing, calibration = first_guess.missing_inputs(number), first_guess.calibration
        present = [name for name in calibration.predictors if name not in missing]
        drift = {}
        for name in present:
            source = self.graph.input(name)
            size, usual = source.anomaly_size(number), source.described.anomaly_size
            if size is not None and usual:
                drift[name] = size / usual
        last = last_observed(self.cube, layer, month)
        agreement = self._cache.recall(
            Node(VALIDATION, layer),
            number,
            lambda: np.array(self._agreement(calibration.node, number)),
        )
        path_spread, link_teacher_rmsd = agreement.tolist() or (None, None)
        return Consistency(
            temporal_variance=temporal_variance(window, self.setup.area),
            observed_temporal_variance=calibration.observed_variance[number % 12],
            path_spread=path_spread,
            link_teacher_rmsd=link_teacher_rmsd,
            months_since_observation=None if last is None else number - ordinal(last),
            inputs_present=present,
            inputs_missing=missing,
            input_drift=drift,
        )

    def _sample(self, month: int) -> list[Patch]:
        """The same windows for every layer, so that each link runs once a month."""
        if self._sampled is None or self._sampled[0] != month:
            domain = np.any([self.graph.output(name).domain for name in self.setup.outputs], axis=0)
            self._sampled = (
                month,
                self.setup.sample([month], domain, self.setup.method.agreement_cells),
            )
        return self._sampled[1]

    def _agreement(self, published: Node, month: int) -> tuple[float, ...]:
        """The paths' spread and the link's distance from the teacher, where there are any."""
        graph = self.graph
        teacher = Node(TEACHER, published.layer)
        output = self.graph.output(published.layer)
        if teacher not in graph.artifacts:
            return ()
        (patch,) = self._sample(month)
        weights = patch.without_halo(patch.take(self.setup.area * output.domain))
        if not weights.any():
            return ()

        def in_units(variance: torch.Tensor) -> float:
            physical = patch.without_halo(
                variance.double() * patch.take(output.scale).double() ** 2
            )
            return float(((physical * weights).sum() / weights.sum()).sqrt())

        candidates = graph.artifacts[teacher].description(TeacherDescription).candidates
        paths = torch.stack([graph.predict(n, patch) for n in candidates if n.kind in LINK_KINDS])
        apart = graph.predict(published, patch) - graph.predict(teacher, patch)
        return in_units(paths.var(0, correction=0)), in_units(apart**2)
