"""A synthetic archive in NEO's format: all 19 layers, with a signal planted across them.

Each layer is a fixed pattern and a seasonal cycle plus a mixture of a few weather fields that all
layers share, so the inputs' anomalies predict the outputs'. Land and sea are the real ones.
"""

import gzip
import zlib
from pathlib import Path

import numpy as np
import rasterio
from rasterio import Affine
from scipy.ndimage import gaussian_filter, zoom

from eo_fill.months import month_range, ordinal
from eo_fill.sources import neo_layers
from eo_fill.sources.grid import Grid
from eo_fill.sources.land import land

LAYERS = {layer.name: layer for layer in neo_layers.LAYERS}
ON_LAND = {"ndvi", "snow", "lst_day", "lst_night", "fire", "lai"}
ON_LAND |= {"lst_day_anomaly", "lst_night_anomaly"}
AT_SEA = {"chlorophyll", "sst"}
ENDS = {"lai": "2017-02", "co": "2017-02"}
MISSING = {"snow": {"2016-02"}, "no2": {"2016-06", "2017-03"}, "ozone": {"2016-06", "2017-03"}}
WEATHER_FIELDS = 3


def truth(name, month, width, height, seed=0):
    """A layer's map as NEO would hold it, also in the months that the archive lacks.

    NaN outside the layer's domain. Fire is 0 on land that does not burn.
    """
    layer, bar = LAYERS[name], LAYERS[name].colour_bar
    own = zlib.crc32(name.encode())
    mixture = np.random.default_rng([seed, own]).normal(size=WEATHER_FIELDS)
    weather = [_field(width, height, seed, ordinal(month), k) for k in range(WEATHER_FIELDS)]
    grid = Grid.regular(width, height)
    season = np.sin(np.radians(grid.lat))[:, None] * np.cos(ordinal(month) * np.pi / 6 + own % 7)
    level = (
        0.5
        + 0.1 * _field(width, height, seed, own)
        + 0.12 * season
        + 0.07 * np.tensordot(mixture / np.linalg.norm(mixture), weather, 1)
        + 0.02 * _field(width, height, seed, own, ordinal(month))
    )
    spaced = np.geomspace if bar.scale == "log" else np.linspace
    values = spaced(bar.low, bar.high, 255)[np.rint(254 * level.clip(0, 1)).astype(int)]
    domain = land(grid) if name in ON_LAND else ~land(grid) if name in AT_SEA else True
    if name in AT_SEA:
        # On a very coarse grid nearly every cell has some land.
        domain |= grid.lon < -120
    if layer.zero_over_land:
        values[level < min(0.55, level[domain].max())] = 0
    return np.where(domain, values, np.nan).astype(np.float32)


def write_map(folder, name, month, values, form="FLOAT.TIFF"):
    """Write one file under NEO's name for it. `form` is FLOAT.TIFF, CSV or CSV.gz."""
    layer = LAYERS[name]
    path = Path(folder) / f"{layer.id}_{month}.{form}"
    path.parent.mkdir(parents=True, exist_ok=True)
    missing = np.isnan(values) | (layer.zero_over_land & (values == 0))
    numbers = np.where(missing, 99999, values).astype(np.float32)
    if form.startswith("CSV"):
        text = "".join(",".join(map(str, row)) + "\n" for row in numbers).encode()
        path.write_bytes(gzip.compress(text, mtime=0) if form.endswith("gz") else text)
        return path
    height, width = numbers.shape
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=width,
        height=height,
        count=1,
        dtype="float32",
        crs="EPSG:4326",
        transform=Affine(360 / width, 0, -180, 0, -180 / height, 90),
        compress="lzw",
        endianness="big",
    ) as tif:
        tif.write(numbers, 1)
    return path


def write_archive(
    folder, width=36, height=18, first="2014-01", last="2017-12", names=None, seed=0, extra=""
):
    """Write the layers into `folder`/neo and a project file beside it, and return that file.

    `names` picks some of the 19 layers. `extra` is TOML for the top of the project file.
    """
    folder, tables = Path(folder), [extra]
    for name in names or LAYERS:
        layer = LAYERS[name]
        for month in month_range(first, min(last, ENDS.get(name, last))):
            if month not in MISSING.get(name, ()):
                values = truth(name, month, width, height, seed)
                write_map(folder / "neo" / layer.id, name, month, values)
        tables.append(
            f'[layers.{name}]\nrole = "{layer.role}"\nsource = "neo"\nneo = "{layer.id}"\n'
        )
    project = folder / "project.toml"
    project.write_text("\n".join(tables))
    return project


def _field(width, height, *seeds):
    """Smooth noise of unit variance, with the same features on a grid of any size."""
    noise = gaussian_filter(np.random.default_rng(seeds).normal(size=(18, 36)), 1.5, mode="wrap")
    factors = height / 18, width / 36
    return zoom(noise / noise.std(), factors, order=1, mode="grid-wrap", grid_mode=True)
