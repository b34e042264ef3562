"""A small synthetic project at ten times its months, its layers and its runs."""

import shutil
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.alternatives import FILL
from benchmarks.measuring import EO_FILL, Run, row, run
from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.project import load_project
from eo_fill.core.grid import Grid
from eo_fill.operations import runs
from eo_fill.operations.job import Job

GRID, MONTHS, RUNS = Grid.regular(48, 24), 48, 12
OPEN = "import sys, eo_fill; eo_fill.open_layer(sys.argv[1], 'output0').load()"


def _layers(months: int, pairs: int) -> xr.Dataset:
    """Each output follows its own input, and has holes."""
    random, maps = np.random.default_rng(0), {}

    def weather() -> np.ndarray:
        field = gaussian_filter(random.normal(size=(months, *GRID.shape)), (0, 2, 2), mode="wrap")
        return (field / field.std()).astype(np.float32)

    for number in range(pairs):
        maps[f"input{number}"] = cause = weather()
        maps[f"output{number}"] = np.where(weather() < 1, cause + weather() / 2, np.nan)
    time = xr.date_range("1980", periods=months, freq="MS")
    coordinates = {"time": time, "lat": GRID.lat, "lon": GRID.lon}
    return xr.Dataset({name: (list(coordinates), own) for name, own in maps.items()}, coordinates)


def _project(folder: Path, layers: xr.Dataset) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    layers.to_netcdf(folder / "layers.nc")
    tables = [
        f'[layers.{name}]\nrole = "{str(name).rstrip("0123456789")}"\nsource = "layers.nc"\n'
        for name in layers
    ]
    (file := folder / "project.toml").write_text("\n".join(["retrain.enabled = false", *tables]))
    return file


def _commands(folder: Path, months: int, pairs: int) -> dict[str, Run]:
    file, product = _project(folder, _layers(months, pairs)), folder / "product"
    return {
        "`fill`": run(sys.executable, "-c", FILL, folder / "layers.nc", folder / "filled.nc"),
        "`run`": run(EO_FILL, "run", file),
        "`export`": run(EO_FILL, "export", product, "output0", folder / "exported.nc"),
        "`open_layer`": run(sys.executable, "-c", OPEN, product),
    }


def _catalog_growth(folder: Path) -> None:
    layers, sizes = _layers(MONTHS + 10 * RUNS, 1), []
    file = _project(folder, layers.isel(time=slice(MONTHS)))
    for count in range(10 * RUNS + 1):
        layers.isel(time=slice(MONTHS + count)).to_netcdf(folder / "layers.nc")
        with Job(load_project(file), executor=LocalExecutor()) as job:
            runs.run(job)
        sizes.append(sum(path.stat().st_size for path in folder.glob("product/stac/**/*.*")))
    few, many = (sizes[count] - sizes[0] for count in (RUNS, 10 * RUNS))
    against = f"{RUNS} runs: {few / 1e6:.1f} MB"
    row(
        f"`stac/` gains in {10 * RUNS} monthly runs",
        f"{many / 1e6:.1f} MB",
        against,
        f"{many / few:.1f}x",
    )


def measure(scratch: Path) -> None:
    usual = _commands(scratch / "growth", MONTHS, 1)
    for what, months, pairs in (("months", 10 * MONTHS, 1), ("layers", MONTHS, 10)):
        for work, own in _commands(scratch / "growth", months, pairs).items():
            longer = f"{own.seconds / usual[work].seconds:.1f}x as long"
            row(
                f"{work} at ten times the {what}",
                str(own),
                f"the usual size: {usual[work]}",
                longer,
            )
    _catalog_growth(scratch / "growth")
