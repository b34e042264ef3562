"""Training is repeatable and resumable, and held-out months stay out of it. Synthetic data."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from eo_fill.config.tables import ModelConfig
from eo_fill.core.progress import no_progress
from eo_fill.model.fill.filler import Filler
from eo_fill.model.manifest import Manifest
from eo_fill.model.networks import devices
from eo_fill.training.iterations import iterate
from eo_fill.training.plan import TrainingPlan, setup_of
from eo_fill.training.splits import plan_split
from eo_fill.training.step_cache import StepCache
from eo_fill.training.train import build_model, train_model
from tests.synthetic_record import MONTHS, MemoryCube, roles_of, synthetic_layers, without
from tests.tiny_project import checksums

ALL = synthetic_layers()
PAIR = {"rain": ALL["rain"], "leaf": without(ALL["leaf"], np.s_[48:])}


def test_an_interrupted_training_resumes_to_the_same_model(train, client, tmp_path):
    def interrupt(label, done, total):
        if "students" in label:
            raise KeyboardInterrupt

    record, roles, config = MemoryCube(PAIR), roles_of(PAIR), ModelConfig(steps=10)
    with pytest.raises(KeyboardInterrupt):
        train_model(record, roles, config, tmp_path, client, progress=interrupt)
    stages = set()
    resumed = train_model(
        record, roles, config, tmp_path, client, progress=lambda label, *_: stages.add(label)
    )
    assert "Training links, iteration 1" not in stages
    assert checksums(resumed) == checksums(train(PAIR))
    assert checksums(resumed / "student.leaf") != checksums(train(PAIR, seed=1) / "student.leaf")


def test_check_months_reach_no_link_teacher_or_student(client, tmp_path):
    layers = ALL | {"leaf": PAIR["leaf"]}
    roles, settings = roles_of(layers), ModelConfig(steps=5).settings()
    split = plan_split(MemoryCube(layers), roles)
    in_check = np.isin(MONTHS, list(split.check))[:, None, None]
    altered = layers | {name: layers[name] * (1 + in_check) for name in roles.outputs}

    def learned(layers, folder):
        record = MemoryCube(layers)
        step_cache = StepCache(folder, setup_of(record, roles, settings), client, None, no_progress)
        *_, last = iterate(TrainingPlan(step_cache, record, settings, split))
        students = {
            f"student {one.link.name}": one.folder
            for own in last.students.values()
            for one in own
            if one.link.kind == "AH"
        }
        return {
            name: checksums(artifact) for name, artifact in (last.artifacts | students).items()
        }, last.errors

    (artifacts, errors), (other_parts, other_errors) = (
        learned(layers, tmp_path / "a"),
        learned(altered, tmp_path / "b"),
    )
    assert artifacts == other_parts
    assert errors != other_errors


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


def test_a_grid_too_large_to_cache_every_month_still_learns(client, tmp_path):
    layers = ALL | {"leaf": PAIR["leaf"]}
    record, roles = MemoryCube(layers), roles_of(layers)
    settings = replace(ModelConfig(steps=10).settings(), cached_cells=1)
    step_cache = StepCache(tmp_path, setup_of(record, roles, settings), client, None, no_progress)
    plan = TrainingPlan(step_cache, record, settings, plan_split(record, roles))
    build_model(plan, roles, tmp_path / "model")

    taught, cached = (
        [np.load(path) for path in tmp_path.glob(f"{step}-*/cache_prediction_months.npy")]
        for step in ("teach", "cache_node")
    )
    assert max(map(len, taught)) == 12 and max(map(len, cached)) < len(MONTHS) / 2
    assert all(len(set(months % 12)) >= 8 for months in cached)
    # The second hop is scored on months that its caches lack.
    leaf = Manifest.load(tmp_path / "model").layers["leaf"]
    errors = {path.name: path.relative_mse for path in leaf.paths}
    assert errors["CH.leaf"] < 0.4 and errors["EH.fire.leaf"] > 0.5
    assert leaf.validation.relative_mse < 0.4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_in_mixed_precision_and_repeats(train):
    assert devices.device().type == "cpu"
    assert devices.accelerated(devices.device)().type == "cuda"
    assert devices.accelerated(devices.training_precision)() != torch.float32
    first, second = (train(PAIR, publish="edge", steps=80) for _ in range(2))
    assert Manifest.load(first).layers["leaf"].validation.relative_mse < 0.4
    assert checksums(first) == checksums(second)
