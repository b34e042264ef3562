import pickle
import shutil
import subprocess
import sys
from datetime import date

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill.product.read.store import Store
from tests.product.synthetic import MONTHS, Publisher, cells, layer_spec

NAMES = ["lai", "lai_flag", "lai_lower", "lai_upper"]


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """A product of 2 by 3 tiles, the last ones partial, and its files as xarray reads them."""
    publisher = Publisher(tmp_path_factory.mktemp("tiled"))
    publisher.publish(publisher.draft(spec=layer_spec(cells=cells(shape=(200, 400)))))
    paths = sorted(publisher.root.glob("data/lai/*.nc"))
    return publisher.root, xr.concat([xr.load_dataset(path)[NAMES] for path in paths], "time")


def months_of(dataset):
    return dataset.time.dt.strftime("%Y-%m").values.tolist()


def test_it_equals_the_files(tiled):
    root, files = tiled
    layer = open_layer(root / "catalog.json", "lai").reset_coords(drop=True)
    xr.testing.assert_equal(layer, files)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(layer.chunk(time=2))).compute(), files)


def indexer(size):
    index = st.integers(-size, size - 1)
    return index | st.slices(size) | st.lists(index, min_size=1, max_size=4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(time=indexer(4), lat=indexer(200), lon=indexer(400))
def test_any_indexing_gives_what_it_does_on_the_files(tiled, time, lat, lon):
    root, files = tiled
    key = {"time": time, "lat": lat, "lon": lon}
    np.testing.assert_array_equal(open_layer(root, "lai").lai.isel(key), files.lai.isel(key))


def test_it_takes_stations_and_assignment_like_any_dataset(tiled):
    root, files = tiled
    layer = open_layer(root, "lai")
    stations = {"lat": xr.Variable("station", [3, 190]), "lon": xr.Variable("station", [399, 7])}
    np.testing.assert_array_equal(layer.lai.isel(stations), files.lai.isel(stations))
    layer.lai[0] = 7
    assert (layer.lai[0] == 7).all()
    np.testing.assert_array_equal(open_layer(root, "lai").lai, files.lai)


def test_it_is_lazy_and_a_point_reads_one_tile_a_month(tiled, monkeypatch):
    read, reads = Store.read, []

    def counted(store, path, *span):
        content = read(store, path, *span)
        reads.extend([len(content)] if path.endswith(".nc") else [])
        return content

    monkeypatch.setattr(Store, "read", counted)
    layer = open_layer(tiled[0], "lai", bbox=[-170, -80, 170, 80], observed_only=False)
    repr(layer)
    assert reads == []
    layer.lai.sel(lat=10, lon=10, method="nearest").load()
    assert len(reads) == len(MONTHS)
    assert max(reads) < 180 * 180 * 4


@pytest.mark.parametrize(
    ("time", "months"),
    [
        ("2017", MONTHS[2:]),
        (2016, MONTHS[:2]),
        ("2016-12", MONTHS[1:2]),
        (date(2016, 12, 15), MONTHS[1:2]),
        (np.datetime64("2016-12-15T12"), MONTHS[1:2]),
        (("2016-12", "2017-01"), MONTHS[1:3]),
        (slice(None, "2016"), MONTHS[:2]),
        ("2016-12/", MONTHS[1:]),
    ],
)
def test_time_selection(shared, time, months):
    assert months_of(open_layer(shared.root, "lai", time=time)) == months


@pytest.mark.parametrize(
    ("bbox", "lon"),
    [
        ([-50, -20, 20, 50], [-45, -15, 15]),
        ([130, -20, -160, 50], [135, 165, 195]),
        ([300, -20, 350, 50], [315, 345]),
        ([0, -20, 360, 50], list(range(15, 360, 30))),
    ],
)
def test_box_selection(shared, bbox, lon):
    box = open_layer(shared.root, "lai", bbox=bbox)
    assert (box.lon.values.tolist(), box.lat.values.tolist()) == (lon, [45, 15, -15])
    np.testing.assert_array_equal(box.lon_bnds.mean("bnds"), lon)
    whole = open_layer(shared.root, "lai").lai
    np.testing.assert_array_equal(box.lai, whole.sel(lat=box.lat, lon=(box.lon + 180) % 360 - 180))


def test_observed_only(shared):
    whole, observed = (open_layer(shared.root, "lai", observed_only=only) for only in (False, True))
    xr.testing.assert_equal(observed.lai, whole.lai.where(whole.lai_flag == 0))
    xr.testing.assert_equal(observed.lai_flag, whole.lai_flag)
    assert observed.lai_upper.count() == 71 + 36


def test_an_open_layer_stays_on_its_release(published, shared):
    layer = open_layer(published.root, "lai")
    published.publish(published.draft(offset=1))
    xr.testing.assert_identical(layer, open_layer(shared.root, "lai"))


def test_the_product_can_be_moved_anywhere(shared, tmp_path):
    moved = shutil.copytree(shared.root, tmp_path / "my [2] café #1 a::b")
    xr.testing.assert_identical(open_layer(moved, "lai"), open_layer(shared.root, "lai"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": "co"}, "no layer 'co'.*Choose from: lai"),
        ({"version": "9"}, "no version '9'.*Choose from: 1"),
        ({"release": "../catalog"}, "no release"),
        ({"time": "2030"}, "from 2016-11 to 2017-02"),
        ({"time": "2017-13"}, "is no period"),
        ({"time": MONTHS}, "no period"),
        ({"bbox": [0, 50, 10, 40]}, "not west, south, east, north"),
        ({"bbox": [1, 1, 2, 2]}, "No cell has its centre"),
        ({"catalog": "nowhere"}, "Found no product"),
    ],
)
def test_bad_requests_are_explained(shared, arguments, message):
    with pytest.raises(EoFillError, match=message):
        open_layer(**{"catalog": shared.root, "layer": "lai"} | arguments)


def test_a_damaged_tile_is_never_returned_as_values(published):
    (path,) = published.root.glob("data/lai/*2017-01*.nc")
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(EoFillError, match=f"{path.name} is damaged"):
        open_layer(published.root, "lai").load()


def test_reading_imports_nothing_heavy(shared):
    script = """
import sys, eo_fill
assert not {"numpy", "xarray", "pydantic"} & set(sys.modules)
eo_fill.open_layer(sys.argv[1], "lai").load()
assert not {"torch", "prefect", "xgboost", "matplotlib", "rasterio"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, shared.root], check=True)
