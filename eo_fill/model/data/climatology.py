"""What is usual for a layer, cell by cell and season by season."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eo_fill.model.data.arrays import zeroed
from eo_fill.model.data.patches import MonthlyMaps, Setup

TINY = 1e-30
MOST_CELLS_SAMPLED = 50_000


class SeasonalSums:
    """Sums and counts of valid values for each calendar month."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.total = np.zeros((12, *shape))
        self.count = np.zeros((12, *shape), np.uint16)

    def add(self, month: int, values: np.ndarray) -> None:
        self.total[month % 12] += zeroed(values)
        self.count[month % 12] += np.isfinite(values)

    def mean(self) -> np.ndarray:
        return ratio(self.total, self.count, np.nan)


def ratio(
    top: np.ndarray, bottom: np.ndarray | np.number, otherwise: float | np.ndarray
) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, np.divide(top, bottom), otherwise)


def sampled(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // MOST_CELLS_SAMPLED + 1]


def sample_of(maps: MonthlyMaps, months: Sequence[int]) -> np.ndarray:
    """Valid values of about a year's worth of months, spread over the record."""
    fields = map(maps, months[:: len(months) // 13 + 1])
    sample = [sampled(field[np.isfinite(field)]) for field in fields]
    return np.concatenate(sample, dtype=np.float64)


def asinh_scale(values: np.ndarray, log_like_spread: float) -> float | None:
    """For a log-like layer, the value above which it is read on a logarithmic scale."""
    if values.min() < 0 or values.std() <= log_like_spread * values.mean():
        return None
    return float(np.median(values[values > 0]))


def compressed(values: np.ndarray, scale: float | None) -> np.ndarray:
    return values if scale is None else np.arcsinh(values / scale)


def blur_valid(setup: Setup, field: np.ndarray, radius: float) -> np.ndarray:
    """The local mean of the valid cells, fading to 0 where there are hardly any."""
    valid = np.isfinite(field)
    weight = setup.blur(valid.astype(field.dtype), radius)
    return setup.blur(zeroed(field), radius) / weight.clip(0.1)


def typical_size(setup: Setup, total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """A mean per cell, leaning on its neighbours' where it has few values of its own."""
    overall = total.sum() / max(count.sum(), 1)
    nearby = ratio(setup.blur(total, 2), setup.blur(count.astype(float), 2), overall)
    constant = (total == 0) & (count >= 12)
    return np.where(constant, 0, (total + nearby) / (count + 1))


def seasonal_factor(setup: Setup, total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Each calendar month's mean over the year's, smoothed in season and space."""

    def smooth(by_season: Callable[[int], np.ndarray]) -> Iterator[np.ndarray]:
        maps = [setup.blur(by_season(season).astype(np.float32), 0.8) for season in range(12)]
        return (maps[at] / 2 + (maps[at - 1] + maps[(at + 1) % 12]) / 4 for at in range(12))

    yearly, prior = ratio(total.sum(0), count.sum(0), 0), 0.5
    sizes = smooth(lambda season: ratio(total[season], yearly, 0))
    counts = smooth(lambda season: count[season] * (yearly > 0))
    factors = np.empty(total.shape, np.float32)
    for season, (size, informative) in enumerate(zip(sizes, counts, strict=True)):
        factors[season] = (size + prior) / (informative + prior)
    return factors


@dataclass(frozen=True)
class Statistics:
    """Of all a layer's values, with the bounds that they imply."""

    mean: float
    deviation: float
    lowest: float
    highest: float
    floor: float | None
    ceiling: float | None

    @property
    def extent(self) -> float:
        return self.highest - self.lowest or 1


@dataclass(frozen=True)
class Climatology:
    mean: np.ndarray
    """(12, lat, lon). A calendar month never observed takes after the nearest that were."""
    count: np.ndarray
    scale: np.ndarray
    """The standard deviation of a cell's anomalies; never 0."""
    scatter: np.ndarray
    """(12, lat, lon) sums of squared anomalies."""
    summary: Statistics

    def season_scale(self, setup: Setup) -> np.ndarray:
        """(12, lat, lon) factors on `scale`."""
        variances = seasonal_factor(setup, self.scatter, self.count.clip(1) - 1)
        return np.sqrt(variances, out=variances)

    def smooth_mean(self, setup: Setup) -> np.ndarray:
        """The climatology with each harmonic damped by its share of sampling noise."""
        smooth, angles = self.mean.copy(), np.arange(12, dtype=np.float32) * np.float32(np.pi / 6)
        scaled = (self.mean - self.mean[0]) / self.scale
        counts = self.count.sum(0).clip(1).astype(np.float32)
        for order in range(1, 7):
            waves = np.stack([np.cos(order * angles), np.sin(order * angles)])
            parts = np.tensordot(waves, scaled, 1)
            signal_to_noise = blur_valid(setup, (parts**2).sum(0) * counts / 144, 1)
            parts *= self.scale / signal_to_noise.clip(1) / (12 if order == 6 else 6)
            for season, own in enumerate(waves.T):
                smooth[season] -= np.tensordot(own, parts, 1)
        return smooth


def measure_climatology(setup: Setup, maps: MonthlyMaps, months: Sequence[int]) -> Climatology:
    shape, extremes, sums = (12, *setup.shape), Counter[float](), np.zeros(2)
    mean, scatter, count = np.zeros(shape, np.float32), np.zeros(shape), np.zeros(shape, np.uint16)
    for season in range(12):
        total, squares = np.zeros((2, *setup.shape))
        for field in (maps(month) for month in months if month % 12 == season):
            values = zeroed(field).astype(np.float64)
            total += values
            squares += values**2
            count[season] += np.isfinite(field)
            for extreme in {float(np.nanmin(field)), float(np.nanmax(field))}:
                extremes[extreme] += int(np.count_nonzero(field == extreme))
        mean[season] = own = ratio(total, count[season], 0)
        left = squares - total * own
        scatter[season] = left * (left > 1e-14 * squares)  # rounding, in a cell that never varies
        sums += total.sum(), squares.sum()
    lowest, highest, seen = min(extremes), max(extremes), count > 0
    freedom, (overall, mean_square) = (count - seen).sum(0), sums / count.sum()
    deviation = float(np.sqrt(max(mean_square - overall**2, 0))) or abs(overall) or 1.0
    scale = np.sqrt(typical_size(setup, scatter.sum(0), freedom))
    if not freedom.any():
        scale = np.full(setup.shape, deviation)
    _borrow_unseen(mean, seen)
    # Many values at exactly one extreme mean that the quantity, or its sensor, stops there.
    pile = max(10, count.sum() / 1000)
    floor = lowest if extremes[lowest] >= pile else 0.0 if lowest >= 0 else None
    ceiling = highest if extremes[highest] >= pile else None
    return Climatology(
        mean=mean,
        count=count,
        scale=np.maximum(scale, max(1e-6 * deviation, TINY)).astype(np.float32),
        scatter=scatter,
        summary=Statistics(float(overall), float(deviation), lowest, highest, floor, ceiling),
    )


def _borrow_unseen(mean: np.ndarray, seen: np.ndarray) -> None:
    apart = np.abs((np.arange(12)[:, None] - np.arange(12) + 6) % 12 - 6)
    nearness = 1 / np.maximum(apart, 1) ** 3
    for own, known in zip(mean.swapaxes(0, 1), seen.swapaxes(0, 1), strict=True):
        own[:] = np.where(known, own, ratio(nearness @ own, nearness @ known, np.nan))
