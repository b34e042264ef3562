"""Reading a model of format 1 as one of format 2. Its files stay as they are.

Format 1 stored neither its constants nor the names of its terms and tensors. They are fixed here.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from eo_fill.config.presets import PAPER, STANDARD
from eo_fill.config.settings import Method
from eo_fill.model.artifacts import Artifact
from eo_fill.model.topology import INPUT, OUTPUT, REGRESSION, SEASONAL, Node

REACH = 3
"""Months that residuals are carried into a gap."""
_CONSTANTS_OF_FILLING: dict[str, dict[str, Any]] = {
    "inputs": {"memory": 6, "smoothing": 1.5, "pattern_cells": 8192, "halo": 16}
    | {"estimate_from": ()},
    "regression": {"field_terms": 64, "drift_months": 24, "most_knots": 32, "trend_horizon": 120}
    | {"sure_of_seasons": 120, "pooling_radius": 1.2, "pooling_reach": 4}
    | {"predicts_drift": True},
    "teacher": {"hidden": 16, "cshift_threshold": 0.25},
    "kriging": {"block": 8, "margin": 20, "neighbours": 176}
    | {"largest_residual": 8, "notable": 0.99},
    "intervals": {"headroom_edges": (0.25, 0.5, 1, 2, 4)},
}
_LOCAL_TERMS = {"here": 1, "around": 1, "slope": 2, "before": 1, "after": 1, "remembered": 1}
_LOCAL_TERMS |= {"by season": 2}
_OLD_NAMES = {"link_weight": "trust_link", "seasonal_weight": "trust_seasonal"}
_OLD_NAMES |= {"loo_correction": "optimism", "loo_correction_months": "optimism_months"}


def settings_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    settings = asdict(STANDARD if old["anomalies"] else PAPER)
    method = settings["method"] | {"agreement_cells": 8192, "revision": 1, "screening": None}
    method |= {group: method[group] | own for group, own in _CONSTANTS_OF_FILLING.items()}
    settings |= {"selection": None, "folds": None, "edges": None, "second_hop": True}
    return settings | old | {"method": method, "schedule": settings["schedule"] | old["schedule"]}


class Format1Artifact(Artifact):
    def __init__(self, folder: Path, model: Path, method: Method) -> None:
        super().__init__(folder)
        self._model, self._method = model, method

    def __getitem__(self, name: str) -> np.ndarray:
        return super().__getitem__(_OLD_NAMES.get(name, name))

    def tensors(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
        """They are one flat vector, in the order of the network's state."""
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        pieces = zip(shapes, np.split(np.array(self["weights"]), ends[:-1]), strict=True)
        return {name: piece.reshape(shapes[name]) for name, piece in pieces}

    def _stored(self) -> dict[str, Any]:
        node = Node.parse(self.folder.name)
        if self.folder == self._model:
            lat, lon = (old := super()._stored())["lat"], old["lon"]
            step = (lon[-1] - lon[0]) / max(len(lon) - 1, 1)
            wraps = len(lon) >= 3 and abs(step * len(lon) - 360) < step / 2
            areas = np.cos(np.deg2rad(lat)).clip(1e-3).tolist()
            return old | {
                "row_areas": areas,
                "width": len(lon),
                "wraps": wraps,
                "method": self._method,
            }
        if node.kind in (SEASONAL, REGRESSION):
            terms, old = self._terms(node), {} if node.kind == SEASONAL else super()._stored()
            return old | {"terms": [terms[i] for i in self["kept"]], "inputs": self._inputs(node)}
        old = super()._stored()
        return (
            old | {"summary": old, "asinh_scale": old.get("knee")}
            if node.kind in (INPUT, OUTPUT)
            else old
        )

    def _inputs(self, node: Node) -> list[str]:
        return Artifact(self._model)._stored()["inputs"] if node.kind == REGRESSION else []

    def _terms(self, node: Node) -> list[dict[str, Any]]:
        """All that the regression could choose from, in the order that `kept` counts them."""
        first, *_, last = Artifact(self._model / f"output.{node.layer}")._stored()["months"]
        inputs = self._inputs(node)
        groups = [("constant", "", 1), *((f"harmonic {n}", "", 2 - n // 6) for n in range(1, 7))]
        groups += [("trend", "", 1), ("drift", "", min((last - first) // 6 + 2, 32))]
        for layer in inputs:
            patterns = Artifact(self._model / f"input.{layer}")["patterns"]
            count = min(len(patterns), max(64 // len(inputs), 4))
            groups += [
                ("leading patterns", layer, min(count, 3)),
                ("finer patterns", layer, count - 3),
            ]
        joint = self["rotation"].shape[1]
        groups += [(f"patterns {when}", "", joint) for when in ("before", "after", "remembered")]
        groups += [("patterns by season", "", 2 * joint)]
        groups += [(name, layer, count) for layer in inputs for name, count in _LOCAL_TERMS.items()]
        return [
            {"name": name, "layer": layer, "index": index}
            for name, layer, count in groups
            for index in range(count)
        ]
