"""Users' own NetCDF, Zarr and GeoTIFF files."""

import gc

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from PIL import Image

from tests.sources.support import attempt, cube, ingested, refusal, write_tiff

FIELD = cube()
MONTHS = ["2001-01", "2001-02", "2001-03"]


def with_times(values, **attrs):
    return FIELD.assign_coords(time=("time", values, attrs))


def stamped_at_the_end():
    times = with_times([31, 59, 90], units="days since 2001-01-01", bounds="edges")
    return times.to_dataset().assign(edges=(("time", "two"), [[0, 31], [31, 59], [59, 90]]))


def named_by_units():
    data = FIELD.rename(lat="row", lon="column", time="step")
    data["row"].attrs["units"], data["column"].attrs["units"] = "degrees_north", "degrees_east"
    return data


LAYOUTS = {
    "0..360": lambda: FIELD.assign_coords(lon=FIELD.lon % 360).sortby("lon"),
    "0..360 unsorted": lambda: FIELD.assign_coords(lon=FIELD.lon % 360),
    "south first": lambda: FIELD.sortby("lat"),
    "westwards": lambda: FIELD.sortby("lon", ascending=False),
    "repeated meridian": lambda: xr.concat([FIELD, FIELD[..., :1].assign_coords(lon=[195])], "lon"),
    "transposed": lambda: FIELD.transpose("lon", "time", "lat"),
    "single level": lambda: FIELD.expand_dims(depth=[5], axis=1),
    "upper case": lambda: FIELD.rename(lat="LATITUDE", lon="LONGITUDE", time="TIME"),
    "named by units": named_by_units,
    "times reversed": lambda: FIELD[::-1],
    "360-day": lambda: with_times([15, 59, 60], units="days since 2001-01-01", calendar="360_day"),
    "no leap": lambda: with_times(
        730_000 + np.array([0, 31, 59]), units="days since 0001-01-01", calendar="noleap"
    ),
    "months since": lambda: with_times([492.5, 493.5, 494.5], units="months since 1960-01-01"),
    "YYYYMM": lambda: with_times([200101, 200102, 200103]),
    "stamped at the end": stamped_at_the_end,
    "beside a mask": lambda: FIELD.to_dataset().assign(mask=FIELD[0].drop_vars("time") > 0),
    "named for the layer": lambda: xr.Dataset({"other": FIELD + 1, "x": FIELD}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_maps(tmp_path, layout):
    LAYOUTS[layout]().to_netcdf(tmp_path / "data.nc")
    outcome = ingested(tmp_path, "data.nc", {"size": "12x6"})
    assert outcome.months == MONTHS
    np.testing.assert_array_equal(outcome.cube(), FIELD)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    FIELD.to_zarr(tmp_path / "data.zarr", zarr_format=version)
    np.testing.assert_array_equal(ingested(tmp_path, "data.zarr").cube(), FIELD)


@pytest.mark.parametrize("names", ["t_{:%Y%m}.nc", "t.{:%b_%Y}.nc", "{:%Y-%m-15}_t.tif"])
def test_a_file_a_month_dated_only_by_name(tmp_path, names):
    for day, values in zip(FIELD.indexes["time"], FIELD.drop_vars("time"), strict=True):
        path = tmp_path / names.format(day)
        write_tiff(path, values) if path.suffix == ".tif" else values.to_netcdf(path)
    outcome = ingested(tmp_path, ".")
    assert outcome.months == MONTHS
    np.testing.assert_array_equal(outcome.cube(), FIELD)


def test_bands_are_dated_by_description_name_or_key(tmp_path_factory):
    def months(name, steps, descriptions=None, **keys):
        folder = tmp_path_factory.mktemp("bands")
        write_tiff(folder / name, cube(steps=steps), descriptions=descriptions)
        found = ingested(folder, name, **keys).months
        return found[0], found[-1]

    assert months("t.tif", 2, ["2003-05-01", "2003-07-01"]) == ("2003-05", "2003-07")
    assert months("t_2005.tif", 12) == ("2005-01", "2005-12")
    assert months("t_2005-2006.tif", 24) == ("2005-01", "2006-12")
    assert months("t.tif", 5, start="1999-11") == ("1999-11", "2000-03")
    folder = tmp_path_factory.mktemp("bands")
    assert "`start`" in refusal(folder, write_tiff(folder / "t_2005.tif", cube(steps=23)))


def test_packing_and_declared_missing_values(tmp_path):
    holed = FIELD.where(FIELD.lat > 0)
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32767}
    holed.to_netcdf(tmp_path / "t.nc", encoding={"field": packing})
    np.testing.assert_allclose(ingested(tmp_path, "t.nc").cube(), holed, atol=0.0051)


def test_codes_outside_a_declared_range_are_missing_but_a_stale_range_is_refused(tmp_path):
    coded = FIELD.where(FIELD.lat > 0, 350).assign_attrs(valid_range=[200.0, 320.0])
    coded.to_netcdf(tmp_path / "coded.nc")
    np.testing.assert_array_equal(ingested(tmp_path, "coded.nc").cube(), FIELD.where(FIELD.lat > 0))
    FIELD.assign_attrs(valid_max=45.0).to_netcdf(tmp_path / "stale.nc")
    assert "outside the range that it declares" in refusal(tmp_path, "stale.nc")


def test_keys_cover_what_a_file_does_not_declare(tmp_path):
    stored = np.array([[0, 14000, 15000, 0], [14500, 0, 13000, 15500]], "u2")
    write_tiff(tmp_path / "lst_200101.tif", stored)
    outcome = ingested(tmp_path, ".", nodata=0, scale=0.02, offset=-273.15, units="deg C")
    expected = np.where(stored, stored * 0.02 - 273.15, np.nan)
    np.testing.assert_allclose(outcome.read("2001-01"), expected, rtol=1e-6)
    assert outcome.archive.info("x").units == "degC"


@pytest.mark.parametrize("fill", [-9999, -999.9, 1e20, -3.4028235e38, 65535, 99999, 0])
def test_an_undeclared_fill_is_refused_until_the_key_names_it(tmp_path, fill):
    FIELD.where(FIELD.lat > 0, fill).to_netcdf(tmp_path / "t.nc")
    suggested = refusal(tmp_path, "t.nc").split("`nodata = ")[1].split("`")[0]
    outcome = ingested(tmp_path, "t.nc", nodata=float(suggested))
    np.testing.assert_array_equal(outcome.cube(), FIELD.where(FIELD.lat > 0))


def test_a_single_undeclared_fill_is_refused_unless_it_is_said_to_be_real(tmp_path):
    FIELD.where(FIELD.max() != FIELD, -999).to_netcdf(tmp_path / "t.nc")
    assert "nodata = -999" in refusal(tmp_path, "t.nc")
    assert ingested(tmp_path, "t.nc", valid_range=[-1000, 400]).cube().min() == -999


@pytest.mark.parametrize(
    "values",
    [
        (FIELD + 710).clip(max=1000),
        (FIELD - 290).clip(0) * 1e-12,
        (FIELD > 280) * 1.0,
        FIELD * 1e20,
    ],
    ids=["capped", "mostly zero", "binary", "huge"],
)
def test_real_pile_ups_are_not_taken_for_fills(tmp_path, values):
    values.to_netcdf(tmp_path / "t.nc")
    np.testing.assert_array_equal(ingested(tmp_path, "t.nc").cube(), values.astype("f4"))


def test_a_declared_change_of_units_is_refused_or_converted(tmp_path):
    later = cube("2001-04", seed=1)
    FIELD.to_netcdf(tmp_path / "a.nc")
    (later - 273.15).assign_attrs(units="degC").to_netcdf(tmp_path / "b.nc")
    outcome = attempt(tmp_path, "*.nc")
    assert outcome.months == MONTHS
    assert "its units are degC, but those of a.nc are K" in outcome.archive.failed("x")["2001-04"]
    converted = ingested(tmp_path, "*.nc", units="K").cube()
    np.testing.assert_allclose(converted, xr.concat([FIELD, later], "time"), rtol=1e-6)


def test_an_anomaly_is_the_same_number_in_kelvin(tmp_path):
    anomaly = (FIELD - 280).assign_attrs(units="degC", long_name="Temperature anomaly")
    anomaly.to_netcdf(tmp_path / "t.nc")
    np.testing.assert_allclose(ingested(tmp_path, "t.nc", units="K").cube(), anomaly, atol=1e-6)


@pytest.mark.parametrize("changed", [FIELD[0] - 273.15, FIELD[0] * 100, FIELD[0] / 1000])
def test_an_undeclared_change_of_units_is_refused(tmp_path, changed):
    for month, values in zip(MONTHS, FIELD, strict=True):
        write_tiff(tmp_path / f"t_{month}.tif", values)
    ingested(tmp_path, ".")
    write_tiff(tmp_path / "t_2001-04.tif", changed)
    assert "units seem to have changed" in attempt(tmp_path, ".").archive.failed("x")["2001-04"]


@pytest.mark.parametrize("names", ["t_200101{:02d}.nc", "part{}.nc"])
def test_a_file_a_day_is_never_taken_for_a_month(tmp_path, names):
    days = with_times(pd.date_range("2001-01-01", periods=3))
    for day in range(3):
        days[day : day + 1].to_netcdf(tmp_path / names.format(day + 1))
    outcome = attempt(tmp_path, ".", {"size": "12x6"})
    assert outcome.months == []
    assert "not monthly" in outcome.report.failure_message()


def test_files_may_repeat_a_month_if_they_agree(tmp_path):
    FIELD[:2].to_netcdf(tmp_path / "a.nc")
    FIELD[1:].to_netcdf(tmp_path / "b.nc")
    assert ingested(tmp_path, ".").months == MONTHS
    (FIELD[2:] + 1).to_netcdf(tmp_path / "c.nc")
    assert "different values for 2001-03" in refusal(tmp_path, ".")
    np.testing.assert_array_equal(attempt(tmp_path, ".").cube(), FIELD)


@pytest.mark.parametrize(
    "lon", [[170, 176, 182, 188], [170, 176, -178, -172], [-178, -172, 170, 176]]
)
def test_a_region_across_the_date_line(tmp_path, lon):
    field = cube(lon=lon)
    field.to_netcdf(tmp_path / "t.nc")
    outcome = ingested(tmp_path, "t.nc")
    assert not outcome.archive.grid.wraps
    stored = outcome.cube()
    np.testing.assert_array_equal(stored.lon, [170, 176, 182, 188])
    np.testing.assert_array_equal(stored, field.assign_coords(lon=field.lon % 360).sortby("lon"))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 1), (2, 2)])
