from eo_fill.training.disk_space import bytes_needed, describe_need
from eo_fill.training.train import train_model
from tests.model.filling import thorough
from tests.synthetic_record import Counting, MemoryCube, roles_of, synthetic_layers


def test_the_estimate_is_within_a_factor_of_two_of_what_training_writes(tmp_path):
    layers, sizes = synthetic_layers((16, 24)), []
    cube, roles, settings = MemoryCube(layers), roles_of(layers), thorough(steps=1)

    def measure(label, done, total):
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*.npy")))

    train_model(cube, roles, settings, tmp_path, Counting(), measure)
    assert 0.5 < bytes_needed(cube, roles, settings) / max(sizes) < 2


def test_a_lack_of_disk_is_named(tmp_path):
    assert describe_need(1e6, tmp_path) == "Training needs up to 0.1 GB of disk."
    assert describe_need(1e18, tmp_path).endswith("GB is free.")
