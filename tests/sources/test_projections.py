"""Projected, rotated and curvilinear grids, and tiles."""

from datetime import date

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core.grid import Grid
from eo_fill.core.meshes import Sinusoidal
from eo_fill.core.regrid import averaged
from tests.sources.provider_files import RADIUS, TILE, leaf_area, tile, write_hdf4
from tests.sources.support import attempt, cube, ingested, refusal, write_tiff

POLE = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
ROTATED = {"grid_mapping_name": "rotated_latitude_longitude"} | POLE
SYSTEMS = {
    "UTM": ("EPSG:32633", (2e5, 5e6, 8e5, 5.6e6)),
    "polar": ("EPSG:3413", (-1e6, -1e6, 1e6, 1e6)),
    "across the date line": ("EPSG:3832", (3e6, 1e6, 3.8e6, 1.8e6)),
    "sinusoidal": (f"+proj=sinu +R={RADIUS}", (5 * TILE, 4 * TILE, 6 * TILE, 5 * TILE)),
    "rotated": (pyproj.CRS.from_cf(ROTATED).to_wkt(), (-5, -5, 5, 5)),
}


def smooth(lat, lon):
    """Without a jump at the date line or the pole."""
    return 100 * (np.sin(np.radians(lat)) + np.cos(np.radians(lat)) * np.sin(np.radians(lon)))


def plane(system, cells=40):
    crs, (west, south, east, north) = SYSTEMS[system]
    x, y = (np.linspace(*ends, 2 * cells + 1)[1::2] for ends in ((west, east), (north, south)))
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*np.meshgrid(x, y))
    return x, y, lat, lon


