"""The verify, export and plot commands."""

import numpy as np
import pandas as pd
import pytest
import typer
import xarray as xr
from PIL import Image
from typer.testing import CliRunner

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill_flows.commands import downstream
from tests.product.synthetic import MONTHS

APP = typer.Typer()
for command in (downstream.verify, downstream.export, downstream.plot):
    APP.command()(command)


def run(*arguments):
    return CliRunner().invoke(APP, list(map(str, arguments)), catch_exceptions=False).output


def test_verify_passes_a_whole_product(shared):
    assert "is whole: 4 items" in run("verify", shared.root)


def test_verify_lists_every_fault(published):
    def one(pattern):
        return next(published.root.glob(pattern))

    flipped, lost, edited = (
        one("data/*/*2016-11*.nc"),
        one("data/*/*2016-12*.png"),
        one("stac/*/*/items/*2017-01*"),
    )
    flipped.write_bytes(flipped.read_bytes()[::-1])
    lost.unlink()
    edited.write_text(edited.read_text().replace("ndvi", "snow"))
    one("reports/*").unlink()
    with pytest.raises(EoFillError, match="has 4 fault") as raised:
        run("verify", published.root / "catalog.json")
    for line in (
        f"{flipped.name} does not match",
        f"{lost.name} is missing",
        f"{edited.name} has changed",
    ):
        assert line in str(raised.value)


def test_verify_checks_the_schemas(published):
    (snapshot,) = published.root.glob("catalog-*.json")
    snapshot.write_text(snapshot.read_text().replace('"description"', '"summary"'))
    with pytest.raises(EoFillError, match='"description" is a required property'):
        run("verify", published.root)


@pytest.mark.parametrize("name", ["lai.nc", "lai.zarr"])
def test_export_of_maps(shared, tmp_path, name):
    arguments = "export", shared.root, "lai", tmp_path / name, "--bbox", "-80,-50,20,50"
    run(*arguments)
    with pytest.raises(EoFillError, match="already exists"):
        run(*arguments)
    run(*arguments, "--time", "2016-12/2017-01", "--overwrite")
    expected = open_layer(shared.root, "lai", time=MONTHS[1:3], bbox=[-80, -50, 20, 50])
    exported = xr.load_dataset(tmp_path / name, decode_coords="all")
    xr.testing.assert_equal(exported, expected)
    assert exported.lai_flag.dtype == np.uint8
    assert exported.eo_fill_release == expected.eo_fill_release
    assert exported.eo_fill_predictors == "ndvi"
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["members.nc", "members.zarr"])
def test_export_of_members(shared, tmp_path, name):
    run("export", shared.root, "lai", tmp_path / name, "--members", 3, "--seed", 7)
    drawn = open_layer(shared.root, "lai", members=3, seed=7).lai_members
    with xr.open_dataset(tmp_path / name) as written:
        np.testing.assert_array_equal(written.lai_members, drawn)


def test_export_of_a_point(shared, tmp_path):
    run("export", shared.root, "lai", tmp_path / "point.csv", "--lon", "-50", "--lat", "40")
    series = pd.read_csv(tmp_path / "point.csv")
    cell = open_layer(shared.root, "lai").sel(lon=-45, lat=45)
    assert series.month.tolist() == MONTHS
    for column, name in (("value", "lai"), ("lower", "lai_lower"), ("upper", "lai_upper")):
        np.testing.assert_array_equal(series[column].astype(np.float32), cell[name])
    assert series.flag.tolist() == ["observed", "residual_corrected", "link", "link"]
    assert set(zip(series.release, series.predictors, strict=True)) == {
        (cell.eo_fill_release, "ndvi")
    }


def test_export_of_an_area_mean(shared, tmp_path):
    run("export", shared.root, "lai", tmp_path / "mean.csv", "--bbox", "100,-30,-100,60")
    series = pd.read_csv(tmp_path / "mean.csv")
    box = open_layer(shared.root, "lai", bbox=[100, -30, -100, 60]).lai
    mean = box.weighted(np.cos(np.deg2rad(box.lat))).mean(["lat", "lon"])
    np.testing.assert_allclose(series.value, mean, rtol=1e-6)
    sin60 = np.sin(np.deg2rad(60))
    np.testing.assert_allclose(series.filled_share, [0, sin60 / (sin60 + 0.5), 1, 1])
    assert series.lower[0] == series.value[0] == series.upper[0]
    assert (series.lower < series.value)[1:].all()


@pytest.mark.parametrize(
    "options",
    [
        *("--time 2016-12", "--time 2016-12 --anomaly --bbox 150,-60,-60,60", "--time 2016/2017"),
        "--lon -50 --lat 40 --anomaly",
    ],
)
def test_plot(shared, tmp_path, options):
    run("plot", shared.root, "lai", tmp_path / "lai.png", *options.split())
    pixels = np.array(Image.open(tmp_path / "lai.png").convert("RGB"))
    assert (pixels == (0x27, 0x49, 0x6D)).all(axis=2).sum() > 20  # the colour of observations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("out.xlsx", "no known format"),
        ("out.csv --lon 5", "both --lon and --lat"),
        ("out.csv --bbox a,b", "not four numbers"),
        ("out.csv --lon 0 --lat 95", "No cell holds"),
        ("out.csv --lon -170 --lat 80", "never observed"),
        ("out.csv --time 2017 --observed-only", "no values"),
        ("out.csv --by year", "No year has a value in each"),
        ("out.csv --trend", "same time of year in two years"),
        ("out.csv --baseline 2016", "has no month 01"),
        ("out.csv --region absent.shp", "no file of polygons"),
        ("out.csv --region a.shp --bbox 0,0,9,9", "alone"),
        ("out.csv --members 3", "goes with maps"),
        ("out.nc --trend", "give a series"),
        ("out.nc --members -1", "cannot be -1"),
        ("folder.zarr --overwrite", "no Zarr store"),
    ],
)
def test_bad_exports_are_explained_and_write_nothing(
    shared, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.zarr").mkdir()
    with pytest.raises(EoFillError, match=message):
        run("export", shared.root, "lai", *options.split())
    assert [path.name for path in tmp_path.iterdir()] == ["folder.zarr"]
