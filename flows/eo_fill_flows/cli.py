"""The eo-fill command."""

import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from eo_fill.core.errors import EoFillError
from eo_fill_flows.commands import (
    alert,
    check,
    demo,
    downstream,
    evaluate,
    init,
    running,
    status,
    versions,
)

INTERRUPTED = 130

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Begin": [demo.demo, init.init, check.check],
    "Fill": [running.run, running.ingest, running.train, running.publish, evaluate.evaluate],
    "Operate": [
        status.status,
        running.serve,
        alert.alert,
        versions.reprocess,
        versions.rollback,
        versions.prune,
    ],
    "Use the product": [downstream.verify, downstream.export, downstream.plot],
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"eo-fill {version('eo-fill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fill the gaps in monthly Earth-observation layers, and publish them as a STAC catalog."""


def main() -> None:
    if not sys.warnoptions:  # libraries' warnings are for developers, who set PYTHONWARNINGS
        warnings.simplefilter("ignore")
    try:
        app()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # typer's answer to Ctrl-C
            print("Interrupted. The same command carries on from here.", file=sys.stderr)
        raise
    except EoFillError as error:
        _fail(str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            _fail(f"{error.filename}: {error.strerror}. Put that right and run the command again.")
        with tempfile.NamedTemporaryFile(
            "w", prefix="eo-fill-", suffix=".log", delete=False
        ) as log:
            traceback.print_exc(file=log)
        _fail(
            f"Unexpected {type(error).__name__}: {error}\n"
            f"Run the command again. If this recurs, report it with the traceback in {log.name}."
        )


def _fail(message: str) -> NoReturn:
    sys.exit(f"Error: {message}")
