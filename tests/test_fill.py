"""`eo_fill.fill`, on synthetic data. The tutorial compares it with a run, on real data."""

import subprocess
import sys
import tempfile

import numpy as np
import pytest
import xarray as xr

import eo_fill
from tests.synthetic_record import SEA, synthetic_layers, without

TRUTH = synthetic_layers((6, 8))
QUICK = {"steps": 2, "iterations": 1, "workers": 1, "progress": False}
FIELDS = ["leaf", "leaf_flag", "leaf_lower", "leaf_upper"]


def given():
    dims = "time", "lat", "lon"
    leaf = without(without(TRUTH["leaf"], np.s_[60:]), np.s_[30, 3:5, 4:7])
    return xr.Dataset(
        {"rain": (dims, TRUTH["rain"]), "leaf": (dims, leaf, {"units": "1", "note": "mine"})},
        {
            "time": xr.date_range("2001-01", periods=72, freq="MS"),
            "lat": np.arange(6.0),
            "lon": np.arange(176.0, 184),
        },
        {"title": "Mine"},
    )


@pytest.fixture(scope="module")
def plain():
    return eo_fill.fill(given(), members=3, **QUICK)


def test_gaps_are_filled_and_all_else_is_kept(plain):
    observed = given().leaf.notnull().values
    assert list(plain) == [*FIELDS, "leaf_members"] and plain.attrs == {"title": "Mine"}
    assert plain.drop_vars("member").coords.identical(given().coords)
    assert (plain.leaf.values[observed] == given().leaf.values[observed]).all()
    assert ((plain.leaf_flag == 0) == observed).all()
    assert (plain.leaf.notnull() == np.isfinite(TRUTH["leaf"])).all()
    assert (plain.leaf_flag.values[SEA] == 255).all()
    assert np.nanmean((plain.leaf.values - TRUTH["leaf"])[60:] ** 2) < 0.4
    assert plain.leaf.note == "mine" and 0 < plain.leaf.eo_fill_validation_relative_mse < 0.5


def test_members_differ_from_the_fill_only_in_the_gaps(plain):
    assert plain.leaf_members.dims == ("member", *plain.leaf.dims) and plain.leaf_members.chunks
    differ = abs(plain.leaf_members - plain.leaf) > 0
    assert (differ.any("member") == (plain.leaf.notnull() & given().leaf.isnull())).all()


def in_other_words(data):
    data = data.convert_calendar("noleap").rename(time="when", lat="Latitude", lon="x")
    data = data.assign_coords(x=(data.x + 180) % 360 - 180).sortby("x").expand_dims(depth=[0])
    return data.transpose(..., "x", "depth", "when", "Latitude").isel(when=slice(None, None, -1))


def stamped_at_the_months_end(data):
    starts = xr.date_range("2001-01", periods=73, freq="MS").values
    bounds = np.column_stack([starts[:-1], starts[1:]])
    time = ("time", starts[1:], {"bounds": "span"})
    return data.assign_coords(time=time, span=(("time", "end"), bounds))


@pytest.mark.parametrize("change", [in_other_words, stamped_at_the_months_end])
def test_any_names_order_and_calendar_give_the_same_on_the_callers_own_axes(plain, change):
    filled = eo_fill.fill(change(given()).chunk(), members=3, **QUICK)
    xr.testing.assert_equal(filled, change(plain).transpose("member", ...))


def test_one_packed_array_with_absent_months_stays_in_its_declared_range(tmp_path):
    leaf = given().leaf.clip(max=11).drop_isel(time=[5, 6, 40]).rename("leaf area")
    leaf.attrs["valid_range"] = np.array([0, 1100], "i2")
    leaf.encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}
    leaf.to_netcdf(tmp_path / "packed.nc")
    with xr.open_dataarray(tmp_path / "packed.nc") as opened:
        filled = eo_fill.fill(opened, **QUICK)
        assert filled.time.equals(opened.time)
        assert ((filled["leaf area_flag"] == 0) == opened.notnull()).all()
    assert filled["leaf area_upper"].max() == 11
    filled.to_netcdf(tmp_path / "filled.nc")


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda data: "layers.nc", {}, "not a str"),
        (lambda data: data, {"outputs": "lief"}, "Choose from: rain, leaf"),
        (lambda data: data, {"step": 3}, "cannot take step=3"),
        (lambda data: data.isel(time=0), {}, "No variable has a time"),
        (lambda data: data.drop_vars("lat"), {}, "No variable has a time"),
        (lambda data: data.isel(time=slice(50, None)), {}, "leaf has 10 observed months"),
        (lambda data: data.fillna(-9999), {}, r"leaf: -9999 .* \.where\(\)"),
        (lambda data: data.rain.drop_isel(time=9), {}, "no gap.*reindex"),
        (lambda data: data.assign(rain=data.rain * np.nan), {}, "rain: it has no value"),
        (
            lambda data: data.assign(time=xr.date_range("2001", periods=72)),
            {},
            "Average it to months first",
        ),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_file(
    change, keys, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(eo_fill.EoFillError, match=message):
        eo_fill.fill(change(given()), **keys)
    assert not list(tmp_path.iterdir())


def test_it_shows_progress_leaves_no_file_and_needs_neither_prefect_nor_a_cluster(tmp_path):
    given().to_netcdf(tmp_path / "layers.nc")
    script = (
        "import sys, tempfile, eo_fill, xarray; tempfile.tempdir = '.';"
        "eo_fill.fill(xarray.open_dataset('layers.nc').leaf, preset='standard', steps=1);"
        "print(dir(eo_fill), {'prefect', 'distributed'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "['EoFillError', 'fill', 'open_layer'] set()\n", done.stderr
    assert "Filling" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["layers.nc"]


def test_static_maps_and_series_help_and_predictors_narrow_them():
    index = np.random.default_rng(0).normal(size=72)
    data = given().assign(
        enso=("time", index), land=(("lat", "lon"), np.isfinite(TRUTH["leaf"][0]))
    )
    data["leaf"] = data.leaf + 3 * data.enso
    filled = eo_fill.fill(data, **QUICK)
    assert list(filled) == FIELDS and filled.leaf.eo_fill_predictors == "enso land rain"
    narrowed = eo_fill.fill(data, predictors={"leaf": ["enso"]}, **QUICK)
    assert narrowed.leaf.eo_fill_predictors == "enso"
    with pytest.raises(eo_fill.EoFillError, match="cannot give 'leaf' the layers"):
        eo_fill.fill(data, predictors={"leaf": ["snow"]}, **QUICK)
