"""The tables that say where and when a project runs: [compute], [schedule] and [retrain]."""

from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from eo_fill.config.base import Table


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
