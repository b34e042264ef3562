"""Each map's period: from its axis, bounds, attributes, name and folder."""

import json
import re
import tomllib
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core.errors import EoFillError
from eo_fill.sources.name_dates import in_path, without_dates
from tests.sources.support import attempt, cube, ingested, refusal, write_tiff

FIELD = cube()
DAYS = {"units": "days since 2001-01-01"}


def timed(times, bounds=None, attrs=DAYS, bounds_attrs=None, **file_attrs):
    data = cube(steps=len(times)).assign_coords(time=("time", times, attrs)).to_dataset()
    if bounds is not None:
        data["edges"] = ("time", "two"), bounds, bounds_attrs
        data.time.attrs["bounds"] = "edges"
    return data.assign_attrs(file_attrs)


def covering(start, end):
    attrs = {"time_coverage_start": start, "time_coverage_end": end}
    return FIELD[0].drop_vars("time").to_dataset().assign_attrs(attrs)


@pytest.mark.parametrize(
    ("location", "period"),
    [
        ("MOD13A3.061__1_km_monthly_NDVI_doy2020032_aid0001.tif", "2020-02-01"),
        ("MOD13C2.A2020061.061.2020328145506.hdf", "2020-03-01"),
        ("A20200322020060.L3m_MO_CHL_chlor_a_9km.nc", "2020-02"),
        ("GRD-3_2011290-2011320_GRAC_JPLEM_BA01_0600_LND_v03.nc", "2011-10-17 to 2011-11-16"),
        ("AQUA_MODIS.20200101_20201231.L3m.YR.CHL.nc", "2020-01 to 2020-12"),
        ("OMI-Aura_L3-OMSO2e_2004m1001_v004-2025m0925t092353.he5", "2004-10-01"),
        ("C3S-MONTHLY-20140101000000-TCDR-v201801.0.0.nc", "2014-01-01"),
        ("HAQ_TROPOMI_NO2_L3_Monthly_032019_V2.4_20240719.nc4", "2019-03"),
        ("20240315_ndvi_2005-03.tif", "2005-03"),
        ("chl_Jul_2008_4km.tif", "2008-07"),
        ("chl_2008_04km.tif", "2008-01 to 2008-12"),
        ("t_2008-07_3600x1800.tif", "2008-07"),
        ("t_15Jul2008.tif", "2008-07-15"),
        ("t_07_2008.tif", "2008-07"),
        ("2020/ndvi_02.tif", "2020-02"),
        ("2020/March.tif", "2020-03"),
        ("2020/03/17.tif", "2020-03-17"),
        ("2020/061/lst.tif", "2020-03-01"),
        ("2020.03.01/lst.tif", "2020-03-01"),
        ("v2/dem_30m.tif", "None"),
    ],
)
def test_what_a_name_says(location, period):
    assert str((named := in_path(location)) and named.period) == period


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.dates(date(1950, 1, 1), date(2099, 12, 31)),
    st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y.%m.%d", "A%Y%j", "%d%b%Y", "%Y_%B_%d", "%Ym%m%d"]),
    st.sampled_from(
        ["{}.tif", "t2m_{}_v2.nc", "MOD11.{}.h18v05.061.2023001120000.hdf", "a_{}_4km"]
    ),
)
def test_a_day_reads_the_same_however_it_is_spelled(day, form, frame):
    name, later = (frame.format(own.strftime(form)) for own in (day, day + timedelta(400)))
    assert in_path(name).start.date() == day
    assert without_dates(name) == without_dates(later)


def test_a_pattern_reads_what_cannot_be_guessed(tmp_path):
    assert in_path("x/t_03-02-05.tif", "*_%d-%m-%y").start == datetime(2005, 2, 3)
    assert str(in_path("05/a_0301_0308.tif", "%y/*_%m%d_%m%d").period) == "2005-03-01 to 2005-03-08"
    with pytest.raises(EoFillError, match="does not fit"):
        in_path("t.tif", "%Y%m")
    for month in (1, 2):
        write_tiff(tmp_path / f"t_01-{month:02d}-2001.tif", FIELD[month])
    assert "`date_pattern`" in refusal(tmp_path, "*.tif")
    assert ingested(tmp_path, "*.tif", date_pattern="%d-%m-%Y").months == ["2001-01", "2001-02"]


ENDS = [[0, 31], [31, 59], [59, 90]]
READ = {
    "bounds in their own units": (
        "t.nc",
        timed([0, 28, 59], ENDS, {"units": "days since 2001-02-01"}, DAYS),
        "2001-01 2001-02 2001-03",
    ),
    "Units": ("t.nc", timed([15, 45], attrs={"Units": DAYS["units"]}), "2001-01 2001-02"),
    "an end stamp against the name": ("h0.2001-01.nc", timed([31]), "2001-01"),
    "end stamps against a range": ("t_200101-200102.nc", timed([31, 59]), "2001-01 2001-02"),
    "a float just short of the month": ("t.nc", timed([0, 30.99999]), "2001-01 2001-02"),
    "a short solution": ("t.nc", timed([12, 45], [[0, 24], [31, 59]]), "2001-01 2001-02"),
    "attributes": ("t.nc", covering("2001-01-31T12:00:00Z", "2001-03-01T02:50:00Z"), "2001-02"),
    "a day of making": ("t_20240315.nc", timed([45]), "2001-02"),
    "a step without a time": ("t.nc", timed([15, 45, np.nan]), "2001-01 2001-02"),
}


@pytest.mark.parametrize("kind", READ)
def test_what_is_read(tmp_path, kind):
    name, data, months = READ[kind]
    data.to_netcdf(tmp_path / name)
    assert ingested(tmp_path, name).months == months.split()


