import math

import pytest

from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.tables import ModelConfig
from eo_fill.model.data.patches import Setup
from eo_fill.model.networks.learner import Learner
from eo_fill.training.cost import TrainingCost, estimate_cost, training_steps
from eo_fill.training.train import train_model
from tests.synthetic_record import MemoryCube, roles_of, synthetic_layers, without


def expect(shape, **keys):
    layers, settings = synthetic_layers(shape), ModelConfig(**keys).settings()
    return estimate_cost(MemoryCube(layers), roles_of(layers), settings, LocalExecutor())


def test_the_steps_that_are_forecast_are_those_that_training_takes(tmp_path, monkeypatch):
    layers, steps, step = synthetic_layers(), [], Learner.step
    layers |= {name: without(layers[name], slice(60, None)) for name in ("leaf", "fire")}
    cube, roles, settings = MemoryCube(layers), roles_of(layers), ModelConfig(steps=2).settings()
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(1) or step(*given))
    train_model(cube, roles, settings, tmp_path, LocalExecutor())
    setup = Setup.of(cube, roles, settings.method)
    assert 2 * training_steps(setup, settings, setup.size, 60) == pytest.approx(len(steps), rel=0.1)


def test_a_forecast_grows_with_the_grid_and_the_steps():
    small, large = expect((1, 1)), expect((40, 56))
    assert small.memory < large.memory and small.disk < large.disk
    assert expect((40, 56), steps=10_000_000).seconds > 100 * large.seconds
    assert math.isfinite(expect((1, 1), preset="paper").seconds)


def test_a_forecast_is_one_line_that_names_a_lack_of_disk(tmp_path):
    assert TrainingCost(610, 4.26e9, 1e6, 2, 0).describe(tmp_path) == (
        "Training from the start should take about 10 minutes on 2 workers, with 4.3 GB of memory "
        "and 0.1 GB of disk."
    )
    line = TrainingCost(36_000, 1e9, 1e18, 8, 1).describe(tmp_path)
    assert "10 hours on 8 workers and 1 GPU" in line and line.endswith("GB of disk is free.")
