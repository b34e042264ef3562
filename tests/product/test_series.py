"""Regions, and the means, anomalies and trends of their members."""

import json
import shutil

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
import xarray as xr

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import month_range
from eo_fill.product.read import area_means
from eo_fill.product.read.reader import find_layer
from eo_fill.product.read.regions import box_region, point_region, polygon_region
from eo_fill.product.read.series import Statistic, region_series
from eo_fill.product.report.plots import series_figure
from tests.product.synthetic import MODEL, Publisher, cells, layer_spec

BOX = [100, -30, -100, 60]
GRID = cells(shape=(18, 36))


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    publisher = Publisher(tmp_path_factory.mktemp("record"))
    publisher.publish(publisher.draft(month_range("2015-12", "2018-02")))
    return publisher


def series(publisher, time=None, **statistic):
    layer = find_layer(publisher.store, "lai")
    region = box_region(layer.index.spec.cells, BOX)
    return region_series(layer, region, time, statistic=Statistic(**statistic))


def by_days(means, rule):
    days = means.time.dt.days_in_month
    return (means * days).resample(time=rule).sum() / days.resample(time=rule).sum()


def anomalies(means):
    return means.groupby("time.month") - means.sel(time="2016").groupby("time.month").mean()


def yearly_rise(means):
    years = by_days(means, "YS")
    return years.isel(time=[2]) - years.isel(time=1, drop=True)


@pytest.mark.parametrize(
    ("statistic", "compute", "first"),
    [
        ({}, lambda means: means, "2015-12"),
        ({"by": "year"}, lambda means: by_days(means, "YS")[..., 1:3], "2016"),
        ({"by": "season"}, lambda means: by_days(means, "QS-DEC"), "2016-DJF"),
        ({"anomaly": True, "baseline": "2016"}, anomalies, "2015-12"),
        ({"by": "year", "trend": True}, yearly_rise, "2016"),
    ],
)
def test_a_series_is_what_xarray_makes_of_the_members(record, statistic, compute, first):
    box = open_layer(record.root, "lai", bbox=BOX, members=area_means.MEMBERS)
    means = box[["lai", "lai_members"]].weighted(np.cos(np.deg2rad(box.lat))).mean(["lat", "lon"])
    ends = np.sort(compute(means.lai_members).transpose("member", ...), 0)[[19, -20]]
    table = series(record, **statistic)
    found = table[["value", "lower", "upper"]]
    if "trend" in statistic:
        found = table[["trend", "trend_lower", "trend_upper"]][:1]
    np.testing.assert_allclose(found.T, [compute(means.lai), *ends], atol=1e-5)
    assert table[statistic.get("by", "month")][0] == first
    assert series_figure(table, "lai").axes[0].get_xlim()[1] < 2019


def test_the_seasonal_cycle_is_no_trend(record):
    """Half a year more of one season would tilt a plain line."""
    table = series(record, "2016-01..2017-06", trend=True)
    rises = table.value[12:].to_numpy() - table.value[:6].to_numpy()
    assert table.trend[0] == pytest.approx(rises.mean())


def test_blocks_of_a_large_region_widen_its_interval_only_a_little(empty, monkeypatch):
    empty.publish(empty.draft(["2017-01"], layer_spec(cells=cells(shape=(90, 180)))))
    (blocked,) = series(empty).itertuples()
    monkeypatch.setattr(area_means, "MOST_BLOCKS", 10**6)
    (exact,) = series(empty).itertuples()
    assert blocked.value == pytest.approx(exact.value)
    assert blocked.upper - blocked.lower == pytest.approx(exact.upper - exact.lower, rel=0.05)


def test_without_an_error_model_cells_err_together_and_members_are_refused(empty):
    spec = layer_spec(model=MODEL.model_copy(update={"error_model": None}))
    empty.publish(empty.draft(["2017-01"], spec))
    (month,) = series(empty).itertuples()
    assert month.upper - month.lower == pytest.approx(1, abs=0.1)
    with pytest.raises(EoFillError, match=r"has no error model.*reprocess"):
        open_layer(empty.root, "lai", members=2)


def test_a_point_has_yearly_means_too(record):
    layer = find_layer(record.store, "lai")
    region = point_region(layer.index.spec.cells, 20, -10)
    observed, filled = region_series(layer, region, statistic=Statistic("year")).itertuples()
    assert observed.lower == observed.value == observed.upper
    assert 1 / np.sqrt(12) < filled.upper - filled.lower < 1


def save(path, shape, crs="EPSG:4326"):
    wkb = np.array([shape.wkb], object)
    pyogrio.raw.write(path, wkb, [], [], geometry_type=shape.geom_type, crs=crs)
    return path


def shares(region):
    covered = xr.DataArray(np.zeros(GRID.shape), {"lat": GRID.lat, "lon": GRID.lon})
    covered[region.rows, region.columns] = region.areas
    return covered / GRID.areas


@pytest.mark.parametrize("name", ["basin.geojson", "basin.shp", "basin.zip", "mercator.shp"])
def test_a_cell_counts_by_the_share_that_polygons_cover(tmp_path, name):
    shape, crs = shapely.box(-25, 0, 10, 20) - shapely.box(-10, 12, 0, 17), "EPSG:4326"
    if name == "mercator.shp":
        projection = pyproj.Transformer.from_crs(crs, crs := "EPSG:3857", always_xy=True)
        shape = shapely.transform(shape, projection.transform, interleaved=False)
    (tmp_path / "files").mkdir()
    path = save(tmp_path / "files" / name.replace(".zip", ".shp"), shape, crs)
    if name == "basin.zip":
        shutil.make_archive(tmp_path / "basin", "zip", path.parent)
        path = tmp_path / name
    covered = shares(polygon_region(GRID, path))
    expected = [[0.5, 1, 0.5, 1], [0.5, 1, 1, 1]]
    np.testing.assert_allclose(covered.sel(lat=slice(20, 0), lon=slice(-30, 10)), expected)
    assert covered.sum() == pytest.approx(6.5)


@pytest.mark.parametrize(
    "shape",
    [shapely.box(170, 0, 190, 10), shapely.box(170, 0, 180, 10) | shapely.box(-180, 0, -170, 10)],
)
def test_polygons_may_cross_the_date_line(tmp_path, shape):
    covered = shares(polygon_region(GRID, save(tmp_path / "a.geojson", shape)))
    assert covered.sel(lat=5, lon=[-175, 175]).sum() == covered.sum() == pytest.approx(2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(shapely.Point(1, 2).__geo_interface__), "has no polygon"),
        (json.dumps(shapely.box(5e5, 4e6, 6e5, 5e6).__geo_interface__), "not in degrees"),
        (json.dumps(shapely.box(50, 50, 60, 60).__geo_interface__), "cover no part"),
        (
            '{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[["a"]]]}}',
            "Feature 1",
        ),
        ("{", "Cannot read"),
    ],
)
def test_bad_polygons_are_explained(tmp_path, content, message):
    (path := tmp_path / "a.geojson").write_text(content)
    with pytest.raises(EoFillError, match=message):
        polygon_region(cells(lon=(0, 12), lat=(6, 0)), path)
