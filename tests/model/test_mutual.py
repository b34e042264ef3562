"""Layers help to fill each other. The data are synthetic, with a planted signal."""

from dataclasses import replace

import numpy as np
import pytest

from eo_fill.config.presets import PAPER
from eo_fill.config.settings import SelectionSettings
from eo_fill.core.errors import EoFillError
from eo_fill.model.fill.filler import Filler
from eo_fill.model.manifest import Manifest, Roles
from eo_fill.training.splits import check_trainable
from tests.model.filling import coverage, filled, relative_error, thorough
from tests.synthetic_record import MONTHS, MemoryCube, weather, without

RAIN, SMOKE, *NOISES = (weather(seed, radius=0.7) for seed in range(4))
TRUTH = {
    "rain": RAIN,
    "haze": RAIN + SMOKE + 0.2 * NOISES[0],
    "leaf": RAIN + SMOKE + 0.2 * NOISES[1],
}
"""Rain explains half of the leaf, and haze nearly all."""
TAIL = np.s_[48:]


def ending(**ends):
    return TRUTH | {name: without(TRUTH[name], np.s_[end:]) for name, end in ends.items()}


def both(**keys):
    return Roles(inputs=["rain"], outputs=["haze", "leaf"], **keys)


@pytest.fixture(scope="module")
def in_turn(train):
    given = ending(leaf=48, haze=60)
    return train(given, both(), settings=thorough()), given


def test_layers_that_end_in_turn_each_get_what_is_there(in_turn):
    model, given = in_turn
    assert relative_error(model, given, "leaf", TRUTH["leaf"], np.s_[48:60]) < 0.12
    assert relative_error(model, given, "leaf", TRUTH["leaf"], np.s_[62:]) < 0.62
    assert relative_error(model, given, "haze", TRUTH["haze"], np.s_[60:]) < 0.62
    assert 0.8 < coverage(model, given, "leaf", TRUTH["leaf"], np.s_[62:]) < 0.97
    filler = Filler(model, MemoryCube(given))
    assert "haze" in filler.fill("leaf", MONTHS[50]).provenance.predictors
    assert filler.fill("leaf", MONTHS[70]).provenance.predictors == ["rain"]


def test_a_fill_reads_other_outputs_observations_and_never_their_fills(in_turn):
    """Nothing that leaf observed can reach a month of it that is out of its own sight."""
    model, given = in_turn
    altered = given | {"leaf": given["leaf"] + weather(9)}
    first, second = (Filler(model, MemoryCube(one)) for one in (given, altered))
    for month in MONTHS[48::5]:
        np.testing.assert_array_equal(first.predict("leaf", month), second.predict("leaf", month))


def test_layers_that_end_together_report_the_error_that_they_have(train):
    given = ending(leaf=48, haze=48)
    model = train(given, both(), settings=thorough())
    leaf = Manifest.load(model).layers["leaf"]
    error = relative_error(model, given, "leaf", TRUTH["leaf"], TAIL)
    assert leaf.predictors == ["rain"] and error < 0.62
    assert leaf.validation.relative_mse == pytest.approx(error, rel=0.3)


def test_predictors_narrow_the_list_or_empty_it(train):
    given = ending(leaf=48)
    model = train(given, both(predictors={"leaf": ["rain"], "haze": []}))
    layers = Manifest.load(model).layers
    assert (layers["leaf"].predictors, layers["haze"].predictors) == (["rain"], [])
    assert layers["haze"].link == "climatology"
    altered = given | {"haze": -given["haze"]}
    np.testing.assert_array_equal(*(filled(model, one, "leaf", TAIL) for one in (given, altered)))
    with pytest.raises(EoFillError, match=r"layers\.leaf\.predictors"):
        check_trainable(MemoryCube(given), both(predictors={"leaf": []}), PAPER)


@pytest.mark.parametrize("gap", [TAIL, weather(7) > 0.6, np.s_[:0]], ids=["tail", "holes", "none"])
def test_a_twin_is_kept_out(train, gap):
    leaf = without(TRUTH["leaf"], gap)
    given = {"rain": RAIN, "twin": 1.8 * leaf + 32, "leaf": leaf}
    manifest = Manifest.load(train(given))
    assert manifest.layers["leaf"].predictors == ["rain"]
    assert manifest.layers["leaf"].validation.by_kind[-1].relative_mse > 0.4
    assert "twin is not used to fill leaf" in manifest.notes[0]


def test_a_predictors_holes_are_estimated(train):
    smooth = weather(1, radius=3)
    leaf, rain = smooth + 0.1 * weather(2), without(smooth, weather(7, radius=0.5) > 0.3)
    given = {"rain": rain, "leaf": without(leaf, TAIL)}
    values = filled(train(given, settings=thorough()), given, "leaf", TAIL)[0]
    errors, under_holes = (values - leaf[TAIL]) ** 2, np.isnan(rain[TAIL])
    assert errors[under_holes].mean() < min(0.1, 2 * errors[~under_holes].mean())


def test_gaps_that_lack_only_useless_layers_get_no_regression_of_their_own(train):
    given = {"rain": RAIN, "noise": without(weather(10), np.s_[62:])}
    one_layer = replace(thorough(), selection=SelectionSettings(most_predictors=1))
    model = train(given | {"leaf": without(RAIN + 0.1 * weather(11), TAIL)}, settings=one_layer)
    assert [folder.name for folder in model.glob("regression.*")] == ["regression.leaf"]


def test_useless_layers_make_a_fill_no_worse(train):
    few = {"rain": RAIN, "leaf": without(TRUTH["leaf"], TAIL)}
    many = few | {f"noise{seed}": weather(seed) for seed in range(10, 14)}
    errors = [
        relative_error(train(given, settings=thorough()), given, "leaf", TRUTH["leaf"], TAIL)
        for given in (few, many)
    ]
    assert errors[1] < 1.05 * errors[0]
