"""The commands that make, restore and delete versions of the product."""

from typing import Annotated

import typer

from eo_fill.core.months import parse_period
from eo_fill_flows.commands.running import DEFAULT_PROJECT, ProjectFile, project_flows


def reprocess(
    version: Annotated[str, typer.Option(help="The new version's name.", show_default=False)],
    project: ProjectFile = DEFAULT_PROJECT,
    layer: Annotated[
        list[str] | None, typer.Option(help="Refill only this layer. May be repeated.")
    ] = None,
    months: Annotated[
        str, typer.Option(help="Refill only FIRST..LAST, as YYYY-MM. An end may be left out.")
    ] = "..",
    keep_model: Annotated[
        bool, typer.Option("--keep-model", help="Refill with the current model.")
    ] = False,
    hold: Annotated[
        bool, typer.Option("--hold", help="Build and compare, but do not switch yet.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Begin an unfinished campaign again.")
    ] = False,
) -> None:
    """Retrain, refill and publish as a new version beside the old. Repeat it to resume."""
    from eo_fill.operations.versions import Scope
    from eo_fill.product.spec.records import check_version

    check_version(version)
    first, last = parse_period(months)
    scope = Scope(layers=tuple(sorted(set(layer))) if layer else None, first=first, last=last)
    with project_flows(project) as (flows, file):
        flows.reprocess(file, version, scope, keep_model, hold, restart)


def rollback(
    project: ProjectFile = DEFAULT_PROJECT,
    to: Annotated[
        str | None, typer.Option(help="A version or a release's id. By default, the last release.")
    ] = None,
) -> None:
    """Make an earlier release current, with its model, settings and maps. Deletes nothing."""
    with project_flows(project) as (flows, file):
        flows.rollback(file, to)


def prune(
    project: ProjectFile = DEFAULT_PROJECT,
    keep: Annotated[int, typer.Option(min=1, help="How many releases to keep.")] = 3,
    drop_version: Annotated[
        list[str] | None,
        typer.Option(help="Also delete this old version or unfinished campaign. May be repeated."),
    ] = None,
) -> None:
    """Delete old releases, and the models and superseded maps that only they used."""
    with project_flows(project) as (flows, file):
        flows.prune(file, keep, drop_version or [])
