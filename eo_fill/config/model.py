"""The [model] table."""

from typing import Literal

from eo_fill.config.base import Table


class ModelConfig(Table):
    preset: Literal["standard", "paper"] = "standard"
    publish: Literal["link", "edge", "teacher"] | None = None
    seed: int = 0
    steps: int | None = None