@pytest.mark.parametrize("form", ["GeoTIFF", "grid mapping", "cell by cell"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_field_lands_where_it_is_and_covers_its_own_area(tmp_path, system, form):
    (crs, bounds), (x, y, lat, lon) = SYSTEMS[system], plane(system)
    values, path = smooth(lat, lon).astype("f4"), tmp_path / "t_2001-01.nc"
    if form == "GeoTIFF":
        write_tiff(path.with_suffix(".tif"), values, bounds, crs=crs)
    elif form == "grid mapping":
        mapping = ROTATED if system == "rotated" else {"crs_wkt": pyproj.CRS(crs).to_wkt()}
        field = xr.DataArray(values, {"y": y, "x": x}, attrs={"grid_mapping": "where"})
        xr.Dataset({"v": field, "where": ((), 0, mapping)}).to_netcdf(path)
    else:
        coords = {
            "y": range(40),
            "x": range(40),
            "lat": (("y", "x"), lat),
            "lon": (("y", "x"), lon),
        }
        xr.DataArray(values, coords, ("y", "x"), "v").to_netcdf(path)
    found = ingested(tmp_path, ".", {"size": "720x360"}).cube()[0]
    assert abs(found - smooth(found.lat, found.lon)).max() < 0.6
    ring = [np.concatenate([own[0], own[:, -1], own[-1, ::-1], own[::-1, 0]]) for own in (lon, lat)]
    area = abs(pyproj.Geod(a=1, b=1).polygon_area_perimeter(*ring)[0]) * (40 / 39) ** 2
    covered = (found.notnull() * np.cos(np.radians(found.lat))).sum() * np.radians(0.5) ** 2
    assert float(covered) == pytest.approx(area, rel=0.04)


def test_a_projected_layer_gets_a_regular_grid_of_about_its_own_cells(tmp_path):
    _, _, lat, lon = plane("UTM", 20)
    write_tiff(tmp_path / "t_2001-01.tif", smooth(lat, lon), SYSTEMS["UTM"][1], crs="EPSG:32633")
    found = ingested(tmp_path, ".").cube()[0]
    assert (found.lat[0] - found.lat[1], found.notnull().mean() > 0.8) == (0.25, True)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.integers(14, 21), st.integers(3, 14), st.integers(30, 400), st.floats(-200, 10))
def test_a_sinusoidal_tile_keeps_its_total(horizontal, vertical, width, west):
    values = np.random.default_rng(0).uniform(1, 9, (60, 60)).astype("f4")
    values[values > 7], target = np.nan, Grid.regular(width, width // 2, west)
    mean, covered = averaged(values, Sinusoidal.modis_tile(horizontal, vertical, 60), target)
    areas = np.outer(
        -np.diff(np.sin(np.radians(target.lat_edges))), np.diff(np.radians(target.lon_edges))
    )
    expected = np.nansum(values) * np.radians(10 / 60) ** 2
    assert np.nansum(mean * covered * areas) == pytest.approx(expected, rel=1e-3)


def test_tiles_and_composites_join_without_a_seam_and_the_latest_making_counts(tmp_path):
    def write(horizontal, day, number, made="2001100000000"):
        name = f"MOD15A2H.A2001{day:03d}.h{horizontal}v05.061.{made}.hdf"
        fields, period = leaf_area(np.full((60, 60), number)), (date(2001, 1, day), 8)
        return write_hdf4(tmp_path / name, fields, tile(horizontal, 5), period)

    for day in (1, 9, 17):
        write(18, day, 10 + day), write(19, day, 50), write(30, day, 1).write_text("never read")
    write(19, 17, 80, "2001200000000")
    outcome = ingested(tmp_path, ".", {"size": "360x180", "bounds": (0, 30, 22, 40)})
    found = outcome.cube()[0]
    assert found.notnull().all()
    np.testing.assert_allclose(found.sel(lat=35.5, lon=[5.5, 20.5]), [1.9, 6], rtol=1e-5)
    west = 10 / np.cos(np.radians(35.5)) - 12
    assert found.sel(lat=35.5, lon=12.5) == pytest.approx(1.9 * west + 6 * (1 - west), rel=1e-3)
    assert "a later file replaces each" in outcome.report.notes[0]


@pytest.mark.parametrize("form", ["t_2001-01-{}.tif", "t_{}.nc"])
def test_tiles_of_a_plain_grid_make_its_whole_map(tmp_path, form):
    field = cube(steps=1)
    for first in (0, 6):
        path, part = tmp_path / form.format(f"{0:010d}-{first:010d}"), field[..., first : first + 6]
        bounds = first * 30 - 180, -90, first * 30, 90
        write_tiff(path, part, bounds) if path.suffix == ".tif" else part.to_netcdf(path)
    np.testing.assert_array_equal(ingested(tmp_path, ".").cube(), field)


def test_two_whole_maps_on_different_grids_are_no_tiles(tmp_path):
    write_tiff(tmp_path / "a_2001-01.tif", cube(steps=1))
    write_tiff(tmp_path / "b_2001-01.tif", cube(steps=1)[:, ::2, ::2])
    assert "different values" in attempt(tmp_path, ".", {"size": "12x6"}).report.failure_message()


def test_coordinates_are_degrees_only_if_the_file_says_so(tmp_path):
    field = cube(lat=[3, 2, 1], lon=[1, 2, 3])
    field.rename(lat="y", lon="x").to_netcdf(tmp_path / "t.nc")
    write_tiff(tmp_path / "t_2001-01.tif", field[0], (0, 0, 3, 3), crs=None)
    for name in ("t.nc", "t_2001-01.tif"):
        assert "`crs`" in refusal(tmp_path, name)
    xr.testing.assert_equal(ingested(tmp_path, "t.nc", crs="EPSG:4326").cube(), field)


def test_a_plain_grid_written_cell_by_cell_is_stored_unchanged(tmp_path):
    field = cube()
    lat, lon = ((("y", "x"), own.values) for own in xr.broadcast(field.lat, field.lon))
    coords = {"time": field.time, "lat": lat, "lon": lon}
    xr.DataArray(field.values, coords, ("time", "y", "x"), "v").to_netcdf(tmp_path / "t.nc")
    np.testing.assert_array_equal(ingested(tmp_path, "t.nc").cube(), field)


def test_dropped_rows_and_columns_stay_empty(tmp_path):
    field = cube()
    cut = field.isel(lat=[0, 1, 2, 4, 5], lon=[1, 2, 3, 7, 8])
    cut.to_netcdf(tmp_path / "t.nc")
    found = ingested(tmp_path, "t.nc", {"size": "12x6"}).cube()
    np.testing.assert_array_equal(found, cut.reindex_like(field))


def test_an_export_may_overshoot_the_poles(tmp_path):
    values = np.pad(np.full((20, 40), 5, "f4"), 1, constant_values=np.nan)
    write_tiff(tmp_path / "t_2001-01.tif", values, (-184.9, -96.8, 184.9, 96.8))
    assert (ingested(tmp_path, ".", {"size": "12x6"}).cube() == 5).all()
