"""A first pass over a layer: which values to trust, and which of its empty cells are gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eo_fill.config.settings import ScreeningSettings
from eo_fill.core.cube import LayerCube
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.climatology import ratio
from eo_fill.model.data.outliers import Limits, Screen, fit_screen
from eo_fill.model.data.patches import MonthlyMaps, Setup
from eo_fill.model.topology import SURVEY


@dataclass(frozen=True)
class SurveyDescription:
    limits: Limits | None
    months: list[int]
    """Those with a value that is trusted."""
    hole_shares: list[float]
    """For each of them, the share of the area that it should have and lacks."""
    distrusted: dict[int, int]
    """By month, how many cells."""


class Survey:
    def __init__(self, setup: Setup, artifact: Artifact) -> None:
        self.setup, self.artifact = setup, artifact
        self.described = artifact.description(SurveyDescription)
        limits, settings = self.described.limits, setup.method.screening
        self.screen = Screen(setup, settings, artifact, limits) if limits and settings else None

    def __reduce__(self) -> tuple[type, tuple[Setup, Artifact]]:
        return Survey, (self.setup, self.artifact)

    def fillable(self, month: int) -> np.ndarray:
        """The cells that have been observed, but for those that never are in this season."""
        return self._unpacked(self.artifact["fillable"][month % 12])

    def trusted(self, month: int) -> np.ndarray:
        """The cells that training saw in this month."""
        return self._unpacked(self._trusted(month))

    def gaps(self, month: int) -> np.ndarray:
        return self._unpacked(self.artifact["fillable"][month % 12] & ~self._trusted(month))

    @cached_property
    def gap_shares(self) -> dict[int, float]:
        """By month, the share of the layer's area that is to be filled."""
        holes = dict(zip(self.described.months, self.described.hole_shares, strict=True))
        whole = [float(self.fillable(season).any()) for season in range(12)]
        return {month: holes.get(month, whole[month % 12]) for month in self.setup.months}

    @cached_property
    def _trusted(self) -> MonthlyMaps:
        return self.artifact.maps("cache_trusted", absent=0)

    def _unpacked(self, bits: np.ndarray) -> np.ndarray:
        return np.unpackbits(bits, axis=-1, count=self.setup.width).view(bool)


def surveys_in(setup: Setup, artifacts: Artifacts) -> dict[str, Survey]:
    return {
        node.layer: Survey(setup, own) for node, own in artifacts.items() if node.kind == SURVEY
    }


@dataclass(frozen=True)
class ScreenedCube:
    """A cube with NaN in place of the values that are distrusted. A whole month may be."""

    whole: LayerCube
    surveys: Mapping[str, Survey]

    @property
    def grid(self) -> Grid:
        return self.whole.grid

    def months(self, layer: str) -> list[Month]:
        return self.whole.months(layer)

    def digest(self, layer: str, month: Month) -> str | None:
        return self.whole.digest(layer, month)

    def read(self, layer: str, month: Month) -> np.ndarray:
        values = self.whole.read(layer, month)
        screen = self.surveys[layer].screen if layer in self.surveys else None
        if screen is None or self.digest(layer, month) is None:
            return values
        distrusted = screen.distrusted(ordinal(month), values)
        return np.where(distrusted, np.float32(np.nan), values) if distrusted.any() else values


def survey_layer(out: Artifact, setup: Setup, observed: MonthlyMaps, months: Sequence[int]) -> None:
    settings, limits, screen = setup.method.screening, None, None
    if settings:
        limits = fit_screen(out, setup, settings, observed, months)
        screen = Screen(setup, settings, out, limits)
    count = np.zeros((12, *setup.shape), np.int16)
    first, last = np.zeros((2, *setup.shape), np.int32)
    trusted, distrusted = {}, {}
    for month in months:
        seen = np.isfinite(values := observed(month))
        if screen and (wrong := screen.distrusted(month, values)).any():
            seen, distrusted[month] = seen & ~wrong, int(wrong.sum())
        if seen.any():
            trusted[month] = np.packbits(seen, axis=-1)
            count[month % 12] += seen
            first[seen & (last == 0)], last[seen] = month, month
    fillable = np.broadcast_to(count.any(0), count.shape)
    if settings:
        fillable = fillable & ~_unobserved_seasons(setup, settings, count, first, last)
    out.save(fillable=np.packbits(fillable, axis=-1), cache_trusted=np.stack([*trusted.values()]))
    out.save(cache_trusted_months=np.array(list(trusted)))
    out.describe(SurveyDescription(limits, list(trusted), [], distrusted))
    survey, rows = Survey(setup, out), setup.area[:, 0]
    shares = [
        float(ratio(rows @ survey.gaps(month).sum(1), rows @ fillable[month % 12].sum(1), 0))
        for month in trusted
    ]
    out.describe(SurveyDescription(limits, list(trusted), shares, distrusted))


def _unobserved_seasons(
    setup: Setup,
    settings: ScreeningSettings,
    count: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> np.ndarray:
    """(12, lat, lon): runs of calendar months that a cell missed more often than chance allows."""
    never, chances = count == 0, np.empty_like(count)
    for season in range(12):
        chances[season] = (last - season) // 12 - (first - 1 - season) // 12
    chances *= count.any(0)
    in_season = np.stack([((chances - count) * ~never).sum(0), (chances * ~never).sum(0)])
    missed, tried = setup.blur(in_season.astype(np.float32), 2)
    # Clouds that hide a cell in one month tend to in the next, so a run counts for less.
    rate = ((missed + 1) / (tried + 2)) ** 0.75
    misses = chances * never
    for step in (1, -1):
        unbroken = never.copy()
        for distance in range(1, 7):
            unbroken &= np.roll(never, step * distance, 0)
            misses += np.roll(chances, step * distance, 0) * unbroken
    # The misses from which their chance, a power of the rate, is small enough.
    unlikely = ratio(np.full_like(rate, -np.log(settings.season_chance)), -np.log(rate), np.inf)
    return never & (misses >= settings.season_years) & (misses > unlikely)
