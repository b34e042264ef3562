"""Input and output layers as the links see them: scaled anomalies, with frozen normals."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import finite, to_half, to_single, zeroed
from eo_fill.model.data.climatology import Climatology, blur_valid, measure_climatology
from eo_fill.model.data.patches import MonthlyMaps, Patch, Setup

SMOOTHING = 1.5
FIELD_PATTERNS = 32
PATTERN_CELLS = 8192
MONTHS_KEPT = 16
LOG_LIKE_SPREAD = 1.5


def observations(cube: LayerCube, layer: str) -> MonthlyMaps:
    return lambda month: cube.read(layer, from_ordinal(month))


def _normals_of(setup: Setup, monthly: MonthlyMaps, months: Sequence[int]) -> Climatology:
    return measure_climatology(setup, ((month, monthly(month)) for month in months))


def _asinh_scale(observed: MonthlyMaps, months: Sequence[int]) -> float | None:
    """For a log-like layer, the value above which it is read on a logarithmic scale."""
    sample = np.concatenate([observed(month).ravel() for month in months[:: len(months) // 13 + 1]])
    values = sample[np.isfinite(sample)].astype(np.float64)
    if values.min() < 0 or values.std() <= LOG_LIKE_SPREAD * values.mean():
        return None
    return float(np.median(values[values > 0]))


def _compressed(observed: MonthlyMaps, asinh_scale: float | None) -> MonthlyMaps:
    return (
        observed if asinh_scale is None else lambda month: np.arcsinh(observed(month) / asinh_scale)
    )


class InputLayer:
    """Reads the training cache, or else derives each month from `observed` when asked."""

    def __init__(self, setup: Setup, artifact: Artifact, observed: MonthlyMaps | None) -> None:
        self.setup, self.artifact = setup, artifact
        if observed is None:
            self.anomaly: MonthlyMaps = artifact.maps("cache_anomaly")
            self.smooth: MonthlyMaps = artifact.maps("cache_smooth")
            self.level: MonthlyMaps = artifact.maps("cache_level")
            self.components: MonthlyMaps = artifact.maps("cache_components", absent=0)
        else:
            keep = lru_cache(MONTHS_KEPT)
            self._observed = lru_cache(2)(_compressed(observed, artifact.meta["knee"]))
            self.anomaly = keep(self._anomaly)
            self.smooth = keep(self._smooth)
            self.level = keep(self._level)
            self.components = lru_cache(None)(self._components)
        self.anomaly_size = lru_cache(MONTHS_KEPT)(self._anomaly_size)

    def _anomaly(self, month: int) -> np.ndarray:
        anomaly = (self._observed(month) - self.artifact["mean"][month % 12]) / self.artifact[
            "scale"
        ]
        # Linear near 0 and logarithmic far out, which tames heavy-tailed layers.
        return to_half(2 * np.arcsinh(anomaly / 2))

    def _smooth(self, month: int) -> np.ndarray:
        return to_half(blur_valid(self.setup, to_single(self.anomaly(month)), SMOOTHING))

    def _level(self, month: int) -> np.ndarray:
        values, meta = self._observed(month), self.artifact.meta
        if self.setup.anomalies:
            return to_half(np.arcsinh((values - meta["mean"]) / meta["deviation"]))
        return to_half((values - meta["lowest"]) / (meta["highest"] - meta["lowest"] or 1))

    def coarse(self, month: int) -> np.ndarray:
        """The whole field as a short vector, weighted by area."""
        step = math.ceil(math.sqrt(self.setup.size / PATTERN_CELLS))
        field = self.anomaly(month) if step == 1 else self.smooth(month)
        weighted = zeroed(field[::step, ::step]) * np.sqrt(self.setup.area[::step, :1])
        return weighted.ravel().astype(np.float32)

    def _components(self, month: int) -> np.ndarray:
        """The field's leading principal components; zeros for a missing month."""
        return self.artifact["patterns"] @ self.coarse(month)

    def _anomaly_size(self, month: int) -> float | None:
        anomaly, rows = to_single(self.anomaly(month)), self.setup.area[:, 0]
        weight = rows @ np.count_nonzero(np.isfinite(anomaly), axis=1)
        return float(np.sqrt(rows @ (zeroed(anomaly) ** 2).sum(1) / weight)) if weight else None

    def lose(self) -> None:
        """From now on, be missing in every month."""
        nothing = np.full(self.setup.shape, np.nan, np.float16)
        self.anomaly = self.smooth = self.level = lambda month: nothing
        self.components = lambda month: np.zeros(len(self.artifact["patterns"]), np.float32)

    def channels(self, patch: Patch) -> list[torch.Tensor]:
        level = patch.read(self.level)
        if not self.setup.anomalies:
            return [level]
        return [
            level,
            finite(level).float(),
            patch.read(self.anomaly),
            patch.read(self.anomaly, 1),
        ]


