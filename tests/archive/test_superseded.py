"""Maps that the archive has replaced or dropped, and how they come back without their files."""

import json

import numpy as np
import pytest

from benchmarks.synthetic_neo import truth, write_map
from eo_fill.archive import Archive
from eo_fill.archive.ledger import ledger_path
from eo_fill.archive.release_marks import mark_release, prune_archive, restore_release
from eo_fill.config.layers import GridConfig, LayerConfig
from eo_fill.core import months
from eo_fill.ingest.ingestion import ingest
from tests.sources.support import cube, ingested

FIELD = cube()


@pytest.fixture
def file(tmp_path):
    FIELD.to_netcdf(tmp_path / "a.nc")
    ingested(tmp_path, "*.nc")
    return tmp_path / "a.nc"


@pytest.mark.parametrize(
    "edit",
    [{"skip": "2001-01"}, {"skip": "2001-01..2001-03"}, {"scale": 2}, {"start": "2005-01"}],
    ids=str,
)
def test_undoing_an_edit_brings_the_maps_back(file, edit):
    assert ingested(file.parent, "*.nc", **edit).report.changed
    FIELD[:0].to_netcdf(file)
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), FIELD)


def test_a_month_that_was_corrected_while_skipped_comes_back_corrected(file):
    (FIELD + 1).to_netcdf(file)
    ingested(file.parent, "*.nc", skip="2001-02")
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), FIELD + 1)


def test_a_releases_maps_are_restored_and_a_file_that_is_still_there_has_the_last_word(file):
    archive = file.with_name("archive.zarr")
    mark_release(archive, "first")
    later = cube(steps=4) + 1
    later.to_netcdf(file)
    ingested(file.parent, "*.nc")
    mark_release(archive, "second")
    assert restore_release(archive, "first") == {"x": ["2001-01", "2001-02", "2001-03"]}
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), later)
    file.unlink()
    restore_release(archive, "first")
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), [*FIELD, later[3]])
    restore_release(archive, "second")
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), later)


def test_pruning_spares_what_kept_releases_used_and_a_skipped_months_last_map(file):
    archive = file.with_name("archive.zarr")
    for shift in (1, 2):
        (FIELD + shift).to_netcdf(file)
        ingested(file.parent, "*.nc")
        mark_release(archive, f"plus-{shift}")
    file.unlink()
    ingested(file.parent, "*.nc", skip="2001-03")
    assert prune_archive(archive, {"plus-1"}) == 3
    assert len(list(archive.glob("_ledger/superseded/*"))) == 4
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), FIELD + 2)
    restore_release(archive, "plus-1")
    np.testing.assert_array_equal(ingested(file.parent, "*.nc").cube(), FIELD + 1)


def test_archives_share_their_later_maps_but_not_those_of_other_settings_or_sources(file):
    folder = file.parent

    def into(name, source="*.nc", **keys):
        layers = {"x": LayerConfig(role="output", source=source, **keys)}
        others = list(folder.glob("*.zarr"))
        ingest(GridConfig(size="12x6"), layers, folder, folder / name, other_archives=others)
        archive = Archive(folder / name)
        return [archive.read("x", month) for month in archive.months("x")]

    into("second.zarr")
    (later := cube(steps=4) + 1).to_netcdf(file)
    into("archive.zarr")
    file.unlink()
    for name in ("archive.zarr", "second.zarr", "third.zarr"):
        np.testing.assert_array_equal(into(name), later)
    assert into("scaled.zarr", scale=2) == into("other.zarr", "b*.nc") == []


def test_format_1_gets_true_units_for_nitrogen_dioxide_and_loses_its_future(tmp_path, monkeypatch):
    for month in ("2020-01", "2020-02"):
        path = write_map(tmp_path / "neo", "no2", month, truth("no2", month, 12, 6))
        assert ingested(tmp_path, "neo").cube().units == "1e13 molecules cm-2"
        path.unlink()
    path = ledger_path(tmp_path / "archive.zarr")
    old = json.loads(path.read_text().replace("1e13 molecules cm-2", "1e9 molecules mm-2"))
    for entry in old["layers"]["x"]["entries"].values():
        del entry["cells"]
    path.write_text(json.dumps(old | {"format": 1}))
    monkeypatch.setattr(months, "this_month", lambda: "2020-02")
    outcome = ingested(tmp_path, "neo")
    assert (outcome.months, outcome.cube().units) == (["2020-01"], "1e13 molecules cm-2")
    np.testing.assert_array_equal(outcome.read("2020-01"), truth("no2", "2020-01", 12, 6))
    assert json.loads(path.read_text())["format"] == 2
