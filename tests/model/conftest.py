import pytest

from eo_fill.config.tables import ModelConfig
from eo_fill.training.train import train_model
from tests.synthetic_record import MemoryCube, one_worker, roles_of


@pytest.fixture(scope="package")
def client():
    with one_worker() as client:
        yield client


@pytest.fixture(scope="package")
def train(client, tmp_path_factory):
    def train(layers, roles=None, models=None, **settings):
        config = ModelConfig(**{"steps": 10} | settings)
        models = models or tmp_path_factory.mktemp("models")
        return train_model(MemoryCube(layers), roles or roles_of(layers), config, models, client)

    return train
