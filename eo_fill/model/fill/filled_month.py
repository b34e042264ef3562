"""What a model says about one filled month. Needs NumPy alone."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

NOTHING_FILLED = "none"


class Flag(IntEnum):
    """Where a cell's value came from."""

    OBSERVED = 0
    LINK = 1
    RESIDUAL_CORRECTED = 2  # the link's fill, corrected by observations nearby in space or time
    CLIMATOLOGY = 3  # validation showed no skill here, or no predictor was present
    EXTRAPOLATED = 4  # the link's fill, further from an observation than any validated gap
    EXTRAPOLATED_CLIMATOLOGY = 5
    UNOBSERVED_SEASON = 254  # never observed at this time of year, so left empty
    OUTSIDE_DOMAIN = 255  # never observed, so left empty


class Consistency(BaseModel):
    """How far one month's fill can be trusted. None where a figure does not apply."""

    temporal_variance: float | None
    """The link's variance over the three months around this one, area mean, in units squared."""
    observed_temporal_variance: float | None
    """The same for the observations, averaged over this calendar month in the training period."""
    path_spread: float | None
    """Root-mean-square spread among the hypergraph's paths, in the layer's units."""
    link_teacher_rmsd: float | None
    """Root-mean-square difference between the published link and the teacher, in those units."""
    months_since_observation: int | None
    """0 in a month with any observed cell; None before the record starts."""
    inputs_present: list[str]
    inputs_missing: list[str]
    input_drift: dict[str, float]
    """Per input present: its RMS anomaly this month over that of the training period."""
    inputs_distrusted: dict[str, float] = {}
    """Per input that has values which cannot be right: the share of them that was set aside."""


class Fields(NamedTuple):
    """(lat, lon) maps. At observed cells, `values`, `lower` and `upper` are the observation."""

    values: np.ndarray
    flag: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Provenance:
    """What made one month's fill."""

    link: str
    """A predictor's name, "climatology", or "none" for a month with nothing to fill."""
    predictors: list[str]


@dataclass(frozen=True)
class FilledMonth:
    values: np.ndarray
    flag: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    provenance: Provenance
    consistency: Consistency
