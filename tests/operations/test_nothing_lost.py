"""Events in a project's life that must cost no observation, and leave a way forward."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import shift, this_month
from eo_fill_flows.cli import app
from tests import tiny_project as tiny
from tests.operating import operating

pytestmark = pytest.mark.usefixtures("no_training")


def leaf(file, month, place="product"):
    return open_layer(file.parent / place, "leaf", time=month).leaf.values[0]


def add_wind(file):
    tiny.deliver(file, "wind", "2003-01", "2003-02")
    tiny.append(file, tiny.WIND)


def test_a_rollback_brings_back_a_superseded_map_whose_file_is_gone(published):
    tiny.deliver(published, "leaf", "2002-03", change=lambda values: values + 1)
    operating.run(published)
    (published.parent / "leaf/leaf_2002-03.nc").unlink()
    assert "The archive has its earlier leaf for 2002-03." in operating.rollback(published).notes
    assert not operating.run(published).released
    assert np.array_equal(leaf(published, "2002-03"), tiny.synthetic_map("leaf", "2002-03"))


def test_months_that_only_another_start_or_version_ingested_are_published(published):
    def deliver_then_remove(month, operation):
        tiny.deliver(published, "leaf", month)
        operation()
        (published.parent / f"leaf/leaf_{month}.nc").unlink()

    add_wind(published)
    deliver_then_remove("2003-09", lambda: operating.reprocess(published, "2", hold=True))
    deliver_then_remove("2003-10", lambda: operating.run(published))
    deliver_then_remove("2003-11", lambda: operating.reprocess(published, "2", restart=True))
    assert tiny.observed_cells(published)["2003-10"].all()
    operating.rollback(published, "1")
    assert operating.run(published).layers["leaf"].filled == ["2003-12"]


def test_a_reused_name_leaves_the_archive_that_a_later_version_lives_in(published):
    add_wind(published)
    operating.reprocess(published, "2")
    shutil.rmtree(published.parent / "wind")
    (published.parent / "wind").mkdir()
    operating.reprocess(published, "3", keep_model=True)
    operating.prune(published, drop=["2"])
    assert operating.reprocess(published, "2", keep_model=True).version == "2"
    assert [path.name for path in published.parent.glob("archives/*.zarr")] == ["2.zarr"]
    assert operating.run(published).failure is None


def test_the_record_keeps_its_months_when_the_layer_that_had_them_is_skipped(published):
    tiny.edit(published, 'source = "rain"', 'source = "rain"\nskip = ["2003-11..2003-12"]')
    assert operating.run(published).layers["leaf"].filled[-1] == "2003-12"
    tiny.append(published, 'skip = ["2003-12"]')
    assert operating.run(published).layers["leaf"].filled[-1] == "2003-11"


def test_a_file_of_the_future_extends_nothing_even_if_it_is_broken(published):
    tiny.deliver(published, "leaf", this_month())
    (published.parent / f"rain/rain_{shift(this_month(), 12)}.nc").write_text("<html>")
    assert not operating.run(published).released


def test_a_lost_archives_observations_can_be_taken_back_from_the_product(published):
    before = tiny.published_values(published)
    shutil.rmtree(published.parent / "archive.zarr")
    (published.parent / "leaf/leaf_2002-01.nc").unlink()
    (published.parent / "rain/rain_2001-01.nc").unlink()
    with pytest.raises(EoFillError, match=r"(?s)rain for 2001-01.*leaf for 2002-01"):
        operating.run(published)
    recovered = published.parent / "leaf/recovered.nc"
    command = ["export", str(published), "leaf", str(recovered), "--observed-only"]
    CliRunner().invoke(app, command, catch_exceptions=False)
    tiny.edit(published, 'source = "rain"', 'source = "rain"\nskip = ["2001-01"]')
    assert operating.run(published).failure is None
    assert tiny.differing_months(before, tiny.published_values(published)) == []


@pytest.mark.parametrize("lost", ["models", "archives", "archive.zarr archives models"])
def test_a_version_with_its_own_archive_goes_on_after_a_loss(published, lost):
    add_wind(published)
    operating.reprocess(published, "2")
    for name in lost.split():
        shutil.rmtree(published.parent / name)
    copy = shutil.copytree(published.parent, published.parent.with_name("copy")) / published.name
    assert operating.run(published).version == "2"
    assert operating.reprocess(copy, "3").version == "3"


def test_the_current_version_follows_the_product_to_a_new_location_and_back(published):
    operating.reprocess(published, "2", keep_model=True)
    operating.rollback(published, "1")
    tiny.append(published, '[product]\nlocation = "elsewhere"')
    assert operating.run(published).version == "1"
    operating.reprocess(published, "3", keep_model=True)
    tiny.edit(published, "elsewhere", "product")
    assert operating.run(published).version == "3"

    shutil.rmtree(published.parent / "product")
    (published.parent / "published.json").unlink()
    with pytest.raises(EoFillError, match="Choose one of 1, 2, 3 with `eo-fill rollback --to V`"):
        operating.run(published)
    operating.rollback(published, "2")
    assert operating.run(published).version == "2"


def test_another_project_or_a_copy_cannot_touch_a_product_until_it_takes_it_over(published):
    product = published.parent / "product"
    tiny.append(published, f'[product]\nlocation = "{product}"')
    operating.run(published)
    before = tiny.checksums(product)
    copy = shutil.copytree(published.parent, published.parent.with_name("copy")) / published.name
    other = tiny.write_tiny_project(product.parents[1] / "other")
    other.write_text(published.read_text())
    for file, doubt in ((copy, "is a copy of"), (other, "has no record of publishing")):
        for operation in (
            operating.run,
            operating.rollback,
            operating.prune,
            lambda file: operating.reprocess(file, "2"),
        ):
            with pytest.raises(EoFillError, match=f"another project's product: this one {doubt}"):
                operation(file)
    assert tiny.checksums(product) == before

    tiny.deliver(other, "rain", "2004-01")
    assert operating.run(other, take_over=True).released
    with pytest.raises(EoFillError, match="another project's product"):
        operating.run(published)
