"""Folds that withhold what a layer really lacks: its own ends, gaps and holes, moved in time.

A kind that it does not have yet is withheld too, in a small amount, since the model may meet it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, groupby, islice, zip_longest

import numpy as np

from eo_fill.config.settings import FoldSettings
from eo_fill.model.data.survey import Survey
from eo_fill.training.holdout import WHOLE, Cut, Cuts, Holdout

Sources = dict[int, int | None]
"""For each month that is cut, the real gap's month that it stands for."""


def runs_of(months: Sequence[int]) -> list[list[int]]:
    groups = groupby(enumerate(months), key=lambda pair: pair[1] - pair[0])
    return [[month for _, month in group] for _, group in groups]


def evenly(months: Sequence[int], count: int) -> list[int]:
    """`count` of them, from the first to the last, with repeats if there are too few."""
    return [months[round(at)] for at in np.linspace(0, len(months) - 1, count)] if months else []


class FoldPlanner:
    def __init__(
        self,
        survey: Survey,
        others: Mapping[str, Survey],
        main: Sequence[str],
        settings: FoldSettings,
        seed: int,
    ) -> None:
        """`main` are those of the `others` that most of the layer's gaps have."""
        self.survey, self.settings, self.random = survey, settings, np.random.default_rng(seed)
        self.observed, self.shares = survey.described.months, survey.gap_shares
        self.others = {name: other.gap_shares for name, other in others.items()}
        lacking = {m: np.mean([self.others[n][m] == 1 for n in main] or 0) for m in self.observed}
        # Copies go where the layers are most whole, and to other months in each fold.
        self.cost = {month: self.shares[month] + 2 * lacking[month] for month in self.observed}
        self.with_main = [
            month
            for month in self.observed
            if all(any(self.others[n].get(month + lag, 1) < 1 for lag in (-1, 0, 1)) for n in main)
        ]
        missing = [month for month, share in self.shares.items() if share == 1]
        first, last = self.observed[0], self.observed[-1]
        self.ends = runs_of([month for month in missing if not first < month < last])
        self.gaps = runs_of([month for month in missing if first < month < last])
        self.holes = [month for month in self.observed if self.shares[month]]

    def folds(self) -> list[Holdout]:
        setup = self.survey.setup
        count = self.settings.count(setup.size * len(self.observed), setup.method)
        return [self._fold(number, is_last=number == count - 1) for number in range(count)]

    def _budget(self, limits: tuple[float, int], is_real: object) -> int:
        share, most = limits
        months = min(share * len(self.observed), most) * (1 if is_real else self.settings.spare)
        return max(int(months), 1)

    def _fold(self, number: int, is_last: bool) -> Holdout:
        ends = self._end(number, is_last)
        gaps = self._place(self._gap_pieces(), self._budget(self.settings.gaps, self.gaps), ends, 1)
        cuts: Cuts = dict.fromkeys([*ends, *gaps], WHOLE)
        holes = self._holes(cuts)
        sources = ends | gaps | {month: cut.like for month, cut in holes.items()}
        for month in sources:
            self.cost[month] += 0.5
        most = max(
            self.settings.scored_cells // self.survey.setup.size, self.settings.fewest_scored
        )
        scored = {
            m for kind in (ends, gaps, holes) for m in evenly(sorted(kind), min(most, len(kind)))
        }
        months = tuple(sorted(scored))
        return Holdout(cuts | holes, months, months, self._companions(sources))

    def _end(self, number: int, is_last: bool) -> Sources:
        """At the end that the real gap is at, then at the other, then in the middle."""
        real = max(self.ends, key=len, default=[])
        spare = self._budget(self.settings.end, False)
        length = min(len(real), self._budget(self.settings.end, True))
        is_tail = not real or real[0] > self.observed[0]
        if is_last and length < spare:
            length, number = spare, 0
        months = self.with_main if len(self.with_main) >= 3 * length else self.observed
        room = len(months) - length
        start = (room * is_tail, room * (not is_tail), room // 2)[number]
        return dict(zip_longest(months[start : start + length], evenly(real, length)))

    def _gap_pieces(self) -> Iterator[Sequence[int | None]]:
        if not self.gaps:
            return cycle([[None], [None] * 2, [None], [None] * 4])
        longest = self._budget(self.settings.end, True)
        order = self.random.permutation(len(self.gaps))
        return cycle(evenly(self.gaps[at], min(len(self.gaps[at]), longest)) for at in order)

    def _holes(self, taken: Cuts) -> Cuts:
        settings, size = self.settings, self.settings.hole_run
        runs = [
            run[at : at + size] for run in runs_of(self.holes) for at in range(0, len(run), size)
        ]
        amounts = np.array([sum(self.shares[month] for month in run) for run in runs])
        cuts: Cuts = {}
        if runs:
            budget = self._budget(settings.holes, True)
            drawn = self.random.choice(len(runs), budget, p=amounts / amounts.sum())
            placed = self._place((runs[at] for at in drawn), budget, taken, 0)
            cuts = {month: Cut(like=source) for month, source in placed.items()}
        if not runs or amounts.sum() < settings.few_holes * len(self.holes):
            budget = self._budget(settings.holes, False)
            for month in self._place(cycle([[None]]), budget, taken | cuts, 0):
                seed, radius = (
                    self.random.integers(1 << 30),
                    self.random.choice(settings.hole_radii),
                )
                cuts[month] = Cut(None, int(seed), float(radius), settings.hole_share)
        return {month: cut for month, cut in cuts.items() if self._splits(month, cut)}

    def _splits(self, month: int, cut: Cut) -> bool:
        seen = self.survey.trusted(month)
        return bool(0 < (seen & cut.cells(self.survey)).sum() <= 0.9 * seen.sum())

    def _place(
        self,
        pieces: Iterator[Sequence[int | None]],
        budget: int,
        taken: Mapping[int, object],
        margin: int,
    ) -> Sources:
        """Each piece at the best free place, with `margin` observed months on either side."""
        placed: Sources = {}
        free = set(self.observed).difference(taken)
        for piece in islice(pieces, budget):
            if placed and len(placed) + len(piece) > budget:
                continue
            costs = {}
            for start in sorted(free):
                span = range(start, start + len(piece))
                if start != piece[0] and free.issuperset(span):
                    beside = [start - margin, span[-1] + margin]
                    # Clouds have seasons, so holes stay in theirs if they can.
                    off_season = (
                        not margin and piece[0] is not None and (start - piece[0]) % 12 != 0
                    )
                    cost = np.mean([self.cost[month] for month in span]) + 0.3 * off_season
                    costs[start] = (
                        cost + 3 * (not free.issuperset(beside)) + self.random.random() / 5
                    )
            if costs:
                start = min(costs, key=costs.__getitem__)
                placed |= {start + step: source for step, source in enumerate(piece)}
                free -= placed.keys()
        return placed

    def _companions(self, sources: Sources) -> dict[str, Cuts]:
        """A layer that has holes of its own in a month is not given more."""
        companions = {
            name: {
                month: WHOLE if shares[source] == 1 else Cut(like=source)
                for month, source in sources.items()
                if source is not None and shares[month] < 1
                if shares[source] == 1 or shares[source] > 2 * shares[month]
            }
            for name, shares in self.others.items()
        }
        return {name: cuts for name, cuts in companions.items() if cuts}
