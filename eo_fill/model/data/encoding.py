"""The two ways in which networks see layers: as anomalies with their context, or within [0, 1]."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor, from_numpy

from eo_fill.model.data.arrays import arcsinh, finite
from eo_fill.model.data.climatology import Statistics
from eo_fill.model.data.patches import Patch

if TYPE_CHECKING:
    from eo_fill.model.data.scaled_layers import InputLayer, OutputLayer


class Anomalies:
    compresses_log_like, channels_an_input = True, 4

    def level(self, values: np.ndarray, summary: Statistics) -> np.ndarray:
        return arcsinh((values - summary.mean) / summary.deviation)

    def channels(self, layer: InputLayer, patch: Patch) -> list[Tensor]:
        level = patch.read(layer.level)
        return [level, finite(level).float(), *(patch.read(layer.anomaly, lag) for lag in (0, 1))]

    def context(self, output: OutputLayer, patch: Patch) -> list[Tensor]:
        level = from_numpy(self.level(patch.by_season(output.mean).numpy(), output.summary))
        phase = output.cycle(patch) / (patch.take(output.amplitude) + 1)
        return [level, phase, *map(patch.take, output.fixed_context), *patch.season()]

    def loss_weights(self, output: OutputLayer) -> np.ndarray:
        return output.importance

    def encode(self, output: OutputLayer, patch: Patch, anomaly: Tensor) -> Tensor:
        return anomaly

    def decode(self, output: OutputLayer, patch: Patch, values: Tensor) -> Tensor:
        return values


class UnitRange:
    compresses_log_like, channels_an_input = False, 1

    def level(self, values: np.ndarray, summary: Statistics) -> np.ndarray:
        return (values - summary.lowest) / summary.extent

    def channels(self, layer: InputLayer, patch: Patch) -> list[Tensor]:
        return [patch.read(layer.level)]

    def context(self, output: OutputLayer, patch: Patch) -> list[Tensor]:
        return []

    def loss_weights(self, output: OutputLayer) -> np.ndarray:
        return output.domain

    def encode(self, output: OutputLayer, patch: Patch, anomaly: Tensor) -> Tensor:
        offset, gain = self._line(output, patch)
        return offset + gain * anomaly

    def decode(self, output: OutputLayer, patch: Patch, values: Tensor) -> Tensor:
        offset, gain = self._line(output, patch)
        return ((values - offset) / gain).nan_to_num()

    def _line(self, output: OutputLayer, patch: Patch) -> tuple[Tensor, Tensor]:
        lowest, extent = output.summary.lowest, output.summary.extent
        return (patch.by_season(output.mean) - lowest) / extent, patch.take(output.scale) / extent


ENCODINGS: dict[str, Anomalies | UnitRange] = {"anomalies": Anomalies(), "unit range": UnitRange()}
