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
    earthdata: Annotated[
        bool,
        typer.Option(
            "--earthdata",
            help="Those 19 layers from NASA Earthdata, after any NEO files in FOLDER.",
        ),
    ] = False,
    since: Annotated[
        str | None, typer.Option(help="With --earthdata: the first year or month to take.")
    ] = None,
    bbox: Annotated[
        str | None, typer.Option(help="With --earthdata: the region, as west,south,east,north.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The project file to write.")
    ] = DEFAULT_PROJECT,
) -> None:
    """Recognise the layers in a folder, and write a commented project file for them."""
    from eo_fill.config.layers import GridConfig
    from eo_fill.core.months import parse_period
    from eo_fill.ingest.earthdata_project import Extent
    from eo_fill.ingest.init import init_project

    if gibs and (neo or earthdata or folder):
        raise typer.BadParameter("--gibs takes no folder and no --neo. Name the file with -o.")
    if (since or bbox) and not earthdata:
        raise typer.BadParameter("--since and --bbox go with --earthdata.")
    try:
        extent = Extent(
            parse_period(since)[0] if since else None,
            GridConfig.model_validate({"bounds": bbox and bbox.split(",")}).bounds,
        )
    except ValueError:
        raise typer.BadParameter("Write --bbox in degrees, as in -80,-20,-44,10.") from None
    kind = "earthdata" if earthdata else "gibs" if gibs else "neo" if neo else "folder"
    print(*init_project(output, folder, kind, extent), sep="\n")  # type: ignore[arg-type]
