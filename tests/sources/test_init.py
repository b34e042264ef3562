from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from benchmarks.synthetic_neo import truth, write_archive, write_map
from eo_fill.archive import Archive
from eo_fill.config.project import load_project
from eo_fill.core.errors import EoFillError
from eo_fill.ingest.ingestion import ingest
from eo_fill.ingest.init import init_project
from eo_fill.sources.providers import gibs_layers
from tests.sources import stand_ins
from tests.sources.support import REAL_DATA, cube, needs_real_data, write_tiff

SHIPPED = Path(__file__).parents[2] / "deploy" / "projects"


def ingest_file(file):
    project = load_project(file)
    report = ingest(project.grid, project.layers, project.folder, project.archive_path)
    return report, Archive(project.archive_path)


def test_a_mixed_folder_becomes_a_project_that_ingests(tmp_path):
    data = tmp_path / 'my "data" [1]'
    for year in (2001, 2002, 2003):
        (data / str(year)).mkdir(parents=True)
        winds = xr.Dataset({"U wind": cube(f"{year}-01", 12), "2m": cube(f"{year}-01", 12)})
        winds["2m"].attrs["long_name"] = 'warm\n[model]\npreset = "paper"'
        winds.to_netcdf(data / str(year) / f"era_{year}.nc")
    for year in (2001, 2002):
        write_tiff(data / f"green_{year}.tif", cube(steps=12))
    write_map(data, "sst", "2002-01", truth("sst", "2002-01", 12, 6))
    (data / "MOD_LSTD_D_2020-01-01.PNG").touch()
    (data / "broken.nc").write_text("?")
    remarks = "\n".join(init_project(tmp_path / "project.toml", data))
    project = load_project(tmp_path)
    assert (project.inputs, project.outputs) == (["layer_2m", "sst", "u_wind"], ["green"])
    assert project.model.preset == "standard"
    assert "Left out: MOD_LSTD_D" in remarks
    assert "broken.nc: it cannot be read" in remarks
    report, archive = ingest_file(tmp_path)
    assert not report.failures
    assert [len(archive.months(name)) for name in ("u_wind", "green", "sst")] == [36, 24, 1]


@pytest.mark.parametrize("names", ["t_2001_{0.month}.tif", "t_{0:%B}_2001.tif", "t{0:%Y%m%d}.tif"])
def test_a_file_a_month_is_one_layer(tmp_path, names):
    for values in cube(steps=12):
        write_tiff(tmp_path / names.format(values.time.dt.date.item()), values)
    init_project(tmp_path / "project.toml", tmp_path)
    _, archive = ingest_file(tmp_path)
    assert (archive.layers, len(archive.months("t"))) == (["t"], 12)


@needs_real_data
def test_real_files_are_recognised_and_the_doubtful_one_is_named(tmp_path):
    remarks = "\n".join(init_project(tmp_path / "project.toml", REAL_DATA / "other"))
    assert {"sst", "t2m", "tde", "hgt", "uas", "temp", "ndvi"} <= load_project(
        tmp_path
    ).layers.keys()
    assert remarks.count("To settle") == 1
    assert "nodata = -3000" in remarks


def test_the_shipped_neo_project_is_what_init_writes(tmp_path):
    write_archive(tmp_path, 8, 4, "2015-01", "2015-01")
    remarks = init_project(tmp_path / "neo.toml", tmp_path / "neo", "neo")
    text = (tmp_path / "neo.toml").read_text()
    assert text == (SHIPPED / "neo.toml").read_text()
    project = load_project(tmp_path / "neo.toml")
    assert (len(project.inputs), len(project.outputs)) == (12, 7)
    assert remarks[-2].startswith("No living successor: cloud_optical_thickness")
    assert remarks[-2].endswith("lai, co")
    for offered in ("[[layers", "source", "gibs", "scale"):
        text = text.replace(f"# {offered}", offered)
    (tmp_path / "neo.toml").write_text(text)
    layers = load_project(tmp_path / "neo.toml").layers
    assert sum(len(layer.then) for layer in layers.values()) == 6
    assert layers["ndvi"].then[0].gibs == "MODIS_Terra_L3_NDVI_Monthly"


def test_a_partial_neo_copy_uses_a_twin_and_names_what_is_lacking(tmp_path):
    path = write_map(tmp_path, "aod", "2015-01", truth("aod", "2015-01", 8, 4))
    path.rename(path.with_name(path.name.replace("MODAL2", "MYDAL2")))
    remarks = init_project(tmp_path / "project.toml", tmp_path, "neo")
    assert load_project(tmp_path).layers["aod"].neo == "MYDAL2_M_AER_OD"
    (lacking,) = (line for line in remarks if line.startswith("Not found"))
    assert "ndvi" in lacking
    assert "aod" not in lacking


