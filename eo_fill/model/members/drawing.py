"""Drawing members from a layer's fills, their intervals and its error model."""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, product
from numbers import Integral
from typing import NamedTuple

import numpy as np

from eo_fill.core.batches import slices
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.grid import Grid
from eo_fill.core.metrics import Z_90
from eo_fill.model.manifest import ErrorModel, kind_of
from eo_fill.model.members.noise import Spline, at_knots

MOST_MEMBERS = 10_000
_COUNTS = range(MOST_MEMBERS + 1)
_BLOCK_VALUES = 2**19  # about what a core's cache holds


class Intervals(NamedTuple):
    """Each is (month, row, column). At an observation the three are equal."""

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def check_members(count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or count not in _COUNTS:
        raise EoFillError(f"`members` cannot be {count!r}. Give a number up to {MOST_MEMBERS:,}.")


@dataclass(frozen=True)
class MemberDrawer:
    """Months are ordinals, and rows and columns those of the layer's whole grid."""

    model: ErrorModel
    grid: Grid
    observed: Sequence[int]
    """The months that have any observation, in order."""
    layer: str
    seed: int

    def draw(
        self,
        members: np.ndarray,
        months: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        given: Intervals,
    ) -> np.ndarray:
        """(member, month, row, column), at every combination of these."""
        drawn = np.repeat(given.values[None], len(members), axis=0)
        uncertain = np.flatnonzero((given.upper > given.lower).any(axis=(1, 2)))
        room = max(_BLOCK_VALUES // max(len(rows) * len(columns), 1), 1)

        def draw_block(block: tuple[slice, slice]) -> None:
            times, which = uncertain[block[0]], block[1]
            noise = self._noise(members[which], months[times], rows, columns)
            own = Intervals(*(field[times] for field in given))
            drawn[which, times] = self._around(own, noise)

        together = room // max(len(uncertain), 1)
        blocks = product(slices(len(uncertain), room), slices(len(members), together))
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            list(pool.map(draw_block, blocks))
        return drawn

    def _noise(
        self, members: np.ndarray, months: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Standard normal in every cell, and correlated as each month's kind of gap is."""
        kinds = [self.model.nearest(kind_of(month, self.observed)) for month in months.tolist()]
        period = self.grid.shape[1] if self.grid.wraps else None
        scales = [own for own in self.model.scales if own.shares.keys() & kinds]
        total = np.zeros((len(members), len(months), len(rows), len(columns)), np.float32)
        # Scales with the same lattice are added up while they are still small.
        for row_spacing, of_rows in groupby(scales, lambda scale: scale.rows):
            down, strips = Spline.of(rows, row_spacing), []
            for column_spacing, of_lattice in groupby(of_rows, lambda scale: scale.columns):
                across, fields = Spline.of(columns, column_spacing, period), []
                for scale in of_lattice:
                    along = Spline.of(months, scale.months)
                    key = digest_of(self.seed, self.layer, scale.model_dump(exclude={"shares"}))
                    knots = at_knots(int(key, 16), members, along.knots, down.knots, across.knots)
                    sizes = np.sqrt([scale.shares.get(kind, 0) for kind in kinds], dtype=np.float32)
                    fields.append(along.expand(knots, -3) * sizes[:, None, None])
                strips.append(across.expand(_added(fields), -1))
            total += down.expand(_added(strips), -2)
        return total

    def _around(self, given: Intervals, noise: np.ndarray) -> np.ndarray:
        """Values whose mean is the fill, and of which 5% lie beyond each end of its interval."""
        (values, lower, upper), tail = given, self.model.tail
        at_end = Z_90 * (1 + tail * Z_90**2)
        steps = noise * (1 + tail * noise * noise) / at_end
        # A lopsided interval would pull the mean its way, so the median leans the other.
        pull = (1 + 2 * tail) / math.sqrt(2 * math.pi) / at_end
        lean = (upper + lower - 2 * values) * (pull / (1 - 2 * pull))
        median = (values - lean).clip(lower, upper)
        drawn = median + steps * np.where(steps > 0, upper - median, median - lower)
        return np.where(upper > lower, np.clip(drawn, *self.model.bounds), values)


def _added(fields: Iterable[np.ndarray]) -> np.ndarray:
    total, *others = fields
    for other in others:
        total += other
    return total
