"""What a trained model does with each kind of gap. The data are synthetic."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from eo_fill.config.settings import MemorySettings
from eo_fill.core.errors import EoFillError
from eo_fill.model.fill.filled_month import Flag, Provenance
from eo_fill.model.fill.filler import Filler
from eo_fill.model.keys import fill_key
from eo_fill.model.manifest import Manifest, Roles
from tests.model.filling import coverage, filled, relative_error, thorough
from tests.synthetic_record import MONTHS, SEA, MemoryCube, synthetic_layers, weather, without

TRUTH = synthetic_layers()
TAIL, HOLE = np.s_[52:], np.s_[30:34, 4:8, 6:10]
GIVEN = TRUTH | {
    "leaf": without(without(TRUTH["leaf"], TAIL), HOLE),
    "fire": without(TRUTH["fire"], TAIL),
}


@pytest.fixture(scope="module")
def model(train):
    return train(GIVEN, settings=thorough(steps=30))


def error_ratio(values, layer, months, given=GIVEN):
    usual = np.ma.masked_invalid(given[layer]).reshape(6, 12, *values.shape[1:]).mean(0)
    truth = TRUTH[layer][months]
    usual = np.tile(usual.filled(np.nan), (6, 1, 1))[months]
    return np.nanmean((values - truth) ** 2) / np.nanmean((usual - truth) ** 2)


def test_a_tail_follows_the_planted_signal_inside_its_interval(model):
    values, _, lower, upper = filled(model, GIVEN, "leaf", TAIL)
    truth = TRUTH["leaf"][TAIL]
    assert error_ratio(values, "leaf", TAIL) < 0.2
    assert 0.8 < ((lower <= truth) & (truth <= upper))[np.isfinite(truth)].mean() < 0.97


def test_observations_pass_unchanged_and_the_sea_stays_empty(model):
    values, flag, lower, upper = filled(model, GIVEN, "leaf", np.s_[28:36])
    given = GIVEN["leaf"][28:36].astype("f4")
    observed = np.isfinite(given)
    assert ((flag == Flag.OBSERVED) == observed).all()
    for field in (values, lower, upper):
        assert (field[observed] == given[observed]).all()
        assert np.isnan(field[SEA]).all()
    assert (flag[SEA] == Flag.OUTSIDE_DOMAIN).all()


def test_a_hole_gains_from_the_observations_around_it(model):
    months, cells = HOLE[0], (slice(None), *HOLE[1:])
    values, flag, *_ = filled(model, GIVEN, "leaf", months)
    filler = Filler(model, MemoryCube(GIVEN))
    link = np.stack([filler.predict("leaf", month) for month in MONTHS[months]])
    errors = [np.mean((guess[cells] - TRUTH["leaf"][HOLE]) ** 2) for guess in (values, link)]
    assert errors[0] < errors[1] / 2
    assert (flag[cells] == Flag.RESIDUAL_CORRECTED).all()


def test_fills_beyond_the_longest_validated_gap_are_extrapolated(model):
    longest = Manifest.load(model).layers["leaf"].validation.longest_gap
    flag = filled(model, GIVEN, "leaf", TAIL)[1][:, 5, 5]
    assert 0 < longest < len(flag)
    assert ((flag == Flag.EXTRAPOLATED) == (np.arange(1, len(flag) + 1) > longest)).all()


def test_a_layer_of_mostly_zeros_never_goes_negative(model):
    values, _, lower, upper = filled(model, GIVEN, "fire", TAIL)
    truth = TRUTH["fire"][TAIL].astype("f4")
    assert lower.min() == 0
    assert ((lower <= values) & (values <= upper)).all()
    assert error_ratio(values, "fire", TAIL) < 0.7
    assert ((lower <= truth) & (truth <= upper)).mean() > 0.8


def test_a_lost_input_widens_the_interval_and_is_named(model):
    month = np.s_[58:59]
    lacking = GIVEN | {"rain": without(GIVEN["rain"], month)}
    widths = [
        np.nanmean(np.diff(filled(model, one, "leaf", month)[2:], axis=0))
        for one in (GIVEN, lacking)
    ]
    assert widths[1] > 2 * widths[0]
    consistency = Filler(model, MemoryCube(lacking)).fill("leaf", MONTHS[58]).consistency
    assert "rain" in consistency.inputs_missing and "rain" not in consistency.inputs_present
    assert consistency.months_since_observation == 7


def test_a_month_without_any_input_is_climatology(model):
    month = np.s_[58:59]
    lacking = GIVEN | {name: without(GIVEN[name], month) for name in ("rain", "heat")}
    result = Filler(model, MemoryCube(lacking)).fill("leaf", MONTHS[58])
    assert result.flag[5, 5] == Flag.CLIMATOLOGY
    assert result.provenance == Provenance("climatology", [])
    lacking = GIVEN | {"rain": without(GIVEN["rain"], -1), "heat": without(GIVEN["heat"], -1)}
    assert filled(model, lacking, "leaf", np.s_[-1:])[1][0, 5, 5] == Flag.EXTRAPOLATED_CLIMATOLOGY


def test_each_month_names_what_made_it(model):
    filler = Filler(model, MemoryCube(GIVEN))
    made = filler.fill("leaf", MONTHS[60]).provenance
    assert made.link == "AH.leaf" and "rain" in made.predictors
    assert "fire" not in made.predictors  # which has ended too
    assert filler.fill("leaf", MONTHS[0]).provenance == Provenance("none", [])


def one_cell(values):
    return np.where(np.arange(values.size).reshape(values.shape) == 75, values, np.nan)


@pytest.mark.parametrize("broken", [lambda v: v + 273, lambda v: v * 30, np.zeros_like, one_cell])
def test_a_broken_input_is_distrusted_and_the_interval_holds(model, broken):
    months, rain = np.s_[54:66], GIVEN["rain"].copy()
    rain[months] = [broken(values) for values in rain[months]]
    given = GIVEN | {"rain": rain}
    assert coverage(model, given, "leaf", TRUTH["leaf"], months) > 0.8
    result = Filler(model, MemoryCube(given)).fill("leaf", MONTHS[58])
    assert result.consistency.inputs_distrusted == {"rain": 1}
    assert result.flag[5, 5] == Flag.CLIMATOLOGY


def test_an_input_is_distrusted_only_where_it_is_broken(model):
    rain = GIVEN["rain"].copy()
    rain[58, 6:, 10:] += 273
    sound, broken = (
        filled(model, GIVEN | {"rain": one}, "leaf", np.s_[58:59]) for one in (GIVEN["rain"], rain)
    )
    widening = ((broken[3] - broken[2]) / (sound[3] - sound[2]))[0]
    assert widening[9, 13] > 2 and widening[4, 0] < 1.2
    assert np.nanmax(np.abs(broken[0] - TRUTH["leaf"][58])) < 4


def test_a_month_is_filled_the_same_whatever_was_filled_before_it(model):
    used = Filler(model, MemoryCube(GIVEN))
    for month in (MONTHS[at] for at in (30, 31, 53, 33, 31)):
        fresh = Filler(model, MemoryCube(GIVEN)).fill("leaf", month)
        np.testing.assert_array_equal(used.fill("leaf", month).lower, fresh.lower)


def test_a_shifted_input_shows_as_drift(model):
    cubes = MemoryCube(GIVEN), MemoryCube(GIVEN | {"rain": GIVEN["rain"] + 3})
    usual, drifted = (Filler(model, one).fill("leaf", MONTHS[60]).consistency for one in cubes)
    assert drifted.input_drift["rain"] > 1.8 > usual.input_drift["rain"]


@pytest.mark.parametrize(("layer", "changed"), [("rain", 50), ("leaf", 36), ("leaf", 51)])
def test_no_fill_changes_without_its_key(model, layer, changed):
    altered = GIVEN | {layer: without(GIVEN[layer], changed)}
    manifest, months = Manifest.load(model), np.s_[26:]
    before, after = (np.array(filled(model, one, "leaf", months)) for one in (GIVEN, altered))
    records = MemoryCube(GIVEN), MemoryCube(altered)
    same_key = np.array(
        [len({fill_key(manifest, one, "leaf", m) for one in records}) == 1 for m in MONTHS[months]]
    )
    assert same_key.any()
    assert np.array_equal(before[:, same_key], after[:, same_key], equal_nan=True)
    assert not np.array_equal(before, after, equal_nan=True)


def test_cached_predictions_serve_until_an_inputs_digest_changes(model, tmp_path):
    def filled(layers, cache):
        result = Filler(model, MemoryCube(layers), cache).fill("leaf", MONTHS[-2])
        return result.values.tobytes(), result.consistency

    (tmp_path / "2001-01.old.npy").touch()
    corrected = GIVEN | {"rain": without(GIVEN["rain"], np.s_[-1, :5])}
    first = filled(GIVEN, tmp_path)
    assert first == filled(GIVEN, None) != filled(corrected, tmp_path) == filled(corrected, None)
    assert not (tmp_path / "2001-01.old.npy").exists()
    blind = MemoryCube(GIVEN)
    blind.read = lambda layer, month, read=blind.read: read(layer, month) + (layer != "leaf")
    assert Filler(model, blind, tmp_path).fill("leaf", MONTHS[-2]).values.tobytes() == first[0]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert filled(GIVEN, tmp_path) == first


def test_a_gap_before_the_record_is_filled_within_the_declared_range(train):
    head = np.s_[:20]
    layers = {"rain": TRUTH["rain"], "leaf": without(TRUTH["leaf"].clip(max=11.5), head)}
    roles = Roles(inputs=["rain"], outputs=["leaf"], valid_ranges={"leaf": (5, 11.5)})
    values, _, lower, upper = filled(train(layers, roles), layers, "leaf", head)
    assert error_ratio(values, "leaf", head, layers) < 0.25
    assert (np.nanmin(lower), np.nanmax(upper)) == (5, 11.5)


def test_inputs_of_pure_noise_leave_the_climatology(train):
    layers = {"noise": weather(9), "leaf": GIVEN["leaf"]}
    values, flag, *_ = filled(train(layers, steps=30), layers, "leaf", TAIL)
    assert error_ratio(values, "leaf", TAIL) <= 1.03
    assert Flag.LINK not in flag


def test_a_layer_is_filled_without_any_input(train):
    layers = {"leaf": GIVEN["leaf"]}
    model = train(layers)
    assert Manifest.load(model).layers["leaf"].link == "climatology"
    assert error_ratio(filled(model, layers, "leaf", TAIL)[0], "leaf", TAIL) <= 1.03


def test_a_constant_layer_on_a_single_cell_is_filled_with_its_value(train):
    layers = {"rain": weather(1, (1, 1)), "leaf": without(np.full((72, 1, 1), 3.0), TAIL)}
    values, _, lower, upper = filled(train(layers), layers, "leaf", TAIL)
    assert np.allclose([values, lower, upper], 3)


def test_a_damaged_model_is_named(train):
    layers = {"leaf": GIVEN["leaf"]}
    model = train(layers)
    (model / "output.leaf" / "mean.npy").write_bytes(b"cut")
    with pytest.raises(EoFillError, match=r"mean\.npy is missing or damaged"):
        filled(model, layers, "leaf", TAIL)


def test_a_lasting_smooth_field_gains_from_kriging_the_other_months_holes(train):
    truth = lfilter([1], [1, -0.9], weather(1, radius=2.5), axis=0)
    given, errors = {"leaf": without(truth, weather(7, radius=1) > 0.4)}, []
    for kriged_from in (1, 0.45):
        method = replace(
            (settings := thorough()).method, memory=MemorySettings(kriged_from=kriged_from)
        )
        model = train(given, settings=replace(settings, method=method))
        errors.append(relative_error(model, given, "leaf", truth, np.s_[24:48]))
    assert errors[1] < 0.9 * errors[0]
