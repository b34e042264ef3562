"""The command that runs the main job on the packaged sample."""

from pathlib import Path
from typing import Annotated

import typer

from eo_fill_flows.commands.running import project_flows


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to put the project.")] = Path(
        "eo-fill-demo"
    ),
) -> None:
    """Withhold two years of three real satellite layers, fill them, and show the error."""
    from eo_fill.demo import judge, write_project

    with project_flows(write_project(folder)) as (flows, file):
        summary = flows.run(file)
    print()
    print("\n".join(judge(summary.catalog, file.parent / "demo.png")))
