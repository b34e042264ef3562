"""Layers that chain several sources."""

import numpy as np
import pytest
import xarray as xr

from benchmarks.synthetic_neo import truth, write_map
from eo_fill.core.months import month_range
from tests.sources import stand_ins
from tests.sources.support import attempt, cube, ingested, refusal, snapshot

TRUTH = cube("2001-01", 36)
# A different offset in each cell and calendar month.
BIAS = np.tile(np.random.default_rng(1).normal(2, 1, (12, 6, 12)), (3, 1, 1))
LATER = (TRUTH + BIAS - 273.15).assign_attrs(units="degC")
THEN = [{"source": "later.nc"}]


@pytest.fixture
def folder(tmp_path):
    TRUTH[:24].to_netcdf(tmp_path / "first.nc")
    LATER[6:].to_netcdf(tmp_path / "later.nc")
    return tmp_path


def test_units_and_offsets_are_removed_and_adjusted_months_are_marked(folder):
    outcome = ingested(folder, "first.nc", then=THEN)
    archive = outcome.archive
    np.testing.assert_array_equal(outcome.cube()[:24], TRUTH[:24])
    np.testing.assert_allclose(outcome.cube()[24:], TRUTH[24:], atol=1e-3)
    assert archive.adjusted("x") == month_range("2003-01", "2003-12")
    origins = archive.origin("x", "2002-12"), archive.origin("x", "2003-01")
    assert [(o.location, o.adjusted) for o in origins] == [("first.nc", False), ("later.nc", True)]
    assert archive.info("x").units == "K"
    assert "18 months of overlap" in outcome.report.notes[0]
    before = snapshot(folder / "archive.zarr")
    assert not ingested(folder, "first.nc", then=THEN).report.changed
    assert snapshot(folder / "archive.zarr") == before


def test_a_late_month_of_the_preferred_source_replaces_only_its_stand_in(folder):
    ingested(folder, "first.nc", then=THEN)
    (TRUTH[:25] + (TRUTH.time[:25] > TRUTH.time[23])).assign_attrs(units="K").to_netcdf(
        folder / "first.nc"
    )
    outcome = ingested(folder, "first.nc", then=THEN)
    assert outcome.report.changed == {"x": ["2003-01"]}
    assert outcome.archive.adjusted("x")[0] == "2003-02"


def test_a_corrected_overlap_measures_the_offsets_again(folder):
    ingested(folder, "first.nc", then=THEN)
    (TRUTH[:24] + 5).assign_attrs(units="K").to_netcdf(folder / "first.nc")
    np.testing.assert_allclose(ingested(folder, "first.nc", then=THEN).cube(), TRUTH + 5, atol=1e-3)


def test_a_cell_never_shared_stays_missing_and_a_missed_season_borrows(folder):
    first = TRUTH[:24].copy()
    first[:, 0, 0] = first[0::12, 1, 1] = np.nan
    first.to_netcdf(folder / "first.nc")
    january = ingested(folder, "first.nc", then=THEN).read("2003-01")
    assert np.isnan(january[0, 0])
    borrowed = np.mean([BIAS[11, 1, 1], BIAS[11, 1, 1], BIAS[1, 1, 1]])
    assert january[1, 1] == pytest.approx(
        TRUTH.values[24, 1, 1] + BIAS[0, 1, 1] - borrowed, abs=1e-3
    )


