"""What a trial model does not see of a layer, and the cubes that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, ordinal
from eo_fill.model.data.survey import Survey


@dataclass(frozen=True)
class Cut:
    """What is taken out of one month's map: all of it, unless one of these is given."""

    like: int | None = None
    """The month whose holes it copies."""
    seed: int | None = None
    """Of holes that are made up, with the size of their patches and their share of the map."""
    radius: float = 0
    share: float = 0

    def cells(self, survey: Survey) -> np.ndarray:
        setup = survey.setup
        if self.like is not None:
            return survey.gaps(self.like)
        if self.seed is None:
            return np.ones(setup.shape, bool)
        random = np.random.default_rng(self.seed)
        noise = setup.blur(random.normal(size=setup.shape), self.radius)
        return noise < np.quantile(noise, self.share)


WHOLE = Cut()
Cuts = dict[int, Cut]


@dataclass(frozen=True)
class Holdout:
    """One output's part in a fold."""

    cuts: Cuts = field(default_factory=dict)
    tuning: tuple[int, ...] = ()
    """The months on whose withheld cells ensembles are fitted, or epochs chosen."""
    check: tuple[int, ...] = ()
    """Those that are filled as real gaps. They choose the link and give the reported error."""
    companions: dict[str, Cuts] = field(default_factory=dict)
    """What other layers lose meanwhile, to be no more present than they are in its real gaps."""


Fold = Mapping[str, Holdout]


@dataclass(frozen=True)
class CutCube:
    """A cube without these cuts or, if it is the `rest`, with nothing else."""

    whole: LayerCube
    surveys: Mapping[str, Survey]
    cuts: Mapping[str, Cuts]
    rest: bool = False

    @property
    def grid(self) -> Grid:
        return self.whole.grid

    def months(self, layer: str) -> list[Month]:
        return [month for month in self.whole.months(layer) if self.digest(layer, month)]

    def digest(self, layer: str, month: Month) -> str | None:
        cut, digest = self._cut(layer, month), self.whole.digest(layer, month)
        if digest is None or cut == (None if self.rest else WHOLE):
            return None
        return digest if cut is None else f"{digest} {cut} {self.rest}"

    def read(self, layer: str, month: Month) -> np.ndarray:
        if self.digest(layer, month) is None:
            return np.full(self.grid.shape, np.nan, np.float32)
        values, cut = self.whole.read(layer, month), self._cut(layer, month)
        if cut is None:
            return values
        return np.where(cut.cells(self.surveys[layer]) == self.rest, values, np.float32(np.nan))

    def _cut(self, layer: str, month: Month) -> Cut | None:
        return self.cuts.get(layer, {}).get(ordinal(month))
