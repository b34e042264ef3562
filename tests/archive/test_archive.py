import json
import pickle
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from pydantic import TypeAdapter, ValidationError

from benchmarks import synthetic_neo
from eo_fill.archive import Archive
from eo_fill.archive.ledger import FORMAT
from eo_fill.config.layers import GridConfig, LayerConfig, Layers
from eo_fill.config.project import load_project
from eo_fill.core.errors import EoFillError
from eo_fill.ingest.ingestion import ingest
from eo_fill.sources import decode, layer_source
from tests.sources.support import attempt, cube, ingested, refusal, snapshot

FIELD = cube()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    FIELD.to_netcdf(tmp_path / "data" / "a.nc")
    ingested(tmp_path, "data")
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files decoded from now on."""
    names, real = [], decode.decode
    monkeypatch.setattr(
        decode, "decode", lambda path, *more: names.append(path.name) or real(path, *more)
    )
    return names


def test_all_19_synthetic_layers_are_stored_as_they_were_made(tmp_path):
    project = load_project(synthetic_neo.write_archive(tmp_path, first="2017-02", last="2017-04"))
    report = ingest(project.grid, project.layers, tmp_path, project.archive_path)
    assert (len(report.changed), report.failures, report.notes) == (19, {}, [])
    with warnings.catch_warnings(action="error"):
        stored = xr.open_zarr(project.archive_path).load()
        xr.testing.assert_identical(xr.open_zarr(project.archive_path, consolidated=False), stored)
    for name, layer in stored.items():
        assert (layer.dims, layer.dtype) == (("time", "lat", "lon"), np.float32)
        assert layer.units
        np.testing.assert_array_equal(layer[0], synthetic_neo.truth(name, "2017-02", 36, 18))
    archive = Archive(project.archive_path)
    assert archive.inventory("lai").absent == ["2017-03", "2017-04"]
    assert (archive.info("ndvi").valid_min, archive.info("lai").valid_max) == (-1, 10)


def test_a_run_with_nothing_new_changes_no_byte_and_imports_no_decoder(folder):
    before = snapshot(folder / "archive.zarr")
    script = (
        "import sys, pathlib; from eo_fill.ingest.ingestion import ingest, GridConfig, LayerConfig;"
        "here = pathlib.Path(); layers = {'x': LayerConfig(role='output', source='data')};"
        "report = ingest(GridConfig(), layers, here, here / 'archive.zarr');"
        "print(report.changed, report.failures, sys.modules.keys() & "
        "{'xarray', 'zarr', 'rasterio', 'scipy', 'httpx', 'cf_units'})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    assert printed.strip() == "{} {} set()"
    assert snapshot(folder / "archive.zarr") == before


def test_only_new_or_changed_files_are_decoded(folder, decoded):
    moved = shutil.copytree(folder, folder.with_name(f"{folder.name}-moved"))
    cube("2001-04", 1).to_netcdf(moved / "data" / "b.nc")
    assert ingested(moved, "data").report.changed == {"x": ["2001-04"]}
    corrected = FIELD.copy()
    corrected[1, 0, 0] += 1
    corrected.to_netcdf(moved / "data" / "a.nc")
    assert ingested(moved, "data").report.changed == {"x": ["2001-02"]}
    assert decoded == ["b.nc", "a.nc"]


def test_a_new_decoder_reads_everything_again(folder, decoded, monkeypatch):
    monkeypatch.setattr(layer_source, "DECODER_VERSION", layer_source.DECODER_VERSION + 1)
    ingested(folder, "data")
    assert decoded == ["a.nc"]


def test_an_earlier_month_may_come_later(folder):
    reader, earlier = Archive(folder / "archive.zarr"), cube("2000-10", 1, seed=5)
    earlier.to_netcdf(folder / "data" / "b.nc")
    outcome = ingested(folder, "data")
    assert outcome.report.changed == {"x": ["2000-10"]}
    assert outcome.cube().sizes["time"] == 6
    xr.testing.assert_equal(outcome.cube().dropna("time"), xr.concat([earlier, FIELD], "time"))
    np.testing.assert_array_equal(reader.read("x", "2001-01"), FIELD[0])


def test_removing_or_shortening_a_file_removes_no_observation(folder):
    FIELD[2:].to_netcdf(folder / "data" / "a.nc")
    np.testing.assert_array_equal(ingested(folder, "data").cube(), FIELD)
    (folder / "data" / "a.nc").unlink()
    np.testing.assert_array_equal(ingested(folder, "data").cube(), FIELD)
    (folder / "data").rmdir()
    outcome = attempt(folder, "data")
    assert "does not exist" in outcome.report.failure_message()
    np.testing.assert_array_equal(outcome.cube(), FIELD)


def test_a_file_that_turns_corrupt_leaves_its_months(folder):
    (folder / "data" / "a.nc").write_bytes(b"\x89HDF")
    outcome = attempt(folder, "data")
    assert "data/a.nc: it cannot be read" in outcome.report.failure_message()
    np.testing.assert_array_equal(outcome.cube(), FIELD)


def test_changed_settings_read_again_or_change_nothing(folder):
    np.testing.assert_array_equal(ingested(folder, "data", scale=2, units="K").cube(), FIELD * 2)
    (folder / "data" / "a.nc").unlink()
    cube("2001-04").to_netcdf(folder / "data" / "b.nc")
    outcome = attempt(folder, "data", scale=3, units="K")
    assert "3 archived month(s), from 2001-01 to 2001-03" in outcome.report.failure_message()
    np.testing.assert_array_equal(outcome.cube(), FIELD * 2)


def test_skip_drops_a_month_and_may_be_undone(folder):
    skipping = ingested(folder, "data", skip=["2001-01", "2001-02"])
    np.testing.assert_array_equal(skipping.cube(), FIELD[2:])
    np.testing.assert_array_equal(ingested(folder, "data").cube(), FIELD)
    assert ingested(folder, "data", skip="2001-02").cube()[1].isnull().all()


def test_a_damaged_chunk_is_never_read_as_values(folder):
    chunk = folder / "archive.zarr" / "x" / "c.1.0.0"
    shutil.copy(chunk.with_name("c.0.0.0"), chunk)
    with pytest.raises(EoFillError, match=r"c\.1\.0\.0.*damaged"):
        Archive(folder / "archive.zarr").read("x", "2001-02")
    chunk.unlink()
    np.testing.assert_array_equal(ingested(folder, "data").cube(), FIELD)


def test_it_is_a_record_that_pickles_small(folder):
    pickled = pickle.dumps(Archive(folder / "archive.zarr"))
    assert len(pickled) < 500
    archive = pickle.loads(pickled)
    assert archive.digest("x", "2001-01") != archive.digest("x", "2001-02")
    assert archive.digest("x", "1999-01") is None
    assert np.isnan(archive.read("x", "1999-01")).all()
    assert Archive(folder / "none.zarr").months("x") == []


def test_a_newer_format_and_a_strangers_folder_are_left_alone(folder):
    ledger = folder / "archive.zarr" / "_ledger" / "ledger.json"
    ledger.write_text(json.dumps({"format": FORMAT + 1}))
    assert "Upgrade eo-fill" in refusal(folder, "data")
    shutil.rmtree(ledger.parent)
    assert "not eo-fill's archive" in refusal(folder, "data")


def test_two_ingests_at_once(tmp_path):
    cube(steps=20).to_netcdf(tmp_path / "t.nc")
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda _: ingested(tmp_path, "t.nc"), range(2)))
    assert sorted(len(outcome.report.changed) for outcome in outcomes) == [0, 1]


@pytest.mark.parametrize("grid", [{"size": "6x3"}, {"bounds": [0, 0, 90, 90]}, {"min_coverage": 1}])
def test_a_changed_grid_is_refused(folder, grid):
    before = snapshot(folder / "archive.zarr")
    assert "reprocess" in refusal(folder, "data", grid)
    assert snapshot(folder / "archive.zarr") == before
    assert not ingested(folder, "data", {"size": "12x6"}).report.changed


def test_the_default_grid_is_the_finest_outputs(tmp_path):
    layers = {}
    for name, role, step in (("a", "output", 30), ("b", "output", 15), ("c", "input", 5)):
        cube(lat=np.arange(-60, 61, step), lon=np.arange(0, 360, step)).to_netcdf(
            tmp_path / f"{name}.nc"
        )
        layers[name] = LayerConfig(role=role, source=f"{name}.nc")
    ingest(GridConfig(), layers, tmp_path, tmp_path / "archive.zarr")
    np.testing.assert_array_equal(
        Archive(tmp_path / "archive.zarr").grid.lon, np.arange(0, 360, 15)
    )


def test_the_default_global_grid_is_no_finer_than_1080x540(tmp_path):
    lat, lon = np.arange(89.875, -90, -0.25), np.arange(-179.875, 180, 0.25)
    cube(steps=1, lat=lat, lon=lon).to_netcdf(tmp_path / "t.nc")
    grid = ingested(tmp_path, "t.nc").archive.grid
    assert (grid.shape, grid.bounds) == ((540, 1080), (-180, -90, 180, 90))


@pytest.mark.parametrize(
    ("grid", "lat", "lon"),
    [
        ({"bounds": [-80, -20, -10, 20]}, [15, -15], [-75, -45, -15]),
        ({"bounds": [130, 0, -160, 30]}, [15], [135, 165, 195]),
        ({"bounds": [130, 0, 200, 30], "size": "12x6"}, [15], [135, 165, 195]),
    ],
)
def test_bounds_cut_a_region_out_unchanged(tmp_path, grid, lat, lon):
    FIELD.to_netcdf(tmp_path / "t.nc")
    stored = ingested(tmp_path, "t.nc", grid).cube()
    assert (stored.lat.values.tolist(), stored.lon.values.tolist()) == (lat, lon)
    np.testing.assert_array_equal(stored, FIELD.sel(lat=lat, lon=(np.array(lon) + 180) % 360 - 180))


def test_a_source_outside_the_region_is_refused(tmp_path):
    cube(lat=[10, 11], lon=[20, 21]).to_netcdf(tmp_path / "t.nc")
    grid = {"size": "36x18", "bounds": [-80, -20, -40, 10]}
    assert "lies outside the archive's" in refusal(tmp_path, "t.nc", grid)


@pytest.mark.parametrize(
    "names",
    [["../up"], ["a b"], ["2m"], ["é"], ["Time"], ["nul"], ["a_flag"], ["a\n"], ["ndvi", "NDVI"]],
)
def test_names_that_would_be_unsafe_or_collide_are_refused(names):
    with pytest.raises(ValidationError, match="layer name"):
        TypeAdapter(Layers).validate_python({n: {"role": "input", "source": "."} for n in names})
