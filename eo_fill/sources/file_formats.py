"""Every file format. docs/code.md says how to add one."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    endings: tuple[str, ...]
    reader: str
    """Imported on use: each format's libraries take a while to load, and few projects need all."""
    in_folder: bool = True
    """Whether a folder's files with these endings are taken for data, and not for notes."""


FORMATS = {
    "netcdf": FileFormat(
        (".nc", ".nc4", ".nc3", ".cdf", ".netcdf"), "eo_fill.sources.formats.netcdf:read"
    ),
    "zarr": FileFormat((".zarr",), "eo_fill.sources.formats.netcdf:read"),
    "geotiff": FileFormat((".tif", ".tiff"), "eo_fill.sources.formats.images:read_geotiff"),
    "png": FileFormat((".png",), "eo_fill.sources.formats.images:read_png"),
    "csv": FileFormat((".csv", ".csv.gz"), "eo_fill.sources.formats.csv_grid:read"),
    "text": FileFormat(
        (".txt", ".tsv", ".dat", ".data"), "eo_fill.sources.formats.text_series:read", False
    ),
}


def format_of(name: str, in_folder: bool = True) -> str | None:
    kinds = (kind for kind, own in FORMATS.items() if own.in_folder or not in_folder)
    return next((kind for kind in kinds if name.lower().endswith(FORMATS[kind].endings)), None)
