"""What every flow does around its tasks."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from eo_fill.config.project import load_project
from eo_fill.errors import EoFillError
from eo_fill.pipeline.job import Job
from eo_fill_flows.display import show_progress

ARTIFACT_KEY = "eo-fill-summary"

# A stage knows from the project's files what is left to do, so Prefect has nothing to cache.
stage = task(cache_policy=NO_CACHE, persist_result=False)


@contextmanager
def flow_job(project_file: Path) -> Iterator[Job]:
    """A job that shows progress and leaves its summary on the terminal and as an artifact.

    A failure that the job carried on past, such as a download, fails the flow at the end.
    """
    project = load_project(project_file)
    job, failures = Job(project), []
    job.tell = lambda line: print(line, file=sys.stderr, flush=True)
    try:
        with show_progress() as job.progress, job:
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


def _leave_summary(job: Job, failures: list[str]) -> None:
    lines = job.summary.lines()
    for line in lines:
        print(line, flush=True)
    text = "\n".join([str(job.project.file), *lines, *failures])
    # File names and servers' replies are in it, and must stay text.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    outcome = "failed" if failures else "succeeded"
    create_markdown_artifact(
        f"# The run {outcome}\n\n{fence}\n{text}\n{fence}\n",
        key=ARTIFACT_KEY,
        description=f"What eo-fill did. The run {outcome}.",
    )
