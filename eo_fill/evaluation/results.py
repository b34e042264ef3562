"""From monthly sums to the figures in results.json."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eo_fill.core.metrics import ErrorSums, arpi, rpi, skill_interval, total
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.topology import Node

FORMAT_VERSION = 1
Json = dict[str, Any]


@dataclass(frozen=True)
class MeasuredMonths:
    nodes: list[Node]
    months: list[int]


@dataclass(frozen=True)
class Measured:
    """One node's measurements, which are in `artifact` once that work has finished."""

    artifact: Artifact
    node: Node

    def _rows(self, name: str) -> dict[int, Any]:
        described = self.artifact.description(MeasuredMonths)
        rows = self.artifact[name][described.nodes.index(self.node)].tolist()
        return dict(zip(described.months, rows, strict=True))

    def sums(self, name: str, months: Collection[int]) -> dict[int, ErrorSums]:
        return {m: ErrorSums(*row) for m, row in self._rows(name).items() if m in months and row[0]}

    def variance(self, months: Collection[int]) -> float | None:
        values = [v for month, v in self._rows("variance").items() if month in months and v == v]
        return float(np.mean(values)) if values else None


Method = Mapping[str, Measured]
"""One way of predicting, by output layer."""


class Scoreboard:
    def __init__(
        self, best_edges: Method, baselines: Mapping[str, Method], test: Collection[int]
    ) -> None:
        self.best_edges, self.baselines, self.test = best_edges, baselines, test

    def l2(self, measured: Measured) -> float:
        return total(measured.sums("plain", self.test).values()).mse

    def layer(self, layer: str, measured: Measured) -> Json:
        monthly = measured.sums("weighted", self.test)
        sums, errors = total(monthly.values()), [month.squared_error for month in monthly.values()]
        skill = {}
        for name, baseline in self.baselines.items():
            theirs = baseline[layer].sums("weighted", self.test).values()
            value, low, high = skill_interval(errors, [month.squared_error for month in theirs])
            skill[name] = {"skill": value, "low": low, "high": high}
        return {
            "node": str(measured.node),
            "l2": self.l2(measured),
            "rpi": rpi(self.l2(self.best_edges[layer]), self.l2(measured)),
            "temporal_variance": measured.variance(self.test),
            "rmse": sums.rmse,
            "bias": sums.bias,
            "anomaly_correlation": sums.anomaly_correlation,
            "relative_mse": sums.relative_mse,
            "skill_against": skill,
        }

    def method(self, method: Method) -> Json:
        layers = {layer: self.layer(layer, measured) for layer, measured in method.items()}
        variances = [figures["temporal_variance"] for figures in layers.values()]
        return {
            "arpi": arpi([figures["rpi"] for figures in layers.values()]),
            "temporal_variance": None if None in variances else float(np.mean(variances)),
            "layers": layers,
        }

    def drift(self, method: Method, months: Collection[int]) -> dict[str, float]:
        """The paper's L2 by month, averaged over the layers that were observed in it."""
        monthly = [measured.sums("plain", months) for measured in method.values()]
        return {
            from_ordinal(month): float(np.mean([own[month].mse for own in monthly if month in own]))
            for month in sorted({month for own in monthly for month in own})
        }
