"""Runs an eo-fill command, and notes how long each task takes and what it waits for.

python -m benchmarks.tracing TRACE COMMAND...
"""

import json
import sys
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eo_fill.compute.dask_executor import DaskExecutor
from eo_fill.compute.executor import Task
from eo_fill_flows.cli import main as eo_fill


def _timed(call: Callable[[], object], place: int) -> tuple[object, int, float]:
    began = time.perf_counter()
    return call(), place, time.perf_counter() - began


def main() -> None:
    trace, run = Path(sys.argv.pop(1)), DaskExecutor.run
    trace.write_text("")

    def traced(executor: DaskExecutor, tasks: Iterable[Task]) -> Generator[Any]:
        timed, places, records = list[Task](), dict[Task, int](), list[dict[str, Any]]()
        for task in tasks:
            after, places[task] = [places[other] for other in task.after], len(timed)
            call = partial(_timed, task.call, len(timed))
            timed.append(replace(task, call=call, after=[timed[place] for place in after]))
            records.append({"name": task.work.__name__, "after": after})
        began, on_driver = time.perf_counter(), 0.0
        with closing(run(executor, timed)) as results:
            for result, place, seconds in results:
                records[place]["seconds"], paused = seconds, time.perf_counter()
                yield result
                on_driver += time.perf_counter() - paused
        stage = {"seconds": time.perf_counter() - began, "on_driver": on_driver, "tasks": records}
        with trace.open("a") as file:
            print(json.dumps(stage), file=file)

    DaskExecutor.run = traced  # type: ignore[method-assign, assignment]
    eo_fill()


if __name__ == "__main__":
    main()
