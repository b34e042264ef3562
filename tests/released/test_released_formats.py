"""What earlier releases stored keeps opening.

format-1.tar.xz is the synthetic tiny project, with a hole in 2003-05, after `eo-fill run` 0.1.0.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from eo_fill import open_layer
from eo_fill.archive import Archive
from eo_fill.model.fill.filler import Filler
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify_published
from tests import tiny_project as tiny
from tests.operating import direct


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as bundle:
        bundle.extractall(tmp_path, filter="data")
    return tmp_path / "project"


def test_a_released_model_and_archive_give_the_fills_that_were_published(released):
    (manifest,) = released.glob("models/*/manifest.json")
    filler = Filler(manifest.parent, Archive(released / "archive.zarr"))
    product = open_layer(released / "product", "leaf")
    for month in ("2003-05", "2003-09", "2003-12"):
        filled, published = filler.fill("leaf", month), product.sel(time=month).isel(time=0)
        assert filled.flag.any()
        np.testing.assert_array_equal(filled.flag, published.leaf_flag)
        for field, name in ("values", "leaf"), ("lower", "leaf_lower"), ("upper", "leaf_upper"):
            np.testing.assert_allclose(getattr(filled, field), published[name], atol=2e-3)


def test_a_released_project_takes_its_next_month_with_the_same_model(released):
    file = released / "project.toml"
    tiny.deliver(file, "rain", "2004-01")
    summary = direct.run(file)
    assert (summary.trained, summary.version) == (None, "1")
    written = summary.layers["leaf"].written
    assert written[0] >= "2003-09" and written[-1] == "2004-01"
    assert all("preview" in item.assets for item in tiny.collection(file).get_items())
    assert verify_published(Store(released / "product")).faults == []
