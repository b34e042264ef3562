import dataclasses
import json
import re
import shutil

import numpy as np
import pystac
import pytest

from eo_fill import open_layer
from eo_fill.archive import Origin
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import month_range
from eo_fill.product.read import verification
from eo_fill.product.read.releases import (
    current_release,
    has_its_documents,
    intact_items,
    read_release,
)
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify_published
from eo_fill.product.spec.records import item_key
from eo_fill.product.write.current import refresh
from eo_fill.product.write.publishing import build_release, commit
from tests.product.synthetic import MONTHS, cells, filled_month, item_of, layer_spec
from tests.synthetic_record import Counting

LONGER = [*MONTHS, "2017-03"]


def test_equal_input_gives_equal_bytes(shared, empty):
    empty.publish()
    assert empty.files() == shared.files()


def test_publishing_nothing_new_touches_no_file(published):
    draft = published.draft()
    before = {path: path.stat().st_mtime_ns for path in published.root.rglob("*")}
    assert published.publish(draft) == read_release(published.store)
    assert {path: path.stat().st_mtime_ns for path in published.root.rglob("*")} == before


def test_a_new_month_adds_one_item_and_reads_no_old_asset(published, monkeypatch):
    before = published.files()
    draft = published.draft(LONGER)
    read, reads = Store.read, []
    monkeypatch.setattr(Store, "read", lambda s, path, *a: reads.append(path) or read(s, path, *a))
    published.publish(draft)
    after = published.files()
    replaced = {path for path in before if after[path] != before[path]}
    assert replaced == {
        "catalog.json",
        "report.html",
        "stac/lai/1/collection.json",
        "stac/lai/1/items/items.parquet",
        "stac/lai/1/mirrored.txt",
        "stac/lai/1/references.json",
        "stac/lai/references.json",
    }
    for paths in (after.keys() - before.keys(), reads):
        monthly = [path for path in paths if "/lai_20" in path]
        assert len(set(monthly)) == 6
        assert all("2017-03" in path for path in monthly)


def test_a_release_adds_little_more_for_a_long_record_than_for_a_short_one(empty):
    def added_in(month):
        months = month_range("2014-01", month)
        sizes = []
        for own in months[:-1], months:
            empty.publish(empty.draft(own))
            sizes.append(sum(len(v) for k, v in empty.files().items() if is_immutable(k)))
        return sizes[1] - sizes[0]

    def is_immutable(path):
        return path.startswith("stac/") and re.search("[0-9a-f]{16}", path)

    assert added_in("2014-02") * 1.5 > added_in("2017-02")


def test_a_new_key_with_the_same_content_keeps_the_assets(empty):
    spec, month = layer_spec(), MONTHS[-1]
    first = item_of(empty.store, spec, month, filled_month(spec, month), "a", None)
    shutil.rmtree(empty.root)
    second = item_of(empty.store, spec, month, filled_month(spec, month), "b", None, first)
    assert (second.key, second.assets) == ("b", first.assets)
    assert not empty.root.exists()
    third = item_of(empty.store, spec, month, filled_month(spec, month, 1), "c", None, first)
    assert third.assets["data"] != first.assets["data"]


def test_the_key_follows_metadata_but_not_the_sources_folder():
    origin = Origin(location="/home/me/lai.nc", checksum="0", adjusted=False)
    key = item_key(layer_spec(), "fill", origin)
    assert key == item_key(layer_spec(), "fill", dataclasses.replace(origin, location="/x/lai.nc"))
    assert key != item_key(layer_spec(), "fill", dataclasses.replace(origin, adjusted=True))
    assert key != item_key(layer_spec(units="m2 m-2"), "fill", origin)
    assert key != item_key(layer_spec(), "other", origin)


def test_adjusted_observations_are_flagged_and_their_address_stays_private(empty):
    origin = Origin(location="https://me:pw@host/a/x.png?token=pw", checksum="0", adjusted=True)
    empty.publish(empty.draft(MONTHS[:1], origin=origin))
    layer = open_layer(empty.root, "lai", observed_only=True)
    assert set(np.unique(layer.lai_flag)) == {100, 255}
    assert layer.lai.count() == layer.lai.size - 1
    item = next(pystac.Catalog.from_file(empty.root / "catalog.json").get_items(recursive=True))
    assert item.properties["eo_fill:adjusted"] is True
    assert item.properties["eo_fill:source"] == "x.png"
    assert item.properties["eo_fill:filled_share"] == 0
    assert not any(
        b"me:pw" in content or b"token=" in content for content in empty.files().values()
    )


