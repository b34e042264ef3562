"""How long a traced run would take on another number of workers."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from eo_fill.operations.items import runs_of_months

FILLING = "_fill_batch"
WARM_UP_MONTHS = 4
"""A filling task also derives the months before its own, taken to cost as much as this many."""


@dataclass(frozen=True)
class Timed:
    name: str
    seconds: float
    after: Sequence[int] = ()


@dataclass(frozen=True)
class Stage:
    """Tasks that were submitted together. The next stage waits for all of them."""

    seconds: float
    on_driver: float
    tasks: list[Timed]


def read_trace(path: Path) -> list[Stage]:
    return list(map(TypeAdapter(Stage).validate_json, path.read_text().splitlines()))


def makespan(tasks: Sequence[Timed], workers: int) -> float:
    """Whenever a worker is free it takes the first task that is ready."""
    waiting, done, running, now = dict(enumerate(tasks)), set[int](), list[tuple[float, int]](), 0.0
    while waiting or running:
        ready = [place for place, task in waiting.items() if done.issuperset(task.after)]
        for place in ready[: workers - len(running)]:
            heapq.heappush(running, (now + waiting.pop(place).seconds, place))
        now, place = heapq.heappop(running)
        done.add(place)
    return now


def _cut_for(workers: int, tasks: list[Timed], months: int) -> list[Timed]:
    """Filling is cut by the number of workers, and other work is not."""
    if tasks[0].name != FILLING:
        return tasks
    a_month = sum(task.seconds for task in tasks) / (months + WARM_UP_MONTHS * len(tasks))
    runs = len(runs_of_months([1] * months, workers))
    return [Timed(FILLING, a_month * (months / runs + WARM_UP_MONTHS))] * runs


def simulate(stages: list[Stage], total: float, months: int, workers: int) -> float:
    """`total` is the traced run's time. What it spent outside the stages stays as it was."""
    serial = total - sum(stage.seconds for stage in stages)
    return serial + sum(
        max(makespan(_cut_for(workers, stage.tasks, months), workers), stage.on_driver)
        for stage in stages
    )
