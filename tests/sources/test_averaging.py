"""Days, composites and irregular periods, made into months."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core import months
from tests.sources.support import attempt, cube, ingested, refusal, write_tiff


def daily(first="2001-01-01", steps=59, freq="D"):
    field = cube(steps=steps, lat=[45, -45], lon=[-135, -45, 45, 135])
    return field.assign_coords(time=pd.date_range(first, periods=steps, freq=freq))


def monthly(field):
    return field.resample(time="MS").mean()


def write_days(folder, field, form="t_{:%Y%m%d}.tif"):
    for step, day in enumerate(field.indexes["time"]):
        path = folder / form.format(day, step)
        write_tiff(path, field[step]) if path.suffix == ".tif" else field[[step]].to_netcdf(path)


@pytest.mark.parametrize("form", ["all.nc", "t_{:%Y%m%d}.tif", "t.A{:%Y%j}.nc", "part{1}.nc"])
def test_days_are_averaged_however_they_are_filed(tmp_path, form):
    field = daily("2001-01-10", 40).where(lambda values: values < 295).drop_isel(time=[3, 30])
    field.to_netcdf(tmp_path / form) if form == "all.nc" else write_days(tmp_path, field, form)
    np.testing.assert_allclose(ingested(tmp_path, ".").cube(), monthly(field), rtol=1e-6)
    assert not ingested(tmp_path, ".").report.changed


def test_a_month_may_be_split_between_files_and_a_calendar_may_have_360_days(tmp_path):
    field = daily(steps=60)
    field["time"] = xr.date_range("2001-01-01", periods=60, calendar="360_day", use_cftime=True)
    field[:40].to_netcdf(tmp_path / "a.nc")
    field[40:].to_netcdf(tmp_path / "b.nc")
    np.testing.assert_allclose(ingested(tmp_path, "*.nc").cube(), monthly(field), rtol=1e-6)


@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(st.lists(st.integers(1, 31), min_size=12, max_size=12), st.sampled_from(["mean", "sum"]))
def test_periods_are_weighted_by_their_days(tmp_path_factory, lengths, aggregate):
    folder, ends = tmp_path_factory.mktemp("periods"), np.cumsum([0, 5, 20, 9, *lengths])
    lengths, field = np.diff(ends), daily(steps=len(ends) - 1).assign_attrs(units="mm")
    attrs = {"units": "days since 2001-01-01", "bounds": "ends"}
    data = field.assign_coords(time=("time", ends[:-1], attrs)).to_dataset()
    data.assign(ends=(("time", "two"), np.stack([ends[:-1], ends[1:]], 1))).to_netcdf(
        folder / "t.nc"
    )
    by_day = (field.values / (lengths[:, None, None] if aggregate == "sum" else 1)).repeat(
        lengths, 0
    )
    january = ingested(folder, "t.nc", aggregate=aggregate).read("2001-01")
    np.testing.assert_allclose(january, getattr(by_day[:31], aggregate)(0), rtol=1e-5)


def test_composites_start_again_each_year(tmp_path):
    days = [
        *pd.date_range("2000-12-02", periods=4, freq="8D"),
        *pd.date_range("2001-01-01", periods=4, freq="8D"),
    ]
    field = daily(steps=8).assign_coords(time=days)
    write_days(tmp_path, field, "t.A{:%Y%j}.tif")
    outcome = ingested(tmp_path, ".")
    for month, steps, weights in (
        ("2000-12", slice(4), [8, 8, 8, 6]),
        ("2001-01", slice(4, 8), [8, 8, 8, 7]),
    ):
        np.testing.assert_allclose(outcome.read(month), np.average(field[steps], 0, weights), 1e-6)
    assert "2001-02 is left out: its files span at most 4%" in outcome.report.notes[0]


def test_a_rate_is_summed_to_an_amount_and_missing_days_are_made_up(tmp_path):
    rain = (daily(steps=31) * 0 + 2 / 86400).assign_attrs(units="kg m-2 s-1")
    rain[:3] = rain[:20, 0, 0] = np.nan
    rain.to_netcdf(tmp_path / "t.nc")
    total = ingested(tmp_path, "t.nc", aggregate="sum", units="mm").read("2001-01")
    assert np.isnan(total[0, 0])
    np.testing.assert_allclose(total.ravel()[1:], 62, rtol=1e-5)


def test_too_few_days_give_no_month_unless_the_key_allows_them(tmp_path):
    write_days(tmp_path, field := daily(steps=10))
    for _ in range(2):
        assert "32% of its days, and `min_time_coverage` is 0.5" in refusal(tmp_path, ".")
    np.testing.assert_allclose(
        ingested(tmp_path, ".", min_time_coverage=0.3).cube(), monthly(field), 1e-6
    )


@pytest.mark.parametrize("one_file", [True, False])
def test_a_month_that_is_filling_up_waits_until_its_days_come_or_it_grows_old(
    tmp_path, monkeypatch, one_file
):
    def deliver(field):
        field.to_netcdf(tmp_path / "t.nc") if one_file else write_days(tmp_path, field)
        return ingested(tmp_path, ".")

    field = daily("2001-01-15", 70)
    monkeypatch.setattr(months, "this_month", lambda: "2001-03")
    outcome = deliver(field[:38])
    assert outcome.months == ["2001-01"]
    assert "2001-02 is still filling up" in outcome.report.notes[0]
    monkeypatch.setattr(months, "this_month", lambda: "2001-04")
    np.testing.assert_allclose(deliver(field).cube(), monthly(field)[:2], rtol=1e-6)
    monkeypatch.setattr(months, "this_month", lambda: "2001-06")
    np.testing.assert_allclose(ingested(tmp_path, ".").cube(), monthly(field), rtol=1e-6)


@pytest.mark.parametrize("one_file", [True, False])
def test_days_that_roll_out_of_the_source_stay_in_their_month(tmp_path, one_file):
    field = daily(steps=31)
    field.to_netcdf(tmp_path / "t.nc") if one_file else write_days(tmp_path, field)
    ingested(tmp_path, ".")
    field[9:].to_netcdf(tmp_path / "t.nc") if one_file else (tmp_path / "t_20010101.tif").unlink()
    np.testing.assert_allclose(ingested(tmp_path, ".").cube(), monthly(field), rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, day: path.write_text("cut off"), "t_20010205.tif: it cannot be read"),
        (lambda path, day: write_tiff(path, day - 273.15), "units seem to have changed"),
        (
            lambda path, day: write_tiff(path.with_name("u_20010205.tif"), day + 1),
            "different values",
        ),
    ],
)
def test_a_bad_day_fails_its_month_and_no_other(tmp_path, spoil, cause):
    write_days(tmp_path, field := daily("2001-01-15", 45))
    spoil(tmp_path / "t_20010205.tif", field[21])
    outcome = attempt(tmp_path, ".")
    assert outcome.months == ["2001-01"]
    assert cause in outcome.archive.failed("x")["2001-02"]
