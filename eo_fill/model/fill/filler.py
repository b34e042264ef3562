"""Filling any month from a finished model and a record."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.metrics import temporal_variance
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Patch, Setup
from eo_fill.model.fill.filled_month import Consistency, FilledMonth
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.layer_filler import GapWidths, LayerFiller
from eo_fill.model.fill.prediction_cache import PredictionCache
from eo_fill.model.hypergraph import Hypergraph
from eo_fill.model.keys import last_observed
from eo_fill.model.manifest import Manifest
from eo_fill.model.topology import LINK_KINDS, kind_of

AGREEMENT_CELLS = 8192


class Filler:
    def __init__(self, model: Path, cube: LayerCube, memo_folder: Path | None = None) -> None:
        self.manifest, self.cube = Manifest.load(model), cube
        self.setup = Setup(**Artifact(model).meta)
        if self.setup.shape != (len(cube.lat), len(cube.lon)):
            raise EoFillError(
                f"The model in {model} was trained on another grid than the archive's. "
                "Train a new one with `eo-fill reprocess`."
            )
        folders = {folder.name: folder for folder in model.iterdir() if folder.is_dir()}
        self.graph = Hypergraph(self.setup, folders, cube)
        self._memo = PredictionCache(memo_folder, self.manifest, cube)
        self._layer = cache(self._load_layer)
        self._sampled: tuple[int, list[Patch]] | None = None

    def _load_layer(self, layer: str) -> LayerFiller:
        artifacts = self.graph.artifacts
        calibration = artifacts[f"calibration.{layer}"]
        first_guess = FirstGuess(self.graph, self.cube, layer, calibration, self._memo)
        return LayerFiller(
            first_guess, GapWidths(**artifacts[f"validation.{layer}"].meta["widths"])
        )

    def predict(self, layer: str, month: Month) -> np.ndarray:
        """The fill that the layer would get if none of its observations were near."""
        return self._layer(layer).first_guess.values(ordinal(month))

    def fill(self, layer: str, month: Month) -> FilledMonth:
        maps = self._layer(layer).fill(ordinal(month))
        return FilledMonth(*maps, self._consistency(layer, month))

    def _consistency(self, layer: str, month: Month) -> Consistency:
        first_guess, number = self._layer(layer).first_guess, ordinal(month)
        window = [first_guess.values(other) for other in range(number - 1, number + 2)]
        missing = first_guess.missing_inputs(number)
        present = [name for name in first_guess.artifact.meta["predictors"] if name not in missing]
        drift = {}
        for name in present:
            source = self.graph.input(name)
            size, usual = source.anomaly_size(number), source.artifact.meta["anomaly_size"]
            if size is not None and usual:
                drift[name] = size / usual
        last = last_observed(self.cube, layer, month)
        agreement = self._memo.recall(
            f"agreement.{layer}", number, lambda: np.array(self._agreement(first_guess, number))
        )
        path_spread, link_teacher_rmsd = agreement.tolist() or (None, None)
        return Consistency(
            temporal_variance=temporal_variance(window, self.setup.area),
            observed_temporal_variance=first_guess.artifact.meta["observed_variance"][number % 12],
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
            self._sampled = month, self.setup.sample([month], domain, AGREEMENT_CELLS)
        return self._sampled[1]

    def _agreement(self, first_guess: FirstGuess, month: int) -> tuple[float, ...]:
        """The paths' spread and the link's distance from the teacher, where there are any."""
        teacher, output = f"teacher.{first_guess.layer}", first_guess.output
        if teacher not in self.graph.artifacts:
            return ()
        paths = [
            n for n in self.graph.artifacts[teacher].meta["candidates"] if kind_of(n) in LINK_KINDS
        ]
        (patch,) = self._sample(month)
        weights = patch.without_halo(patch.take(self.setup.area * output.domain))
        if not weights.any():
            return ()

        def in_units(variance: torch.Tensor) -> float:
            physical = patch.without_halo(
                variance.double() * patch.take(output.scale).double() ** 2
            )
            return float(((physical * weights).sum() / weights.sum()).sqrt())

        among = torch.stack([self.graph.predict(node, patch) for node in paths]).var(
            0, correction=0
        )
        apart = self.graph.predict(first_guess.artifact.meta["node"], patch) - self.graph.predict(
            teacher, patch
        )
        return in_units(among), in_units(apart**2)
