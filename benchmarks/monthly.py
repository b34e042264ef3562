"""Living with a published product: a new month, a run with nothing new, reading and start-up."""

import sys
from pathlib import Path

import numpy as np
import pystac
import xarray as xr

from benchmarks.measuring import EO_FILL, command_seconds, compared, row, run, seconds
from benchmarks.whole_job import Size
from eo_fill import open_layer
from eo_fill.archive import Archive
from eo_fill.core.months import shift

NEW_MONTHS = 3
LAYER = "aod"
EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"


def new_month(scratch: Path, size: Size, published: int) -> float:
    """The median time of a monthly run, once the project has this many months."""
    file = size.project(scratch)
    last = Archive(file.parent / "archive.zarr").span()[-1]
    if last < (wanted := shift(size.first, published - 1)):
        run(EO_FILL, "run", size.write(scratch, shift(last, 1), wanted))
        last = wanted
    months = [shift(last, later) for later in range(1, NEW_MONTHS + 1)]
    runs = [run(EO_FILL, "run", size.write(scratch, month, month)) for month in months]
    taken = float(np.median([one.seconds for one in runs]))
    memory = max(one.memory for one in runs) / 1e9
    row(f"One new month, {published} published", f"{taken:.1f} s, {memory:.1f} GB")
    return taken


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
