"""A run's phases as Prefect tasks."""

from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import State

from eo_fill.core.errors import TransientError

RETRY_SECONDS = [10.0, 30.0]


def _is_transient(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def run_as_task[Result](name: str, work: Callable[[], Result], *tags: str) -> Result:
    # A phase knows from the project's files what is left to do, so Prefect has nothing to cache.
    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )
    def phase() -> None:
        # Tagged once it runs, since Prefect would first ask the server about limits on each tag,
        # and SQLite makes that wait for seconds.
        if context := TaskRunContext.get():
            context.task_run.tags = list(tags)
        # Kept from Prefect, which would search every item of a large result for futures.
        outcome.append(work())

    outcome: list[Result] = []
    phase()
    return outcome[0]
