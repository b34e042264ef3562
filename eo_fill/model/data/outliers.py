"""Finds the values of a layer that cannot be right, so that the model never sees them.

A real extreme is coherent, and stays near what the layer has elsewhere or in other months. So only
these are distrusted: a lone cell far from its neighbours, a region far outside the layer's range,
and a map or region that has gone flat. All is judged by medians, which such faults do not move.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eo_fill.config.settings import ScreeningSettings
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import zeroed
from eo_fill.model.data.climatology import (
    MOST_CELLS_SAMPLED,
    TINY,
    asinh_scale,
    compressed,
    ratio,
    sample_of,
    sampled,
)
from eo_fill.model.data.patches import MonthlyMaps, Setup


@dataclass(frozen=True)
class Limits:
    asinh_scale: float | None
    lowest: float
    highest: float
    """The extremes of a usual month, at the ends of the seasonal cycle."""
    wild: float
    contrast: float
    """The standard deviation over one of the layer's flatter maps."""
    flat_share: float
    """Of a usual map's cells, those that equal their neighbours, as zeros do where none burns."""


@dataclass(frozen=True)
class Screen:
    setup: Setup
    settings: ScreeningSettings
    artifact: Artifact
    limits: Limits

    def distances(self, month: int, values: np.ndarray) -> np.ndarray:
        """From the median, in robust standard deviations."""
        anomaly = compressed(values, self.limits.asinh_scale) - self.artifact["median"][month % 12]
        with np.errstate(over="ignore"):
            return anomaly / self.artifact["deviation"]

    def distrusted(self, month: int, values: np.ndarray) -> np.ndarray:
        setup, settings, limits = self.setup, self.settings, self.limits
        seen, level = np.isfinite(values), compressed(values, limits.asinh_scale)
        usual = np.count_nonzero(np.isfinite(self.artifact["median"][month % 12]))
        is_broad = 5 * np.count_nonzero(seen) >= usual > 0
        contrast = settings.least_contrast * limits.contrast
        if is_broad and sampled(level[seen]).std(dtype=float) < contrast:
            return seen
        distance = np.abs(self.distances(month, values))
        width = limits.highest - limits.lowest
        outside = np.maximum(limits.lowest - level, level - limits.highest)
        # A cell that is new has no median, and only the layer's range to go by.
        far = (distance > settings.far) | (np.isnan(distance) & (outside > settings.margin * width))
        if not far.any():
            return far
        # Few cells are far, so what follows looks at them alone where it can.
        places, broken, wrong = np.flatnonzero(far), np.zeros_like(far), np.zeros_like(far)
        beyond, own = outside.take(places), distance.take(places)
        is_flat = _flat(setup, level, places) & (limits.flat_share < settings.usual_flat_share)
        broken.flat[places] = (beyond > settings.margin * width) | is_flat
        if broken.sum() > settings.whole_map_share * seen.sum():
            return seen
        company = (zeroed(distance.take(setup.around(places))) > own / 3).sum(0)
        wild = (own > limits.wild) & (company <= 1)
        wrong.flat[places] = wild | (beyond > settings.absurd_margin * width)
        if broken.any():
            near, weight = setup.blur(np.array([broken, seen], np.float32), settings.region_radius)
            wrong |= setup.blur((near > settings.region_share * weight).astype(np.float32), 1) > 0.1
        return seen & wrong


def _flat(setup: Setup, field: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.all(field.take(setup.around(cells)) == field.take(cells), 0)


def _ranked(ordered: np.ndarray, rank: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ordered, rank.clip(0)[None], 0)[0]


def _ends(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest, but for a thousandth of the values and at least one."""
    ordered, skipped = np.sort(values), min(len(values) // 1000 + 1, (len(values) - 1) // 2)
    return float(ordered[skipped]), float(ordered[-1 - skipped])


def fit_screen(
    out: Artifact,
    setup: Setup,
    settings: ScreeningSettings,
    observed: MonthlyMaps,
    months: Sequence[int],
) -> Limits:
    sample = sample_of(observed, months)
    scale = asinh_scale(sample.clip(*_ends(sample)), setup.method.inputs.log_like_spread)
    medians, deviations = np.full((2, 12, *setup.shape), np.nan, np.float32)
    cells = np.s_[:: setup.size // MOST_CELLS_SAMPLED + 1]
    extremes, contrasts, anomalies, flat_shares = [], [], [], []
    for season in {month % 12 for month in months}:
        own = [month for month in months if month % 12 == season]
        chosen = np.unique(np.linspace(0, len(own) - 1, settings.years).round().astype(int))
        maps = np.stack([compressed(observed(own[index]), scale) for index in chosen])
        ordered, count = np.sort(maps, 0), np.isfinite(maps).sum(0)
        medians[season] = _ranked(ordered, (count - 1) // 2) / 2 + _ranked(ordered, count // 2) / 2
        # The second largest, since one of the years may be at fault.
        second = _ranked(np.sort(np.abs(maps - medians[season]), 0), count - 2)
        deviations[season] = np.where(count > 1, second, np.nan)
        seen = sampled(np.flatnonzero(np.isfinite(maps[0])))
        flat_shares.append(_flat(setup, maps[0], seen).mean())
        for field in maps:
            extremes.append(_ends(values := sampled(field[np.isfinite(field)]).astype(float)))
            contrasts.append(values.clip(*extremes[-1]).std())
            anomalies.append(field.ravel()[cells] - medians[season].ravel()[cells])

    deviation = _ranked(np.sort(deviations, 0), (np.isfinite(deviations).sum(0) - 1) * 3 // 4)
    known = np.isfinite(deviation)
    typical = ratio(zeroed(deviation).sum(dtype=float), known.sum(), 0)
    deviation = np.where(known, deviation, typical) + max(0.1 * typical, TINY)
    distances = [np.abs(own / deviation.ravel()[cells]) for own in anomalies]
    distances = [own[np.isfinite(own)] for own in distances if np.isfinite(own).any()]
    # Four fifths of a Gaussian lie within 1.28, and a few years understate the deviation.
    factor = max(float(np.median([np.quantile(own, 0.8) for own in distances] or [0])) / 1.28, 1)
    furthest = (
        np.quantile([own.max() for own in distances] or [0], 0.9) * settings.wild_over_furthest
    )
    usual = np.median([_ends(own)[1] for own in distances] or [0]) * settings.wild_over_usual
    out.save(median=medians, deviation=(deviation * factor).astype(np.float32))
    lowest, highest = np.array(extremes).T
    return Limits(
        scale,
        float(np.quantile(lowest, 0.15)),
        float(np.quantile(highest, 0.85)),
        max(settings.wild, float(min(furthest, usual)) / factor) if typical else 1 / TINY,
        float(np.quantile(contrasts, 0.2)),
        float(np.median(flat_shares)),
    )
