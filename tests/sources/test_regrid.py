import numpy as np
import pytest
import xarray as xr
import xarray_regrid  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core.grid import Grid, from_centres
from eo_fill.core.regrid import regrid

globes = st.builds(Grid.regular, st.integers(1, 40), st.integers(1, 20), st.floats(-200, 10))


def noise(grid):
    return np.random.default_rng(0).uniform(1, 9, grid.shape).astype("f4")


def area_mean(values, grid):
    area = np.outer(abs(np.diff(np.sin(np.radians(grid.lat_edges)))), np.diff(grid.lon_edges))
    return np.average(values, weights=area)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(globes, globes)
def test_the_area_mean_is_conserved_and_no_new_extreme_appears(source, target):
    values = noise(source)
    result = regrid(values, source, target, 0.5)
    assert area_mean(result, target) == pytest.approx(area_mean(values, source), rel=1e-5)
    assert values.min() <= result.min() <= result.max() <= values.max()


@pytest.mark.parametrize(
    "lat",
    [np.linspace(-90, 90, 13), np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0]))],
    ids=["centred on the poles", "Gaussian"],
)
def test_uneven_rows_reach_the_poles(lat):
    source, *_ = from_centres(lat, np.arange(0, 360, 15))
    assert source.bounds == (-7.5, -90, 352.5, 90)
    target, values = Grid.regular(50, 200), noise(source)
    result = regrid(values, source, target, 1)
    assert area_mean(result, target) == pytest.approx(area_mean(values, source), rel=1e-5)


def test_it_agrees_with_xarray_regrid_where_cells_are_missing():
    source, target = Grid.regular(360, 180), Grid.regular(108, 54)
    values = noise(source)
    values[values > 6] = np.nan
    ours = regrid(values, source, target, 0.5)[::-1]
    onto = xr.Dataset(coords={"lat": target.lat[::-1], "lon": target.lon})
    field = xr.DataArray(values[::-1], {"lat": source.lat[::-1], "lon": source.lon})
    theirs = field.regrid.conservative(onto, latitude_coord="lat").values
    # xarray-regrid gives a part of a source row that whole row's mean latitude, which tells
    # only near the poles.
    valid = ~np.isnan(ours) & (abs(target.lat[:, None]) < 70)
    assert valid.mean() > 0.5
    np.testing.assert_allclose(ours[valid], theirs[valid], rtol=5e-3)


@pytest.mark.parametrize(("threshold", "expected"), [(0.25, [1, 3]), (0.5, [np.nan, 3])])
def test_a_cell_needs_its_share_of_valid_area(threshold, expected):
    values = np.array([[1, np.nan, 2, np.nan], [np.nan, np.nan, np.nan, 4]], "f4")
    result = regrid(values, Grid.regular(4, 2), Grid.regular(2, 1), threshold)
    np.testing.assert_array_equal(result, [expected])


def test_float32_coordinates_are_the_same_grid():
    exact = Grid.regular(1080, 540, west=0)
    rounded, *_ = from_centres(exact.lat.astype("f4"), exact.lon.astype("f4"))
    values = noise(exact)
    values[values > 6] = np.nan
    np.testing.assert_array_equal(regrid(values, rounded, exact, 0.5), values)


def test_a_regional_source_covers_only_its_region():
    region = Grid.regular(36, 18).cropped((160, -10, -160, 10))
    result = regrid(np.ones(region.shape, "f4"), region, Grid.regular(18, 9), 0.5)
    assert np.argwhere(result == 1).tolist() == [[4, 0], [4, 17]]
    assert np.isnan(result).sum() == result.size - 2
