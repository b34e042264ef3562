"""The [model] table."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from eo_fill.config.base import Table
from eo_fill.hypergraph.settings import PRESETS, EnsembleKind, Published, Settings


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
        return replace(preset, network=network, schedule=schedule, **given)
