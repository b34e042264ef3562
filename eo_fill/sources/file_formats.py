"""Every file format. docs/code.md says how to add one."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    endings: tuple[str, ...]
    reader: str
    """Imported on use: each format's libraries take a while to load, and few projects need all."""


FORMATS = {
    "netcdf": FileFormat(
        (".nc", ".nc4", ".nc3", ".cdf", ".netcdf"), "eo_fill.sources.formats.netcdf:read"
    ),
    "zarr": FileFormat((".zarr",), "eo_fill.sources.formats.netcdf:read"),
    "geotiff": FileFormat((".tif", ".tiff"), "eo_fill.sources.formats.images:read_geotiff"),
    "png": FileFormat((".png",), "eo_fill.sources.formats.images:read_png"),
    "csv": FileFormat((".csv", ".csv.gz"), "eo_fill.sources.formats.csv_grid:read"),
}


def format_of(name: str) -> str | None:
    return next((kind for kind in FORMATS if name.lower().endswith(FORMATS[kind].endings)), None)
