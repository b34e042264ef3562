import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core import metrics

ONES = np.ones(1)


def test_masked_l2_leaves_out_unobserved_cells():
    sums = metrics.error_sums(np.array([1.0, 9, 4]), np.array([2, np.nan, 1]), np.zeros(3), ONES)
    assert sums.mse == (1 + 9) / 2


def test_a_missing_prediction_surfaces():
    assert np.isnan(metrics.error_sums(np.array([np.nan, 1]), np.ones(2), np.zeros(2), ONES).mse)


def test_weighted_errors_worked_by_hand():
    predicted, observed = np.array([12.0, 9]), np.array([11.0, 7])
    sums = metrics.error_sums(predicted, observed, np.full(2, 10.0), np.array([3.0, 1]))
    assert sums.bias == (3 * 1 + 2) / 4
    assert sums.rmse == pytest.approx((7 / 4) ** 0.5)
    assert sums.relative_mse == 7 / 12
    assert sums.anomaly_correlation == pytest.approx((3 * 2 + 3) / (13 * 12) ** 0.5)
    assert sums.spread_ratio == pytest.approx((13 / 12) ** 0.5)


def test_relative_improvements_worked_by_hand():
    assert (metrics.rpi(0.3, 0.2), metrics.rpi(0.1, 0.2)) == pytest.approx((50, -50))
    # The mean of each layer's improvement, which is not the improvement of the mean error.
    assert metrics.arpi([metrics.rpi(3, 2), metrics.rpi(0.1, 0.1)]) == 25


def test_temporal_variance_worked_by_hand():
    window = np.array([[1, 5, np.nan], [2, 5, 0], [6, 5, 9]])
    assert metrics.temporal_variance(window, np.array([1, 3, 1])) == pytest.approx(14 / 3 / 4)


def test_a_trend_is_per_year():
    assert metrics.trend_per_year([0, 6, 12], [1, 2, 3]) == pytest.approx(2)


def test_the_bootstrap_interval_holds_the_true_skill_about_nine_times_in_ten():
    random, held = np.random.default_rng(0), []
    for _ in range(150):
        own, reference = random.chisquare(10, (2, 120)) * [[0.6], [1]]
        _, low, high = metrics.skill_interval(own, reference, draws=200)
        held.append(low <= 0.4 <= high)
    assert 0.8 < np.mean(held) < 0.96


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 1000), st.integers(1, 19), st.integers(-14, 18))
def test_sums_add_up_over_any_cut_and_in_any_units(seed, cut, exponent):
    fields = np.random.default_rng(seed).random((4, 20)).astype("f4")
    scaled = [*(fields[:3] * np.float32(10.0**exponent)), fields[3]]
    parts = (metrics.error_sums(*(f[s] for f in scaled)) for s in (np.s_[:cut], np.s_[cut:]))
    added, whole = metrics.total(parts), metrics.error_sums(*fields)
    assert added.relative_mse == pytest.approx(whole.relative_mse, rel=1e-4)
    assert added.anomaly_correlation == pytest.approx(whole.anomaly_correlation, abs=1e-4)
