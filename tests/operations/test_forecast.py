import math

import pytest

from eo_fill.config.tables import ModelConfig
from eo_fill.training.cost import TrainingCost, estimate_cost
from eo_fill.training.plan import setup_of
from tests.synthetic_record import MemoryCube, one_worker, roles_of, synthetic_layers


@pytest.fixture(scope="module")
def expect():
    with one_worker() as client:

        def expect(shape, **keys):
            layers, settings = synthetic_layers(shape), ModelConfig(**keys).settings()
            record = MemoryCube(layers)
            setup = setup_of(record, roles_of(layers), settings)
            return estimate_cost(record, setup, settings, client, None)

        yield expect


def test_a_forecast_grows_with_the_grid_and_the_steps(expect):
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
