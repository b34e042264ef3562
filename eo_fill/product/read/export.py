"""Writing a selection of a layer as one file. It appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import pandas as pd
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.files import replacing
from eo_fill.product.spec import cf


def write_maps(dataset: xr.Dataset, path: Path) -> None:
    """As Zarr if `path` ends in .zarr, else as NetCDF. One map is in memory at a time."""
    monthly = cf.with_coverage(dataset).assign(
        {
            name: array.variable.chunk(dict.fromkeys(array.dims[:-2], 1))
            for name, array in dataset.items()
        }
    )
    with output(path) as partial, dask.config.set(scheduler="synchronous"):
        if path.suffix.lower() == ".zarr":
            # Format 2 is the one that GDAL, R and the NetCDF library all read.
            cf.for_storage(monthly).to_zarr(partial, zarr_format=2, consolidated=True)
        else:
            cf.write_netcdf(monthly, partial)


def write_series(series: pd.DataFrame, path: Path) -> None:
    with output(path) as partial:
        series.to_csv(partial, index=False, float_format="%.9g")


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir() and not any((path / name).exists() for name in (".zgroup", "zarr.json")):
        raise EoFillError(f"{path} is a folder, and no Zarr store. Choose another name.")
    if path.exists() and not overwrite:
        raise EoFillError(f"{path} already exists. Choose another name, or add --overwrite.")


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """Yield a path for a file or folder that takes the place of `path` if the block succeeds."""
    try:
        with replacing(path) as partial:
            yield partial
    except OSError as error:
        cause = error.strerror or error
        raise EoFillError(f"Cannot write {path}: {cause}. Choose another place.") from error
