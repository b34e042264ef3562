"""What a run says of broken inputs, new cells, and what made each month."""

import numpy as np
import xarray as xr

from eo_fill import open_layer
from tests import tiny_project as tiny
from tests.operating import direct


def test_a_broken_input_is_named_and_its_month_says_that_climatology_filled_it(published):
    tiny.deliver(published, "rain", "2004-01", change=lambda values: values * 10)
    (warning,) = direct.run(published).warnings
    assert "the input rain is distrusted in 2004-01" in warning
    files = tiny.data_files(published)
    observed, linked, broken = (
        xr.load_dataset(files[m]).attrs for m in ("2002-01", "2003-11", "2004-01")
    )
    assert (linked["eo_fill_link"], linked["eo_fill_predictors"]) == ("AH.leaf", "rain")
    assert (broken["eo_fill_link"], broken["eo_fill_predictors"]) == ("climatology", "")
    assert "hypergraph" in linked["source"] and "hypergraph" not in broken["source"]
    assert observed["eo_fill_link"] == "none" and "nothing was filled" in observed["source"]


def test_cells_first_seen_after_training_are_filled_after_the_next_review(tmp_path):
    file = tiny.write_tiny_project(tmp_path)
    tiny.deliver(file, "leaf", tiny.FIRST, "2003-08", lambda v: np.where(tiny.LON < 0, v, np.nan))
    direct.run(file)
    tiny.deliver(file, "leaf", "2003-09", "2004-08")
    tiny.deliver(file, "rain", "2004-01", "2004-09")
    assert "now observed in 64 cells that the model does not fill" in " ".join(
        direct.run(file).notes
    )
    assert open_layer(tmp_path / "product", "leaf", time="2004-09").leaf.notnull().all()


def test_new_predictors_need_a_new_version_but_no_new_archive(published):
    tiny.append(published, "predictors = []")
    assert direct.reprocess(published, "2").layers["leaf"].model.link == "climatology"
    assert not (published.parent / "archives").exists() or not any(
        (published.parent / "archives").glob("*.zarr")
    )
