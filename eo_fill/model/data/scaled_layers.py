"""Input and output layers as predictors see them: scaled anomalies from a frozen climatology."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
import torch

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.artifacts import LABELS, Artifact
from eo_fill.model.data.arrays import arcsinh, to_half, to_single, zeroed
from eo_fill.model.data.autocorrelation import kriging_weights, layer_correlations
from eo_fill.model.data.climatology import (
    Statistics,
    asinh_scale,
    blur_valid,
    compressed,
    measure_climatology,
    ratio,
    sample_of,
)
from eo_fill.model.data.encoding import ENCODINGS
from eo_fill.model.data.patches import MonthlyMaps, Patch, Setup

FEWEST_KEPT, CELLS_KEPT = 10, 500_000


@dataclass(frozen=True)
class InputDescription:
    summary: Statistics
    asinh_scale: float | None
    anomaly_size: float = 0
    correlations: tuple[float, ...] = ()
    """Of its anomalies, by the months between them."""


@dataclass(frozen=True)
class OutputDescription:
    summary: Statistics
    months: list[int]
    cells: int = 0
    sparse_months: tuple[int, ...] = ()


def observations(cube: LayerCube, layer: str) -> MonthlyMaps:
    return lambda month: cube.read(layer, from_ordinal(month))


class InputLayer:
    """Any layer as a predictor, from its own observations alone.

    Reads the training cache, or else derives each month from `observed` when asked.
    """

    def __init__(
        self, setup: Setup, artifact: Artifact, observed: MonthlyMaps | None, fillable: MonthlyMaps
    ) -> None:
        self.setup, self.artifact, self._fillable = setup, artifact, fillable
        self.described = artifact.description(InputDescription)
        keep = lru_cache(max(FEWEST_KEPT, CELLS_KEPT // setup.size))
        if observed is None:
            self.anomaly: MonthlyMaps = artifact.maps("cache_anomaly")
            self.smooth: MonthlyMaps = artifact.maps("cache_smooth")
            self.level: MonthlyMaps = artifact.maps("cache_level")
            self.components: MonthlyMaps = artifact.maps("cache_components", absent=0)
            self._values: MonthlyMaps = self.level
        else:
            scale = self.described.asinh_scale
            self._values = lru_cache(4)(lambda month: compressed(observed(month), scale))
            self.observed_anomaly = keep(self._observed_anomaly)
            self._inpainted = lru_cache(5)(self._inpainted_anomaly)
            derived = self._anomaly, self._smooth, self._level
            self.anomaly, self.smooth, self.level = map(keep, derived)
            self.components = lru_cache(None)(self._components)
        self.anomaly_size, self.coverage = cache(self._anomaly_size), cache(self._coverage)
        self._seen_bits = cache(lambda month: np.packbits(np.isfinite(self._values(month))))
        self.local_coverage = lru_cache(2)(self._local_coverage)

    def _observed_anomaly(self, month: int) -> np.ndarray:
        usual, scale = self.artifact["mean"][month % 12], self.artifact["scale"]
        # Linear near 0 and logarithmic far out, which tames heavy-tailed layers.
        return to_half(2 * arcsinh((self._values(month) - usual) / scale / 2))

    def _inpainted_anomaly(self, month: int) -> np.ndarray | None:
        own = to_single(self.observed_anomaly(month))
        return self.setup.inpaint(own)[0] if np.isfinite(own).any() else None

    def _anomaly(self, month: int) -> np.ndarray:
        """With holes estimated from the months around, and then from the cells around."""
        own, lags = self.observed_anomaly(month), self.setup.method.inputs.estimate_from
        if not lags or not (holes := np.isnan(own) & self._fillable(month)).any():
            return own
        near = {lag: found for lag in lags if (found := self._inpainted(month + lag)) is not None}
        if not near and np.isnan(own).all():
            return own
        expected = np.zeros(own.shape, np.float32)
        (weights,), _ = kriging_weights(np.array([self.described.correlations]), list(near))
        for weight, field in zip(weights, near.values(), strict=True):
            expected += weight * field
        surprise, _ = self.setup.inpaint(to_single(own) - expected)
        return np.where(holes, to_half(expected + surprise), own)

    def _seen(self, month: int) -> np.ndarray:
        cells = np.unpackbits(self._seen_bits(month), count=self.setup.size)
        return cells.view(bool).reshape(self.setup.shape)

    def _seen_of_fillable(self, month: int) -> tuple[np.ndarray, np.ndarray]:
        fillable = self._fillable(month)
        return self._seen(month) & fillable, fillable

    def _coverage(self, month: int) -> float:
        """The share of its map that was observed."""
        seen, fillable = (np.count_nonzero(own, 1) for own in self._seen_of_fillable(month))
        return float(ratio(self.setup.area[:, 0] @ seen, self.setup.area[:, 0] @ fillable, 0))

    def _local_coverage(self, month: int) -> np.ndarray | float:
        if (overall := self.coverage(month)) in (0, 1):
            return overall
        settings = self.setup.method.inputs
        both, afar = np.array(self._seen_of_fillable(month), np.float32), settings.whole_field_share
        found, wanted = self.setup.blur(both, settings.coverage_radius)
        return (found + afar * overall) / (wanted + afar)

    def is_present(self, month: int) -> bool:
        return self.coverage(month) >= self.setup.method.inputs.least_coverage

    def distrusted_share(self, month: int, given: np.ndarray) -> float:
        """Of the cells that were `given`. A nearly empty map counts as wholly distrusted."""
        used = np.count_nonzero(self._seen(month)) if self.is_present(month) else 0
        return float(1 - used / np.count_nonzero(np.isfinite(given)))

    def _smooth(self, month: int) -> np.ndarray:
        radius = self.setup.method.inputs.smoothing
        return to_half(blur_valid(self.setup, to_single(self.anomaly(month)), radius))

    def _level(self, month: int) -> np.ndarray:
        encoding = ENCODINGS[self.setup.method.encoding]
        return to_half(encoding.level(self._values(month), self.described.summary))

    def coarse(self, month: int) -> np.ndarray:
        """The whole field as a short vector, weighted by area."""
        step = math.ceil(math.sqrt(self.setup.size / self.setup.method.inputs.pattern_cells))
        field = self.anomaly(month) if step == 1 else self.smooth(month)
        weighted = zeroed(field[::step, ::step]) * np.sqrt(self.setup.area[::step, :1])
        return weighted.ravel().astype(np.float32)

    def _components(self, month: int) -> np.ndarray:
        """The field's leading principal components; zeros for a missing month."""
        return self.artifact["patterns"] @ self.coarse(month)

    def _anomaly_size(self, month: int) -> float | None:
        anomaly, rows = to_single(self.observed_anomaly(month)), self.setup.area[:, 0]
        weight = rows @ np.count_nonzero(np.isfinite(anomaly), axis=1)
        return float(np.sqrt(rows @ (zeroed(anomaly) ** 2).sum(1) / weight)) if weight else None


