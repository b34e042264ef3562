"""Real files from NASA and elsewhere, against values worked out without eo-fill."""

from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import xarray as xr
import xarray_regrid  # noqa: F401
from PIL import Image

from eo_fill.config.layers import SourceConfig
from eo_fill.sources.decode import decode
from eo_fill.sources.formats.contents import ReadRequest
from eo_fill.sources.names import neo_name
from eo_fill.sources.providers import colour_map
from tests.sources.support import REAL_DATA, ingested, needs_real_data, refusal

pytestmark = needs_real_data
NEO, OTHER, GIBS = (REAL_DATA / folder for folder in ("neo", "other", "gibs"))


def decoded(name, **keys):
    request = ReadRequest(name, "x", SourceConfig(source=name, **keys), neo_name(name).id)
    (one,) = decode(NEO / name, request)
    return one.values


@pytest.mark.parametrize(
    ("name", "cells", "low", "mean", "high"),
    [
        ("AURA_NO2_M_2020-09-01_rgb_3600x1800.FLOAT.TIFF", 5_967_543, 0, 36.105, 1500),
        ("MCD43C3_M_BSA_2022-06-01_rgb_720x360.SS.CSV", 57_899, 0.004, 0.1976, 0.843),
        ("MOD_NDVI_M_2022-08-01_rgb_720x360.FLOAT.TIFF", 59_709, -0.1, 0.4969, 0.9),
        ("MOP_CO_M_2017-02-01_rgb_1440x720.FLOAT.TIFF", 776_532, 35.4, 77.015, 300),
        ("MOP_CO_M_2024-09-01_rgb_360x180.CSV", 51_325, 42.5, 99.131, 300),
        ("MYD28M_2021-01.CSV.gz", 3_551_588, -2, 17.116, 35),
        ("MYDAL2_M_SKY_WV_2019-12-01_rgb_360x180.CSV", 61_296, 0, 1.6039, 6),
    ],
)
def test_neo_files_of_values(name, cells, low, mean, high):
    values = decoded(name)
    valid = values[~np.isnan(values)].astype(float)
    assert valid.size == cells
    assert [valid.min(), valid.mean(), valid.max()] == pytest.approx([low, mean, high], rel=3e-4)


@pytest.mark.parametrize(
    ("indices", "values", "step"),
    [
        ("MOD_NDVI_M_2022-08-01_rgb_720x360.TIFF", ".FLOAT.TIFF", {"atol": 1 / 254}),
        ("MOP_CO_M_2024-09-01_rgb_360x180.PNG", ".CSV", {"atol": 300 / 254}),
        # The CSV is rounded to 0.01, which at the low end is more than the palette's 2.3%.
        ("MOD14A1_M_FIRE_2025-02-01_rgb_360x180.PNG", ".CSV", {"rtol": 0.023, "atol": 0.005}),
    ],
)
def test_pictures_agree_with_the_same_maps_values(indices, values, step):
    np.testing.assert_allclose(decoded(indices), decoded(indices.split(".")[0] + values), **step)


def test_grey_geotiff_agrees_with_every_fifth_value():
    coarse = decoded("MYD28M_2021-01-01_gs_720x360.TIFF")
    fine = decoded("MYD28M_2021-01.CSV.gz").reshape(360, 5, 720, 5)
    # NEO's resizing took a neighbour of the middle pixel in a few places.
    assert np.isclose(coarse, fine[:, 2, :, 2], atol=37 / 254, equal_nan=True).mean() > 0.9995


def test_log_palette_gives_the_float_products_levels():
    values = decoded("MY1DMM_CHLORA_2015-01.TIFF")
    with rasterio.open(NEO / "MY1DMW_CHLORA_2015-01-01.FLOAT.TIFF") as tif:
        levels = np.unique(tif.read(1))[:-1]
    valid = values[~np.isnan(values)]
    assert valid.size == 2_978_963
    assert np.log(valid / 0.01).mean(dtype=float) / np.log(7430) * 254 == pytest.approx(
        76.744, 1e-4
    )
    assert all(abs(levels / value - 1).min() < 1e-3 for value in np.unique(valid))


def test_fire_is_zero_on_land_that_does_not_burn_and_missing_at_sea(tmp_path):
    fire = ingested(tmp_path, NEO, neo="MOD14A1_M_FIRE").cube()[0]
    assert int((fire > 0).sum()) == 514
    assert float(fire.where(fire > 0).mean()) == pytest.approx(2.0697, 1e-4)
    assert fire.sel(lat=23.5, lon=10.5) == 0
    assert np.isnan(fire.sel(lat=0.5, lon=-150.5))


