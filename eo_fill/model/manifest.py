"""A model's description. Reading it imports no torch, so that planning a run is quick."""

import json
from pathlib import Path

from pydantic import BaseModel

from eo_fill.config.presets import Settings
from eo_fill.core.errors import check_format
from eo_fill.core.months import Month
from eo_fill.model.artifacts import Artifact, reading_model
from eo_fill.model.old_models import Format1Artifact, settings_from_format_1
from eo_fill.model.topology import Node

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"


class Roles(BaseModel):
    """Which layers predict and which are filled."""

    inputs: list[str]
    outputs: list[str]
    valid_ranges: dict[str, tuple[float | None, float | None]] = {}
    """Physical bounds, where they are known."""

    @property
    def layers(self) -> list[str]:
        return [*self.inputs, *self.outputs]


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
    settings: Settings
    iterations_run: int | None = None
    roles: Roles
    last_month: Month
    """The last month of any layer when the model was trained."""
    data: dict[str, dict[Month, str]]
    """The digest of every layer-month that the model learned from."""
    layers: dict[str, LayerModel]

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        with reading_model(path := folder / MANIFEST_NAME):
            content = json.loads(path.read_bytes())
            if check_format(content["format_version"], FORMAT_VERSION, path) == 1:
                content["settings"] = settings_from_format_1(content["settings"])
            return cls.model_validate(content)

    def artifact(self, model: Path, node: Node | None = None) -> Artifact:
        """A node's, or else the one that describes the model's setup."""
        folder = model / str(node or "")
        is_old = self.format_version == 1
        return Format1Artifact(folder, model, self.settings.method) if is_old else Artifact(folder)
