"""Monthly maps on one grid: all that training and filling know of the archive."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from eo_fill.core.grid import Grid
from eo_fill.core.months import Month


@runtime_checkable
class LayerCube(Protocol):
    """Must pickle cheaply, since it is sent to workers."""

    @property
    def grid(self) -> Grid: ...

    def months(self, layer: str) -> list[Month]:
        """The months in which `layer` has at least one observed cell, in order."""

    def read(self, layer: str, month: Month) -> np.ndarray:
        """A float32 (lat, lon) map in physical units; NaN where, or when, nothing was observed."""

    def digest(self, layer: str, month: Month) -> str | None:
        """Changes when the map's values do, without reading them. None for an unobserved month."""


@dataclass(frozen=True)
class MaskedCube:
    """A cube with some layers' months taken out, to train without them."""

    whole: LayerCube
    withheld: Mapping[str, Collection[Month]]

    @property
    def grid(self) -> Grid:
        return self.whole.grid

    def months(self, layer: str) -> list[Month]:
        return [month for month in self.whole.months(layer) if not self._hides(layer, month)]

    def read(self, layer: str, month: Month) -> np.ndarray:
        if self._hides(layer, month):
            return np.full(self.grid.shape, np.nan, np.float32)
        return self.whole.read(layer, month)

    def digest(self, layer: str, month: Month) -> str | None:
        return None if self._hides(layer, month) else self.whole.digest(layer, month)

    def _hides(self, layer: str, month: Month) -> bool:
        return month in self.withheld.get(layer, ())