def test_an_unconfirmed_range_converts_nothing_until_it_is_given(tmp_path):
    name = "MOD10C1_M_SNOW_2022-02.PNG"
    assert "`palette_range`" in refusal(tmp_path, NEO / name)
    snow = decoded(name, palette_range=(0, 100))
    assert np.nanmean(snow, dtype=float) == pytest.approx(152.39 / 2.54, 1e-4)


def test_an_8_day_file_is_no_month(tmp_path):
    message = refusal(tmp_path, NEO / "MY1DMW_CHLORA_2015-01-01.FLOAT.TIFF", neo="MY1DMM_CHLORA")
    assert "8-day" in message
    assert "`source`" in message


def test_regridding_agrees_with_xarray_regrid(tmp_path):
    name = "MOD_NDVI_M_2022-08-01_rgb_720x360.FLOAT.TIFF"
    ours = ingested(tmp_path, NEO / name, {"size": "216x108"}).cube()[0].sortby("lat")
    coords = {"lat": np.arange(89.75, -90, -0.5), "lon": np.arange(-179.75, 180, 0.5)}
    source = xr.DataArray(decoded(name).astype(float), coords).sortby("lat")
    theirs = source.regrid.conservative(ours.drop_vars("time").to_dataset(), latitude_coord="lat")
    valid = ours.notnull().values
    assert valid.sum() > 5000
    np.testing.assert_allclose(ours.values[valid], theirs.values[valid], atol=1e-3)


def test_a_series_with_gaps(tmp_path):
    sst = ingested(tmp_path, REAL_DATA / "neo-sst")
    assert sst.archive.inventory("x").absent == ["2013-09", "2013-11", "2014-01", "2014-02"]
    assert (sst.months[0], sst.months[-1], sst.archive.info("x").units) == (
        "2012-01",
        "2021-11",
        "degC",
    )
    plain = np.loadtxt(REAL_DATA / "neo-sst" / "MYD28M_2017-06.CSV.gz", "f4", delimiter=",")
    np.testing.assert_array_equal(sst.read("2017-06"), np.where(plain == 99999, np.nan, plain))


@pytest.mark.parametrize(
    ("pattern", "variable", "first", "last", "months"),
    [
        ("NOAA_NCDC_ERSST_v3b_SST-*.nc", "sst", "2015-01", "2016-12", 24),
        ("era5_2005.nc", "t2m", "2005-01", "2005-12", 12),
        ("era5_2005.nc", "tp", "2005-01", "2005-12", 12),
        ("NH3_Emission_200807.nc", "TDE", "2008-07", "2008-07", 1),
        ("hgt.nc", "HGT", "1958-01", "1977-02", 21),
        ("uas_rectilinear_grid_2D.nc", "uas", "2005-01", "2005-12", 12),
        ("geocat_sst.nc", "TEMP", "1948-01", "1948-01", 1),
    ],
)
def test_other_providers_files(tmp_path, pattern, variable, first, last, months):
    outcome = ingested(tmp_path, OTHER / pattern, variable=variable)
    assert (outcome.months[0], outcome.months[-1], len(outcome.months)) == (first, last, months)
    assert outcome.archive.info("x").units
    data = xr.load_dataset(max(OTHER.glob(pattern)), decode_times=False)[variable]
    data = data.rename({dim: dim.lower()[:3] for dim in data.dims}).transpose(..., "lat", "lon")
    final = data.values.reshape(-1, *data.shape[-2:])[-1, :, : len(outcome.archive.grid.lon)]
    np.testing.assert_allclose(outcome.read(last), final, rtol=1e-6)
    np.testing.assert_array_equal(outcome.archive.grid.lat, data.lat)


def test_several_variables_need_the_key(tmp_path):
    message = refusal(tmp_path, OTHER / "era5_2005.nc")
    assert "`variable`" in message
    assert "t2m" in message


def test_bands_with_an_undeclared_fill(tmp_path):
    assert "`nodata = -3000" in refusal(tmp_path, OTHER / "NDVI_2005.tif")
    ndvi = ingested(tmp_path, OTHER / "NDVI_2005.tif", nodata=-3000, scale=1e-4, units="1")
    with rasterio.open(OTHER / "NDVI_2005.tif") as tif:
        july = tif.read(7)
    np.testing.assert_allclose(
        ndvi.read("2005-07"), np.where(july == -3000, np.nan, july / 1e4), rtol=1e-6
    )


def test_the_gibs_picture_decodes():
    colours = colour_map.parse(ElementTree.parse(GIBS / "AIRS_Temperature.xml").getroot())
    rgba = np.asarray(Image.open(GIBS / "AIRS_L2_SST_A_LL_v6_NRT_2019344.png"))
    values = colours.decode(rgba)
    assert colours.units == "K"
    np.testing.assert_array_equal(np.isnan(values), rgba[..., 3] == 0)
    assert len(np.unique(values[~np.isnan(values)])) == 222
    assert 200 <= np.nanmin(values) < 270 < np.nanmedian(values) < np.nanmax(values) <= 340


