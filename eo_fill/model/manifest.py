"""A model's description. Reading it imports no torch, so that planning a run is quick."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from eo_fill.core.errors import EoFillError, damaged_model
from eo_fill.core.months import Month

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"


class Roles(BaseModel):
    """Which layers predict and which are filled."""

    inputs: list[str]
    outputs: list[str]
    valid_ranges: dict[str, tuple[float | None, float | None]] = {}
    """Physical bounds, where they are known."""


class AgeError(BaseModel):
    """Root-mean-square errors on validation months this far from the nearest observation."""

    first_age: int
    last_age: int
    months: int
    rmse: dict[str, float]
    """By method: "fill", "climatology", and the other baselines."""


class Validation(BaseModel):
    """The published link on months that it did not train on. Area-weighted, in physical units."""

    months: list[Month]
    rmse: float
    bias: float
    climatology_rmse: float
    relative_mse: float
    """Mean squared error over the monthly climatology's; below 1 is better than climatology."""
    interval_coverage: float
    """The share of withheld values inside the 90% interval."""
    longest_gap: int
    """The greatest distance from an observation, in months, that was validated."""
    trend_error: float | None
    """The slope of the area-mean error, in units a year."""
    spread_ratio: float
    """The standard deviation of filled anomalies over that of the observed ones."""
    by_age: list[AgeError]


class PathWeight(BaseModel):
    """One candidate in a layer's ensemble."""

    name: str
    kind: str
    """E, EH, AH, CH, or "cheap" for a candidate that is no U-Net."""
    sources: list[str]
    weight: float
    relative_mse: float


class LayerModel(BaseModel):
    link: str
    """What is published: a link's name, "teacher" or "climatology"."""
    predictors: list[str]
    validation: Validation
    paths: list[PathWeight]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    """A digest of the settings and the data; also the name of the model's folder."""
    settings: dict[str, Any]
    roles: Roles
    shape: tuple[int, int]
    last_month: Month
    """The last month of any layer when the model was trained."""
    data: dict[str, dict[Month, str]]
    """The digest of every layer-month that the model learned from."""
    layers: dict[str, LayerModel]

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise EoFillError(f"{path} was written by a newer eo-fill. Upgrade to use it.")
            return cls.model_validate(content)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged_model(path) from error


def validation_folder(model: Path, layer: str) -> Path:
    return model / f"validation.{layer}"


def load_skill_map(folder: Path, layer: str) -> np.ndarray:
    """Validation mean squared error over climatology's, per cell; NaN where not validated."""
    return np.load(validation_folder(folder, layer) / "skill.npy")


def load_validation_errors(folder: Path, layer: str) -> np.ndarray:
    """(month, lat, lon) errors over the interval's half-width, thinned to at most 180 columns."""
    return np.load(validation_folder(folder, layer) / "errors.npy")
