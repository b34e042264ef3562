"""The quick routines, each against the plain way to get the same numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from eo_fill.config.settings import Network
from eo_fill.model.artifacts import StoredMaps
from eo_fill.model.data import patches
from eo_fill.model.data.arrays import arcsinh, blur
from eo_fill.model.data.autocorrelation import fit_correlations, kriging_weights, lagged_sums
from eo_fill.model.data.climatology import measure_climatology
from eo_fill.model.kriging.local_kriging import Covariance, Kriging, System
from eo_fill.model.kriging.neighbourhoods import Neighbourhoods
from eo_fill.model.networks.adam import Adam
from eo_fill.model.networks.unet import UNet
from eo_fill.model.regression.ridge import Ridge
from tests.synthetic_record import GLOBE

FIRST_GUESS = GLOBE.method.kriging.first_guess
quick = settings(max_examples=30, deadline=None, derandomize=True)


@quick
@given(st.integers(1, 120), st.integers(1, 120), st.floats(0.5, 30), st.booleans())
def test_the_blur_is_scipys(rows, columns, radius, wraps):
    maps = np.random.default_rng(0).normal(size=(2, rows, columns))
    modes = "nearest", "wrap" if wraps else "nearest"
    expected = gaussian_filter(maps, radius, mode=modes, axes=(1, 2), truncate=3)
    np.testing.assert_allclose(blur(torch.tensor(maps), radius, wraps), expected, atol=1e-12)
    np.testing.assert_allclose(blur(torch.tensor(maps[0]), radius, wraps), expected[0], atol=1e-12)


@quick
@given(st.integers(3, 40), st.lists(st.integers(0, 9), min_size=1, max_size=4))
def test_every_way_of_reading_a_patch_gives_the_same_cells(width, months):
    setup = replace(GLOBE, width=width)
    maps = np.random.default_rng(0).normal(size=(4, *setup.shape)).astype("f2")
    cube, (whole,) = StoredMaps(maps, [2, 3, 4, 7]), setup.whole_maps(months)
    windows = setup.windows(np.array(months), np.arange(len(months)) * 7, 5)
    for patch in whole, replace(whole, rows=None), windows:
        cells = np.broadcast_to(patch.cells, patch.shape)
        history = patch.history(cube, range(-1, 3))
        for lag, values in ((lag, history(lag)) for lag in range(-1, 3)):
            expected = [cube(m - lag).take(own) for m, own in zip(months, cells, strict=True)]
            np.testing.assert_array_equal(patch.read(cube, lag), expected)
            np.testing.assert_array_equal(values, np.nan_to_num(expected))


@pytest.mark.parametrize(("depth", "light"), [(1, True), (2, False)])
def test_a_network_gives_in_bands_what_it_does_on_the_whole_map(monkeypatch, depth, light):
    network = UNet(1, 1, Network(2, depth, 2, light)).eval()
    for weights in network.parameters():
        torch.nn.init.uniform_(weights, 0.1, 0.3)
    setup = replace(GLOBE, row_areas=(1.0,) * (9 * network.reach + 3))
    (patch,) = setup.whole_maps([0])
    monkeypatch.setattr(patches, "BAND_CELLS", 3 * network.reach * patch.shape[2])
    field = np.random.default_rng(0).random(setup.shape, np.float32)
    with torch.no_grad():
        whole = network(patch.take(field)[None])
        bands = [
            network(band.read(lambda month: field)[None])[:, :, own]
            for band, own in patch.bands(network.reach)
        ]
    assert len(bands) == 3
    np.testing.assert_allclose(torch.cat(bands, 2), whole, rtol=1e-5)


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = (torch.tensor([[1.0, -2], [3, 0.5]], requires_grad=True) for _ in range(2))
    options = {"betas": (0.7, 0.95), "weight_decay": 0.1}
    unused = torch.zeros(1, requires_grad=True)
    adam, plain = Adam(([ours, unused], 0.2), **options), torch.optim.AdamW([theirs], **options)
    for pace in 1, 0.5, 0.1:
        adam.step(ours.sin().sum(), pace)
        plain.param_groups[0]["lr"], theirs.grad = 0.2 * pace, theirs.detach().cos()
        plain.step()
    np.testing.assert_allclose(ours.detach(), theirs.detach(), rtol=1e-5)


@quick
@given(st.integers(0, 99), st.sampled_from([1e-12, 1, 1e16]))
def test_the_climatology_is_the_plain_mean_and_its_damping_that_of_a_spectrum(seed, unit):
    random = np.random.default_rng(seed)
    cycle = 50 + np.sin(np.arange(48) * np.pi / 6)[:, None, None]
    maps = (unit * (cycle + random.normal(size=(48, *GLOBE.shape)))).astype("f4")
    maps[12:][random.random(maps[12:].shape) < 0.3] = np.nan
    usual = measure_climatology(GLOBE, maps.__getitem__, range(48))
    mean = np.nanmean(maps.reshape(4, 12, *GLOBE.shape), 0, dtype=float)
    np.testing.assert_allclose(usual.mean, mean, rtol=1e-6)
    harmonics = np.fft.rfft(mean, axis=0)
    power = np.abs(harmonics / usual.scale) ** 2 * usual.count.sum(0) / 144
    harmonics[1:] *= 1 - 1 / GLOBE.blur(power[1:], 1).clip(1)
    damped = np.fft.irfft(harmonics, 12, axis=0)
    np.testing.assert_allclose(usual.smooth_mean(GLOBE), damped, rtol=1e-5)


@quick
@given(st.integers(3, 40), st.lists(st.integers(0, 9), min_size=1, max_size=4))
def test_a_patch_combines_maps_as_a_loop_would(width, months):
    setup, random, rows = replace(GLOBE, width=width), np.random.default_rng(0), [4, 0, 2]
    maps = random.normal(size=(5, setup.size)).astype("f2")
    weights = torch.tensor(random.normal(size=(2, len(months), len(rows)))).float()
    windows = setup.windows(np.array(months), np.arange(len(months)) * 7, 5)
    for patch in setup.whole(months), *setup.whole_maps(months), windows:
        parts = [weights[..., at, None, None] * patch.take(maps[r]) for at, r in enumerate(rows)]
        np.testing.assert_allclose(patch.combine(weights, maps, rows), sum(parts), atol=1e-5)


@quick
@given(st.integers(3, 9), st.booleans(), st.integers(-5, 5), st.integers(-5, 5))
def test_a_shifted_map_has_the_cells_that_an_index_would_find(width, wraps, down, across):
    setup = replace(GLOBE, width=width, wraps=wraps)
    field, (rows, columns) = np.arange(setup.size).reshape(setup.shape), np.indices(setup.shape)
    expected = setup.cells(rows + down, columns + across)
    np.testing.assert_array_equal(setup.shifted(field, down, across), expected)


def test_the_arcsinh_is_numpys():
    values = np.array([0, -1e-4, 0.3, -7, 4e6, -1e17, np.nan], "f4")
    np.testing.assert_allclose(arcsinh(values), np.arcsinh(values), rtol=1e-6, atol=1e-6)


def ridge_problem(terms):
    """20 labelled months of 23, two of them unobserved."""
    random = np.random.default_rng(0)
    observed = np.isin(np.arange(20), [3, 11], invert=True)
    return random.normal(size=(terms, 23)), observed, random.normal(size=20) * observed


def ridge(penalty, block):
    design, observed, target = (
        torch.tensor(part[None]).float() for part in ridge_problem(len(penalty))
    )
    return Ridge(design, torch.arange(20), observed, target, torch.tensor(penalty).float(), block)


def refitted(penalty, block):
    design, observed, target = ridge_problem(len(penalty))
    rows, errors = design.T[:20] * observed[:, None], np.empty(20)
    for out in (np.s_[start : start + block] for start in range(0, 20, block)):
        x, y = np.delete(rows, out, 0), np.delete(target, out)
        errors[out] = target[out] - rows[out] @ np.linalg.solve(x.T @ x + np.diag(penalty), x.T @ y)
    return errors


FEWER_AND_MORE_THAN_MONTHS = pytest.mark.parametrize("terms", [5, 30])


@FEWER_AND_MORE_THAN_MONTHS
def test_a_ridge_predicts_and_leaves_out_as_refitting_does(terms):
    (design, observed, target), penalty = ridge_problem(terms), np.arange(1.0, terms + 1)
    rows, fit = design.T[:20] * observed[:, None], ridge(penalty, 6)
    slopes = np.linalg.solve(rows.T @ rows + np.diag(penalty), rows.T @ target)
    assert fit.prediction[0].numpy() == pytest.approx(slopes @ design, abs=1e-5)
    assert fit.without_block()[0].numpy() == pytest.approx(refitted(penalty, 6), abs=2e-3)
    assert fit.without_month()[0].numpy() == pytest.approx(refitted(penalty, 1), abs=2e-3)


@FEWER_AND_MORE_THAN_MONTHS
def test_a_ridges_gradient_is_that_of_refitting_with_other_penalties(terms):
    penalty = np.arange(1.0, terms + 1) * terms / 5
    nudged = [(refitted(penalty + step, 6) ** 2).sum() for step in 1e-5 * np.eye(terms)]
    expected = (np.array(nudged) - (refitted(penalty, 6) ** 2).sum()) / 1e-5
    assert ridge(penalty, 6).error_and_gradient()[1].numpy() == pytest.approx(expected, abs=1e-3)


def test_krigings_estimates_have_the_value_and_the_gradient_of_its_weights():
    random = np.random.default_rng(0)
    known = random.random(GLOBE.shape) > 0.3
    blocks = Neighbourhoods(GLOBE, known, ~known).blocks(np.array([[8, 8]]))
    modes, covariate = random.normal(size=(GLOBE.size, 4)), random.normal(size=(1, *GLOBE.shape))
    around = Covariance(modes.astype("f2"), (), covariate.astype("f4")).at(blocks.cells)
    field = torch.tensor(random.normal(size=(1, 1, blocks.neighbours))).float()
    logs = torch.tensor([*FIRST_GUESS, 0.5]).log().requires_grad_()

    def by_weights(logs):
        weights, left = System(blocks, *around, logs.detach().exp()).weights()
        return float((field @ weights.mT).square().sum() + left.sum())

    estimates, left = System(blocks, *around, logs.exp()).estimates(field)
    (total := estimates.square().sum() + left.sum()).backward()
    assert total.item() == pytest.approx(by_weights(logs), rel=1e-4)
    steps = 0.05 * torch.eye(len(logs))
    slopes = [(by_weights(logs + step) - by_weights(logs - step)) / 0.1 for step in steps]
    assert logs.grad.tolist() == pytest.approx(slopes, rel=0.01, abs=0.02)


def test_kriging_reaches_across_the_date_line():
    field = np.full(GLOBE.shape, np.nan, "f4")
    field[:, -3:] = 1
    covariance = Covariance(np.ones((GLOBE.size, 1), "f2"), FIRST_GUESS)
    kriging = Kriging(GLOBE, covariance, np.isfinite(field), np.isnan(field))
    assert kriging.complete(field)[9, 0] == pytest.approx(1, abs=0.05)
    assert kriging.left[9, -1] == 0 < kriging.left[9, 0] < kriging.left[9, 5] < kriging.left[9, 15]


def test_kriging_follows_a_covariate_into_the_hole():
    random = np.random.default_rng(0)
    covariate = random.normal(size=(1, *GLOBE.shape)).astype("f4")
    known = random.random(GLOBE.shape) > 0.3
    modes = np.zeros((GLOBE.size, 1), "f2")
    kriging = Kriging(GLOBE, Covariance(modes, [*FIRST_GUESS, 1], covariate), known, ~known)
    completed = kriging.complete(np.where(known, 2 * covariate[0], np.nan))
    assert completed == pytest.approx(2 * covariate[0], abs=0.05)


@pytest.mark.parametrize("decay", [0, 0.6, 0.9])
def test_the_correlations_of_a_fading_series_are_found_across_its_gaps(decay):
    random = np.random.default_rng(0)
    series = lfilter([1], [1, -decay], random.normal(size=(300, 200)), axis=0)[100:].astype("f4")
    series[random.random(series.shape) < 0.3] = np.nan
    months = [month for month in range(200) if month % 7]
    found = fit_correlations(lagged_sums(series[months], months, 12).sum(-1), 12)
    assert found == pytest.approx(float(decay) ** np.arange(13), abs=0.04)
    weights, _ = kriging_weights(found[None], [-2, -1, 1])
    nearest = decay / (1 + decay**2)
    assert weights[0] == pytest.approx([0, nearest, nearest], abs=0.06)
