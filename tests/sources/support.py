"""Small projects and files for the tests of sources and of the archive."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from eo_fill.archive import Archive
from eo_fill.config.layers import GridConfig, LayerConfig
from eo_fill.core.errors import EoFillError
from eo_fill.ingest.ingestion import IngestReport, ingest

REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the real sample files are not beside this checkout"
)


@dataclass
class Outcome:
    report: IngestReport
    archive: Archive

    @property
    def months(self):
        return self.archive.months("x")

    def read(self, month):
        return self.archive.read("x", month)

    def cube(self):
        return xr.open_zarr(self.archive.path).x.load()


def attempt(folder, source, grid=None, **keys):
    """Ingest one output layer, called x, into `folder`'s archive."""
    layer = LayerConfig(role="output", source=str(source), **keys)
    report = ingest(GridConfig(**grid or {}), {"x": layer}, folder, folder / "archive.zarr")
    return Outcome(report, Archive(folder / "archive.zarr"))


def ingested(folder, source, grid=None, **keys):
    outcome = attempt(folder, source, grid, **keys)
    assert not outcome.report.failures, outcome.report.failure_message()
    return outcome


def refusal(folder, source, grid=None, **keys):
    """The message of an ingest that must fail, whether it stops at once or carries on."""
    try:
        message = attempt(folder, source, grid, **keys).report.failure_message()
    except EoFillError as error:
        return str(error)
    assert message, "it was ingested"
    return message


def cube(first="2001-01", steps=3, lat=None, lon=None, seed=0, **attrs):
    """A synthetic field near 280, different in every cell and month."""
    lat = np.arange(75.0, -90, -30) if lat is None else np.array(lat, float)
    lon = np.arange(-165.0, 180, 30) if lon is None else np.array(lon, float)
    values = np.random.default_rng(seed).uniform(260, 300, (steps, len(lat), len(lon)))
    coords = {"time": pd.date_range(first, periods=steps, freq="MS"), "lat": lat, "lon": lon}
    return xr.DataArray(values.astype("f4"), coords, name="field", attrs={"units": "K"} | attrs)


def write_tiff(path, bands, bounds=(-180, -90, 180, 90), descriptions=None, **profile):
    bands = np.asarray(bands).reshape(-1, *np.shape(bands)[-2:])
    count, height, width = bands.shape
    west, south, east, north = bounds
    transform = rasterio.Affine((east - west) / width, 0, west, 0, (south - north) / height, north)
    layout = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    profile = {"crs": "EPSG:4326", "transform": transform} | layout | profile
    with rasterio.open(path, "w", driver="GTiff", **profile) as tif:
        tif.write(bands)
        if descriptions:
            tif.descriptions = descriptions
    return path


def snapshot(folder):
    """Every file's bytes and modification time."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