def prepare_input(
    artifact: Artifact, setup: Setup, observed: MonthlyMaps, months: Sequence[int]
) -> None:
    asinh_scale = _asinh_scale(observed, months) if setup.anomalies else None
    normals = _normals_of(setup, _compressed(observed, asinh_scale), months)
    # Without a floor, a rare event in a cell that hardly varies would swamp everything else.
    scale = normals.scale + 0.1 * normals.scale[normals.count.any(0)].mean()
    artifact.save(
        mean=normals.smooth_mean(setup).astype(np.float32), scale=scale.astype(np.float32)
    )
    artifact.describe(**normals.summary, asinh_scale=asinh_scale)
    layer = InputLayer(setup, artifact, observed)
    cubes = {"anomaly": layer.anomaly, "smooth": layer.smooth, "level": layer.level}
    caches = {name: artifact.allocate_maps(f"cache_{name}", months, setup.shape) for name in cubes}
    fields, sizes = [], []
    for index, month in enumerate(months):
        for name, monthly in cubes.items():
            caches[name][index] = monthly(month)
        fields.append(layer.coarse(month))
        sizes.append(layer.anomaly_size(month) or 0)
    _, strengths, patterns = torch.linalg.svd(torch.from_numpy(np.stack(fields)), False)
    total = float((strengths**2).sum() / len(months)) ** 0.5 or 1.0
    artifact.save(patterns=patterns[:FIELD_PATTERNS].numpy() / total)
    artifact.save(
        cache_components=np.stack([artifact["patterns"] @ field for field in fields]),
        cache_components_months=np.array(months),
    )
    artifact.describe(
        **normals.summary,
        asinh_scale=asinh_scale,
        anomaly_size=float(np.sqrt(np.mean(np.square(sizes)))),
    )


class OutputLayer:
    """Every node predicts in these units: the anomaly from `mean`, over `scale`."""

    def __init__(self, setup: Setup, artifact: Artifact) -> None:
        self.setup, self.artifact = setup, artifact
        self.mean, self.scale = artifact["mean"], artifact["scale"]
        self.months: list[int] = artifact.meta["months"]

    @cached_property
    def domain(self) -> np.ndarray:
        return np.isfinite(self.mean[0])

    @cached_property
    def labels(self) -> MonthlyMaps:
        return self.artifact.maps("cache_labels")

    @cached_property
    def importance(self) -> np.ndarray:
        """Weights that make a scaled squared error an area-weighted physical one."""
        variance = (self.scale / self.scale[self.domain].mean()) ** 2
        # Capped, so that a handful of cells of a heavy-tailed layer cannot decide alone.
        capped = np.minimum(variance, max(np.quantile(variance[self.domain], 0.99), 1))
        weights = self.setup.area * capped * self.domain
        return (weights / weights[self.domain].mean()).astype(np.float32)

    @cached_property
    def loss_weights(self) -> np.ndarray:
        return self.importance if self.setup.anomalies else self.domain.astype(np.float32)

    @cached_property
    def cycle(self) -> np.ndarray:
        """(12, lat, lon): the climatology less its annual mean, over `scale`."""
        annual = to_single(self.mean.mean(0, dtype=np.float64))
        return zeroed((self.mean - annual) / self.scale)

    def physical(self, month: int, anomaly: np.ndarray) -> np.ndarray:
        return self.mean[month % 12] + anomaly * self.scale

    def scaled(self, month: int, values: np.ndarray) -> np.ndarray:
        return (values - self.mean[month % 12]) / self.scale

    def encode(self, patch: Patch, anomaly: torch.Tensor) -> torch.Tensor:
        """Into the units that networks work in: these, or the layer's range scaled to [0, 1]."""
        if self.setup.anomalies:
            return anomaly
        offset, gain = self._to_unit_range(patch)
        return offset + gain * anomaly

    def decode(self, patch: Patch, values: torch.Tensor) -> torch.Tensor:
        if self.setup.anomalies:
            return values
        offset, gain = self._to_unit_range(patch)
        return ((values - offset) / gain).nan_to_num()

    def _to_unit_range(self, patch: Patch) -> tuple[torch.Tensor, torch.Tensor]:
        lowest = self.artifact.meta["lowest"]
        extent = self.artifact.meta["highest"] - lowest or 1
        return (patch.by_season(self.mean) - lowest) / extent, patch.take(self.scale) / extent

    @cached_property
    def _context(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        meta = self.artifact.meta
        level = np.arcsinh((self.mean - meta["mean"]) / meta["deviation"])
        phase = self.cycle / (self.cycle.std(0) + 1)
        spread = np.log(self.scale / self.scale[self.domain].mean()).clip(-3, 3)
        north, east = np.meshgrid(
            *(np.linspace(-1, 1, count) for count in self.setup.shape), indexing="ij"
        )
        eastings = [np.sin(np.pi * east), np.cos(np.pi * east)] if self.setup.wraps else [east]
        fixed = [spread * self.domain, north, *eastings]
        return [to_half(level), to_half(phase)], [to_half(field) for field in fixed]

    def context(self, patch: Patch) -> list[torch.Tensor]:
        """Climatology, variability, position and season, for links that work on anomalies."""
        if not self.setup.anomalies:
            return []
        seasonal, fixed = self._context
        return [*map(patch.by_season, seasonal), *map(patch.take, fixed), *patch.season()]


def prepare_output(
    artifact: Artifact, setup: Setup, observed: MonthlyMaps, months: Sequence[int]
) -> None:
    normals = _normals_of(setup, observed, months)
    artifact.save(
        mean=normals.mean.astype(np.float32),
        scale=normals.scale.astype(np.float32),
        season_scale=to_half(normals.season_scale),
        count=normals.count.astype(np.uint16),
    )
    artifact.describe(**normals.summary, months=list(months))
    layer = OutputLayer(setup, artifact)
    labels = artifact.allocate_maps("cache_labels", months, setup.shape)
    cells = []
    for index, month in enumerate(months):
        scaled = layer.scaled(month, observed(month))
        labels[index] = to_half(scaled)
        cells.append(int(np.count_nonzero(np.isfinite(scaled))))
    sparse = [m for m, count in zip(months, cells, strict=True) if count < np.median(cells) / 2]
    artifact.describe(
        **normals.summary, months=list(months), cells=sum(cells), sparse_months=sparse
    )
