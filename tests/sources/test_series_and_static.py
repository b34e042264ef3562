"""Series without a grid, and layers without a time."""

import calendar

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.archive import Archive
from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import ALWAYS, month_range
from eo_fill.sources.decode import StepFault, decode
from eo_fill.sources.formats.contents import ReadRequest
from tests import tiny_project as tiny
from tests.operating import direct

MONTHS = month_range("2001-01", "2003-06")
VALUES = np.round(np.random.default_rng(0).normal(size=len(MONTHS)), 2)
EXPECTED = pytest.approx(dict(zip(MONTHS, VALUES, strict=True)))
DATES = [
    "{y}-{m:02d}",
    "{y}-{m:02d}-15",
    "{y}-{m:02d}-01 00:00:00",
    "{y}{m:02d}",
    "{y}/{m}",
    "{m}/1/{y}",
    "01.{m:02d}.{y}",
    "{name} {y}",
    "{y}{gap}{m}",
    "{y}{gap}{name}",
    "{season}{gap}{y}",
]


def read(path, **keys):
    config = SourceConfig(source=path.name, **keys)
    maps = list(decode(path, ReadRequest(path.name, "enso", config)))
    for fault in (one for one in maps if isinstance(one, StepFault)):
        raise EoFillError(fault.cause)
    return {one.month: one.values[0, 0] for one in maps if np.isfinite(one.values).all()}


def written(folder, text, name="enso.csv"):
    (folder / name).write_text(text)
    return folder / name


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(DATES),
    st.sampled_from([",", ";", "\t", " ", ", "]),
    st.sampled_from(["", "Date{gap}ENSO\n", "El Nino 3.4, 1950 to 2024\n\nDate{gap}Value\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.booleans(),
)
def test_a_series_reads_the_same_however_it_was_saved(
    tmp_path_factory, date, gap, head, end, comma
):
    rows = []
    for month, value in zip(MONTHS, VALUES, strict=True):
        year, number = map(int, month.split("-"))
        season = ("DJFMAMJJASONDJ")[number - 1 : number + 2]
        when = date.format(
            y=year, m=number, name=calendar.month_abbr[number], season=season, gap=gap
        )
        text = f"{value:.2f}".replace(".", "," if comma and gap in ";\t" else ".")
        rows.append(f"{when}{gap}{text}{end}")
    path = written(tmp_path_factory.mktemp("series"), head.format(gap=gap) + "".join(rows))
    assert read(path) == EXPECTED


def test_a_table_of_years_ends_at_its_own_mark_for_no_data(tmp_path):
    years = np.append(VALUES, [-99.99] * 6).reshape(3, 12)
    rows = [f" {2001 + at}" + "".join(f"{v:8.2f}" for v in row) for at, row in enumerate(years)]
    text = "\n".join([" 2001  2003", *rows, "  -99.99", " Nino 3.4, from ERSST 5"])
    assert read(written(tmp_path, text, "nina34.data")) == EXPECTED
    undeclared = written(tmp_path, "\n".join(rows), "nina34.txt")
    with pytest.raises(EoFillError, match=r"nodata = -99\.99"):
        read(undeclared)
    assert read(undeclared, nodata=-99.99) == EXPECTED


def test_one_of_several_columns_is_chosen_by_its_heading(tmp_path):
    rows = (f"{month},27.5,{value}\n" for month, value in zip(MONTHS, VALUES, strict=True))
    path = written(tmp_path, "month,total,Anom\n" + "".join(rows))
    with pytest.raises(EoFillError, match="one of: total, anom"):
        read(path)
    assert read(path, variable="ANOM") == EXPECTED
    rows = (f"{value},{month}\n" for month, value in zip(MONTHS, VALUES, strict=True))
    assert read(written(tmp_path, "index,date\n" + "".join(rows))) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2001-01-01,1\n2001-01-20,2\n2001-01-25,2\n", "not monthly"),
        ("2001,0.5\n2002,0.6\n2003,0.7\n", "rows are years"),
        ("2001-01,1\n2001-02,high\n2001-03,1\n", "'high', which is not a number"),
        ("2001-01,1\n2001-02,1\n01-03,1\n2001-04,1\n", "has no date"),
        ("2001.04,1\n2001.13,1\n2001.21,1\n", "no month from 1 to 12"),
        ("Some notes\n", "no monthly series"),
    ],
)
def test_what_is_no_monthly_series_is_refused(tmp_path, text, cause):
    with pytest.raises(EoFillError, match=cause):
        read(written(tmp_path, text, "enso.txt"))


def test_a_netcdf_variable_without_a_grid_is_a_series(tmp_path):
    time = {"time": np.array(MONTHS, "datetime64[ns]")}
    xr.DataArray(VALUES, time, name="nino34").to_netcdf(tmp_path / "index.nc")
    assert read(tmp_path / "index.nc") == EXPECTED


def test_a_project_fills_from_an_index_and_keeps_a_static_layer_off_the_time_axis(tmp_path):
    file, months = tmp_path / "project.toml", month_range("2001-01", "2004-12")
    index = dict(zip(months, np.random.default_rng(1).normal(size=48), strict=True))
    height = np.random.default_rng(2).uniform(size=(8, 16)).astype("f4")
    for month in months[:40]:
        tiny.deliver(file, "leaf", month, change=lambda v, m=month: 0.1 * v + index[m] * height)
    written(tmp_path, "".join(f"{month},{value}\n" for month, value in index.items()))
    xr.DataArray(height, {"lat": tiny.LAT, "lon": tiny.LON}, name="z").to_netcdf(
        tmp_path / "dem.nc"
    )
    tables = {
        "height": ("static", "dem.nc"),
        "enso": ("input", "enso.csv"),
        "leaf": ("output", "leaf"),
    }
    file.write_text(
        "".join(f'[layers.{k}]\nrole = "{r}"\nsource = "{s}"\n' for k, (r, s) in tables.items())
    )
    summary = direct.run(file)
    assert "Ingested height: 1 map (all months)" in summary.lines()
    assert summary.layers["leaf"].model.predictors == ["enso", "height"]
    assert summary.layers["leaf"].relative_mse < 0.4
    stored = xr.open_zarr(tmp_path / "archive.zarr")
    assert stored.sizes["time"] == 48 and stored.height.dims == ("lat", "lon")
    np.testing.assert_array_equal(stored.height.sortby("lat"), height)
    assert Archive(tmp_path / "archive.zarr").months("height") == [ALWAYS]
    assert list(tiny.data_files(file)) == months and not direct.run(file).released

    tiny.append(file, '[layers.many]\nrole = "static"\nsource = "leaf"')
    with pytest.raises(EoFillError, match="a static layer is one map, but it has 40"):
        direct.reprocess(file, "2")
