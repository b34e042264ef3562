"""A model's description. Reading it imports no torch, so that planning a run is quick."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from eo_fill.config.settings import Settings
from eo_fill.core.errors import check_format
from eo_fill.core.months import Month
from eo_fill.model.artifacts import Artifact, reading_model
from eo_fill.model.format_1.reading import Format1Artifact, settings_from_format_1
from eo_fill.model.topology import Node

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"

Bounds = tuple[float | None, float | None]


class Roles(BaseModel):
    """Which layers predict and which are filled."""

    inputs: list[str]
    outputs: list[str]
    valid_ranges: dict[str, Bounds] = {}
    """Physical bounds, where they are known."""
    statics: list[str] = []
    """Layers with one map for all months."""
    predictors: dict[str, list[str]] = {}
    """For an output that may not read every other layer, those that it may."""

    @property
    def layers(self) -> list[str]:
        """Those that have months."""
        return [*self.inputs, *self.outputs]

    def allowed(self, output: str, layers: Iterable[str]) -> list[str]:
        named = self.predictors.get(output)
        return [name for name in layers if name != output and (named is None or name in named)]


GapKind = Literal["holes", "gaps", "ends"]
"""Parts of a month's map; whole months between observed ones; and those before or after all."""


def kind_of(month: int, observed: Sequence[int]) -> GapKind:
    """That of a month's gaps, given the months that have any observation, in order."""
    return "holes" if month in observed else kind_of_whole(month, observed)


def kind_of_whole(month: int, observed: Sequence[int]) -> GapKind:
    return "gaps" if observed and observed[0] < month < observed[-1] else "ends"


class KindError(BaseModel):
    """Validation on one kind of gap."""

    kind: GapKind
    share: float
    """Of the area and months that the layer really lacks."""
    months: int
    rmse: float
    relative_mse: float
    interval_coverage: float


class AgeError(BaseModel):
    """Root-mean-square errors on validation months this far from the nearest observation."""

    first_age: int
    last_age: int
    months: int
    rmse: dict[str, float]
    """By method: "fill", "climatology", and the other baselines."""


class Validation(BaseModel):
    """Fills of withheld observations, weighted to the gaps that the layer really has.

    Figures are area-weighted, and in physical units.
    """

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
    by_kind: list[KindError] = []


class PathWeight(BaseModel):
    """One candidate in a layer's ensemble."""

    name: str
    kind: str
    """E, EH, AH, CH, or "cheap" for a candidate that is no U-Net."""
    sources: list[str]
    weight: float
    relative_mse: float


Spacing = int | None
"""Between a random field's knots. At 0 every place is independent, and at None all are equal."""


class ErrorScale(BaseModel):
    """The part of the errors that varies on one scale of space and time."""

    rows: Spacing
    columns: Spacing
    months: Spacing
    shares: dict[GapKind, float]
    """Of the variance. For each kind they add up to 1 over the scales."""


class ErrorModel(BaseModel):
    """How a layer's errors go together. Their size is that of the published intervals."""

    scales: list[ErrorScale]
    tail: float
    """Errors are distributed as z + tail * z**3, for a normal z."""
    bounds: Bounds = None, None

    @classmethod
    def cautious(cls) -> ErrorModel:
        """For want of a measured one: all cells err together, and drift for years."""
        scale = ErrorScale(rows=None, columns=None, months=32, shares={"ends": 1})
        return cls(scales=[scale], tail=0)

    def nearest(self, kind: GapKind) -> GapKind:
        """Of the kinds that were validated."""
        order: list[GapKind] = [kind, "gaps", "ends", "holes"]
        return next(own for own in order if any(own in scale.shares for scale in self.scales))


class LayerModel(BaseModel):
    link: str
    """What is published: a link's name, "teacher" or "climatology"."""
    predictors: list[str]
    """The layers that have any weight in its fills."""
    validation: Validation
    paths: list[PathWeight]
    error_model: ErrorModel | None = None


class Sight(BaseModel):
    """How far an output's observations bear on its gaps."""

    reach: int
    """In months."""
    count: int
    """Only this many of the nearest observed months count on each side."""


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
    sights: dict[str, Sight] = {}
    notes: list[str] = []
    """About values and layers that training set aside."""

    @classmethod
    def load(cls, folder: Path) -> Manifest:
        with reading_model(path := folder / MANIFEST_NAME):
            content = json.loads(path.read_bytes())
            if check_format(content["format_version"], FORMAT_VERSION, path) == 1:
                content["settings"] = settings_from_format_1(content["settings"])
            return cls.model_validate(content)

    def reads(self, layer: str) -> list[str]:
        """The other layers whose months bear on a layer's fills, or on what is said about them."""
        if self.format_version == 1 or self.settings.second_hop:
            return self.roles.inputs
        own = self.layers[layer]
        read = {*own.predictors, *(name for path in own.paths for name in path.sources)}
        return sorted(read.intersection(self.roles.layers))

    def artifact(self, model: Path, node: Node | None = None) -> Artifact:
        """A node's, or else the one that describes the model's setup."""
        folder = model / str(node or "")
        is_old = self.format_version == 1
        return Format1Artifact(folder, model, self.settings.method) if is_old else Artifact(folder)
