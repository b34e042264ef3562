"""Filling real data, against pyDINEOF and against eo-fill 0.2.0. Each is installed apart."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.gaps import with_holes
from benchmarks.ingest import NO_DATA
from benchmarks.measuring import EO_FILL, compared, row, run
from eo_fill.core.grid import Grid, from_centres
from eo_fill.core.metrics import error_sums
from eo_fill.demo import write_project

RELEASE = "ea10d3c"
REPOSITORY = Path(__file__).parents[1]

FILL = """
import sys, eo_fill, xarray as xr
eo_fill.fill(xr.load_dataset(sys.argv[1]), progress=False).to_netcdf(sys.argv[2])
"""
# It takes logarithms, so it is given kelvin.
DINEOF = """
import sys, pydineof, xarray as xr
sst = xr.load_dataset(sys.argv[1]).sst + 273.15
filled = pydineof.run_2D(sst, sst.notnull().any("time"), nev=20, ncv=30, seed=0)
(filled - 273.15).rename("sst").to_netcdf(sys.argv[2])
"""


def installed_apart(package: object, folder: Path) -> list[object]:
    """The start of a command that finds this package, and otherwise our own libraries."""
    if not folder.exists():
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder
        subprocess.run(list(map(str, (*pip, package))), check=True, stdout=sys.stderr)
    return ["env", f"PYTHONPATH={folder}"]


def released_command(scratch: Path) -> list[object]:
    """`eo-fill`, of version 0.2.0."""
    source, folder = scratch / "0.2.0.tar", scratch / "0.2.0"
    subprocess.run(["git", "archive", "-o", source, RELEASE], cwd=REPOSITORY, check=True)
    return [*installed_apart(source, folder), folder / "bin" / "eo-fill"]


def _error(filled: xr.DataArray, given: xr.DataArray, truth: xr.DataArray) -> float:
    """On what was withheld, as a share of the climatology's."""
    usual = given.groupby("time.month").mean().sel(month=given.time.dt.month)
    areas = from_centres(truth.lat.values, truth.lon.values)[0].areas
    values = filled.reindex_like(truth).transpose(*truth.dims).values
    withheld = truth.where(given.isnull() & np.isfinite(values)).values
    return error_sums(values, withheld, usual.values, areas).relative_mse


def sea_temperature(scratch: Path, data: Path) -> None:
    files, grid = sorted((data / "neo-sst").glob("*.CSV.gz")), Grid.regular(360, 180)
    maps = np.array([pd.read_csv(file, header=None) for file in files], np.float32)
    months = np.array([file.name[7:14] for file in files], "datetime64[ns]")
    truth = xr.DataArray(maps, {"time": months, "lat": grid.lat, "lon": grid.lon}, name="sst")
    truth = truth.where(truth != NO_DATA)
    (given := with_holes(truth, 60)).to_netcdf(source := scratch / "sst.nc")

    def measured(script: str, *start: object) -> tuple[float, float]:
        seconds = run(*start, sys.executable, "-c", script, source, scratch / "filled.nc").seconds
        return seconds, _error(xr.load_dataset(scratch / "filled.nc").sst, given, truth)

    ours, our_error = measured(FILL)
    theirs, their_error = measured(DINEOF, *installed_apart("pyDINEOF==0.1.1", scratch / "dineof"))
    compared("`fill` on NEO's sea temperature, with holes", ours, "pyDINEOF", theirs)
    row("Its error", f"{our_error:.3f}", f"pyDINEOF: {their_error:.3f}")


def demo(scratch: Path) -> None:
    layers = write_project(scratch / "demo").with_name("layers.nc")
    ours = run(sys.executable, "-c", FILL, layers, scratch / "filled.nc")
    shutil.rmtree(folder := scratch / "released-demo", ignore_errors=True)
    theirs = run(*released_command(scratch), "demo", folder)
    compared("`fill` on the demo's data", ours.seconds, "0.2.0's `eo-fill demo`", theirs.seconds)


def world(scratch: Path, data: Path) -> None:
    layers = xr.load_dataset(data / "cubes" / "world.nc").drop_encoding()
    layers["ndvi"] = with_holes(layers.ndvi, len(layers.time), lost_months=1 / 6)
    layers.to_netcdf(scratch / "world.nc")
    tables = "".join(
        f'[layers.{name}]\nrole = "{role}"\nsource = "../world.nc"\n'
        for name, role in {"ndvi": "output", "water_storage": "input", "sst": "input"}.items()
    )

    def seconds(name: str, *command: object) -> float:
        shutil.rmtree(scratch / name, ignore_errors=True)
        (scratch / name).mkdir()
        (file := scratch / name / "project.toml").write_text(tables)
        return run(*command, "run", file).seconds

    ours, theirs = seconds("world", EO_FILL), seconds("released-world", *released_command(scratch))
    compared("`eo-fill run` on global NDVI, with holes and gaps", ours, "0.2.0", theirs)
