import pytest

from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.tables import ModelConfig
from eo_fill.training.train import train_model
from tests.synthetic_record import MemoryCube, roles_of


@pytest.fixture(scope="package")
def train(tmp_path_factory):
    def train(layers, roles=None, executor=None, settings=None, **keys):
        settings = settings or ModelConfig(**{"steps": 10} | keys).settings()
        roles, models = roles or roles_of(layers), tmp_path_factory.mktemp("models")
        return train_model(MemoryCube(layers), roles, settings, models, executor or LocalExecutor())

    return train
