"""The command that scores a project on withheld months."""

from typing import Annotated

import typer

from eo_fill_flows.commands.running import DEFAULT_PROJECT, ProjectFile, project_flows


def evaluate(
    project: ProjectFile = DEFAULT_PROJECT,
    split: Annotated[
        str | None,
        typer.Option(
            help="Labelled, test and unlabelled month counts (119,30,62), or the test months "
            "(2014-09..2017-02). By default 60%, 20% and 20%."
        ),
    ] = None,
    only: Annotated[
        str | None, typer.Option(help="Some of: ensembles, iterations, mte, published, gaps.")
    ] = None,
    ensembles: Annotated[
        str | None, typer.Option(help="The ensembles to compare. By default all nine.")
    ] = None,
    teachers: Annotated[
        str | None,
        typer.Option(help="The ensembles to iterate with. By default S-Mean,S-LR_FW,S-NN_DW."),
    ] = None,
    iterations: Annotated[int | None, typer.Option(help="In place of the preset's.")] = None,
    mte: Annotated[
        str | None, typer.Option(help="Parameters of the one network for all layers: 1M,70M.")
    ] = None,
) -> None:
    """Withhold observed months, and score networks, ensembles and baselines on them."""
    from eo_fill.evaluation.options import parse_options

    options = parse_options(
        split=split,
        only=only,
        ensembles=ensembles,
        teachers=teachers,
        iterations=iterations,
        mte=mte,
    )
    with project_flows(project) as (_, file):
        from eo_fill_flows import evaluation

        evaluation.evaluate(file, options)
