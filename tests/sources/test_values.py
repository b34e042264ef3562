"""Units, codes, masks and scales: what a file's numbers mean."""

import re
import tomllib
from datetime import date

import numpy as np
import pytest
import xarray as xr

from tests.sources.provider_files import leaf_area, write_hdf4
from tests.sources.support import attempt, cube, ingested, refusal, write_tiff

FIELD = cube(steps=1)
NUMBERS = np.arange(72, dtype=np.uint8).reshape(1, 6, 12)
CODED = np.where(NUMBERS < 60, NUMBERS, np.uint8([250, 254, 255] * 4))
LEAF = np.where(NUMBERS < 60, NUMBERS / 10, np.nan)


def saved(folder, values, name="field", **attrs):
    FIELD.copy(data=np.asarray(values)).drop_attrs().assign_attrs(attrs).rename(name).to_netcdf(
        folder / "t.nc"
    )
    return "t.nc"


@pytest.mark.parametrize(
    ("units", "wanted", "name", "change"),
    [
        ("C", "K", "t", lambda v: v + 273.15),
        ("°F", "degC", "t", lambda v: (v - 32) / 1.8),
        ("mb", "Pa", "p", lambda v: v * 100),
        ("kg m-2 s-1", "mm/day", "pr", lambda v: v * 86400),
        ("molec/cm^2", "molecules m-2", "no2", lambda v: v * 1e4),
        ("degC", "K", "sst_anom", lambda v: v),
        ("degF", "K", "diurnal_range", lambda v: v / 1.8),
        ("K", "degC", "too_cold_for_a_temperature", lambda v: v),
    ],
)
def test_units_are_converted(tmp_path, units, wanted, name, change):
    values = FIELD.values - 260
    outcome = ingested(tmp_path, saved(tmp_path, values, name, units=units), units=wanted)
    np.testing.assert_allclose(outcome.cube(), change(values), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("units", ["m s-1", "K-1", "grados"])
def test_units_are_never_relabelled_unless_the_file_is_said_to_be_wrong(tmp_path, units):
    source = saved(tmp_path, FIELD, units=units)
    assert f"it is in {units}, which does not convert to degC" in refusal(
        tmp_path, source, units="degC"
    )
    outcome = ingested(tmp_path, source, units="degC", file_units="K")
    np.testing.assert_allclose(outcome.cube(), FIELD - 273.15, atol=1e-4)


def test_flag_values_are_no_data_and_classes_are_no_amounts(tmp_path):
    source = saved(tmp_path, CODED, scale_factor=0.1, flag_values=[250, 254], missing_value=255)
    np.testing.assert_allclose(ingested(tmp_path, source).cube(), LEAF, rtol=1e-6)
    (other := tmp_path / "other").mkdir()
    saved(other, NUMBERS % 4, flag_values=[0, 1, 2, 3])
    assert "set `classes`" in refusal(other, source)
    shares = ingested(other, source, {"size": "3x6"}, classes=[2, 3], nodata=0).cube()
    np.testing.assert_allclose(shares, 2 / 3, rtol=1e-6)


@pytest.mark.parametrize("repeat", [1, 60], ids=["small", "through a table"])
def test_undeclared_codes_are_refused_and_the_advice_masks_them_all(tmp_path, repeat):
    write_tiff(tmp_path / "t_2001-01.tif", CODED.repeat(repeat, 1).repeat(repeat, 2), nodata=255)
    grid = {"size": "12x6"}
    advice = tomllib.loads(re.search("`(nodata = .*?)`", refusal(tmp_path, ".", grid))[1])
    np.testing.assert_allclose(
        ingested(tmp_path, ".", grid, scale=0.1, **advice).cube(), LEAF, 1e-5
    )


def test_a_valid_range_keeps_values_past_a_stale_one_but_no_codes(tmp_path):
    values = np.where(NUMBERS == 0, -999, np.where(NUMBERS == 1, 130.5, NUMBERS))
    source = saved(tmp_path, values, valid_range=[0.0, 100.0])
    assert np.isnan(ingested(tmp_path, source).cube()[0, 0, :2]).all()
    kept = ingested(tmp_path, source, valid_range=[-1e4, 1e4]).cube()
    np.testing.assert_array_equal(kept, np.where(values < 0, np.nan, values))


def test_a_missing_value_that_is_no_number_is_harmless(tmp_path):
    source = saved(tmp_path, FIELD, missing_value="NA")
    np.testing.assert_array_equal(ingested(tmp_path, source).cube(), FIELD)


def test_a_known_dataset_that_has_lost_its_scale_is_refused(tmp_path):
    write_tiff(tmp_path / "MOD15A2_M_LAI_2016-01.FLOAT.TIFF", NUMBERS.astype("f4"))
    assert "physical range of 0 to 10" in refusal(tmp_path, ".")


def test_the_onset_of_a_monsoon_is_no_change_of_units(tmp_path):
    for month, most in enumerate((8, 8, 8, 400, 900), 1):
        write_tiff(tmp_path / f"rain_2001-{month:02d}.tif", (NUMBERS / 71 * most).astype("f4"))
    assert len(ingested(tmp_path, ".").months) == 5


def test_files_of_two_variables_are_one_layer_only_if_both_are_named(tmp_path):
    cube("2001-01").rename("t2m").to_netcdf(tmp_path / "a.nc")
    cube("2001-04").rename("tas").to_netcdf(tmp_path / "b.nc")
    outcome = attempt(tmp_path, "*.nc")
    assert len(outcome.months) == 3
    advice = tomllib.loads(re.search(r"variable = \[.*\]", outcome.report.failure_message())[0])
    assert len(ingested(tmp_path, "*.nc", **advice).months) == 6


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("CMG NDVI", {"scale_factor": 10000.0, "add_offset": 0.0}, NUMBERS / 10000),
        ("Cloud_Top", {"scale_factor": 0.01, "add_offset": -15000.0}, (NUMBERS + 15e3) * 0.01),
        (
            "Emis_31",
            {"scale_factor": 0.002, "add_offset": 0.49, "Emis": "data * scale_factor + add_offset"},
            NUMBERS * 0.002 + 0.49,
        ),
    ],
)
def test_modis_has_three_rules_of_scaling(tmp_path, name, attrs, expected):
    write_hdf4(
        tmp_path / "t.hdf", {name: (NUMBERS[0].astype("i2"), attrs)}, period=(date(2001, 1, 1), 31)
    )
    np.testing.assert_allclose(ingested(tmp_path, "t.hdf").cube(), expected, rtol=1e-6)


