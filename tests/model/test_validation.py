"""Validation has the shape of the real gaps, and memory the layer's length. Synthetic data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from eo_fill.config.settings import FoldSettings
from eo_fill.core.months import ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.survey import Survey, survey_layer
from eo_fill.model.keys import fill_key
from eo_fill.model.manifest import Manifest
from eo_fill.training.folds import FoldPlanner, runs_of
from eo_fill.training.holdout import WHOLE
from tests.model.filling import coverage, relative_error, thorough
from tests.synthetic_record import GLOBE, MONTHS, MemoryCube, weather, without

FIRST = ordinal(MONTHS[0])
SETUP = replace(GLOBE, first=FIRST, last=FIRST + 71)
SETUP = replace(SETUP, method=replace(SETUP.method, screening=None))
FIELD = weather(1, GLOBE.shape)


def survey_of(folder, maps):
    months = [FIRST + at for at, one in enumerate(maps) if np.isfinite(one).any()]
    survey_layer(Artifact(folder), SETUP, lambda month: maps[month - FIRST], months)
    return Survey(SETUP, Artifact(folder))


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    def folds(maps, **others):
        own = survey_of(tmp_path_factory.mktemp("survey"), maps)
        surveys = {k: survey_of(tmp_path_factory.mktemp("survey"), v) for k, v in others.items()}
        return FoldPlanner(own, surveys, [], FoldSettings(), seed=0).folds()

    return folds


def whole_runs(cuts):
    return runs_of(sorted(month - FIRST for month, cut in cuts.items() if cut == WHOLE))


def test_a_tail_is_withheld_at_each_end_with_the_layer_that_ended_with_it(folds):
    ended = without(FIELD, np.s_[60:])
    first, second, _ = folds(ended, together=ended, going_on=FIELD)
    assert whole_runs(first.cuts)[-1] == list(range(48, 60))
    assert whole_runs(second.cuts)[0] == list(range(12))
    assert whole_runs(first.companions["together"]) == [list(range(48, 60))]
    assert "going_on" not in first.companions


def test_gaps_keep_their_lengths_and_holes_their_shapes(folds):
    maps = without(without(FIELD, np.s_[20:27]), np.s_[60:, 3:9, 5:20])
    first, *_ = folds(maps)
    assert [len(run) for run in whole_runs(first.cuts)] == [7]
    copies = {month: cut.like for month, cut in first.cuts.items() if cut != WHOLE}
    assert len(copies) >= 12 and min(copies.values()) >= FIRST + 60 > max(copies)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.sets(st.integers(0, 71), min_size=24), st.floats(0.2, 3))
def test_any_record_gets_every_kind_withheld_and_keeps_half_its_months(folds, observed, clear):
    maps = without(FIELD, weather(2, GLOBE.shape) > clear)
    planned = folds(without(maps, sorted(set(range(72)) - observed)))
    for fold in planned:
        whole = {month for month, cut in fold.cuts.items() if cut == WHOLE}
        assert {month - FIRST for month in fold.cuts} <= observed and {*fold.check} <= {*fold.cuts}
        assert 0 < len(whole) <= len(observed) / 2 and len(whole) < len(fold.cuts)
    assert any(
        FIRST + end in fold.cuts for fold in planned for end in (min(observed), max(observed))
    )


def test_a_layer_with_only_holes_reports_the_error_in_holes(train):
    leaf = weather(1, radius=2) + 0.3 * weather(3, radius=0.7)
    layers = {
        "leaf": without(leaf, (weather(2, radius=1) > 0.6) & (np.arange(72) >= 48)[:, None, None])
    }
    model = train(layers, settings=thorough())
    validation, error = (
        Manifest.load(model).layers["leaf"].validation,
        relative_error(model, layers, "leaf", leaf),
    )
    assert error < 0.25 and validation.relative_mse == pytest.approx(error, rel=0.35)
    kinds = {own.kind: own for own in validation.by_kind}
    assert kinds["holes"].share == 1 and kinds["ends"].relative_mse > 0.75
    assert 0.8 < coverage(model, layers, "leaf", leaf, np.s_[48:]) < 0.97


LASTING = lfilter([1], [1, -1.7, 0.72], np.concatenate([weather(3), weather(4)]), axis=0)[72:]


@pytest.fixture(scope="module")
def lasting(train):
    layers = {"leaf": without(without(LASTING, np.s_[24:35]), np.s_[64:])}
    return train(layers, settings=thorough()), layers


def test_observations_bear_on_the_middle_of_a_long_gap(lasting):
    model, layers = lasting
    assert Manifest.load(model).sights["leaf"].reach > 6
    assert relative_error(model, layers, "leaf", LASTING, np.s_[28:31]) < 0.4


def test_a_new_month_changes_a_bounded_number_of_keys(lasting):
    manifest = Manifest.load(lasting[0]).model_copy(update={"last_month": MONTHS[40]})
    before, after = (MemoryCube({"leaf": without(LASTING, np.s_[end:])}) for end in (70, 71))
    changed = [
        month
        for month in MONTHS[:70]
        if fill_key(manifest, before, "leaf", month) != fill_key(manifest, after, "leaf", month)
    ]
    assert changed == MONTHS[68:70]
