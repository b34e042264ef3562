"""Drawing members, and fitting the error model to synthetic errors of known form."""

import pickle

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from eo_fill import open_layer
from eo_fill.config.presets import STANDARD
from eo_fill.model.data.patches import Setup
from eo_fill.model.members.drawing import Intervals, MemberDrawer
from eo_fill.training.error_fitting import ErrorMap, fit_error_model
from tests.product.synthetic import ERRORS, Publisher, cells, layer_spec

REGION = cells(lon=(0, 2.4), lat=(0, 2.4), shape=(24, 24))


def drawn(model, count, months, grid=REGION, ends=(-1, 1), observed=()):
    shape = len(months), *grid.shape
    given = Intervals(*(np.full(shape, own, np.float32) for own in (0, *ends)))
    drawer = MemberDrawer(model.model_copy(update={"bounds": (None, None)}), grid, observed, "a", 0)
    return drawer.draw(np.arange(count), np.array(months), *map(np.arange, grid.shape), given)


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    publisher = Publisher(tmp_path_factory.mktemp("members"))
    publisher.publish(publisher.draft(spec=layer_spec(cells=cells(shape=(20, 40)))))
    return publisher.root


def test_members_keep_observations_empty_cells_and_bounds(product):
    lai = open_layer(product, "lai", members=30).load()
    assert lai.lai_members.dims == ("member", "time", "lat", "lon")
    same = (lai.lai_members == lai.lai) | (lai.lai_members.isnull() & lai.lai.isnull())
    assert (same.all("member") == lai.lai_flag.isin([0, 255])).all()
    assert lai.lai_members.min() == np.float32(0.9)
    assert (
        open_layer(product, "lai", members=2, observed_only=True).lai_members[:, 2].isnull().all()
    )


def test_a_seed_gives_the_same_values_in_any_selection(product):
    def members(count=5, **choice):
        return open_layer(product, "lai", members=count, **choice).lai_members

    whole, random = members().load(), np.random.default_rng(0)
    for _ in range(20):
        part = {
            axis: random.integers(n, size=random.integers(1, 4)) for axis, n in whole.sizes.items()
        }
        np.testing.assert_array_equal(members().isel(part), whole.isel(part))
    box = members(2, time="2017-02", bbox=[100, -30, -100, 60])
    same = whole[:2].sel(time=box.time, lat=box.lat, lon=(box.lon + 180) % 360 - 180)
    np.testing.assert_array_equal(box, same)
    np.testing.assert_array_equal(members().chunk(time=1, lon=7), whole)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(members())), whole)
    assert (members(seed=np.int64(1))[:, 2, 1:] != whole[:, 2, 1:]).mean() > 0.95


def test_members_have_the_fills_mean_and_its_lopsided_interval():
    values = drawn(ERRORS, 1500, [100], ends=(-1, 2))
    assert values.mean() == pytest.approx(0, abs=0.04)
    np.testing.assert_allclose(np.quantile(values, [0.05, 0.95]), [-1, 2], rtol=0.06)


def test_a_global_grid_has_no_seam():
    steps = np.diff(drawn(ERRORS, 300, [100], cells(shape=(10, 22)))[..., [*range(22), 0]])
    assert steps[..., -1].std() == pytest.approx(steps.std(), rel=0.1)


@pytest.mark.parametrize(
    ("reach", "memory", "drift"), [(0, 0, 0), (2, 0, 0), (1, 2, 0), (1, 0, 0.6)]
)
def test_the_fitted_model_gives_the_spread_of_sums_and_steps(reach, memory, drift):
    random = np.random.default_rng(1)
    errors = gaussian_filter(
        random.normal(size=(40, 24, 24, 24)), (0, memory, reach, reach), mode="wrap"
    )
    errors = errors / errors.std() + drift * random.normal(size=(40, 1, 1, 1))
    errors /= 1.645 * np.sqrt(np.mean(errors**2))
    maps = [ErrorMap(f, m, "ends", errors[f, m]) for f in range(40) for m in range(24)]
    setup = Setup((), (), (1,) * 24, 24, False, 0, 23, STANDARD.method)
    members = drawn(fit_error_model(maps, np.abs(errors), setup), 100, range(24))
    for measure in (
        lambda x: x[..., 6:18, 6:18].mean(axis=(2, 3)),
        lambda x: x[:, :12].mean(axis=1),
        lambda x: np.diff(x, axis=1),
        lambda x: np.diff(x, axis=2),
    ):
        ours, true = (np.sqrt(np.mean(measure(x) ** 2)) for x in (members, errors))
        assert ours == pytest.approx(true, rel=0.2)


def test_heavy_tails_are_kept_and_each_kind_of_gap_has_its_own_scales():
    random = np.random.default_rng(2)
    rough, flat = random.standard_t(4, (30, 24, 24)), random.normal(size=(30, 1, 1))
    maps = [ErrorMap(0, m, "holes", own) for m, own in enumerate(rough)]
    maps += [ErrorMap(0, m, "ends", own + 0 * rough[0]) for m, own in enumerate(flat, 30)]
    setup = Setup((), (), (1,) * 24, 24, False, 0, 59, STANDARD.method)
    model = fit_error_model(maps, np.abs(rough), setup)
    holes, ends = drawn(model, 50, [5, 90], observed=[5]).swapaxes(0, 1)
    assert np.quantile(abs(holes), 0.99) == pytest.approx(4.604 / 2.132, rel=0.08)
    assert ends.std(axis=(1, 2)).mean() < 0.1 < 0.6 < holes.std(axis=(1, 2)).mean()
