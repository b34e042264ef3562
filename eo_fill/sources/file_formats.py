"""Every file format, and the files that lie beside data. docs/code.md says how to add one."""

import re
from pathlib import Path
from typing import NamedTuple

from eo_fill.sources.name_dates import has_month


class FileFormat(NamedTuple):
    endings: tuple[str, ...]
    reader: str
    """Imported on use: each format's libraries take a while to load, and few projects need all."""
    starts: tuple[bytes, ...] = ()
    """Its first bytes, which count for more than a file's ending."""
    has_variables: bool = False
    """Its reader gives a `Container` of named arrays, and not the `Contents` itself."""
    in_folder: bool = True
    """Whether a folder's files with these endings are taken for data, and not for notes."""


FORMATS = {
    "netcdf": FileFormat(
        (".nc", ".nc4", ".nc3", ".cdf", ".netcdf", ".h5", ".he5", ".hdf5"),
        "netcdf:open_netcdf",
        (b"CDF", b"\x89HDF"),
        has_variables=True,
    ),
    "zarr": FileFormat((".zarr",), "netcdf:open_zarr", has_variables=True),
    "hdf4": FileFormat(
        (".hdf", ".hdf4", ".h4", ".he4"), "hdf4:open_hdf4", (b"\x0e\x03\x13\x01",), True
    ),
    "geotiff": FileFormat((".tif", ".tiff"), "rasters:read", (b"II*", b"II+", b"MM\0*", b"MM\0+")),
    "grib": FileFormat((".grib", ".grb", ".grib1", ".grib2", ".grb2"), "rasters:read", (b"GRIB",)),
    "png": FileFormat((".png",), "png:read_png"),
    "csv": FileFormat((".csv",), "csv_grid:read"),
    "text": FileFormat((".txt", ".tsv", ".dat", ".data"), "text_series:read", in_folder=False),
}
SIDECARS = (".aux.xml", ".aux.json", ".msk")
"""Added to a GeoTIFF's whole name. They may hold its scale, its mask or its dates."""

_PACKED = re.compile(r"(\.gz|\.zip)+$", re.IGNORECASE)
_FOREIGN = re.compile(r"\.(bil|img|asc|grd|bin|jp2|tar|tgz|bz2|xz|7z|z|rar|mat|rds|gpkg)$", re.I)
_NOTES = re.compile(
    r"\.(xml|json|md|txt|html?|pdf|jpe?g|prj|tfw|ovr|md5|sha\d*|log|py|toml)$", re.I
)


def plain_name(name: str) -> str:
    return _PACKED.sub("", name)


def format_of(name: str, in_folder: bool = True) -> str | None:
    """By its ending. A zip file whose name says no more is "zip"."""
    plain = plain_name(name).lower()
    kinds = (kind for kind, own in FORMATS.items() if own.in_folder or not in_folder)
    packed = "zip" if name.lower().endswith(".zip") else None
    return next((kind for kind in kinds if plain.endswith(FORMATS[kind].endings)), packed)


def format_at(path: Path, name: str) -> str | None:
    if path.is_dir():
        return "zarr"
    with path.open("rb") as file:
        start = file.read(8)
    by_content = (kind for kind, own in FORMATS.items() if start.startswith(own.starts))
    return next(by_content, format_of(name, in_folder=False))


def is_listed(name: str) -> bool:
    """Data, a sidecar, or what looks like data that cannot be read and should be named."""
    if format_of(name) or name.endswith(SIDECARS) or _FOREIGN.search(name):
        return True
    return not _NOTES.search(name) and has_month(name)