class AlteredInput(InputLayer):
    """Reads the training cache, except for the months that the `altered` ones bear on."""

    def __init__(
        self,
        setup: Setup,
        artifact: Artifact,
        observed: MonthlyMaps,
        fillable: MonthlyMaps,
        altered: Collection[int],
    ) -> None:
        super().__init__(setup, artifact, observed, fillable)
        stale = {m - lag for m in altered for lag in (0, *setup.method.inputs.estimate_from)}

        def cached(name: str, derived: MonthlyMaps) -> MonthlyMaps:
            maps = artifact.maps(f"cache_{name}")
            valid = maps.positions.keys() - stale
            return lambda month: maps(month) if month in valid else derived(month)

        self.anomaly, self.smooth = cached("anomaly", self.anomaly), cached("smooth", self.smooth)
        self.level = cached("level", self.level)
        self.components = cached("components", self.components)


class LostInput(InputLayer):
    """Missing in every month."""

    def __init__(self, setup: Setup, artifact: Artifact) -> None:
        nothing = np.full(setup.shape, np.nan, np.float16)
        self.anomaly = self.smooth = self.level = lambda month: nothing
        self.components = lambda month: np.zeros(len(artifact["patterns"]), np.float32)


def scale_input(
    out: Artifact, setup: Setup, observed: MonthlyMaps, months: Sequence[int], fillable: MonthlyMaps
) -> None:
    settings, knee = setup.method.inputs, None
    if ENCODINGS[setup.method.encoding].compresses_log_like:
        knee = asinh_scale(sample_of(observed, months), settings.log_like_spread)
    usual = measure_climatology(setup, lambda month: compressed(observed(month), knee), months)
    scale = usual.scale + settings.scale_floor * usual.scale[usual.count.any(0)].mean()
    out.save(mean=usual.smooth_mean(setup), scale=scale)
    out.describe(described := InputDescription(usual.summary, knee))
    del usual
    if lags := settings.estimate_from:
        anomalies = InputLayer(setup, out, observed, fillable).observed_anomaly
        correlations = layer_correlations(anomalies, months, max(lags) - min(lags))
        out.describe(described := replace(described, correlations=correlations))

    layer = InputLayer(setup, out, observed, fillable)
    estimated = sorted({month - lag for month in months for lag in (0, *lags)})
    derived = {"anomaly": layer.anomaly, "smooth": layer.smooth, "level": layer.level}
    caches = {name: out.allocate_maps(f"cache_{name}", estimated, setup.shape) for name in derived}
    fields, sizes = {}, []
    for index, month in enumerate(estimated):
        for name, maps in derived.items():
            caches[name][index] = maps(month)
        fields[month] = layer.coarse(month)
        sizes += [layer.anomaly_size(month) or 0] if month in months else []
    seen = torch.from_numpy(np.stack([fields[month] for month in months]))
    _, strengths, patterns = torch.linalg.svd(seen, False)
    total = float((strengths**2).sum() / len(months)) ** 0.5 or 1.0
    out.save(patterns=patterns[: settings.patterns].numpy() / total)
    components = np.stack([out["patterns"] @ field for field in fields.values()])
    out.save(cache_components=components, cache_components_months=np.array(estimated))
    out.describe(replace(described, anomaly_size=float(np.sqrt(np.mean(np.square(sizes))))))