@pytest.mark.parametrize(
    ("name", "rgb", "value"),
    [
        ("AIRS_Temperature.xml", (146, 111, 169), 200),
        ("AIRS_Temperature.xml", (145, 114, 160), 200.28),
        ("AIRS_Temperature.xml", (222, 43, 120), 340),
        ("MODIS_Aqua_Chlorophyll_A.xml", (141, 0, 114), 0.09),
        ("MODIS_NDVI.xml", (241, 236, 236), 0.0026),
        ("MODIS_NDVI.xml", (0, 26, 105), np.nan),
    ],
)
def test_colour_maps(name, rgb, value):
    colours = colour_map.parse(ElementTree.parse(GIBS / name).getroot())
    np.testing.assert_allclose(colours.decode(np.array([[[*rgb, 255]]])), [[value]], rtol=1e-6)


PROVIDERS = REAL_DATA / "providers"
MAIN_ALGORITHM = {"mask": {"variable": "FparLai_QC", "bits": [5, 7], "keep": [0, 1]}}


@pytest.mark.parametrize(
    ("pattern", "variable", "keys", "period", "figures"),
    [
        ("lai/*6201.*", "Lai_500m", {}, "2016-07-19 to 2016-07-26", (1_175_479, 0, 0.4776, 7)),
        ("lai/*6201.*", "Lai_500m", MAIN_ALGORITHM, "2016-07", (1_114_054, 0.1, 0.4880, 6.8)),
        ("MOD11B2*", "LST_Day_6km", {}, "2017-01-01 to 2017-01-08", (3119, 253.1, 266.83, 275.18)),
        ("MOD14CM1*", "CloudCorrFirePix", {}, "2014-01", (61_200, 0, 2.1223, 1881)),
        ("MOD08_D3*", None, {}, "2023-01-01", (73_350, -0.05, 0.1596, 4.885)),
        ("OMI*", "ColumnAmountSO2", {}, "2004-10-01", (139_699, -6.28, 0.018748, 7.16)),
        ("S2009*", None, {}, "2009-10", (179_561, 0.0076, 0.18814, 98.5)),
        ("C3S*", None, {}, "2014-01", (119_187, 0.02, 0.21362, 0.476)),
        ("cams*", None, {}, "2020-01", (1_388_160, 406.07, 412.02, 421.78)),
        ("era5.grib", None, {}, "2022-10", (1_038_240, 217.87, 279.16, 308.58)),
    ],
)
def test_files_as_their_providers_ship_them(pattern, variable, keys, period, figures):
    (path,) = PROVIDERS.glob(pattern)
    config = SourceConfig(source=".", variable=variable, **keys)
    maps = list(decode(path, ReadRequest(path.name, "x", config)))
    valid = np.concatenate([own.values[~np.isnan(own.values)] for own in maps]).astype(float)
    assert (valid.size, valid.mean()) == (figures[0], pytest.approx(figures[2], rel=3e-4))
    assert (valid.min(), valid.max()) == pytest.approx(figures[1::2], rel=7e-3)
    assert str(maps[0].period) == period or keys


def test_real_tiles_of_leaf_area_make_part_of_a_month(tmp_path):
    keys = {"grid": {"size": "360x180"}, "variable": "Lai_500m"}
    assert "42% of its days" in refusal(tmp_path, PROVIDERS / "lai", **keys)
    july = ingested(tmp_path, PROVIDERS / "lai", min_time_coverage=0.4, **keys).cube()
    assert [str(time)[:7] for time in july.time.values] == ["2016-07"]
    np.testing.assert_allclose(july[0].sel(lat=36.5, lon=[9.5, 3.5]), [0.350, 0.636], atol=0.001)


def test_graces_solutions_are_weighted_into_months(tmp_path):
    outcome = ingested(tmp_path, PROVIDERS / "grace")
    assert outcome.archive.inventory("x").absent == ["2011-01", "2011-06", "2011-12"]
    whole, later = (
        xr.load_dataset(next(PROVIDERS.glob(f"grace/*_{days}-*"))).lwe_thickness[0]
        for days in (2011274, 2011290)
    )
    np.testing.assert_allclose(outcome.read("2011-10"), (31 * whole + 15 * later) / 46, atol=1e-6)


def test_a_mean_of_years_is_refused(tmp_path):
    assert "not monthly" in refusal(tmp_path, next(PROVIDERS.glob("g4*")))