def test_tiny_grids_are_stored_unchanged(tmp_path, shape):
    field = cube(lat=10 + np.arange(shape[0]) / 2, lon=20 + np.arange(shape[1]) / 2)
    field.to_netcdf(tmp_path / "t.nc")
    xr.testing.assert_equal(ingested(tmp_path, "t.nc").cube(), field)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: FIELD.expand_dims(level=[850, 500]), "2 values along 'level'"),
        (lambda: xr.Dataset({"a": FIELD, "b": FIELD}), "Set `variable`: a, b"),
        (lambda: FIELD.assign_coords(lat=FIELD.lat * 1e4), "not degrees"),
        (lambda: FIELD.rename(lat="j", lon="i"), "no variable on"),
        (lambda: with_times([1, 2, 3], units="seasons"), "`start`"),
        (lambda: with_times([0, 31, 59], units="days since 0001-01-01"), "`start`"),
    ],
)
def test_what_cannot_be_placed_is_explained(tmp_path, make, cause):
    make().to_netcdf(tmp_path / "t.nc")
    message = refusal(tmp_path, "t.nc")
    assert message.startswith("layers.x: t.nc: ")
    assert cause in message
    assert not (tmp_path / "archive.zarr").exists()


@pytest.mark.filterwarnings("ignore:Cannot close a netcdf_file")
@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_netcdf_cut_off_is_refused(tmp_path, format):
    path = tmp_path / "t.nc"
    FIELD.to_netcdf(path, format=format, unlimited_dims=["time"])
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut off" in refusal(tmp_path, "t.nc")
    gc.collect()


def test_small_files_that_would_expand_past_the_limit_are_refused(tmp_path):
    with netCDF4.Dataset(tmp_path / "t_200101.nc", "w") as data:
        for name in ("lat", "lon"):
            data.createDimension(name, 10**9)
            data.createVariable(name, "f8", name, zlib=True)
        data.createVariable("t", "f4", ("lat", "lon"), zlib=True, chunksizes=(100, 100))
    sparse = {"width": 50_000, "height": 25_000, "count": 1, "dtype": "float32", "sparse_ok": True}
    rasterio.open(
        tmp_path / "t_200101.tif", "w", transform=rasterio.Affine.scale(2), **sparse
    ).close()
    Image.new("1", (12_000, 6_000)).save(tmp_path / "MYD28M_2001-01.PNG")
    for name in ("t_200101.nc", "t_200101.tif", "MYD28M_2001-01.PNG"):
        assert (tmp_path / name).stat().st_size < 1_000_000
        assert "over the limit of 64,000,000 cells" in refusal(tmp_path, name)
