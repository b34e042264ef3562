"""A synthetic archive in NEO's format, of any size, with a signal planted across its 19 layers.

    python -m benchmarks.synthetic_neo FOLDER [WIDTH] [FIRST_MONTH] [LAST_MONTH]

A map is a fixed pattern, a seasonal cycle, noise of its own, and a mixture of weather fields that
all layers share, so the inputs' anomalies predict the outputs'. Fire, aerosol and carbon
monoxide also share a field of smoke that no input has. Land and sea are the real ones, and
so are each layer's first month and missing months. Leaf area and carbon monoxide end in 2017-02,
as in the paper's copy. Holes within a month imitate polar night and cloud.
"""

import gzip
import sys
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache
from os import cpu_count
from pathlib import Path

import numpy as np
import rasterio
from rasterio import Affine
from scipy.ndimage import gaussian_filter
from scipy.special import ndtri

from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, month_range, ordinal
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.providers.land import land

LAYERS = {layer.name: layer for layer in neo_layers.LAYERS}
WEATHER_FIELDS = 3
SMOKY = ("fire", "aod", "co")


@dataclass(frozen=True)
class Coverage:
    first: Month = "2000-02"
    last: Month = "9999-12"
    missing: str = ""
    surface: str = "all"
    needs_sun: bool = False
    cloud: float = 0
    """The share of each map that is lost in patches."""

    def has(self, month: Month) -> bool:
        return self.first <= month <= self.last and month not in self.missing


_AURA = Coverage("2004-10", missing="2004-11 2016-06 2017-03", needs_sun=True)
_TEMPERATURE = Coverage(surface="land", cloud=0.02)
COVERAGE = {
    "ndvi": Coverage(surface="land", needs_sun=True),
    "snow": Coverage(
        "2000-03",
        missing="2000-08 2001-06 2002-03 2003-12 2016-02 2022-10",
        surface="land",
        needs_sun=True,
    ),
    "lst_day": _TEMPERATURE,
    "lst_night": _TEMPERATURE,
    "cloud_optical_thickness": Coverage(needs_sun=True),
    "cloud_particle_radius": Coverage(needs_sun=True),
    "cloud_fraction": Coverage(),
    "cloud_water": Coverage(needs_sun=True),
    "no2": _AURA,
    "ozone": _AURA,
    "chlorophyll": Coverage("2002-07", surface="sea", needs_sun=True, cloud=0.15),
    "sst": Coverage("2002-07", surface="sea", cloud=0.02),
    "aod": Coverage("2000-03", needs_sun=True, cloud=0.25),
    "fire": Coverage("2000-03", missing="2024-03", surface="land"),
    "water_vapour": Coverage(needs_sun=True),
    "lst_day_anomaly": _TEMPERATURE,
    "lst_night_anomaly": _TEMPERATURE,
    "lai": Coverage("2000-03", "2017-02", "2001-06 2001-07", "land", needs_sun=True),
    "co": Coverage("2000-03", "2017-02", "2001-06 2001-07 2009-08 2009-09", cloud=0.15),
}


def truth(
    name: str, month: Month, width: int, height: int, seed: int = 0, noise: bool = True
) -> np.ndarray:
    """A layer's whole map, also in the months that the archive lacks; NaN outside its domain.

    Without `noise`, it is the best that any fill from the other layers could do.
    """
    layer, bar = LAYERS[name], LAYERS[name].colour_bar
    own, number, grid = zlib.crc32(name.encode()), ordinal(month), _grid(width, height)
    mixture = np.random.default_rng([seed, own]).normal(size=WEATHER_FIELDS)
    season = np.sin(np.radians(grid.lat))[:, None] * np.cos(number * np.pi / 6 + own % 7)
    level = 0.1 * _lasting_field(width, height, seed, own) + (0.5 + 0.12 * season).astype("f4")
    for index, share in enumerate((0.07 * mixture / np.linalg.norm(mixture)).tolist()):
        level += share * _lasting_field(width, height, seed, number, index)
    if name in SMOKY:
        level += 0.05 * smoke(month, width, height, seed)
    if noise:
        grain = np.random.default_rng([seed, number, own]).standard_normal(level.shape, np.float32)
        level += 0.02 * _field(width, height, seed, own, number) + 0.005 * grain
    spaced = np.geomspace if bar.scale == "log" else np.linspace
    palette = spaced(bar.low, bar.high, 255).astype(np.float32)
    values = palette[np.rint(254 * level.clip(0, 1)).astype(np.uint8)]
    domain = _domain(COVERAGE[name].surface, width, height)
    if layer.zero_over_land:
        values[level < min(0.55, level[domain].max())] = 0
    return np.where(domain, values, np.nan)