def test_a_failure_at_any_write_leaves_a_whole_release_and_a_rerun_completes_it(
    published, monkeypatch
):
    draft = published.draft(LONGER)
    old, write = read_release(published.store), Store.write

    def fail_the_second_write(store, path, content):
        attempts.append(path)
        if len(attempts) == 2:
            raise EoFillError("disk full")
        write(store, path, content)

    monkeypatch.setattr(Store, "write", fail_the_second_write)
    lengths = set()
    for _ in range(17):
        attempts = []
        try:
            new = published.publish(draft)
            break
        except EoFillError:
            release = read_release(published.store)
            assert verify_published(published.store, release.id).faults == []
            lengths.add(open_layer(published.root, "lai").load().sizes["time"])
    assert lengths == {4, 5}
    assert new.previous == old.id
    assert verify_published(published.store).faults == []


@pytest.mark.parametrize("stale", ["1/collection.json", "1/mirrored.txt", "references.json"])
def test_refresh_mends_a_stale_stable_copy(published, stale):
    before = published.files()
    (published.root / "stac/lai" / stale).write_text("{}")
    assert verify_published(published.store).faults
    refresh(published.store)
    assert published.files() == before


@pytest.mark.parametrize(
    "lost",
    [
        "reports/*",
        "stac/*/*/index-*",
        "stac/*/*/pages/*",
        "stac/*/*/collection-*",
        "stac/*/*/items/*",
        "data/*/*.npz",
    ],
)
def test_lost_documents_are_noticed_and_restored(published, lost):
    before, release = published.files(), read_release(published.store)
    assert has_its_documents(published.store, release)
    next(published.root.glob(lost)).unlink()
    refresh(published.store)
    assert not has_its_documents(published.store, release)
    published.publish()
    assert published.files() == before


def test_an_item_with_a_cut_off_asset_is_not_intact(published):
    next(published.root.glob("data/lai/*2017-01*.nc")).write_bytes(b"cut")
    items = intact_items(published.store, read_release(published.store).current)
    assert list(items["lai"]) == ["2016-11", "2016-12", "2017-02"]


def test_a_lacking_month_is_refused_unless_it_is_pending(empty):
    months = [month for month in MONTHS if month != "2017-01"]
    with pytest.raises(EoFillError, match=r"lacks 1 month.*2017-01"):
        empty.publish(empty.draft(months))
    assert current_release(empty.store) is None
    empty.publish(empty.draft(months, pending=["2017-01", "2017-02"]))
    collection = pystac.Catalog.from_file(empty.root / "catalog.json").get_child("lai")
    assert collection.extra_fields["eo_fill:pending"] == ["2017-01"]
    assert open_layer(empty.root, "lai").eo_fill_pending == "2017-01"
    with pytest.raises(EoFillError, match="pending"):
        open_layer(empty.root, "lai", time="2017-01")


def test_a_damaged_new_asset_is_never_published(published):
    draft, old = published.draft(LONGER), read_release(published.store)
    (published.root / draft.items[-1].assets["cog"].path).write_bytes(b"damaged")
    with pytest.raises(EoFillError, match="does not match its checksum"):
        published.publish(draft)
    assert read_release(published.store) == old


def test_a_release_built_on_an_outdated_one_is_refused(published):
    late = build_release(published.store, published.config, "2", [published.draft()], {})
    winner = published.publish(published.draft(LONGER))
    with pytest.raises(EoFillError, match="changed while"):
        commit(published.store, late)
    assert read_release(published.store) == winner


def test_a_new_grid_needs_a_new_version(published):
    draft = published.draft(spec=layer_spec(cells=cells(shape=(4, 8))))
    with pytest.raises(EoFillError, match="another grid"):
        published.publish(draft)


@pytest.mark.parametrize("version", ["../x", "", "a b", ".", "1\n"])
def test_a_version_must_be_a_plain_name(shared, version):
    with pytest.raises(EoFillError, match="cannot name a version"):
        build_release(shared.store, shared.config, version, [], {})


def test_a_newer_format_is_refused(published):
    path = published.root / "catalog.json"
    catalog = json.loads(path.read_text())
    catalog["eo_fill:release"] = {"format_version": 3}
    path.write_text(json.dumps(catalog))
    with pytest.raises(EoFillError, match=r"format 3.*Upgrade"):
        open_layer(path, "lai")


def test_someone_elses_catalog_is_never_overwritten(empty):
    empty.store.write("catalog.json", b'{"type": "Catalog"}')
    with pytest.raises(EoFillError, match="not written by eo-fill"):
        empty.publish()
    assert empty.files()["catalog.json"] == b'{"type": "Catalog"}'


def test_workers_find_the_faults_that_the_driver_would(published, monkeypatch):
    monkeypatch.setattr(verification, "ASSETS_A_TASK", 3)
    lost, changed, *_ = sorted(published.root.glob("data/*/*.nc"))
    lost.unlink()
    changed.write_bytes(b"other")
    release, executor = read_release(published.store), Counting(workers=2)
    faults = verification.verify(published.store, release, executor=executor).faults
    assert faults == verification.verify(published.store, release).faults and executor.done
    assert [fault.partition(" ")[2] for fault in faults] == [
        "is missing",
        "does not match its checksum",
    ]
