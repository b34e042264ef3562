"""What is usual for a layer, cell by cell and season by season."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from eo_fill.model.data.arrays import zeroed
from eo_fill.model.data.patches import MonthlyMaps, Setup

TINY = 1e-30


class SeasonalSums:
    """Sums and counts of valid values for each calendar month."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.total = np.zeros((12, *shape))
        self.count = np.zeros((12, *shape))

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


def sample_of(maps: MonthlyMaps, months: Sequence[int]) -> np.ndarray:
    """The valid values of about a year's worth of months, spread over the record."""
    sample = np.concatenate([maps(month).ravel() for month in months[:: len(months) // 13 + 1]])
    return sample[np.isfinite(sample)].astype(np.float64)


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
    nearby = ratio(setup.blur(total, 2), setup.blur(count, 2), overall)
    constant = (total == 0) & (count >= 12)
    return np.where(constant, 0, (total + nearby) / (count + 1))


def seasonal_factor(setup: Setup, total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Each calendar month's mean over the year's, smoothed in season and space."""

    def smooth(maps: np.ndarray) -> np.ndarray:
        return setup.blur(2 * maps + np.roll(maps, 1, 0) + np.roll(maps, -1, 0), 0.8) / 4

    yearly = ratio(total.sum(0), count.sum(0), 0)
    informative = count * (yearly > 0)
    prior = 0.5
    return (smooth(ratio(total, yearly, 0)) + prior) / (smooth(informative) + prior)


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
    season_scale: np.ndarray
    """(12, lat, lon) factors on `scale`."""
    summary: Statistics

    def smooth_mean(self, setup: Setup) -> np.ndarray:
        """The climatology with each harmonic damped by its share of sampling noise."""
        harmonics = np.fft.rfft(self.mean, axis=0)
        noise = 144 * self.scale**2 / self.count.sum(0).clip(1)
        signal_to_noise = blur_valid(setup, np.abs(harmonics) ** 2 / noise, 1)
        gain = 1 - 1 / signal_to_noise.clip(1)
        gain[0] = 1
        return np.fft.irfft(harmonics * gain, 12, axis=0)


def measure_climatology(setup: Setup, maps: MonthlyMaps, months: Iterable[int]) -> Climatology:
    values, squares = SeasonalSums(setup.shape), SeasonalSums(setup.shape)
    extremes: Counter[float] = Counter()
    for month in months:
        values.add(month, field := maps(month))
        squares.add(month, field.astype(np.float64) ** 2)
        for extreme in {float(np.nanmin(field)), float(np.nanmax(field))}:
            extremes[extreme] += int((field == extreme).sum())
    lowest, highest = min(extremes), max(extremes)
    count, seen = values.count, values.count > 0
    mean = np.nan_to_num(values.mean())
    scatter = squares.total - count * mean**2
    scatter[scatter <= 1e-14 * squares.total] = 0  # rounding, in a cell that never varies
    freedom = count - seen
    overall = values.total.sum() / count.sum()
    deviation = float(np.sqrt(max(squares.total.sum() / count.sum() - overall**2, 0)))
    deviation = deviation or abs(overall) or 1.0
    scale = np.sqrt(typical_size(setup, scatter.sum(0), freedom.sum(0)))
    if not freedom.any():
        scale = np.full(setup.shape, deviation)

    apart = np.abs((np.arange(12)[:, None] - np.arange(12) + 6) % 12 - 6)
    nearness = 1 / np.maximum(apart, 1) ** 3
    borrowed = ratio(np.tensordot(nearness, mean, 1), np.tensordot(nearness, seen, 1), np.nan)
    # Many values at exactly one extreme mean that the quantity, or its sensor, stops there.
    pile = max(10, count.sum() / 1000)
    floor = lowest if extremes[lowest] >= pile else 0.0 if lowest >= 0 else None
    ceiling = highest if extremes[highest] >= pile else None
    return Climatology(
        mean=np.where(seen, mean, borrowed),
        count=count,
        scale=np.maximum(scale, max(1e-6 * deviation, TINY)),
        season_scale=np.sqrt(seasonal_factor(setup, scatter, freedom)),
        summary=Statistics(float(overall), float(deviation), lowest, highest, floor, ceiling),
    )
