"""Training is repeatable and resumable, and held-out months stay out of it. Synthetic data."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from eo_fill.compute.executor import LocalExecutor
from eo_fill.compute.gpu import gpu_allowed
from eo_fill.config.presets import PAPER, PRESETS, STANDARD
from eo_fill.config.settings import LargeRecord
from eo_fill.config.tables import ModelConfig
from eo_fill.core.months import ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Setup
from eo_fill.model.data.scaled_layers import AlteredInput, InputLayer, observations, scale_input
from eo_fill.model.fill.correction import Corrector
from eo_fill.model.fill.filler import Filler
from eo_fill.model.keys import model_id
from eo_fill.model.manifest import Manifest
from eo_fill.model.networks import devices
from eo_fill.model.regression import fitting
from eo_fill.model.topology import AH, INPUT, SURVEY, TEACHER, Node
from eo_fill.training import trial_fills
from eo_fill.training.iterations import iterate
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.preparation import Preparation
from eo_fill.training.step_cache import StepCache
from eo_fill.training.train import build_model, train_model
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

ALL = synthetic_layers()
PAIR = {"rain": ALL["rain"], "leaf": without(ALL["leaf"], np.s_[48:])}


def test_an_interrupted_training_resumes_to_the_same_model_on_any_number_of_threads(
    train, tmp_path
):
    whole, settings = Counting(), ModelConfig(steps=10).settings()
    expected, resuming = train(PAIR, executor=whole), Counting(workers=2)
    job = MemoryCube(PAIR), roles_of(PAIR), settings, tmp_path
    with pytest.raises(KeyboardInterrupt):
        train_model(*job, Counting(stop_after=len(whole.done) // 2))
    resumed = train_model(*job, resuming)
    assert len(resuming.done) == len(whole.done) - len(whole.done) // 2
    assert checksums(resumed) == checksums(expected)
    assert checksums(resumed / "student.leaf") != checksums(train(PAIR, seed=1) / "student.leaf")


def test_tiles_give_the_fills_of_one_piece_and_leave_no_copies(train, monkeypatch, tmp_path):
    whole, executor, left = train(PAIR), Counting(workers=2), []
    monkeypatch.setattr(fitting, "TILE_VALUES", PAIR["leaf"].size // 3 + 1)

    def note(label, done, total):
        left[:] = tmp_path.glob(".work/*/fit_tile-*/*.npy")

    settings = ModelConfig(steps=10).settings()
    tiled = train_model(MemoryCube(PAIR), roles_of(PAIR), settings, tmp_path, executor, note)
    assert executor.done.count(fitting.fit_tile) == 3 * executor.done.count(fitting.join_tiles)
    assert not left
    fills = (Filler(own, MemoryCube(PAIR)).predict("leaf", MONTHS[-1]) for own in (whole, tiled))
    np.testing.assert_allclose(*fills, atol=2e-3)


def test_outputs_train_in_turn_in_one_phase_and_each_then_frees_its_caches(tmp_path):
    layers, cached = ALL | {"leaf": PAIR["leaf"]}, {}

    def note(label, done, total):
        paths = tmp_path.glob(".work/*/*/cache_prediction.npy")
        cached.setdefault(label, []).append(sum("join_tiles" in str(path) for path in paths))
        note.left = {path.name for path in tmp_path.glob(".work/*/*/cache_*")}
        note.made = len(list(tmp_path.glob(".work/*/join_tiles-*")))

    settings = ModelConfig(steps=2).settings()
    train_model(MemoryCube(layers), roles_of(layers), settings, tmp_path, LocalExecutor(), note)
    assert list(cached)[2:] == ["Choosing predictors", "Training and validating"]
    assert 0 < max(cached["Training and validating"]) <= note.made / 2 + 1
    assert note.left == {"cache_trusted.npy", "cache_trusted_months.npy"}


def test_validation_in_many_steps_finds_what_it_does_in_one(train, monkeypatch):
    lasting = PAIR["leaf"] + sum(np.roll(weather(8), lag, 0) for lag in range(4)) / 2
    layers = {"rain": ALL["rain"], "leaf": without(lasting, weather(7) > 0.6)}
    whole, executor, completed = train(layers), Counting(), []
    complete = Corrector.completed

    def noted(corrector, month, link, tuned):
        completed.append((corrector.artifact.folder, month, link))
        return complete(corrector, month, link, tuned)

    monkeypatch.setattr(Corrector, "completed", noted)
    monkeypatch.setattr(trial_fills, "CELLS_A_STEP", 1)
    monkeypatch.setattr(trial_fills, "FEWEST_WORKED", 7)
    stepped = train(layers, executor=executor)
    assert min(map(executor.done.count, (trial_fills.work_through, trial_fills.carry))) > 3
    assert checksums(stepped) == checksums(whole)
    assert len(set(completed)) == len(completed) > 0


def test_an_altered_input_is_derived_anew_only_near_what_was_altered(tmp_path):
    rain, (early, late) = without(ALL["rain"], weather(7) > 0.6), map(ordinal, MONTHS[10:31:20])
    setup = Setup.of(MemoryCube(PAIR), roles_of(PAIR), STANDARD.method)
    before, after = (
        observations(MemoryCube({"rain": own}), "rain") for own in (rain, without(rain, np.s_[10]))
    )
    artifact, read = Artifact(tmp_path), []

    def fillable(month):
        return np.ones(setup.shape, bool)

    scale_input(artifact, setup, before, setup.months, fillable)
    derived = InputLayer(setup, artifact, after, fillable)
    altered = AlteredInput(setup, artifact, lambda m: read.append(m) or after(m), fillable, [early])
    for month in setup.months:
        for name in "anomaly", "smooth", "level", "components":
            found, expected = (getattr(own, name)(month) for own in (altered, derived))
            np.testing.assert_allclose(found, expected, atol=1e-6)
    assert early in read
    assert late not in read


def test_a_large_record_makes_do_with_less_and_its_model_says_so(train):
    settings, size = ModelConfig(steps=10).settings(), PAIR["leaf"].size
    large = LargeRecord(size, most_terms=20, tuning_cells=64, tuning_steps=2, neighbours=24)
    method = replace(settings.method, large=large)
    assert method.for_size(size - 1) == method
    model = train(PAIR, settings=replace(settings, method=method))
    assert len(np.load(model / "regression.leaf" / "coefficients.npy")) <= 20
    assert Filler(model, MemoryCube(PAIR)).setup.method.kriging.neighbours == 24
    assert Manifest.load(model).layers["leaf"].validation.relative_mse < 0.4


def test_the_methods_revision_and_constants_are_part_of_a_models_id():
    method = STANDARD.method
    changes = {}, {"revision": 99}, {"kriging": replace(method.kriging, block=4)}
    settings = [replace(STANDARD, method=replace(method, **change)) for change in changes]
    assert len({model_id(MemoryCube(PAIR), roles_of(PAIR), own) for own in settings}) == 3


def test_a_model_fills_by_its_own_constants_and_term_names(train, monkeypatch):
    model = train(PAIR)
    before = Filler(model, MemoryCube(PAIR)).fill("leaf", MONTHS[-1]).values
    path = model / "regression.leaf" / "meta.json"
    described, coefficients = json.loads(path.read_text()), path.with_name("coefficients.npy")
    path.write_text(json.dumps(described | {"terms": described["terms"][::-1]}))
    np.save(coefficients, np.load(coefficients)[::-1])
    monkeypatch.setitem(PRESETS, "standard", PAPER)
    after = Filler(model, MemoryCube(PAIR)).fill("leaf", MONTHS[-1]).values
    np.testing.assert_allclose(after, before, atol=1e-4)


def plan_for(layers, settings, folder):
    cube, roles = MemoryCube(layers), roles_of(layers)
    steps = StepCache(folder, Setup.of(cube, roles, settings.method), LocalExecutor())
    return TrainingPlan(Preparation(steps, cube, roles, settings), settings)


def learned(plan, layers):
    """All that the trial of these layers is fitted to, but for the teachers' weights."""
    first = next(iterate(plan))
    errors = {node: first.errors[node] for name in layers for node in plan.candidates(name)}
    fitted = {node: own for node, own in first.artifacts.items() if node.layer in layers}
    unfitted = (SURVEY, INPUT, *([TEACHER] if plan.settings.folds else []))
    return {k: checksums(v.folder) for k, v in fitted.items() if k.kind not in unfitted}, errors


