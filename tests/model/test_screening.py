"""Which values are distrusted, and which seasons stay empty. The data are synthetic."""

from dataclasses import replace

import numpy as np
import pytest

from eo_fill.core.months import ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.survey import Survey, survey_layer
from eo_fill.model.fill.filled_month import Flag
from eo_fill.model.manifest import Manifest
from tests.model.filling import filled, relative_error
from tests.synthetic_record import GLOBE, MONTHS, synthetic_layers, weather, without

NUMBERS = list(map(ordinal, MONTHS))
SEASON = np.sin(np.arange(72) * np.pi / 6)[:, None, None]
HEAT = 280 + np.linspace(-15, 15, 18)[:, None] + 4 * SEASON + weather(1, GLOBE.shape)
FIRE = np.exp(3 * weather(2, GLOBE.shape, radius=0.1)) * (weather(3, GLOBE.shape) > 1)


def surveyed(folder, maps, months=72):
    setup = replace(GLOBE, first=NUMBERS[0], last=NUMBERS[-1])
    numbers = [n for n, one in zip(NUMBERS[:months], maps, strict=False) if np.isfinite(one).any()]
    survey_layer(Artifact(folder), setup, lambda m: maps[m - NUMBERS[0]].astype("f4"), numbers)
    return Survey(setup, Artifact(folder))


def changed(maps, where, change):
    maps = maps.copy()
    maps[where] = change(maps[where])
    return maps


@pytest.mark.parametrize("months", [24, 36, 72])
@pytest.mark.parametrize(
    ("where", "change"),
    [
        (np.s_[9, 3, 3], lambda v: 1e6),
        (np.s_[9, 0, 3], lambda v: v + 90),
        (np.s_[9, 3:6, 3:6], lambda v: -1e30),
        (np.s_[9:12], lambda v: v - 273),
        (np.s_[9], lambda v: v * 0 + 280),
        (np.s_[9, 4:10, 5:15], lambda v: v * 0),
    ],
)
def test_a_fault_is_found_among_the_months_that_are_learned_from(tmp_path, months, where, change):
    maps = changed(HEAT, where, change)
    survey = surveyed(tmp_path, maps, months)
    distrusted = ~np.stack([survey.trusted(number) for number in NUMBERS[:months]])
    wrong = (maps != HEAT)[:months]
    assert distrusted[wrong].all()
    assert distrusted.sum() <= 8 * wrong.sum()


@pytest.mark.parametrize(
    "maps",
    [
        changed(HEAT, np.s_[40:46, 6:12, 10:26], lambda v: v + 9),
        changed(weather(1, GLOBE.shape), np.s_[40:46, 6:12, 10:26], lambda v: v + 6),
        FIRE,
        changed(
            FIRE * (SEASON > 0) + 50 * (np.arange(36) < 9) * (SEASON > 0.9),
            np.s_[39, :, :9],
            np.zeros_like,
        ),
        np.ones_like(HEAT),
        np.ones_like(HEAT) * weather(1, (1, 1)),
    ],
    ids=[
        "el nino",
        "el nino in anomalies",
        "fires",
        "a fire season that fails",
        "constant",
        "an index",
    ],
)
def test_real_extremes_get_through(tmp_path, maps):
    assert surveyed(tmp_path, maps).described.distrusted == {}


def test_one_wild_cell_bends_no_fill_and_is_published_as_it_came(train):
    layers = synthetic_layers()
    given = {"rain": layers["rain"], "leaf": without(layers["leaf"], np.s_[52:])}
    given["leaf"][21, 5, 5] = given["rain"][60, 6, 6] = 1e6
    model = train(given)
    assert "leaf has 1 value that cannot be right, in 2002-10" in Manifest.load(model).notes[1]
    values, flag, *_ = filled(model, given, "leaf")
    assert (values[21, 5, 5], flag[21, 5, 5]) == (1e6, Flag.OBSERVED)
    assert np.nanmax(np.abs(values - layers["leaf"])[52:]) < 3
    given["leaf"][21, 5, 5] = layers["leaf"][21, 5, 5]
    assert relative_error(model, given, "leaf", layers["leaf"], np.s_[52:]) < 0.3


def test_a_season_is_a_gap_only_if_chance_could_have_hidden_it(tmp_path):
    night = (SEASON < -0.6) & (np.arange(18) > 14)[:, None] & np.ones(36, bool)
    clouds = weather(4, GLOBE.shape) > 0.2
    survey = surveyed(tmp_path, without(HEAT, night | clouds), months=48)
    fillable = np.stack([survey.fillable(number) for number in NUMBERS[:12]])
    by_chance = clouds[:48].reshape(4, 12, 18, 36).all(0)[:, :14]
    assert by_chance.sum() > 100 and fillable[:, :14][by_chance].mean() > 0.97
    assert fillable[night[:12]].mean() < 0.2  # under clouds that hide two cells in five


def test_polar_night_stays_empty_and_a_month_missed_twice_is_filled_widely(train):
    layers = synthetic_layers()
    leaf = without(
        layers["leaf"], (SEASON < -0.6) & (np.arange(10) > 7)[:, None] & np.ones(14, bool)
    )
    given = {"rain": layers["rain"], "leaf": without(without(leaf, np.s_[36:]), np.s_[3::12])}
    values, flag, lower, upper = filled(train(given), given, "leaf")
    assert np.isnan(values[9::12, 8:]).all() and (flag[9::12, 8:] == Flag.UNOBSERVED_SEASON).all()
    assert np.isfinite(values[9::12, 3:8]).all() and np.isfinite(values[3::12, 3:]).all()
    truth = layers["leaf"][3::12, 3:]
    assert ((lower[3::12, 3:] <= truth) & (truth <= upper[3::12, 3:])).mean() > 0.85
