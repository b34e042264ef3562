"""The smallest synthetic project that trains, and ways to look at what it publishes."""

import hashlib

import numpy as np
import pystac
import xarray as xr

from eo_fill import open_layer
from eo_fill.core.months import month_range, ordinal

FIRST, LAST = "2001-01", "2003-12"
ENDS = {"rain": LAST, "leaf": "2003-08"}
"""Rain is the input. Leaf is the output, and its last four months are to be filled."""
LAT, LON = np.arange(-78.75, 90, 22.5), np.arange(-168.75, 180, 22.5)
SETTINGS = """\
[model]
steps = 5
iterations = 1

[layers.rain]
role = "input"
source = "rain"

[layers.leaf]
role = "output"
source = "leaf"
"""
WIND = '[layers.wind]\nrole = "input"\nsource = "wind"\n'


def synthetic_map(layer, month):
    """A season and the month's weather, which every layer but the rain follows with noise."""
    number = ordinal(month)
    weather = np.random.default_rng(number).normal(size=(len(LAT), len(LON)))
    noise = np.random.default_rng([number, *layer.encode()]).normal(size=weather.shape)
    season = np.sin(number * np.pi / 6) * np.sin(np.deg2rad(LAT))[:, None]
    return (10 + 2 * season + weather + (layer != "rain") * 0.2 * noise).astype(np.float32)


def deliver(file, layer, first, last=None, change=lambda values: values):
    """Put a file for each of these months into a layer's source folder."""
    folder = file.parent / layer
    folder.mkdir(parents=True, exist_ok=True)
    for month in month_range(first, last or first):
        values = change(synthetic_map(layer, month))[None]
        coords = {"time": [np.datetime64(month, "ns")], "lat": LAT, "lon": LON}
        maps = xr.DataArray(values, coords, attrs={"units": "1"}, name=layer)
        maps.to_netcdf(folder / f"{layer}_{month}.nc")


def write_tiny_project(folder, extra=""):
    file = folder / "project.toml"
    for layer, end in ENDS.items():
        deliver(file, layer, FIRST, end)
    file.write_text(SETTINGS + extra)
    return file


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def append(file, text):
    file.write_text(f"{file.read_text()}\n{text}\n")


def collection(file, layer="leaf"):
    return pystac.Catalog.from_file(file.parent / "product" / "catalog.json").get_child(layer)


def data_files(file, layer="leaf"):
    """Each published month's NetCDF, found with pystac alone."""
    return {
        f"{item.datetime:%Y-%m}": item.assets["data"].get_absolute_href()
        for item in collection(file, layer).get_items()
    }


def published_values(file, layer="leaf"):
    """Each published month's values, flags and interval, read with xarray alone."""
    names = [layer, f"{layer}_flag", f"{layer}_lower", f"{layer}_upper"]
    return {
        month: xr.load_dataset(href)[names].to_dataarray().values[:, 0]
        for month, href in data_files(file, layer).items()
    }


def differing_months(old, new):
    shared = old.keys() & new.keys()
    changed = {m for m in shared if not np.array_equal(old[m], new[m], equal_nan=True)}
    return sorted(changed | (old.keys() ^ new.keys()))


def checksums(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


def observed_cells(file, layer="leaf"):
    """Where each published month is observed."""
    flags = open_layer(file.parent / "product", layer)[f"{layer}_flag"]
    return {str(one.time.values)[:7]: one.values == 0 for one in flags.load()}