def test_the_papers_check_months_reach_no_link_or_teacher(tmp_path):
    layers = ALL | {"leaf": PAIR["leaf"]}
    settings = ModelConfig(preset="paper", steps=2, width=2).settings()
    plan = plan_for(layers, settings, tmp_path / "a")
    in_check = np.isin(list(map(ordinal, MONTHS)), plan.trial["leaf"].check)[:, None, None]
    altered = layers | {name: layers[name] * (1 + in_check) for name in plan.outputs}
    artifacts, errors = learned(plan, plan.outputs)
    other_artifacts, other_errors = learned(
        plan_for(altered, settings, tmp_path / "b"), plan.outputs
    )
    assert len(artifacts) > 12 and artifacts == other_artifacts
    assert errors != other_errors


def test_what_a_fold_withholds_does_not_come_back_through_another_output(tmp_path):
    """Each of the two has holes, and predicts the other."""
    holes = weather(7) > 0.6, weather(8) > 0.6
    leaf, fire = without(ALL["leaf"], holes[0]), without(ALL["leaf"] + weather(5), holes[1])
    settings = ModelConfig(steps=5).settings()
    plan = plan_for({"leaf": leaf, "fire": fire}, settings, tmp_path / "a")
    assert plan.prepared.predictors == {"fire": [("leaf",)], "leaf": [("fire",)]}
    seen = plan.prepared.seen(plan.trial)
    withheld = np.isnan([seen.read("leaf", month) for month in MONTHS])
    other = plan_for({"leaf": leaf + 0.5 * withheld, "fire": fire}, settings, tmp_path / "b")
    (artifacts, errors), (other_artifacts, other_errors) = (
        learned(plan, ["leaf"]),
        learned(other, ["leaf"]),
    )
    assert len(artifacts) == 5 and artifacts == other_artifacts
    assert errors[Node(AH, "leaf")] != other_errors[Node(AH, "leaf")]


