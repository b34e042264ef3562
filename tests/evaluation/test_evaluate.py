"""Evaluation, on synthetic data."""

import json

import numpy as np
import pytest

from eo_fill.config.tables import ModelConfig
from eo_fill.core.errors import EoFillError
from eo_fill.evaluation.evaluate import evaluate, network_of_size
from eo_fill.evaluation.options import parse_options, plan_periods
from eo_fill.training.link_training import train_link
from tests.synthetic_record import (
    MONTHS,
    Counting,
    MemoryCube,
    roles_of,
    synthetic_layers,
    weather,
    without,
)
from tests.tiny_project import checksums

LAYERS = {name: cube for name, cube in synthetic_layers().items() if name != "heat"}
ROLES = roles_of(LAYERS)
OPTIONS = parse_options(
    split="36,18,18",
    only="ensembles,iterations,mte,published",
    ensembles="NGC,S-LR_FW",
    teachers="S-LR_FW",
    mte="20k",
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same project twice, the second time with other values in every withheld month."""
    withheld = (np.arange(len(MONTHS)) >= 36)[:, None, None]
    altered = LAYERS | {name: LAYERS[name] * (1 + 9 * withheld) for name in ROLES.outputs}
    found = []
    for layers in (LAYERS, altered):
        folder, executor = tmp_path_factory.mktemp("evaluation"), Counting()
        results = evaluate(
            MemoryCube(layers), ROLES, ModelConfig(steps=2), OPTIONS, folder, executor
        )
        found.append((results, folder, executor.done))
    return found


def test_withheld_values_change_nothing_that_is_trained_or_chosen(runs):
    def learned(folder):
        kinds = ("weights.safetensors", "booster.ubj", "coefficients.npy", "manifest.json")
        return sorted(digest for path, digest in checksums(folder).items() if path.endswith(kinds))

    (results, folder, _), (other_results, other_folder, _) = runs
    assert len(learned(folder)) > 30
    assert learned(folder) == learned(other_folder)
    assert results["published"]["arpi"] != other_results["published"]["arpi"]


def test_each_link_is_trained_once(runs):
    # 8 links and 2 students an output; MTE twice; and leaf's published link, tried and refitted.
    assert runs[0][2].count(train_link) <= 8 + 2 * 2 + 2 + 2 * 4


def test_each_kind_of_gap_is_scored_with_its_coverage_even_without_inputs(tmp_path):
    layers = {"leaf": without(LAYERS["leaf"], weather(7) > 1)}
    job = MemoryCube(layers), roles_of(layers), ModelConfig(), parse_options()
    scores = evaluate(*job, tmp_path, Counting())["gaps"]["leaf"]
    kinds = {own["kind"]: own for own in scores["by_kind"]}
    assert kinds["holes"]["share"] == 1 and scores["relative_mse"] == kinds["holes"]["relative_mse"]
    assert (
        kinds["holes"]["relative_mse"]
        < 0.4
        < min(kinds[k]["relative_mse"] for k in ("gaps", "ends"))
    )
    assert all(0.75 < own["interval_coverage"] < 0.99 for own in kinds.values())
    assert "Holes in a month" in (tmp_path / "report.html").read_text()


def test_the_baselines_match_plain_numpy(runs):
    years = LAYERS["leaf"].reshape(6, 12, 10, 14)
    usual = years[:3].mean(0)
    slope = (years[2] - years[0]).mean(0) / 2
    truth = LAYERS["leaf"][36:54]
    climatology = np.tile(usual, (2, 1, 1))[:18]
    trend = climatology + slope * np.repeat([2, 3], 12)[:18, None, None]
    area = np.cos(np.deg2rad(MemoryCube(LAYERS).grid.lat))[:, None] * np.isfinite(truth)
    extent = np.nanmax(years[:3]) - np.nanmin(years[:3])
    baselines = runs[0][0]["baselines"]
    for name, guess in (("climatology", climatology), ("climatology with trend", trend)):
        figures, squared = baselines[name]["layers"]["leaf"], (guess - truth) ** 2
        assert figures["rmse"] == pytest.approx(
            (np.nansum(area * squared) / area.sum()) ** 0.5, rel=1e-3
        )
        assert figures["l2"] == pytest.approx(np.nanmean(squared) / extent**2, rel=1e-3)
    for name in ("per-pixel ridge", "XGBoost"):
        assert baselines[name]["layers"]["leaf"]["relative_mse"] < 0.7
    assert runs[0][0]["best_edge"]["arpi"] == 0


def test_the_flow_writes_every_comparison_and_leaves_the_product(flows, published):
    from eo_fill_flows import evaluation

    before = checksums(published.parent / "product"), checksums(published.parent / "models")
    evaluation.evaluate(published, parse_options(iterations=2, mte="20k", teachers="S-Mean"))
    results = json.loads((published.parent / "evaluation" / "results.json").read_text())
    names = "NGC CShift XGB-L XGB-T S-Mean S-LR_FW S-NN_DW S-NN_DPW S-NN_D"
    assert list(results["ensembles"]) == names.split()
    assert np.isfinite(
        [one["arpi"] for one in [*results["ensembles"].values(), results["MTE"]]]
    ).all()
    report = (published.parent / "evaluation" / "report.html").read_text()
    for artifact in ("Table 1", "Table 2", "Table 3", "Table 4", "Figure 6", "Figure 7"):
        assert artifact in report
    assert before == (
        checksums(published.parent / "product"),
        checksums(published.parent / "models"),
    )


def test_counts_and_dates_give_the_same_periods():
    splits = "36, 18, 18", "2004-01,2005-07", "2004-01..2005-06"
    by_count, *by_date = (plan_periods(MemoryCube(LAYERS), ROLES, split) for split in splits)
    assert by_date == [by_count] * 2
    assert (by_count.labelled, by_count.test) == (MONTHS[:36], MONTHS[36:54])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("119,30,62", "record ends in 2006-12"),
        ("12,12,12", "12 labelled"),
        ("soon", "three month counts"),
    ],
)
def test_an_unusable_split_is_explained(split, message):
    with pytest.raises(EoFillError, match=message):
        plan_periods(MemoryCube(LAYERS), ROLES, split)


@pytest.mark.parametrize("option", [{"ensembles": "NGC,mean"}, {"mte": "9000M"}, {"only": "all"}])
def test_an_unknown_option_value_is_named(option):
    with pytest.raises(EoFillError, match=f"--{next(iter(option))} cannot be"):
        parse_options(**option)


def test_mte_takes_the_papers_sizes():
    assert [network_of_size(size, 12, 7).width for size in (1_100_000, 70_000_000)] == [16, 127]
