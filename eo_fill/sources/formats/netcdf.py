"""NetCDF and HDF5 files, Zarr stores and xarray's Datasets, as files of named arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eo_fill.core.files import NETCDF_LOCK
from eo_fill.sources.formats.attributes import Attributes
from eo_fill.sources.formats.hdf_eos import inventory
from eo_fill.sources.formats.variables import Container, Index, Variable, sized_dims

if TYPE_CHECKING:
    import xarray as xr

# SciPy adds this to the error for a file that was cut off, whenever it is collected.
warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap")

_DEEPEST = 20


@contextmanager
def open_netcdf(path: Path) -> Iterator[Container]:
    with path.open("rb") as file:
        is_classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    # The NetCDF library reads zeros past the end of a classic file that was cut off. SciPy refuses.
    with _with_xarray(path, engine="scipy") if is_classic else _with_groups(path) as container:
        yield container


def open_zarr(path: Path) -> Any:
    return _with_xarray(path, engine="zarr", consolidated=False)


@contextmanager
def _with_xarray(path: Path, **options: Any) -> Iterator[Container]:
    import xarray as xr

    options |= {"decode_cf": False, "cache": False, "create_default_indexes": False}
    with xr.open_dataset(path, **options) as dataset:
        yield from_dataset(dataset)


def from_dataset(dataset: xr.Dataset) -> Container:
    def wrapped(name: str, data: xr.Variable) -> Variable:
        links = {k: v for k, v in data.encoding.items() if k in ("bounds", "grid_mapping")}

        def load(index: Index) -> np.ndarray:
            with NETCDF_LOCK:  # the caller's Dataset may read a file as it goes
                return data[index].values

        dims, chunks = tuple(map(str, data.dims)), data.encoding.get("preferred_chunks", {})
        return Variable(
            name, dims, data.shape, data.dtype, lambda: links | data.attrs, load, chunks
        )

    variables = [wrapped(str(name), data) for name, data in dataset.variables.items()]
    return Container(variables, Attributes(dataset.attrs))


@contextmanager
def _with_groups(path: Path) -> Iterator[Container]:
    import netCDF4

    with NETCDF_LOCK:
        root = netCDF4.Dataset(path)
    try:
        with NETCDF_LOCK:
            root.set_auto_maskandscale(False)
            groups = list(_groups(root, _DEEPEST))
            variables = [_variable(data) for group in groups for data in group.variables.values()]
            attrs = {key: own for group in groups[::-1] for key, own in _attrs(group).items()}
        # HDF-EOS5 keeps its blocks of text as variables, in pieces.
        texts = [own for own in variables if "metadata" in own.name.lower() and own.size == 1]
        structure, core = (
            "".join(str(own.values) for own in texts if own.name.lower().startswith(kind))
            for kind in ("struct", "core")
        )
        yield Container(
            variables, Attributes(inventory(core) | attrs | {"StructMetadata": structure})
        )
    finally:
        with NETCDF_LOCK:
            root.close()


def _groups(group: Any, depth: int) -> Iterator[Any]:
    yield group
    for inner in group.groups.values() if depth else ():
        yield from _groups(inner, depth - 1)


def _attrs(owner: Any) -> dict[str, Any]:
    with NETCDF_LOCK:
        return owner.__dict__


def _variable(data: Any) -> Variable:
    def load(index: Index) -> np.ndarray:
        with NETCDF_LOCK:
            return data[index or ...]

    def path_of(own: Any) -> str:
        return f"{own.group().path}/{own.name}".lstrip("/")

    dims, chunks = sized_dims(list(map(path_of, data.get_dims())), data.shape), data.chunking()
    by_dim = dict(zip(dims, chunks, strict=True)) if isinstance(chunks, list) else {}
    dtype = np.dtype(object if data.dtype is str else data.dtype)
    return Variable(path_of(data), dims, data.shape, dtype, partial(_attrs, data), load, by_dim)