def test_a_month_that_the_first_source_holds_empty_is_taken_once_from_the_next(folder):
    TRUTH[:24].where(TRUTH.time[:24] != TRUTH.time[10]).to_netcdf(folder / "first.nc")
    assert "2001-11" in ingested(folder, "first.nc", then=THEN).archive.adjusted("x")
    before = snapshot(folder / "archive.zarr")
    ingested(folder, "first.nc", then=THEN)
    assert snapshot(folder / "archive.zarr") == before


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (LATER[18:], "overlap with the earlier sources is 6 month(s)"),
        (LATER.assign_attrs(units="m s-1"), "do not convert"),
        (LATER.drop_attrs(), "units of later.nc are unknown"),
        (LATER.assign_attrs(standard_name="soil_temperature"), "different quantity"),
        (cube(steps=36, seed=9), "correlation"),
    ],
)
def test_a_chain_that_cannot_be_trusted_is_refused(folder, later, cause):
    TRUTH[:24].assign_attrs(standard_name="air_temperature").to_netcdf(folder / "first.nc")
    later.to_netcdf(folder / "later.nc")
    outcome = attempt(folder, "first.nc", then=THEN)
    assert cause in outcome.report.failure_message()
    assert outcome.months[-1] == "2002-12"


def test_parts_of_one_product_need_no_overlap(folder):
    (TRUTH[24:] - 273.15).assign_attrs(units="degC").to_netcdf(folder / "later.nc")
    outcome = ingested(folder, "first.nc", then=[{"source": "later.nc", "adjust": False}])
    np.testing.assert_allclose(outcome.cube(), TRUTH, atol=1e-4)
    assert outcome.archive.adjusted("x") == []


def test_two_copies_of_a_neo_dataset_are_not_adjusted(tmp_path):
    for copy, month in (("a", "2020-01"), ("b", "2020-02")):
        write_map(tmp_path / copy, "co", month, truth("co", month, 12, 6))
    outcome = ingested(tmp_path, "a", then=[{"source": "b"}])
    assert (outcome.months, outcome.archive.adjusted("x")) == (["2020-01", "2020-02"], [])


def test_removing_a_source_from_the_chain_drops_nothing_silently(folder):
    ingested(folder, "first.nc", then=THEN)
    assert "came from later.nc" in refusal(folder, "first.nc")
    assert len(attempt(folder, "first.nc").months) == 36
    assert len(ingested(folder, "first.nc", skip="2003-01..2003-12").months) == 24


def test_a_neo_copy_continued_from_gibs(tmp_path):
    layer, months = (
        "MODIS_Terra_L3_Land_Surface_Temp_Monthly_Day",
        month_range("2015-01", "2016-06"),
    )
    true = {month: truth("lst_day", month, 12, 6) for month in months}
    for month in months[:14]:
        write_map(tmp_path / "neo", "lst_day", month, true[month])
    (tmp_path / "neo" / "MOD_LSTD_M_2016-03.PNG").write_bytes(b"")
    warmer = {month: values + 273.15 + 4 for month, values in true.items()}
    answer = stand_ins.gibs({layer: (warmer, "2015-01-01/2016-06-01/P1M", "K", 230, 0.4)})
    with stand_ins.serving(answer) as service:
        then = {
            "source": service.url,
            "gibs": layer,
            "picture_size": "24x12",
            "request_interval": 0,
        }
        outcome = attempt(tmp_path, "neo", then=then)
        assert service.asked("GetMap") == 14 + 3
        assert not attempt(tmp_path, "neo", then=then).report.changed
        assert service.asked("GetMap") == 14 + 3 + 3  # the overlap is not measured again
    held = outcome.archive.inventory("x")
    assert (list(held.failed), held.adjusted) == (["2016-03"], months[15:])
    for month in held.adjusted:
        np.testing.assert_allclose(outcome.read(month), true[month], atol=0.4)
    assert "GIBS" in outcome.archive.info("x").credit
    assert xr.open_zarr(outcome.archive.path).x.units == "degC"


def test_surface_carbon_monoxide_does_not_continue_neos(tmp_path):
    write_map(tmp_path / "neo", "co", "2020-01", truth("co", "2020-01", 12, 6))
    with stand_ins.serving(stand_ins.gibs({})) as service:
        then = {"source": service.url, "gibs": "MOPITT_CO_Monthly_Surface_Mixing_Ratio_Day"}
        assert "different quantity: 'Carbon monoxide at the surface'" in refusal(
            tmp_path, "neo", then=then
        )
    assert service.requests == []