def test_the_shipped_gibs_project_is_what_init_writes_and_ingests_from_a_stand_in(tmp_path):
    file = tmp_path / "gibs.toml"
    init_project(file, None, "gibs")
    assert file.read_text() == (SHIPPED / "gibs.toml").read_text()
    maps = {"2024-11": np.full((2, 4), 0.5)}
    layers = {
        layer.id: (
            maps,
            f"2024-11-01/{'2024-11' if is_output else '2024-12'}-01/P1M",
            units,
            0,
            0.2,
        )
        for layer in gibs_layers.LAYERS
        for is_output in [layer == gibs_layers.SURFACE_CO]
        for units in ["kg/m²" if layer.scale != 1 else layer.units]
    }
    with stand_ins.serving(stand_ins.gibs(layers)) as service:
        local = f'{service.url}"\nrequest_interval = 0'
        text = file.read_text().replace(f'{gibs_layers.ADDRESS}"', local).replace("1440x720", "8x4")
        assert "https" not in text
        file.write_text(text)
        report, archive = ingest_file(file)
    assert not report.failures
    assert load_project(file).outputs == ["surface_co"]
    assert archive.inventory("surface_co").absent == ["2024-12"]
    np.testing.assert_allclose(archive.read("water_vapour", "2024-12"), 0.05)


def test_init_overwrites_nothing_and_needs_data(tmp_path):
    with pytest.raises(EoFillError, match="has no monthly"):
        init_project(tmp_path / "project.toml", tmp_path)
    (tmp_path / "project.toml").write_text("mine")
    with pytest.raises(EoFillError, match="exists"):
        init_project(tmp_path / "project.toml", None, "gibs")
    assert (tmp_path / "project.toml").read_text() == "mine"


def layers_of(folder):
    remarks = "\n".join(init_project(folder / "project.toml", folder))
    report, archive = ingest_file(folder)
    assert not report.failures, report.failure_message()
    roles = load_project(folder).layers
    return {name: (own.role, len(archive.months(name))) for name, own in roles.items()}, remarks


@pytest.mark.parametrize(
    "form",
    [
        "GRD_{0:%Y%j}-{1:%Y%j}_v03.nc",
        "MOD.A{0:%Y%j}.061.{2}123456.tif",
        "{0:%Y}/t_{0:%m}.tif",
        "{0:%Y}/{0:%m}/t.tif",
        "download ({3}).nc",
        "MERRA2_{0.year}00.slv.{0:%Y%m}.nc",
    ],
)
def test_a_series_is_one_layer_however_its_files_are_named(tmp_path, form):
    field = cube("2001-11", 4)
    for step, day in enumerate(field.indexes["time"]):
        path = tmp_path / form.format(
            day, day + pd.offsets.MonthEnd(), 2020100 + 7 * step, "abcd"[step]
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tiff(path, field[step]) if path.suffix == ".tif" else field[[step]].to_netcdf(path)
    assert list(layers_of(tmp_path)[0].values()) == [("output", 4)]


def test_quality_is_left_out_and_static_layers_and_series_are_recognised(tmp_path):
    field = cube()
    names = ("sm", "sm_uncertainty", "nobs", "qual_sm")
    xr.Dataset(dict.fromkeys(names, field) | {"land": field[0].drop_vars("time")}).to_netcdf(
        tmp_path / "a.nc"
    )
    write_tiff(tmp_path / "dem.tif", field[0])
    for name in ("t_2005-01", "t_max_2005-01", "t_QA_2005-01"):
        write_tiff(tmp_path / f"{name}.tif", field[0] + len(name))
    (tmp_path / "enso.txt").write_text("2001-01 0.5\n2001-02 0.7\n")
    (tmp_path / "notes.txt").write_text("From 2001.")
    layers, remarks = layers_of(tmp_path)
    assert {name: role for name, (role, _) in layers.items()} == {
        **dict.fromkeys(["sm", "t", "t_max"], "output"),
        **{"land": "static", "dem": "static", "enso": "input"},
    }
    assert "Left out: sm_uncertainty, nobs, qual_sm" in remarks
    assert "Left out: t_QA_2005-01.tif" in remarks
    assert "Warning: sm shares no month with t, t_max" in remarks
