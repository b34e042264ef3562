"""Where there is land, from NOAA's GLOBE elevations as the global-land-mask package ships them."""

import threading
import zipfile
from functools import cache
from importlib.metadata import distribution

import numpy as np

from eo_fill.core.grid import Grid
from eo_fill.core.regrid import regrid

_MASK_FILE = "global_land_mask/globe_combined_mask_compressed.npz"
_GRID = Grid.regular(3600, 1800)
_LOCK = threading.Lock()


def land(grid: Grid) -> np.ndarray:
    """Whether each cell has any land in it."""
    with _LOCK:
        return _land(grid)


@cache
def _land(grid: Grid) -> np.ndarray:
    return regrid(_tenth_degree_land().astype(np.float32), _GRID, grid, min_coverage=0.5) > 0


@cache
def _tenth_degree_land() -> np.ndarray:
    # Importing the package would hold all 930 MB of its 1 km mask in memory.
    path = str(distribution("global-land-mask").locate_file(_MASK_FILE))
    with zipfile.ZipFile(path) as bundle, bundle.open("mask.npy") as file:
        np.lib.format.read_magic(file)
        (_, width), _, _ = np.lib.format.read_array_header_1_0(file)
        fine = width // len(_GRID.lon)
        strips = (np.frombuffer(file.read(fine * width), bool) for _ in _GRID.lat)
        sea = [
            strip.reshape(fine, -1).all(axis=0).reshape(-1, fine).all(axis=1) for strip in strips
        ]
    return ~np.array(sea)
