"""Moves the interval's widths towards those that would have covered what was withheld."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eo_fill.model.fill.intervals import GapWidths, covering_size
from eo_fill.model.fill.layer_filler import Fill

CELLS_SAMPLED = 20_000


@dataclass(frozen=True)
class Misses:
    """Errors of some cells of one withheld map, over what the first widths allowed them."""

    sizes: np.ndarray
    age: np.ndarray
    after_space: np.ndarray
    area: np.ndarray

    @classmethod
    def sampled(cls, cells: np.ndarray, misses: np.ndarray, fill: Fill, area: np.ndarray) -> Misses:
        chosen = np.flatnonzero(cells)[:: cells.size // CELLS_SAMPLED + 1]
        fields = np.abs(misses).clip(max=100), fill.age, fill.after_space, area
        return cls(*(field.take(chosen) for field in fields))

    def under(self, first: GapWidths, widths: GapWidths) -> np.ndarray:
        given = self.age, np.ones(1), self.after_space
        return self.sizes * first.of(*given) / widths.of(*given)

    def covered(self, first: GapWidths, widths: GapWidths) -> float:
        return float(np.average(self.under(first, widths) <= 1, weights=self.area))


def fit_widths(first: GapWidths, misses: Sequence[Misses], prior_months: int) -> GapWidths:
    widths = first
    if whole := [own for own in misses if own.after_space.min() == 1]:
        log_age = np.log([own.age.mean() for own in whole])
        needed = np.log([covering_size(own.sizes) for own in whole]).clip(-1.5, 1.5)
        centred = log_age - log_age.mean()
        steeper = max(float(centred @ needed / (centred @ centred + prior_months)), -first.growth)
        pooled = [
            own.sizes / np.exp(steeper * step) for own, step in zip(whole, centred, strict=True)
        ]
        wider = float(np.log(max(covering_size(np.concatenate(pooled)), 0.5)))
        wider *= len(whole) / (len(whole) + prior_months)
        factor = first.factor * float(np.exp(wider - steeper * log_age.mean()))
        widths = replace(first, factor=factor, growth=first.growth + steeper)
    if holes := [own for own in misses if own.after_space.min() < 1]:
        # The factor counts only as far as kriging does, so it is approached in steps.
        for _ in range(4):
            wider = covering_size(np.concatenate([own.under(first, widths) for own in holes]))
            widths = replace(widths, in_holes=float(np.clip(widths.in_holes * wider, 0.2, 5)))
    return widths
