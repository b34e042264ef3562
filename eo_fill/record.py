"""Monthly maps on one grid: all that training and filling know of the archive."""

from typing import Protocol

import numpy as np

from eo_fill.months import Month


class Record(Protocol):
    """Must pickle cheaply, since it is sent to workers."""

    @property
    def lat(self) -> np.ndarray:
        """Cell centres in degrees, one for each row of a map."""

    @property
    def lon(self) -> np.ndarray:
        """Cell centres in degrees, eastwards, one for each column of a map."""

    def months(self, layer: str) -> list[Month]:
        """The months in which `layer` has at least one observed cell, in order."""

    def read(self, layer: str, month: Month) -> np.ndarray:
        """A float32 (lat, lon) map in physical units; NaN where, or when, nothing was observed."""

    def digest(self, layer: str, month: Month) -> str | None:
        """Changes when the map's values do, without reading them. None for an unobserved month."""
