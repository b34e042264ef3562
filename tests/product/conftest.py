import shutil

import pytest

from tests.product.synthetic import Publisher


@pytest.fixture
def empty(tmp_path):
    return Publisher(tmp_path)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One release of the synthetic layer, for tests that only read."""
    publisher = Publisher(tmp_path_factory.mktemp("published"))
    publisher.publish()
    return publisher


@pytest.fixture
def published(shared, empty):
    """A copy of that release, for tests that change it."""
    shutil.copytree(shared.root, empty.root)
    return empty
