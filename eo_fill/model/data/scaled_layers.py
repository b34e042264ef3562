"""Input and output layers as the links see them: scaled anomalies, with frozen normals."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch

from eo_fill.core.cube import Record
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import Part
from eo_fill.model.data.arrays import finite, to_half, to_single, zeroed
from eo_fill.model.data.climatology import Normals, blur_valid, measure_normals
from eo_fill.model.data.patches import Cube, Layout, Patch

SMOOTHING = 1.5
FIELD_PATTERNS = 32
PATTERN_CELLS = 8192
MONTHS_KEPT = 16
LOG_LIKE_SPREAD = 1.5


def observations(record: Record, layer: str) -> Cube:
    return lambda month: record.read(layer, from_ordinal(month))


def _normals_of(layout: Layout, cube: Cube, months: Sequence[int]) -> Normals:
    return measure_normals(layout, ((month, cube(month)) for month in months))


def _knee(observed: Cube, months: Sequence[int]) -> float | None:
    """For a log-like layer, the value above which it is read on a logarithmic scale."""
    sample = np.concatenate([observed(month).ravel() for month in months[:: len(months) // 13 + 1]])
    values = sample[np.isfinite(sample)].astype(np.float64)
    if values.min() < 0 or values.std() <= LOG_LIKE_SPREAD * values.mean():
        return None
    return float(np.median(values[values > 0]))


def _compressed(observed: Cube, knee: float | None) -> Cube:
    return observed if knee is None else lambda month: np.arcsinh(observed(month) / knee)


class InputLayer:
    """Reads the training cache, or else derives each month from `observed` when asked."""

    def __init__(self, layout: Layout, part: Part, observed: Cube | None) -> None:
        self.layout, self.part = layout, part
        if observed is None:
            self.anomaly: Cube = part.cube("cache_anomaly")
            self.smooth: Cube = part.cube("cache_smooth")
            self.level: Cube = part.cube("cache_level")
            self.components: Cube = part.cube("cache_components", absent=0)
        else:
            keep = lru_cache(MONTHS_KEPT)
            self._observed = lru_cache(2)(_compressed(observed, part.meta["knee"]))
            self.anomaly = keep(self._anomaly)
            self.smooth = keep(self._smooth)
            self.level = keep(self._level)
            self.components = lru_cache(None)(self._components)
        self.anomaly_size = lru_cache(MONTHS_KEPT)(self._anomaly_size)

    def _anomaly(self, month: int) -> np.ndarray:
        anomaly = (self._observed(month) - self.part["mean"][month % 12]) / self.part["scale"]
        # Linear near 0 and logarithmic far out, which tames heavy-tailed layers.
        return to_half(2 * np.arcsinh(anomaly / 2))

    def _smooth(self, month: int) -> np.ndarray:
        return to_half(blur_valid(self.layout, to_single(self.anomaly(month)), SMOOTHING))

    def _level(self, month: int) -> np.ndarray:
        values, meta = self._observed(month), self.part.meta
        if self.layout.anomalies:
            return to_half(np.arcsinh((values - meta["mean"]) / meta["deviation"]))
        return to_half((values - meta["lowest"]) / (meta["highest"] - meta["lowest"] or 1))

    def coarse(self, month: int) -> np.ndarray:
        """The whole field as a short vector, weighted by area."""
        step = math.ceil(math.sqrt(self.layout.size / PATTERN_CELLS))
        field = self.anomaly(month) if step == 1 else self.smooth(month)
        weighted = zeroed(field[::step, ::step]) * np.sqrt(self.layout.area[::step, :1])
        return weighted.ravel().astype(np.float32)

    def _components(self, month: int) -> np.ndarray:
        """The field's leading principal components; zeros for a missing month."""
        return self.part["patterns"] @ self.coarse(month)

    def _anomaly_size(self, month: int) -> float | None:
        anomaly, rows = to_single(self.anomaly(month)), self.layout.area[:, 0]
        weight = rows @ np.count_nonzero(np.isfinite(anomaly), axis=1)
        return float(np.sqrt(rows @ (zeroed(anomaly) ** 2).sum(1) / weight)) if weight else None

    def lose(self) -> None:
        """From now on, be missing in every month."""
        nothing = np.full(self.layout.shape, np.nan, np.float16)
        self.anomaly = self.smooth = self.level = lambda month: nothing
        self.components = lambda month: np.zeros(len(self.part["patterns"]), np.float32)

    def channels(self, patch: Patch) -> list[torch.Tensor]:
        level = patch.read(self.level)
        if not self.layout.anomalies:
            return [level]
        return [
            level,
            finite(level).float(),
            patch.read(self.anomaly),
            patch.read(self.anomaly, 1),
        ]