def test_a_mask_keeps_values_or_bits_of_another_variable_or_band(tmp_path_factory):
    quality = (NUMBERS % 8 << 5) + NUMBERS % 3
    expected = np.where(NUMBERS % 8 < 2, NUMBERS, np.nan)
    hdf, nc, tif = (tmp_path_factory.mktemp(kind) for kind in ("hdf", "nc", "tif"))
    write_hdf4(hdf / "t_2001-01.hdf", leaf_area(NUMBERS[0], quality[0]))
    mask = {"variable": "FparLai_QC", "bits": [5, 7], "keep": [0, 1]}
    np.testing.assert_allclose(ingested(hdf, ".", mask=mask).cube(), expected / 10, rtol=1e-6)
    assert "one of: FparLai_QC" in refusal(hdf, ".", mask=mask | {"variable": "QC"})
    xr.Dataset({"v": FIELD.copy(data=NUMBERS), "qa": FIELD.copy(data=NUMBERS % 8)}).to_netcdf(
        nc / "t.nc"
    )
    write_tiff(tif / "t_2001-01.tif", [NUMBERS % 8, NUMBERS], descriptions=["QA", "v"])
    for folder in (nc, tif):
        found = ingested(folder, ".", mask={"variable": "qa", "keep": [0, 1]}).cube()
        np.testing.assert_array_equal(found, expected)