def smoke(month: Month, width: int, height: int, seed: int = 0) -> np.ndarray:
    return _lasting_field(width, height, seed, ordinal(month), WEATHER_FIELDS)


def observed(name: str, month: Month, width: int, height: int, seed: int = 0) -> np.ndarray:
    """The map less its holes."""
    values, coverage = truth(name, month, width, height, seed), COVERAGE[name]
    if coverage.needs_sun:
        sun_latitude = -23 * np.cos((ordinal(month) % 12 + 0.8) * np.pi / 6)
        values[np.abs(_grid(width, height).lat - sun_latitude) > 85] = np.nan
    if coverage.cloud:
        own = zlib.crc32(name.encode())
        values[_field(width, height, seed, own, ordinal(month), 1) < ndtri(coverage.cloud)] = np.nan
    return values


def write_map(
    folder: Path, name: str, month: Month, values: np.ndarray, form: str = "FLOAT.TIFF"
) -> Path:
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
    folder: Path,
    width: int = 36,
    height: int = 18,
    first: Month = "2014-01",
    last: Month = "2017-12",
    names: Iterable[str] = LAYERS,
    seed: int = 0,
    extra: str = "",
    holes: bool = False,
) -> Path:
    """Add these months to `folder`/neo, write a project file beside it, and return that file.

    `names` picks some of the 19 layers. `extra` is TOML for the top of the project file.
    """
    layers, make = [LAYERS[name] for name in names], observed if holes else truth

    def write_month(month: Month) -> None:
        for layer in layers:
            if COVERAGE[layer.name].has(month):
                values = make(layer.name, month, width, height, seed)
                write_map(folder / "neo" / layer.id, layer.name, month, values)

    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(write_month, month_range(first, last)))
    tables = [
        f'[layers.{layer.name}]\nrole = "{layer.role}"\nsource = "neo"\nneo = "{layer.id}"\n'
        for layer in layers
    ]
    project = folder / "project.toml"
    project.write_text("\n".join([extra, *tables]))
    return project


_grid = cache(Grid.regular)


@cache
def _domain(surface: str, width: int, height: int) -> np.ndarray:
    grid = _grid(width, height)
    if surface == "sea":
        # On a very coarse grid nearly every cell has some land.
        return ~land(grid) | ((grid.lon < -120) & (width < 100))
    return land(grid) if surface == "land" else np.ones(grid.shape, bool)


def _field(width: int, height: int, *seeds: int) -> np.ndarray:
    """Noise of about unit variance, with the same features on a grid of any size.

    Most of it is in features some 40 degrees across, and a tenth in ones of 8 degrees.
    """
    random, field = np.random.default_rng(seeds), np.zeros((height, width), np.float32)
    for rows, strength in ((18, 0.95), (90, 0.32)):
        noise = gaussian_filter(random.standard_normal((rows, 2 * rows), "f4"), 1.5, mode="wrap")
        noise *= strength / noise.std()
        field += _stretch(rows, height) @ noise @ _stretch(2 * rows, width).T
    return field


_lasting_field = lru_cache(64)(_field)


@cache
def _stretch(before: int, after: int) -> np.ndarray:
    """The matrix that interpolates a periodic series linearly to another length."""
    places = (np.arange(after) + 0.5) * before / after - 0.5
    apart = np.abs((places[:, None] - np.arange(before) + before / 2) % before - before / 2)
    return (1 - apart).clip(0).astype(np.float32)


def main(
    folder: str, width: str = "360", first: Month = "2000-02", last: Month = "2022-01"
) -> None:
    print(write_archive(Path(folder), int(width), int(width) // 2, first, last, holes=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
