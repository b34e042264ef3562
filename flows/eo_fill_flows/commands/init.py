"""The init command."""

from pathlib import Path
from typing import Annotated

import typer

from eo_fill_flows.commands.running import DEFAULT_PROJECT


def init(
    folder: Annotated[
        Path | None, typer.Argument(help="The folder that holds the data.", show_default=False)
    ] = None,
    neo: Annotated[
        bool, typer.Option("--neo", help="The paper's 12 inputs and 7 outputs, from NEO files.")
    ] = False,
    gibs: Annotated[
        bool, typer.Option("--gibs", help="Carbon monoxide from NASA GIBS. Needs no files.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The project file to write.")
    ] = DEFAULT_PROJECT,
) -> None:
    """Recognise the layers in a folder, and write a commented project file for them."""
    from eo_fill.ingest.init import init_project

    if gibs and (neo or folder):
        raise typer.BadParameter("--gibs takes no folder and no --neo. Name the file with -o.")
    print(*init_project(output, folder, "gibs" if gibs else "neo" if neo else "folder"), sep="\n")