NORMALS = timed([15, 45], [[0, 3683], [31, 3711]]).pipe(
    lambda data: data.assign_coords(time=("time", [15, 45], DAYS | {"climatology": "edges"}))
)
REFUSED = {
    "years": ("t.nc", timed([182, 547, 912]), "12 months apart"),
    "seasons": ("t.nc", timed([15, 105, 196]), "3 months apart"),
    "a year in its bounds": ("t.nc", timed([182], [[0, 365]]), "2001-01 to 2001-12"),
    "a year in its attributes": ("t.nc", covering("2001-01-01", "2001-12-31"), "to 2001-12"),
    "a year in its name": ("t_20010101-20011231.nc", timed([0]), "one map for 2001-01 to"),
    "a year at its middle": ("t_2001.nc", timed([182]), "one map for 2001-01 to"),
    "a climatology": ("t.nc", NORMALS, "climatology"),
    "another month in its name": ("t_2001-03.nc", timed([15]), "says 2001-03, but"),
    "bounds elsewhere": ("t.nc", timed([400], [[0, 31]]), "has the time bounds 2001-01"),
    "bounds that were guessed": (
        "t.nc",
        timed([31, 59, 90], [[15.5, 45], [45, 74.5], [74.5, 105]]),
        "from mid-month",
    ),
    "two months in its name": ("t_2001-01_vs_2005-01.nc", covering("", ""), "has both"),
    "a composite of unknown length": ("t.A2001017.nc", covering("", ""), "`period`"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_is_refused_with_its_cause(tmp_path, kind):
    name, data, cause = REFUSED[kind]
    data.to_netcdf(tmp_path / name)
    assert cause in refusal(tmp_path, name)


@pytest.mark.parametrize(
    ("kind", "months"),
    [
        ("years", ["2001-07", "2002-07", "2003-07"]),
        ("bounds that were guessed", ["2001-02", "2001-03", "2001-04"]),
        ("another month in its name", ["2001-01"]),
    ],
)
def test_the_advice_gives_the_months_of_the_axis(tmp_path, kind, months):
    name, data, _ = REFUSED[kind]
    data.to_netcdf(tmp_path / name)
    advice = tomllib.loads(re.search(r'\w+ = "[^"]*"', refusal(tmp_path, name))[0])
    assert ingested(tmp_path, name, **advice).months == months


def test_a_file_a_year_with_one_map_each_is_no_series_of_januaries(tmp_path):
    for year in (2001, 2002, 2003):
        write_tiff(tmp_path / f"t_{year}0101.tif", FIELD[0])
        cube(f"{year}-01", 1).to_netcdf(tmp_path / f"t_{year}.nc")
    for pattern in ("*.tif", "*.nc"):
        assert "not monthly" in refusal(tmp_path, pattern)


def test_folders_date_their_files_and_must_agree_with_them(tmp_path):
    for location in ("2001/t_12.tif", "2002/t_01.tif", "2003/t_2004-01.tif"):
        (tmp_path / location).parent.mkdir()
        write_tiff(tmp_path / location, FIELD[0])
    outcome = attempt(tmp_path, ".")
    assert outcome.months == ["2001-12", "2002-01"]
    assert "name says 2004-01, and its folder 2003" in outcome.report.failure_message()


def test_bands_are_dated_by_gdals_tags_or_by_terras_sidecar(tmp_path):
    with rasterio.open(write_tiff(tmp_path / "gdal.tif", FIELD), "r+") as tif:
        tif.update_tags(**{"time#units": DAYS["units"]})
        for band, day in enumerate((0, 31, 90), 1):
            tif.update_tags(band, NETCDF_DIM_time=day)
    write_tiff(tmp_path / "terra.tif", FIELD)
    times = {"time": ["2001-01-15", "2001-02-15", "2001-04-15"]}
    (tmp_path / "terra.tif.aux.json").write_text(json.dumps(times))
    for name in ("gdal.tif", "terra.tif"):
        (tmp_path / name[0]).mkdir()
        assert ingested(tmp_path / name[0], tmp_path / name).months == [
            "2001-01",
            "2001-02",
            "2001-04",
        ]


def test_era5s_versions_and_its_steps_at_six_oclock_are_joined(tmp_path):
    final = FIELD.time < FIELD.time[2]
    versions = xr.concat([FIELD.where(final), FIELD.where(~final)], pd.Index([1, 5], name="expver"))
    empty = (FIELD * np.nan).assign_coords(time=FIELD.time + pd.Timedelta(hours=6))
    for name, data in {
        "a": versions,
        "b": xr.concat([FIELD, empty], "time").sortby("time"),
    }.items():
        (tmp_path / name).mkdir()
        data.to_netcdf(tmp_path / name / "t.nc")
        np.testing.assert_array_equal(ingested(tmp_path / name, "t.nc").cube(), FIELD)
    assert ingested(tmp_path, "a/t.nc", select={"expver": 5}).months == ["2001-03"]


def test_a_bad_step_costs_only_its_month_and_skip_silences_it(tmp_path):
    FIELD.where((FIELD.lat > 0) | (FIELD.time != FIELD.time[1]), -9999).to_netcdf(tmp_path / "t.nc")
    outcome = attempt(tmp_path, "t.nc")
    assert (outcome.months, [*outcome.archive.failed("x")]) == (["2001-01", "2001-03"], ["2001-02"])
    assert ingested(tmp_path, "t.nc", skip="2001-02").months == ["2001-01", "2001-03"]
    assert "nodata = -9999" in refusal(tmp_path, "t.nc")
    (tmp_path / "t_2001091-2001120.nc").write_text("cut off")
    assert ingested(tmp_path, "*.nc", skip=["2001-02", "2001-04"]).months == ["2001-01", "2001-03"]
