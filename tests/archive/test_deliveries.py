"""What the archive lets in: re-deliveries, months that are not over, and declared ranges."""

import re
import tomllib

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core import months
from eo_fill.core.months import month_range
from eo_fill.ingest.screening import replacement_fault
from tests.sources.support import attempt, cube, ingested

FIELD = cube(steps=24)
CELL = np.arange(72).reshape(6, 12)
BROKEN = {
    "blank": (lambda values: values * np.nan, "it is blank"),
    "constant": (lambda values: values * 0 + 280, "one value throughout"),
    "emptier": (lambda values: values.where(CELL < 30), "under half the cells"),
    "tenfold": (lambda values: values * 10, "another scale"),
    "celsius": (lambda values: values - 273.15, "another scale"),
    "fahrenheit": (lambda values: (values - 273.15) * 1.8 + 32 + 236, "another scale"),
}


def deliver(folder, field, one_file=True):
    (folder / "data").mkdir(exist_ok=True)
    for part in [field] if one_file else [field[step : step + 1] for step in range(len(field))]:
        name = "all" if one_file else str(part.time.values[0])[:7]
        part.to_netcdf(folder / "data" / f"t_{name}.nc")


def with_change(field, steps, change):
    changed = field.copy()
    changed[steps] = change(field[steps])
    return changed


def advice(outcome):
    """The key that the message says to add."""
    return tomllib.loads(re.search(r"accept = .*", outcome.report.failure_message())[0])


@pytest.mark.parametrize("one_file", [True, False], ids=["one file", "a file a month"])
@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_redelivery_is_held_back_until_it_is_accepted(tmp_path, kind, one_file):
    field, (change, cause) = FIELD[:4], BROKEN[kind]
    deliver(tmp_path, field, one_file)
    ingested(tmp_path, "data")
    corrected = with_change(field, 2, lambda values: values + 1)
    deliver(tmp_path, again := with_change(corrected, 1, change), one_file)
    for _ in range(2):
        outcome = attempt(tmp_path, "data")
        assert re.search(f"2001-02 was held back: .*{cause}", outcome.report.failure_message())
        np.testing.assert_array_equal(outcome.cube(), corrected)
    np.testing.assert_array_equal(ingested(tmp_path, "data", **advice(outcome)).cube(), again)
    np.testing.assert_array_equal(ingested(tmp_path, "data").cube(), again)


def test_a_redelivery_with_a_few_cells_fewer_keeps_them_unless_it_is_accepted(tmp_path):
    deliver(tmp_path, FIELD[:2])
    ingested(tmp_path, "data")
    deliver(tmp_path, again := (FIELD[:2] + 1).where(CELL > 2))
    outcome = ingested(tmp_path, "data")
    np.testing.assert_array_equal(outcome.cube(), again.fillna(FIELD[:2]))
    assert "lacks 6 cell(s)" in outcome.report.notes[0]
    accepted = ingested(tmp_path, "data", accept="2001-01..2001-02")
    np.testing.assert_array_equal(accepted.cube(), again)


@settings(derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    dry=st.floats(0, 0.9),
    factor=st.sampled_from([1e-3, 0.1, 2, 25.4, 86400]),
)
def test_a_correction_passes_and_a_change_of_scale_does_not(seed, dry, factor):
    chance = np.random.default_rng(seed)
    rain = chance.gamma(1, 5, 2000) * (chance.random(2000) > dry)
    corrected = rain * chance.normal(1.05, 0.05, 2000)
    spiked = np.append(1e6, rain[1:])
    assert replacement_fault(rain, corrected) is replacement_fault(spiked, rain) is None
    assert "another scale" in replacement_fault(rain, corrected * factor)