@pytest.mark.parametrize(
    ("preset", "publish", "link"),
    [
        ("standard", "edge", "E.rain.leaf"),
        ("standard", "teacher", "teacher"),
        ("paper", None, "E.rain.leaf"),
        ("paper", "link", ("E.rain.leaf", "AH.leaf")),
        ("paper", "teacher", "teacher"),
    ],
)
def test_each_choice_is_published_under_either_preset(train, preset, publish, link):
    model = train(PAIR, preset=preset, publish=publish, width=2, steps=4, ensemble="XGB-T")
    assert Manifest.load(model).layers["leaf"].link in link
    result = Filler(model, MemoryCube(PAIR)).fill("leaf", MONTHS[-1])
    assert (np.isfinite(result.values) == np.isfinite(ALL["leaf"][-1])).all()
    assert (result.consistency.link_teacher_rmsd == 0) == (publish == "teacher")


def test_an_edge_learns_from_windows_of_a_larger_grid(train):
    whole = synthetic_layers((20, 60))
    layers = {"rain": whole["rain"], "leaf": without(whole["leaf"], np.s_[36:])}
    manifest = Manifest.load(train(layers, publish="edge", iterations=1, steps=80))
    assert manifest.layers["leaf"].validation.relative_mse < 0.3


def test_a_grid_too_large_to_cache_every_month_still_learns(tmp_path):
    layers = ALL | {"leaf": PAIR["leaf"]}
    whole = {"selection": None, "folds": None, "edges": None, "second_hop": True}
    settings = replace(ModelConfig(steps=10).settings(), cached_cells=1, **whole)
    plan = plan_for(layers, settings, tmp_path)
    build_model(plan, tmp_path / "model")

    cached = plan.second_hop_months(plan.trial)
    assert len(plan.sample_months(plan.setup.months)) == 12 and len(cached) < len(MONTHS) / 2
    assert len({month % 12 for month in cached}) >= 8
    # The second hop is scored on months that its caches lack.
    leaf = Manifest.load(tmp_path / "model").layers["leaf"]
    errors = {path.name: path.relative_mse for path in leaf.paths}
    assert errors["CH.leaf"] < 0.4 and errors["EH.fire.leaf"] > 0.5
    assert leaf.validation.relative_mse < 0.4


def test_only_a_network_that_gains_from_a_gpu_waits_for_one(train):
    class Noting(Counting):
        def run(self, tasks):
            self.for_gpu |= {task.work.__name__ for task in tasks if task.needs_gpu(1)}
            return super().run(tasks)

    for width, expected in ((8, set()), (16, {"train_link", "fit_teacher", "score_nodes"})):
        (executor := Noting()).for_gpu = set()
        train(PAIR, executor=executor, width=width, steps=1, iterations=1)
        assert executor.for_gpu == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_in_mixed_precision_and_repeats(train):
    assert devices.device().type == "cpu"
    with gpu_allowed():
        assert devices.device().type == "cuda" and devices.training_precision() != torch.float32
    on_gpu = LocalExecutor(gpus=1)
    first, second = (
        train(PAIR, executor=on_gpu, publish="edge", width=16, steps=80) for _ in range(2)
    )
    assert Manifest.load(first).layers["leaf"].validation.relative_mse < 0.4
    assert checksums(first) == checksums(second)
