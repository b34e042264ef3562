"""Filling any month from a finished model and a cube of layers."""

from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch

from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.metrics import temporal_variance
from eo_fill.core.months import Month, ordinal
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.data.survey import ScreenedCube, surveys_in
from eo_fill.model.fill.correction import Corrector
from eo_fill.model.fill.filled_month import Consistency, FilledMonth
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.layer_filler import LayerFiller, ValidationDescription
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.format_1.filling import Format1Filler
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import last_observed
from eo_fill.model.manifest import Manifest
from eo_fill.model.networks.ensembles import TeacherDescription
from eo_fill.model.topology import (
    CALIBRATION,
    CLIMATOLOGY,
    LINK_KINDS,
    SEASONAL,
    STUDENT,
    TEACHER,
    VALIDATION,
    Node,
)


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
        self.trusted = ScreenedCube(cube, surveys_in(self.setup, artifacts))
        self.graph = Hypergraph(self.setup, artifacts, self.trusted, uses_caches=False)
        self._cache = PredictionCache(cache_folder, self.manifest, cube)
        self.layer = cache(self._load_layer)
        self._distrusted = lru_cache(len(self.manifest.roles.layers))(self._distrusted_share)
        self._sampled: tuple[int, list[Patch]] | None = None

    def _load_layer(self, layer: str) -> LayerFiller | Format1Filler:
        if self.manifest.format_version == 1:
            return Format1Filler(self.graph, self.cube, layer, self._cache)
        calibration = self.graph.artifacts[Node(CALIBRATION, layer)]
        tuned = self.graph.artifacts[Node(VALIDATION, layer)].description(ValidationDescription)
        first_guess = FirstGuess(self.graph, self.trusted, layer, calibration, self._cache)
        return LayerFiller(Corrector(first_guess), self.cube, tuned.widths, tuned.correction)

    def predict(self, layer: str, month: Month) -> np.ndarray:
        """The fill that the layer would get if none of its observations were near."""
        return self.layer(layer).estimate(ordinal(month)).values

    def fill(self, layer: str, month: Month) -> FilledMonth:
        fields, provenance = self.layer(layer).fill(ordinal(month))
        if provenance.link == str(self._published(layer)):
            provenance = replace(provenance, link=self.manifest.layers[layer].link)
        return FilledMonth(*fields, provenance, self._consistency(layer, month))

    def _published(self, layer: str) -> Node:
        return Node(TEACHER if self.manifest.settings.publish == "teacher" else STUDENT, layer)

    def _distrusted_share(self, name: str, month: Month) -> float:
        if self.cube.digest(name, month) is None or name not in self.trusted.surveys:
            return 0
        return self.graph.input(name).distrusted_share(ordinal(month), self.cube.read(name, month))

    def _consistency(self, layer: str, month: Month) -> Consistency:
        filler, number = self.layer(layer), ordinal(month)
        window = [filler.estimate(other).values for other in range(number - 1, number + 2)]
        missing = filler.missing(number)
        present = [name for name in filler.predictors if name not in missing]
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
            lambda: np.array(self._agreement(self._published(layer), number)),
        )
        path_spread, link_teacher_rmsd = agreement.tolist() or (None, None)
        distrusted = {name: self._distrusted(name, month) for name in filler.predictors}
        return Consistency(
            temporal_variance=temporal_variance(window, self.setup.area),
            observed_temporal_variance=filler.calibration.observed_variance[number % 12],
            path_spread=path_spread,
            link_teacher_rmsd=link_teacher_rmsd,
            months_since_observation=None if last is None else number - ordinal(last),
            inputs_present=present,
            inputs_missing=missing,
            input_drift=drift,
            inputs_distrusted={name: share for name, share in distrusted.items() if share},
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
        graph, teacher = self.graph, Node(TEACHER, published.layer)
        output = graph.output(published.layer)
        if (
            teacher not in graph.artifacts
            or self.manifest.layers[published.layer].link == CLIMATOLOGY
        ):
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
        links = [node for node in candidates if node.kind in LINK_KINDS]
        # A lone link is compared with the regression and the trees.
        nodes = (
            links if links[1:] else [n for n in candidates if n.kind not in (SEASONAL, CLIMATOLOGY)]
        )
        paths = torch.stack([graph.predict(node, patch) for node in nodes])
        apart = graph.predict(published, patch) - graph.predict(teacher, patch)
        return in_units(paths.var(0, correction=0)), in_units(apart**2)