@pytest.mark.parametrize("change", [lambda values: values - 273.15, lambda values: values * 1000])
@pytest.mark.parametrize("odd", [slice(0, 1), slice(5, 6), slice(20, None)])
def test_one_files_months_are_compared_with_one_another(tmp_path, odd, change):
    deliver(tmp_path, with_change(FIELD, odd, change))
    outcome = attempt(tmp_path, "data")
    every = month_range("2001-01", "2002-12")
    assert list(outcome.archive.failed("x", every)) == every[odd]
    assert len(ingested(tmp_path, "data", **advice(outcome)).months) == 24


def test_a_record_issued_again_in_other_units_brings_no_new_month_in_them(tmp_path):
    deliver(tmp_path, FIELD[:23])
    ingested(tmp_path, "data")
    deliver(tmp_path, FIELD * 10)
    outcome = attempt(tmp_path, "data")
    np.testing.assert_array_equal(outcome.cube(), FIELD[:23])
    assert advice(outcome) == {"accept": ["2001-01..2002-12"]}


@pytest.mark.parametrize("split", [0, 5, 12])
def test_a_dry_season_is_no_change_of_units(tmp_path, split):
    rain = FIELD * xr.where(FIELD.time.dt.month < 7, 1, 1e-3).astype("f4")
    if split:
        rain[:split].to_netcdf(tmp_path / "a.nc")
    rain[split:].to_netcdf(tmp_path / "b.nc")
    assert len(ingested(tmp_path, "*.nc").months) == 24


def test_a_month_counts_only_if_it_is_delivered_after_it_is_over(tmp_path, monkeypatch):
    monkeypatch.setattr(months, "this_month", lambda: "2001-03")
    deliver(tmp_path, FIELD[:5])
    outcome = ingested(tmp_path, "data")
    assert outcome.months == ["2001-01", "2001-02"]
    assert "2001-03 to 2001-05 came before the month was over" in outcome.report.notes[0]
    monkeypatch.setattr(months, "this_month", lambda: "2001-06")
    assert ingested(tmp_path, "data").months == ["2001-01", "2001-02"]
    deliver(tmp_path, with_change(FIELD[:5], 2, lambda values: values + 1))
    assert ingested(tmp_path, "data").months[-1] == "2001-03"
    assert ingested(tmp_path, "data", accept="2001-04").months[-1] == "2001-04"
    monkeypatch.setattr(months, "this_month", lambda: "1970-01")  # a clock that has been reset
    assert len(ingested(tmp_path, "data").months) == 4


@pytest.mark.parametrize(
    ("attrs", "keys", "expected"),
    [
        ({"valid_range": [200.0, 320.0]}, {}, (200, 320)),
        ({"valid_min": 0.0, "valid_max": 3e38}, {}, (0, None)),
        ({"valid_range": [200.0, 320.0]}, {"units": "degC"}, (-73.15, 46.85)),
        ({"valid_range": [200.0, 320.0]}, {"scale": -1}, (-320, -200)),
        ({"valid_range": [200.0, 320.0]}, {"valid_range": (0, 400)}, (0, 400)),
    ],
)
def test_a_files_valid_range_becomes_the_layers(tmp_path, attrs, keys, expected):
    deliver(tmp_path, FIELD[:1].assign_attrs(attrs))
    info = ingested(tmp_path, "data", **keys).archive.info("x")
    assert (info.valid_min, info.valid_max) == pytest.approx(expected, abs=1e-4)


def test_a_packed_range_is_unpacked_and_one_that_other_files_break_is_no_bound(tmp_path):
    attrs = {"scale_factor": 0.01, "add_offset": 200.0, "valid_range": np.int16([0, 10_000])}
    ((FIELD[:1] - 200) * 100).astype("i2").assign_attrs(attrs).to_netcdf(tmp_path / "a.nc")
    info = ingested(tmp_path, "*.nc").archive.info("x")
    assert (info.valid_min, info.valid_max) == (200, 300)
    (FIELD[1:2] + 10).to_netcdf(tmp_path / "b.nc")
    info = ingested(tmp_path, "*.nc").archive.info("x")
    assert (info.valid_min, info.valid_max) == (200, None)
