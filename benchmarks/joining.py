"""Tiles joined into a month, and days averaged into months, against the usual tools."""

import shutil
import subprocess
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from pyhdf.SD import SD, SDC
from scipy.ndimage import zoom

from benchmarks.measuring import EO_FILL, compared, row, run, seconds
from eo_fill.archive import Archive
from eo_fill.config.project import load_project
from eo_fill.core.grid import Grid
from eo_fill.core.meshes import Sinusoidal
from eo_fill.ingest.ingestion import ingest

TILES = list(product(range(16, 24), range(3, 12)))
"""Europe and Africa: a quarter of the world's land tiles."""
COMPOSITES = {date(2016, 7, 3) + timedelta(8 * n): days for n, days in enumerate((8, 8, 8, 5))}
"""Their first days, and how many of their days are July's."""
DAILY_GRID = Grid.regular(1440, 720)


def _project(folder: Path, keys: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "data").mkdir(parents=True)
    file = folder / "project.toml"
    file.write_text(f'[layers.layer]\nrole = "output"\nsource = "data"\n{keys}')
    return file


def _compare(title: str, file: Path, against: str, theirs: float) -> Archive:
    project, folder = load_project(file), file.parent
    ours = seconds(lambda: ingest(project.grid, project.layers, folder, folder / "python.zarr"))
    compared(f"{title}, from Python", ours, against, theirs)
    command = run(EO_FILL, "ingest", file)
    figure = f"{command.seconds:.3g} s, {command.memory / 1e9:.1f} GB"
    row("The same with `eo-fill ingest`", figure, "", f"{theirs / command.seconds:.1f}x faster")
    return Archive(folder / "archive.zarr")


def _check_agreement(title: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    if not np.nanmean(np.abs(ours - theirs)) < tolerance * np.nanstd(theirs):
        raise RuntimeError(f"{title}: the two results differ, so their times do not compare.")


def _moved_tile(real: Path, folder: Path, place: tuple[int, int], first: date) -> Path:
    """A copy of a real tile, with the corners and dates of another."""
    name = f"MCD15A2H.A{first:%Y%j}.h{place[0]:02d}v{place[1]:02d}.061.2021000000000.hdf"
    file = SD(str(shutil.copyfile(real, folder / name)), SDC.WRITE)
    side, _, left, _, _, top = Sinusoidal.modis_tile(*place, cells=1).transform
    changes = {
        "StructMetadata.0": {
            "(0.000000,4447802.078667)": f"({left:f},{top:f})",
            "(1111950.519667,3335851.559000)": f"({left + side:f},{top - side:f})",
        },
        "CoreMetadata.0": {"2016-07-26": "LAST", "2016-07-19": f"{first}"}
        | {"LAST": f"{first + timedelta(7)}"},
    }
    for key, replacements in changes.items():
        length = len(text := getattr(file, key))
        for old, new in replacements.items():
            text = text.replace(old, new)
        setattr(file, key, text[:length])  # it is padded, to what HDF-EOS can hold
    file.end()
    return folder / name


def _with_gdal(files: dict[date, list[Path]], folder: Path) -> np.ndarray:
    """For each composite a mosaic with the codes masked, and an average warp on every core."""
    maps = []
    for first, tiles in files.items():
        mosaic, coarse = folder / f"{first}.vrt", folder / f"{first}.tif"
        fields = [f'HDF4_EOS:EOS_GRID:"{tile}":MOD_Grid_MOD15A2H:Lai_500m' for tile in tiles]
        subprocess.run(["gdalbuildvrt", "-q", mosaic, *fields], check=True)
        codes = "<LUT>0:0,100:100,101:255,255:255</LUT></ComplexSource>"
        mosaic.write_text(mosaic.read_text().replace("</ComplexSource>", codes))
        options = "-q -t_srs EPSG:4326 -te -180 -90 180 90 -ts 1080 540 -r average -ot Float32"
        speed = "-multi -wo NUM_THREADS=ALL_CPUS -wm 500"
        subprocess.run(["gdalwarp", *options.split(), *speed.split(), mosaic, coarse], check=True)
        with rasterio.open(coarse) as tiff:
            maps.append(tiff.read(1, masked=True).filled(np.nan) / 10)
    return np.average(maps, axis=0, weights=list(COMPOSITES.values()))


def tiles(scratch: Path, data: Path) -> None:
    file = _project(scratch / "tiles", 'variable = "Lai_500m"\n[grid]\nsize = "1080x540"\n')
    (real,) = (data / "providers" / "lai").glob("*A2016201*")
    files = {
        first: [_moved_tile(real, file.with_name("data"), place, first) for place in TILES]
        for first in COMPOSITES
    }
    title, found = f"Join {len(TILES) * len(files)} tiles of 500 m into a month at 1080x540", []
    theirs = seconds(lambda: found.append(_with_gdal(files, file.parent)))
    archive = _compare(title, file, "GDAL", theirs)
    # GDAL averages over the box around each cell, which the projection shears.
    _check_agreement(title, archive.read("layer", "2016-07"), found[0], 0.3)
    shutil.rmtree(file.parent)


def days(scratch: Path) -> None:
    file, random = _project(scratch / "days", ""), np.random.default_rng(0)
    coords = {"lat": DAILY_GRID.lat, "lon": DAILY_GRID.lon}
    land = zoom(random.normal(size=(18, 36)), 40, order=1) > 0.4
    packing = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -999, "zlib": True}
    for day in pd.date_range("2021-01-01", "2021-12-31"):
        values = np.where(land, np.nan, 15 + 5 * zoom(random.normal(size=(90, 180)), 8, order=1))
        sst = xr.DataArray(values, coords, name="sst").expand_dims(time=[day])
        sst.to_netcdf(file.with_name("data") / f"sst.{day:%Y%m%d}.nc", encoding={"sst": packing})
    file.write_text(f'{file.read_text()}[grid]\nsize = "1440x720"\n')

    def with_xarray() -> None:
        with xr.open_mfdataset(sorted(file.parent.glob("data/*.nc"))) as daily:
            daily.resample(time="MS").mean().to_zarr(file.with_name("xarray.zarr"), zarr_format=2)

    title = "Average 365 daily files of 1440x720 into months"
    archive = _compare(title, file, "`open_mfdataset` and `resample`", seconds(with_xarray))
    expected = xr.open_zarr(file.with_name("xarray.zarr")).sst[-1].values
    _check_agreement(title, archive.read("layer", "2021-12"), expected, 1e-4)
    shutil.rmtree(file.parent)
