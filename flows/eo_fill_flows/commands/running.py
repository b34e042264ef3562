"""The commands that run a project, once or on a schedule."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from eo_fill.core.errors import EoFillError

ProjectFile = Annotated[
    Path, typer.Argument(help="The project file, or its folder.", show_default=False)
]
DEFAULT_PROJECT = Path("project.toml")


@contextmanager
def project_flows(project_file: Path) -> Iterator[tuple[ModuleType, Path]]:
    """The flows, with a server to report to. A faulty project file fails before that starts."""
    from eo_fill.config.project import load_project
    from eo_fill_flows.server import prefect_server

    project = load_project(project_file)
    with prefect_server():
        from eo_fill_flows import flows

        yield flows, project.file


def run(
    project: ProjectFile = DEFAULT_PROJECT,
    take_over: Annotated[
        bool,
        typer.Option("--take-over", help="Continue a product that this project did not publish."),
    ] = False,
) -> None:
    """Do whatever is missing: ingest, train if there is no model, fill and publish."""
    with project_flows(project) as (flows, file):
        flows.run(file, take_over=take_over)


def ingest(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Bring new and changed months into the archive."""
    with project_flows(project) as (flows, file):
        flows.ingest(file)


def train(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Train a model on the archive, unless there is one."""
    with project_flows(project) as (flows, file):
        flows.train(file)


def publish(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Fill the months that have changed, and publish them."""
    with project_flows(project) as (flows, file):
        flows.publish(file)


def serve(
    project: ProjectFile = DEFAULT_PROJECT,
    cron: Annotated[
        str | None, typer.Option(help="A schedule in UTC, in place of schedule.cron.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The deployment's name. By default, from the folder's.")
    ] = None,
) -> None:
    """Run the project every month, on the Prefect server at PREFECT_API_URL, until stopped."""
    from eo_fill.config.project import load_project
    from eo_fill.core.files import digest_of

    loaded = load_project(project)
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.types.entrypoint import EntrypointType
    from slugify import slugify

    from eo_fill_flows import flows
    from eo_fill_flows.server import require_configured_server

    try:
        schedule = CronSchedule(cron=cron or loaded.schedule.cron, timezone="UTC")
    except ValueError as error:
        key = "--cron" if cron else f"{loaded.file}: `schedule.cron`"
        raise EoFillError(f'{key} is not a cron schedule. Write it as "0 6 10 * *".') from error
    require_configured_server("keeps no schedule")
    flows.run.serve(
        # Two projects under one name would take over each other's schedule.
        name=slugify(name or f"{loaded.folder.name} {digest_of(str(loaded.file))[:6]}"),
        schedules=[schedule],
        parameters={"project_file": str(loaded.file), "scheduled": True},
        # A run that is missed while this process is down stays visible as late, and catches up.
        pause_on_shutdown=False,
        limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
