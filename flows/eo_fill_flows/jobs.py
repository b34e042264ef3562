"""What every flow does around its work: naming the run, logging it, and leaving its results."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.context import FlowRunContext
from slugify import slugify

from eo_fill.config.project import load_project, project_file_at
from eo_fill.core.display import ProgressLines, show_progress
from eo_fill.core.errors import EoFillError
from eo_fill.operations.job import Job
from eo_fill.operations.summary import LayerOutcome
from eo_fill_flows.phases import run_as_task

SUMMARY_KEY, SKILL_KEY = "eo-fill-summary", "eo-fill-skill"


@contextmanager
def flow_job(project_file: Path, action: str, detail: str = "") -> Iterator[Job]:
    """A job whose phases are tasks, and whose progress and summary reach the terminal and Prefect.

    A failure that the job carried on past, such as a download, fails the flow at the end.
    """
    _name_run(project_file_at(project_file).parent.name, action, detail)
    job, failures = Job(load_project(project_file)), []
    job.tell, job.run_phase = _tell, run_as_task
    log_progress = ProgressLines(lambda line: get_run_logger().info(line))
    try:
        with show_progress() as show, job:

            def report(label: str, done: float, total: float) -> None:
                show(label, done, total)
                log_progress(label, done, total)

            job.progress = report
            yield job
    except EoFillError as error:
        failures.append(str(error))
    except Exception as error:
        _leave_summary(job, [f"Stopped by {type(error).__name__}: {error}"])
        raise
    failures = [*filter(None, [job.summary.failure]), *failures]
    _leave_summary(job, failures)
    if failures:
        raise EoFillError("\n".join(failures))


def _name_run(project: str, action: str, detail: str) -> None:
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    run = context.flow_run
    run.name = " ".join(filter(None, [f"{project}:", action, detail, f"{datetime.now(UTC):%F}"]))
    run.tags = sorted({*run.tags, "eo-fill", f"project:{slugify(project)}", slugify(action)})
    with get_client(sync_client=True) as client:
        client.update_flow_run(run.id, name=run.name, tags=run.tags)


def _tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
    get_run_logger().info(line)


def _leave_summary(job: Job, failures: list[str]) -> None:
    lines, log = job.summary.lines(), get_run_logger()
    for line in lines:
        print(line, flush=True)
        (log.warning if line.startswith("Warning:") else log.info)(line)
    text = "\n".join([str(job.project.file), *lines, *failures])
    # File names and servers' replies are in it, and must stay text.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    outcome = "failed" if failures else "succeeded"
    create_markdown_artifact(
        f"# The run {outcome}\n\n{fence}\n{text}\n{fence}\n",
        key=SUMMARY_KEY,
        description=f"What eo-fill did. The run {outcome}.",
    )
    if layers := job.summary.layers:
        create_table_artifact(
            [_skill_row(name, layer) for name, layer in layers.items()],
            key=SKILL_KEY,
            description="How much of each layer is filled, and its skill on withheld months.",
        )


def _skill_row(name: str, layer: LayerOutcome) -> dict[str, object]:
    validation = layer.model.validation
    return {
        "layer": name,
        "cells filled, %": round(100 * layer.filled_share, 1),
        "MSE over climatology's": round(validation.relative_mse, 3),
        "RMSE": float(f"{validation.rmse:.3g}"),
        "in the 90% interval, %": round(100 * validation.interval_coverage, 1),
        "predictor": layer.model.link,
    }
