"""One layer's month: the fill, its interval and its flags."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.model.fill.filled_month import Flag
from eo_fill.model.fill.first_guess import FirstGuess
from eo_fill.model.fill.intervals import headroom_class
from eo_fill.model.keys import months_in_sight
from eo_fill.model.kriging.correction import Corrector
from eo_fill.model.kriging.local_kriging import Covariance
from eo_fill.model.manifest import Validation

MASKS_KEPT = 80


@dataclass(frozen=True)
class GapWidths:
    """The interval is widened by `factor * age**growth`, at `age` months from an observation."""

    longest: int
    """The greatest age that was validated."""
    factor: float
    growth: float


@dataclass(frozen=True)
class ValidationDescription:
    summary: Validation
    widths: GapWidths


class LayerFiller:
    def __init__(self, first_guess: FirstGuess, widths: GapWidths) -> None:
        self.first_guess, self.widths = first_guess, widths
        self.output, self.setup = first_guess.output, first_guess.graph.setup
        kriging, persistence = first_guess.calibration.kriging, first_guess.calibration.persistence
        covariance = Covariance(first_guess.artifact["modes"], kriging) if kriging else None
        self.corrector = Corrector(
            self.setup, self.output.domain, first_guess.residual, persistence, covariance
        )
        self._seen = lru_cache(MASKS_KEPT)(
            lambda month: np.isfinite(first_guess.cube.read(first_guess.layer, from_ordinal(month)))
        )

    def fill(self, month: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Values, flags, and the interval's lower and upper ends."""
        first_guess, calibration = self.first_guess, self.first_guess.calibration
        observed = first_guess.observed(month)
        gaps = self.output.domain & np.isnan(observed)
        flag = np.where(np.isnan(observed), Flag.OUTSIDE_DOMAIN, Flag.OBSERVED).astype(np.uint8)
        if not gaps.any():
            return observed.copy(), flag, observed.copy(), observed.copy()

        spread = first_guess.spread(month)
        residual = np.zeros(self.setup.shape, np.float32)
        after_time = after_space = np.ones_like(residual)
        if self.corrector.persistence:
            residual, after_time, after_space = self.corrector.correct(month)
        values = first_guess.estimate(month, residual * spread).values

        age = self.ages(month, gaps)
        by_age = self.widths.factor * age.astype(np.float32) ** self.widths.growth
        # Near the rim of a hole its own calibration applies; deep inside, that of a whole month.
        calibrated = by_age**after_space * calibration.hole_width ** (1 - after_space)
        size = (
            spread * self.output.scale * np.sqrt(after_space * after_time**after_space) * calibrated
        )
        classes = headroom_class(values, size.clip(1e-38), calibration.floor, self.setup)
        below, above = np.array(calibration.quantiles).T
        lower = calibration.bounded(values - below[classes] * size)
        upper = calibration.bounded(values + above[classes] * size)

        kind = np.where(first_guess.link_weight(month) > 0, Flag.LINK, Flag.CLIMATOLOGY)
        unseen_season = self.output.count[month % 12] == 0
        kind[after_space * after_time < self.setup.method.kriging.notable] = Flag.RESIDUAL_CORRECTED
        kind[((age > self.widths.longest) | unseen_season) & (after_space > 0.5)] = (
            Flag.EXTRAPOLATED
        )
        flag[gaps] = kind[gaps]
        values, lower, upper = (np.where(gaps, field, observed) for field in (values, lower, upper))
        return values, flag, lower, upper

    def ages(self, month: int, gaps: np.ndarray) -> np.ndarray:
        """Months to each gap cell's nearest observation; one past the longest validated at most."""
        longest = self.widths.longest
        age, unresolved = np.full(gaps.shape, longest + 1), gaps.copy()
        in_sight = months_in_sight(
            from_ordinal(month), longest, self.corrector.reach, from_ordinal(self.setup.last)
        )
        for other in sorted(map(ordinal, in_sight), key=lambda other: abs(other - month)):
            if not unresolved.any():
                break
            if self.first_guess.is_observed(self.first_guess.layer, other):
                found = unresolved & self._seen(other)
                age[found] = abs(other - month)
                unresolved &= ~found
        return age
