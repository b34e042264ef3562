"""What every table of the project file shares."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from eo_fill.config.presets import PRESETS
from eo_fill.config.settings import EnsembleKind, Published, Settings


class Table(BaseModel):
    """An unknown key is an error, so that a typo never falls back to a default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelConfig(Table):
    """A preset, and the settings that depart from it."""

    preset: Literal["standard", "paper"] = "standard"
    publish: Published | None = None
    ensemble: EnsembleKind | None = None
    iterations: int | None = Field(None, ge=1, le=10)
    seed: int = Field(0, ge=0)
    width: int | None = Field(None, ge=1, le=256)
    epochs: int | None = Field(None, ge=1, le=10_000)
    steps: int | None = Field(None, ge=1, le=10_000_000)
    """Training steps for each link; takes the place of `epochs`."""

    def settings(self) -> Settings:
        preset = PRESETS[self.preset]
        schedule = preset.schedule
        if self.epochs or self.steps:
            schedule = replace(schedule, edge_effort=1, student_effort=1)
        if self.epochs:
            schedule = replace(schedule, epochs=self.epochs, step_limits=None)
        if self.steps:
            schedule = replace(schedule, step_limits=(self.steps, self.steps))
        network = replace(preset.network, width=self.width or preset.network.width)
        given = self.model_dump(
            include={"publish", "ensemble", "iterations", "seed"}, exclude_none=True
        )
        if self.publish == "edge" and preset.shortlist == 0:
            given |= {"edges": None, "shortlist": 1}
        return replace(preset, network=network, schedule=schedule, **given)


class ComputeConfig(Table):
    scheduler: str | None = None
    """A Dask scheduler's address. Without one, a cluster is started on this machine."""
    gpus: NonNegativeInt | None = None
    """How many GPUs the run needs. By default it uses those that there are."""
    workers: PositiveInt | None = None
    """The most workers that a local cluster may have."""

    @model_validator(mode="after")
    def _workers_are_local(self) -> Self:
        if self.scheduler and self.workers:
            raise ValueError("`workers` sizes a local cluster, so it cannot go with `scheduler`")
        return self


class ScheduleConfig(Table):
    cron: str = "0 6 10 * *"
    """In UTC. By the tenth, most providers have released the previous month."""
    max_silent_days: PositiveInt = 88
    """A scheduled run fails after this long without new data. Three months are 89 days or more."""


class RetrainConfig(Table):
    enabled: bool = True
    review_months: PositiveInt = 6
    """The model is reviewed whenever its outputs have been observed in this many further months."""
    max_age_months: PositiveInt = 36
    """From the last month that the model saw to the last month in the archive."""
    max_drift: PositiveFloat = 1.5
    """An input's RMS anomaly over that of the training period."""
    max_error_growth: PositiveFloat = 1.5
    """The RMS error on new observations over that in validation."""


class Provider(Table):
    """Someone to credit, as STAC describes them."""

    name: str = Field(min_length=1)
    roles: tuple[Literal["producer", "licensor", "processor", "host"], ...] = ("producer",)
    url: str | None = Field(default=None, pattern=r"^https?://[^\s@]+$")


class ProductConfig(Table):
    location: str = Field(default="product", min_length=1)
    """A folder, relative to the project file, or an s3:// URL."""
    title: str = Field(default="Gap-filled monthly layers", min_length=1)
    license: str = Field(default="other", pattern=r"^[\w\-.+]+$")
    """An SPDX identifier. "other" grants nothing: the sources' own terms apply."""
    providers: tuple[Provider, ...] = ()
    citation: str | None = None
    doi: str | None = Field(default=None, pattern=r"^10\.[0-9a-zA-Z]{4,}/\S+$")

    @field_validator("location")
    @classmethod
    def _writable(cls, location: str) -> str:
        if "://" in location and not location.startswith("s3://"):
            raise ValueError("must be a folder or an s3:// URL")
        if "://" in location and "@" in urlsplit(location).netloc:
            raise ValueError("must hold no credentials; set the AWS_* environment variables")
        return location

    def resolve(self, base: Path) -> str:
        """Where the product is, for a project file in the folder `base`."""
        if "://" in self.location:
            return self.location
        return str(base / Path(self.location).expanduser())
