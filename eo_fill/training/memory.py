"""How long a layer's residuals last. Ice sheets remember years and deserts weeks, so cells are
sorted into classes, each with its own correlations."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans
from scipy.spatial.distance import cdist
from scipy.special import softmax

from eo_fill.config.settings import MemorySettings
from eo_fill.core.batches import slices
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.arrays import to_half
from eo_fill.model.data.autocorrelation import fit_correlations, kriging_weights, lagged_sums
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import Sight

CLASSIFIED_BY_LAGS = (1, 2, 4, 8, 12)
CELLS_SAMPLED = 4000


def fit_memory(
    out: Artifact,
    setup: Setup,
    maps: np.ndarray,
    months: Sequence[int],
    importance: np.ndarray,
    lacks_months: bool,
    seed: int,
) -> Sight:
    """From (month, lat, lon) residuals."""
    settings = setup.method.memory
    sums = lagged_sums(maps, months, max(min(settings.longest_lag, len(months) // 3), 1))
    classes = _classes(setup, sums, importance, seed)
    sums *= importance
    by_class = np.tensordot(classes, sums, ((1, 2), (2, 3)))
    correlations = np.array([fit_correlations(own, 2 * settings.longest_reach) for own in by_class])
    out.save(classes=to_half(classes), correlations=correlations)
    shares = by_class[:, 1, 0]
    return _sight(correlations, ratio(shares, shares.sum(), 0), lacks_months, settings)


def _classes(setup: Setup, sums: np.ndarray, importance: np.ndarray, seed: int) -> np.ndarray:
    """(class, lat, lon): how far each cell belongs to each."""
    settings, random = setup.method.memory, np.random.default_rng(seed)
    count = min(int(np.count_nonzero(importance)) // settings.cells_a_class, settings.most_classes)
    if count < 2:
        return np.ones((1, *setup.shape), np.float32)
    lags = [lag for lag in CLASSIFIED_BY_LAGS if lag < sums.shape[1]]
    products, squares = setup.blur(sums[:, lags], settings.class_radius)
    traits = np.log((1 - ratio(products, squares, 0)).clip(1e-3)).reshape(len(lags), -1).T
    chance = importance.ravel().astype(np.float64)
    sample = traits[random.choice(len(chance), CELLS_SAMPLED, p=chance / chance.sum())]
    centres, distortion = kmeans(sample, count, iter=1, thresh=1e-3, rng=random)
    classes = np.empty((len(centres), setup.size), np.float32)
    for own in slices(setup.size, CELLS_SAMPLED):
        apart = cdist(centres, traits[own], "sqeuclidean")
        classes[:, own] = softmax(-apart / max(distortion**2, 1e-6), 0)
    return classes.reshape(-1, *setup.shape)


def _sight(
    correlations: np.ndarray, shares: np.ndarray, lacks_months: bool, settings: MemorySettings
) -> Sight:
    """As far as a correlation is worth having, and as few months as explain nearly as much."""
    strength = np.sqrt(shares @ correlations[:, : settings.longest_reach + 1] ** 2)
    reach = int(np.flatnonzero(strength >= settings.least_correlation).max(initial=0))

    def left(count: int, age: int) -> float:
        lags = [sign * lag for lag in range(age, min(age + count, reach + 1)) for sign in (1, -1)]
        return float(1 - shares @ kriging_weights(correlations, lags)[1].sum(1))

    ages, allowed = (1, 4) if lacks_months else (1,), 1 + settings.tolerances[lacks_months]
    for count in settings.counts:
        if all(left(count, age) <= left(settings.counts[-1], age) * allowed for age in ages):
            break
    return Sight(reach=reach, count=count)
