"""Ingesting real 3600x1800 files to 1080x540, against the loop that a user would write."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
import xarray_regrid  # noqa: F401 (it adds Dataset.regrid)

from benchmarks.measuring import EO_FILL, compared, run, seconds
from eo_fill.archive import Archive
from eo_fill.config.project import load_project
from eo_fill.core.grid import Grid
from eo_fill.core.months import month_range, shift
from eo_fill.ingest.ingestion import ingest

SOURCE, TARGET = Grid.regular(3600, 1800), Grid.regular(1080, 540)
NO_DATA = 99999


def read_tiff(path: Path) -> np.ndarray:
    with rasterio.open(path) as tiff:
        return tiff.read(1)


def read_csv(path: Path) -> np.ndarray:
    return pd.read_csv(path, header=None, dtype="float32").to_numpy()


FORMS = {
    "FLOAT.TIFF": ("AURA_NO2_M", "AURA_NO2_M_2020-09-01_rgb_3600x1800.FLOAT.TIFF", read_tiff),
    "CSV.gz": ("MYD28M", "MYD28M_2021-01.CSV.gz", read_csv),
}


def plain_loop(files: dict[str, Path], read: Callable[[Path], np.ndarray], store: Path) -> None:
    target = xr.Dataset(coords={"lat": TARGET.lat, "lon": TARGET.lon})
    for month, path in files.items():
        values = read(path)
        layer = xr.DataArray(
            np.where(values == NO_DATA, np.nan, values), {"lat": SOURCE.lat, "lon": SOURCE.lon}
        )
        coarse = layer.regrid.conservative(target, latitude_coord="lat", nan_threshold=0.5)
        dataset = coarse.expand_dims(time=[pd.Timestamp(month)]).to_dataset(name="layer")
        dataset.to_zarr(store, append_dim="time" if store.exists() else None, consolidated=False)


def measure(scratch: Path, data: Path, count: int = 200) -> None:
    for form, (dataset, name, read) in FORMS.items():
        folder = scratch / f"ingest-{form}"
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "neo").mkdir(parents=True)
        files = {
            month: shutil.copy(data / "neo" / name, folder / "neo" / f"{dataset}_{month}.{form}")
            for month in month_range("2005-01", shift("2005-01", count - 1))
        }
        file = folder / "project.toml"
        file.write_text(f'[layers.layer]\nrole = "output"\nsource = "neo"\nneo = "{dataset}"\n')
        _compare(f"Ingest {count} {form} files", file, files, read)
        shutil.rmtree(folder)


def _compare(
    title: str, file: Path, files: dict[str, Path], read: Callable[[Path], np.ndarray]
) -> None:
    project, folder = load_project(file), file.parent
    theirs = seconds(lambda: plain_loop(files, read, folder / "loop.zarr"))
    ours = seconds(lambda: ingest(project.grid, project.layers, folder, folder / "python.zarr"))
    compared(f"{title}, from Python", ours, "the loop", theirs)
    compared(f"{title}, `eo-fill ingest`", run(EO_FILL, "ingest", file).seconds, "the loop", theirs)

    archive = Archive(folder / "archive.zarr")
    expected = xr.open_zarr(folder / "loop.zarr", consolidated=False).layer[-1].values
    apart = np.nanmean(np.abs(archive.read("layer", max(files)) - expected))
    if archive.months("layer") != list(files) or not apart < 1e-3 * np.nanstd(expected):
        raise RuntimeError(f"{title}: the two archives differ, so their times do not compare.")
