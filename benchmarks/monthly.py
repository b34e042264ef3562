"""Living with a published product: a new month, a run with nothing new, reading and start-up."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pystac
import xarray as xr

from benchmarks.alternatives import released_command
from benchmarks.measuring import (
    EO_FILL,
    Run,
    command_seconds,
    compared,
    row,
    run,
    seconds,
    speed_up,
)
from benchmarks.whole_job import FULL, Size
from eo_fill import open_layer
from eo_fill.core.months import shift

NEW_MONTHS = 3
# How long the networks trained makes no difference to a new month.
SHORT = Size(1080, "2015-01", "2017-06", keys="model.steps = 4")
LAYER = "aod"
EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"


def _new_month(scratch: Path, size: Size, *command: object) -> Run:
    """The median of some monthly runs on a project that has been published."""
    last = max(path.stem[-13:-6] for path in size.project(scratch).parent.glob("neo/*/*"))
    months = [shift(last, later) for later in range(1, NEW_MONTHS + 1)]
    runs = [run(*command, "run", size.write(scratch, month, month)) for month in months]
    return sorted(runs, key=lambda one: one.seconds)[NEW_MONTHS // 2]


def against_release(scratch: Path) -> None:
    def measured(*command: object) -> Run:
        SHORT.first_run(scratch, *command)
        return _new_month(scratch, SHORT, *command)

    theirs, ours = measured(*released_command(scratch)), measured(EO_FILL)
    shutil.rmtree(SHORT.project(scratch).parent)
    faster = speed_up(ours.seconds, theirs.seconds)
    row(f"One new month after {SHORT}", str(ours), f"0.2.0: {theirs}", faster)


def long_record(scratch: Path) -> None:
    row(f"One new month after {FULL}", str(_new_month(scratch, FULL, EO_FILL)))
    for timing in nothing_new, reading, start_up:
        timing(FULL.project(scratch))


def nothing_new(file: Path) -> None:
    ours = command_seconds(EO_FILL, "run", file, repeats=5)
    empty = command_seconds(sys.executable, "-c", EMPTY_FLOW, repeats=5)
    against = f"an empty Prefect flow: {empty:.3g} s"
    row("A run with nothing new", f"{ours:.3g} s", against, f"{ours / empty:.2f}x as long")


def start_up(file: Path) -> None:
    row("`eo-fill --help`", f"{command_seconds(EO_FILL, '--help', repeats=5):.2f} s")
    row("`eo-fill status`", f"{command_seconds(EO_FILL, 'status', file, repeats=5):.2f} s")


def reading(file: Path) -> None:
    catalog = file.parent / "product" / "catalog.json"
    items = pystac.Catalog.from_file(catalog).get_child(LAYER).get_items()
    paths = sorted(item.assets["data"].get_absolute_href() for item in items)

    def their_dataset() -> xr.Dataset:
        # The options that xarray's guide gives for speed.
        quick = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
        return xr.open_mfdataset(paths, combine="nested", concat_dim="time", **quick)

    def compare(title: str, **where: int) -> None:
        def ours() -> np.ndarray:
            return open_layer(catalog, LAYER)[LAYER].isel(where).values

        def theirs() -> np.ndarray:
            with their_dataset() as dataset:
                return dataset[LAYER].isel(where).values

        np.testing.assert_array_equal(ours(), theirs())
        work = f"`open_layer` on {len(paths)} months, then {title}"
        compared(work, seconds(ours, 5), "`open_mfdataset`", seconds(theirs, 3))

    compare("one map", time=len(paths) // 2)
    compare("one point's series", lat=200, lon=600)