def scale_static(out: Artifact, values: np.ndarray) -> None:
    """By rank, so that neither its units nor a wild cell matter."""
    known, scaled = np.isfinite(values), np.zeros(values.shape, np.float32)
    ordered = np.sort(values[known])
    ranks = sum(ordered.searchsorted(values[known], side) for side in ("left", "right"))
    scaled[known] = 3**0.5 * (ranks / len(ordered) - 1)
    out.save(map=scaled)


class OutputLayer:
    """Every node predicts in these units: the anomaly from `mean`, over `scale`."""

    def __init__(self, setup: Setup, artifact: Artifact) -> None:
        self.setup, self.artifact = setup, artifact
        self.mean, self.scale, self.count = artifact["mean"], artifact["scale"], artifact["count"]
        self.described = artifact.description(OutputDescription)
        self.months, self.summary = self.described.months, self.described.summary

    @cached_property
    def domain(self) -> np.ndarray:
        return np.isfinite(self.mean[0])

    @cached_property
    def labels(self) -> MonthlyMaps:
        return self.artifact.maps(LABELS)

    @cached_property
    def importance(self) -> np.ndarray:
        """Weights that make a scaled squared error an area-weighted physical one."""
        variance = (self.scale / self.scale[self.domain].mean()) ** 2
        # Capped, so that a handful of cells of a heavy-tailed layer cannot decide alone.
        capped = np.minimum(variance, max(np.quantile(variance[self.domain], 0.99), 1))
        weights = self.setup.area * capped * self.domain
        return (weights / weights[self.domain].mean()).astype(np.float32)

    @cached_property
    def _annual(self) -> np.ndarray:
        return to_single(self.mean.mean(0, dtype=np.float64))

    @cached_property
    def amplitude(self) -> np.ndarray:
        """The standard deviation of the seasonal cycle, over `scale`."""
        squares = sum(((usual - self._annual) / self.scale) ** 2 for usual in self.mean)
        return zeroed(np.sqrt(np.asarray(squares) / 12))

    def cycle(self, patch: Patch) -> torch.Tensor:
        """The climatology less its annual mean, over `scale`."""
        anomaly = patch.by_season(self.mean) - patch.take(self._annual)
        return anomaly.div_(patch.take(self.scale)).nan_to_num_()

    def physical(self, month: int, anomaly: np.ndarray) -> np.ndarray:
        return self.mean[month % 12] + anomaly * self.scale

    def scaled(self, month: int, values: np.ndarray) -> np.ndarray:
        return (values - self.mean[month % 12]) / self.scale

    @cached_property
    def fixed_context(self) -> list[np.ndarray]:
        """Maps of the variability and the position."""
        spread = np.log(self.scale / self.scale[self.domain].mean()).clip(-3, 3)
        north, east = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.setup.shape), indexing="ij")
        eastings = [np.sin(np.pi * east), np.cos(np.pi * east)] if self.setup.wraps else [east]
        fixed = [spread * self.domain, north, *eastings]
        return [to_half(field) for field in fixed]


def scale_output(out: Artifact, setup: Setup, observed: MonthlyMaps, months: Sequence[int]) -> None:
    usual = measure_climatology(setup, observed, months)
    out.save(mean=usual.mean, scale=usual.scale, count=usual.count)
    out.save(season_scale=to_half(usual.season_scale(setup)))
    out.describe(OutputDescription(usual.summary, list(months)))
    del usual
    layer = OutputLayer(setup, out)
    labels = out.allocate_maps(LABELS, months, setup.shape)
    cells = []
    for index, month in enumerate(months):
        scaled = layer.scaled(month, observed(month))
        labels[index] = to_half(scaled)
        cells.append(int(np.count_nonzero(np.isfinite(scaled))))
    sparse = [m for m, count in zip(months, cells, strict=True) if count < np.median(cells) / 2]
    out.describe(replace(layer.described, cells=sum(cells), sparse_months=tuple(sparse)))