def prepare_input(part: Part, layout: Layout, observed: Cube, months: Sequence[int]) -> None:
    knee = _knee(observed, months) if layout.anomalies else None
    normals = _normals_of(layout, _compressed(observed, knee), months)
    # Without a floor, a rare event in a cell that hardly varies would swamp everything else.
    scale = normals.scale + 0.1 * normals.scale[normals.count.any(0)].mean()
    part.save(mean=normals.smooth_mean(layout).astype(np.float32), scale=scale.astype(np.float32))
    part.describe(**normals.summary, knee=knee)
    layer = InputLayer(layout, part, observed)
    cubes = {"anomaly": layer.anomaly, "smooth": layer.smooth, "level": layer.level}
    caches = {name: part.allocate_cube(f"cache_{name}", months, layout.shape) for name in cubes}
    fields, sizes = [], []
    for index, month in enumerate(months):
        for name, cube in cubes.items():
            caches[name][index] = cube(month)
        fields.append(layer.coarse(month))
        sizes.append(layer.anomaly_size(month) or 0)
    _, strengths, patterns = torch.linalg.svd(torch.from_numpy(np.stack(fields)), False)
    total = float((strengths**2).sum() / len(months)) ** 0.5 or 1.0
    part.save(patterns=patterns[:FIELD_PATTERNS].numpy() / total)
    part.save(
        cache_components=np.stack([part["patterns"] @ field for field in fields]),
        cache_components_months=np.array(months),
    )
    part.describe(
        **normals.summary, knee=knee, anomaly_size=float(np.sqrt(np.mean(np.square(sizes))))
    )


class OutputLayer:
    """Every node predicts in these units: the anomaly from `mean`, over `scale`."""

    def __init__(self, layout: Layout, part: Part) -> None:
        self.layout, self.part = layout, part
        self.mean, self.scale = part["mean"], part["scale"]
        self.months: list[int] = part.meta["months"]

    @cached_property
    def domain(self) -> np.ndarray:
        return np.isfinite(self.mean[0])

    @cached_property
    def labels(self) -> Cube:
        return self.part.cube("cache_labels")

    @cached_property
    def importance(self) -> np.ndarray:
        """Weights that make a scaled squared error an area-weighted physical one."""
        variance = (self.scale / self.scale[self.domain].mean()) ** 2
        # Capped, so that a handful of cells of a heavy-tailed layer cannot decide alone.
        capped = np.minimum(variance, max(np.quantile(variance[self.domain], 0.99), 1))
        weights = self.layout.area * capped * self.domain
        return (weights / weights[self.domain].mean()).astype(np.float32)

    @cached_property
    def loss_weights(self) -> np.ndarray:
        return self.importance if self.layout.anomalies else self.domain.astype(np.float32)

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
        if self.layout.anomalies:
            return anomaly
        offset, gain = self._to_unit_range(patch)
        return offset + gain * anomaly

    def decode(self, patch: Patch, values: torch.Tensor) -> torch.Tensor:
        if self.layout.anomalies:
            return values
        offset, gain = self._to_unit_range(patch)
        return ((values - offset) / gain).nan_to_num()

    def _to_unit_range(self, patch: Patch) -> tuple[torch.Tensor, torch.Tensor]:
        lowest = self.part.meta["lowest"]
        extent = self.part.meta["highest"] - lowest or 1
        return (patch.by_season(self.mean) - lowest) / extent, patch.take(self.scale) / extent

    @cached_property
    def _context(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        meta = self.part.meta
        level = np.arcsinh((self.mean - meta["mean"]) / meta["deviation"])
        phase = self.cycle / (self.cycle.std(0) + 1)
        spread = np.log(self.scale / self.scale[self.domain].mean()).clip(-3, 3)
        north, east = np.meshgrid(
            *(np.linspace(-1, 1, count) for count in self.layout.shape), indexing="ij"
        )
        eastings = [np.sin(np.pi * east), np.cos(np.pi * east)] if self.layout.wraps else [east]
        fixed = [spread * self.domain, north, *eastings]
        return [to_half(level), to_half(phase)], [to_half(field) for field in fixed]

    def context(self, patch: Patch) -> list[torch.Tensor]:
        """Climatology, variability, position and season, for links that work on anomalies."""
        if not self.layout.anomalies:
            return []
        seasonal, fixed = self._context
        return [*map(patch.by_season, seasonal), *map(patch.take, fixed), *patch.season()]


def prepare_output(part: Part, layout: Layout, observed: Cube, months: Sequence[int]) -> None:
    normals = _normals_of(layout, observed, months)
    part.save(
        mean=normals.mean.astype(np.float32),
        scale=normals.scale.astype(np.float32),
        season_scale=to_half(normals.season_scale),
        count=normals.count.astype(np.uint16),
    )
    part.describe(**normals.summary, months=list(months))
    layer = OutputLayer(layout, part)
    labels = part.allocate_cube("cache_labels", months, layout.shape)
    cells = []
    for index, month in enumerate(months):
        scaled = layer.scaled(month, observed(month))
        labels[index] = to_half(scaled)
        cells.append(int(np.count_nonzero(np.isfinite(scaled))))
    sparse = [m for m, count in zip(months, cells, strict=True) if count < np.median(cells) / 2]
    part.describe(**normals.summary, months=list(months), cells=sum(cells), sparse_months=sparse)
