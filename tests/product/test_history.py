import shutil

import pystac
import pytest
import xarray as xr

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill.product.read.comparison import compare
from eo_fill.product.read.releases import history, read_index, read_release
from eo_fill.product.read.verification import verify_published
from eo_fill.product.write.history import prune, rollback
from tests.product.synthetic import MONTHS, Publisher, cells, layer_spec


@pytest.fixture(scope="module")
def three_releases(shared, tmp_path_factory):
    publisher = Publisher(tmp_path_factory.mktemp("history"))
    shutil.copytree(shared.root, publisher.root)
    publisher.publish(publisher.draft(offset=1))
    publisher.publish(publisher.draft([*MONTHS, "2017-03"], offset=3), version="2")
    return publisher


@pytest.fixture
def product(three_releases, empty):
    """Version 1, version 1 with its fills raised by 1, and version 2 with them raised by 3."""
    shutil.copytree(three_releases.root, empty.root)
    return empty


def raised_by(product, shared, **pin):
    new, old = (open_layer(p.root, "lai", **pins) for p, pins in ((product, pin), (shared, {})))
    return round(float((new.lai - old.lai).sel(time="2017-01").mean()), 3)


def stable(product, version):
    return pystac.Collection.from_file(product.root / f"stac/lai/{version}/collection.json")


def test_versions_and_releases_can_be_pinned(product, shared):
    first = history(product.store)[-1]
    assert raised_by(product, shared) == 3
    assert raised_by(product, shared, version="1") == 1
    assert raised_by(product, shared, release=first.id) == 0
    assert open_layer(product.root, "lai", version="1").eo_fill_deprecated == 1


def test_the_version_extension_links_old_and_new(product):
    catalog = pystac.Catalog.from_file(product.root / "catalog.json")
    (current,) = catalog.get_children()
    assert (current.ext.version.version, current.ext.version.deprecated) == ("2", False)
    with pytest.warns(pystac.DeprecatedWarning):
        old = current.ext.version.predecessor
    assert (old.ext.version.version, old.ext.version.deprecated) == ("1", True)
    assert old.ext.version.successor.ext.version.version == "2"
    assert old.ext.version.latest.ext.version.version == "2"
    assert len(list(old.get_items())) == len(MONTHS)
    assert verify_published(product.store).faults == []


def test_versions_share_equal_assets(product):
    assert len(list(product.root.glob("data/lai/*2016-11*.nc"))) == 1


def test_an_old_version_cannot_be_published_again(product):
    with pytest.raises(EoFillError, match="already has a version 1"):
        product.publish(version="1")


def test_rollback_restores_the_earlier_catalog_and_can_be_undone(product, shared):
    newest, middle, _ = history(product.store)
    assert rollback(product.store) == middle
    assert raised_by(product, shared) == 1
    assert read_release(product.store).current.recipe.contents == "1"
    assert not stable(product, "1").ext.version.deprecated
    with pytest.warns(pystac.DeprecatedWarning):
        assert stable(product, "2").ext.version.deprecated
    assert verify_published(product.store).faults == []
    assert rollback(product.store, newest.id) == newest
    assert verify_published(product.store).faults == []


def test_rollback_to_a_version_whose_releases_were_pruned(product, shared):
    prune(product.store, keep=1)
    assert rollback(product.store, "1").current.version == "1"
    assert raised_by(product, shared) == 1
    assert verify_published(product.store).faults == []


def test_rollback_refuses_what_is_unknown_or_damaged(product):
    newest, middle, first = history(product.store)
    with pytest.raises(EoFillError, match="Choose from: 1, "):
        rollback(product.store, "7")
    (product.root / first.current.layers["lai"].index).unlink()
    with pytest.raises(EoFillError, match="is damaged"):
        rollback(product.store, first.id)
    (
        product.root
        / read_index(product.store, middle.current, "lai").items[-1].assets["data"].path
    ).unlink()
    with pytest.raises(EoFillError, match="is damaged"):
        rollback(product.store, "1")
    assert read_release(product.store) == newest


def test_a_first_release_cannot_be_rolled_back(shared):
    with pytest.raises(EoFillError, match="no earlier release"):
        rollback(shared.store)


def test_prune_deletes_only_what_no_kept_release_needs(product, shared):
    _, middle, first = history(product.store)
    paused = product.draft(["2018-01"]).items
    product.draft(["2018-02"])
    for note in ("notes.txt", "data/notes.txt"):
        (product.root / note).write_text("a user's own")
    before = product.files()

    pruned = prune(product.store, keep=2, protect=paused)

    gone = before.keys() - product.files().keys()
    assert pruned.releases == [first.id]
    assert (pruned.files, pruned.bytes) == (len(gone), sum(len(before[path]) for path in gone))
    assert any("2018-02" in path for path in gone)
    assert not any("2018-01" in path or "notes" in path for path in gone)
    for release in (None, middle.id):
        assert verify_published(product.store, release).faults == []
    with pytest.raises(EoFillError, match="was pruned"):
        open_layer(product.root, "lai", release=first.id)


def test_a_deprecated_version_goes_only_when_named(product, shared):
    prune(product.store, keep=1)
    assert raised_by(product, shared, version="1") == 1
    with pytest.raises(EoFillError, match="is the current one"):
        prune(product.store, drop_versions=["2"])
    current = open_layer(product.root, "lai").load()

    prune(product.store, drop_versions=["1"])

    assert not any(path.startswith("stac/lai/1/") for path in product.files())
    assert len(list(product.root.glob("data/lai/*.nc"))) == 5
    assert verify_published(product.store).faults == []
    xr.testing.assert_equal(open_layer(product.root, "lai"), current)


def test_comparison_measures_the_changed_fills(product):
    newest, middle, _ = history(product.store)
    (change,) = compare(product.store, middle, newest)
    assert (change.added, change.removed) == (["2017-03"], [])
    assert (change.changed, change.unchanged, change.observations_changed) == (MONTHS[1:], 1, 0)
    differences = change.mean_difference, change.rms_difference, change.max_difference
    assert differences == pytest.approx((2, 2, 2), abs=1e-5)


def test_comparison_across_grids_and_layers(published):
    old = read_release(published.store)
    specs = layer_spec(cells=cells(shape=(4, 8))), layer_spec(name="fpar")
    new = published.publish(*(published.draft(spec=spec) for spec in specs), version="2")
    lai, fpar = compare(published.store, old, new)
    assert (lai.grid_changed, lai.changed, lai.rms_difference) == (True, MONTHS, None)
    assert (fpar.added, fpar.old_relative_mse) == (MONTHS, None)
