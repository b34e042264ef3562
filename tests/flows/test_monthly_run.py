import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest

from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.project import load_project
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import month_range
from eo_fill.operations import releasing, runs
from eo_fill.operations.job import Job
from eo_fill.operations.status import project_status
from eo_fill.product.read.releases import history
from eo_fill.product.read.store import Store
from tests import servers
from tests import tiny_project as tiny
from tests.operating import direct


def status_of(file, layer):
    return next(s for s in project_status(load_project(file)).layers if s.name == layer)


def test_the_first_run_keeps_observations_and_fills_the_rest(published):
    values = tiny.published_values(published)
    assert list(values) == month_range(tiny.FIRST, tiny.LAST)
    for month, (value, flag, lower, upper) in values.items():
        if month <= tiny.ENDS["leaf"]:
            assert np.array_equal(value, tiny.synthetic_map("leaf", month))
            assert (flag == 0).all()
        else:
            assert (flag > 0).all()
            assert ((lower <= value) & (value <= upper) & (lower < upper)).all()


def test_a_run_with_nothing_new_changes_no_byte_and_loads_neither_torch_nor_dask(
    flows, published, prefect_url
):
    before = [tiny.checksums(published.parent / name) for name in ("product", "models")]
    script = (
        "import sys; from eo_fill_flows.commands.running import run; run(sys.argv[1]);"
        "print(sorted({'torch', 'distributed', 'xgboost'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, published], capture_output=True, text=True)
    assert done.stdout.endswith("catalog.json\n[]\n"), done.stdout + done.stderr
    assert [tiny.checksums(published.parent / name) for name in ("product", "models")] == before
    summary = httpx.get(f"{prefect_url}/artifacts/eo-fill-summary/latest").json()["data"]
    assert f"Nothing new to publish in version 1: {published.parent}" in summary


def test_two_runs_at_once_take_turns(published):
    tiny.deliver(published, "rain", "2004-01")
    labels = []

    def run():
        with Job(load_project(published), lambda *told: labels.append(told[0]), executor) as job:
            runs.run(job)
        return job.summary.released

    executor = LocalExecutor()
    with ThreadPoolExecutor() as pool, Job(load_project(published)).locked():
        both = [pool.submit(run) for _ in range(2)]
        servers.wait_for(lambda: labels == ["Waiting for another run of this project"] * 2)
    assert sorted(one.result() for one in both) == [False, True]
    assert len(history(Store(published.parent / "product"))) == 2


def test_a_run_catches_up_with_the_same_model_and_leaves_early_items_alone(published):
    before, models = tiny.data_files(published), tiny.checksums(published.parent / "models")
    tiny.deliver(published, "rain", "2004-01", "2004-03")
    summary = direct.run(published)
    after = tiny.data_files(published)
    assert list(after) == month_range(tiny.FIRST, "2004-03")
    assert tiny.checksums(published.parent / "models") == models
    rewritten = [month for month in after if after[month] != before.get(month)]
    assert rewritten == summary.layers["leaf"].written
    # A link sees the next month's inputs, and temporal consistency the next month's link.
    assert rewritten == month_range("2003-11", "2004-03")


def test_late_and_corrected_files_end_as_a_product_made_in_one_go(published):
    tiny.deliver(published, "rain", "2004-02")
    direct.run(published)
    without_input = tiny.published_values(published)["2004-01"]

    tiny.deliver(published, "rain", "2004-01")
    tiny.deliver(published, "leaf", "2003-09")
    tiny.deliver(published, "leaf", "2001-05", change=lambda values: values + 1)
    summary = direct.run(published)
    assert summary.ingested == {"rain": ["2004-01"], "leaf": ["2001-05", "2003-09"]}
    values = tiny.published_values(published)
    assert not np.array_equal(values["2004-01"], without_input)
    assert np.array_equal(values["2003-09"][0], tiny.synthetic_map("leaf", "2003-09"))
    assert (values["2003-09"][1] == 0).all()
    assert np.array_equal(values["2001-05"][0], tiny.synthetic_map("leaf", "2001-05") + 1)

    shutil.rmtree(published.parent / "product")
    assert direct.run(published).trained is None
    assert tiny.differing_months(values, tiny.published_values(published)) == []


@pytest.mark.parametrize("layer", ["leaf", "rain"])
def test_a_failed_month_stays_pending_while_the_rest_is_published(published, layer):
    tiny.deliver(published, "rain", "2004-01", "2004-02")
    (published.parent / layer / f"{layer}_2004-01.nc").write_text("<html>Moved</html>")
    for _ in range(2):
        with pytest.raises(EoFillError, match=f"{layer}_2004-01.nc"):
            direct.run(published)
    assert list(tiny.data_files(published))[-2:] == ["2003-12", "2004-02"]
    assert tiny.collection(published).extra_fields["eo_fill:pending"] == ["2004-01"]
    assert status_of(published, layer).failed == ["2004-01"]
    assert "Pending in the product: 2004-01" in status_of(published, "leaf").problems

    tiny.deliver(published, layer, "2004-01")
    direct.run(published)
    assert list(tiny.data_files(published)) == month_range(tiny.FIRST, "2004-02")


def test_a_failed_month_keeps_its_previous_item(published):
    before = tiny.data_files(published)
    (published.parent / "leaf" / "leaf_2003-10.nc").write_bytes(b"\x89HDF")
    with pytest.raises(EoFillError, match=r"leaf_2003-10.nc"):
        direct.run(published)
    assert tiny.data_files(published) == before


def test_only_a_scheduled_run_fails_after_three_silent_months(published):
    receipt = published.parent / ".eo-fill" / "received.json"

    def backdate(days):
        since = (datetime.now(UTC) - timedelta(days)).isoformat()
        receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"since": since}))

    backdate(62)
    direct.run(published, scheduled=True)
    backdate(89)
    direct.run(published)
    with pytest.raises(EoFillError, match="no source has delivered anything for 89 days"):
        direct.run(published, scheduled=True)
    tiny.deliver(published, "rain", "2004-01")
    assert direct.run(published, scheduled=True).released


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("steps = 5", "steps = 6", "model.steps"),
        ("[model]", '[grid]\nsize = "8x4"\n[model]', "grid.size"),
        ('source = "rain"', 'source = "rain"\nscale = 10', "layers.rain.scale"),
        ('"input"', '"output"', "layers.rain.role"),
        ("layers.rain", "layers.drizzle", "layers.drizzle, layers.rain"),
    ],
)
def test_changed_settings_are_refused_before_anything_is_written(published, old, new, key):
    tiny.edit(published, old, new)
    tiny.deliver(published, "rain", "2004-01")
    before = tiny.checksums(published.parent)
    for flow in (direct.run, direct.ingest):
        with pytest.raises(EoFillError, match=f"(?s){key} changed since version 1.*reprocess"):
            flow(published)
    assert tiny.checksums(published.parent) == before


def test_a_source_may_move_but_not_turn_into_other_data(published):
    (published.parent / "rain").rename(published.parent / "moved")
    tiny.edit(published, 'source = "rain"', 'source = "moved"')
    assert not direct.run(published).released

    archive = tiny.checksums(published.parent / "archive.zarr")
    tiny.deliver(published, "rain", "2002-01", "2004-01", change=lambda values: values + 1)
    tiny.edit(published, 'source = "moved"', 'source = "rain"')
    with pytest.raises(EoFillError, match=r"(?s)reprocess.*other values for 2002-01 to 2003-12"):
        direct.run(published)
    assert tiny.checksums(published.parent / "archive.zarr") == archive


def test_a_lost_asset_is_made_again(published):
    before = tiny.published_values(published)
    (published.parent / tiny.data_files(published)["2003-10"]).unlink()
    direct.run(published)
    assert tiny.differing_months(before, tiny.published_values(published)) == []


def test_a_lost_archive_is_not_published_as_a_gap(published):
    before = tiny.checksums(published.parent / "product")
    shutil.rmtree(published.parent / "archive.zarr")
    with pytest.raises(EoFillError, match="eo-fill ingest"):
        direct.publish(published)
    (published.parent / "leaf" / "leaf_2002-01.nc").unlink()
    with pytest.raises(EoFillError, match="would lose:\n  the observations of leaf for 2002-01"):
        direct.run(published)
    assert tiny.checksums(published.parent / "product") == before


def test_a_model_that_replaces_a_lost_one_is_a_new_version(published):
    shutil.rmtree(published.parent / "models")
    tiny.deliver(published, "rain", "2004-01")
    summary = direct.run(published)
    assert summary.trained
    assert summary.version == "retrained-2004-01"


def test_the_stages_one_by_one_give_what_a_run_gives(published, tmp_path, caplog):
    file = tiny.write_tiny_project(tmp_path / "staged")
    with pytest.raises(EoFillError, match="eo-fill ingest"):
        direct.train(file)
    tiny.append(file, "scale = 2")
    direct.ingest(file)
    tiny.edit(file, "scale = 2", "")
    with pytest.raises(EoFillError, match=r"not fully ingested with today's.*eo-fill ingest"):
        direct.train(file)
    direct.ingest(file)
    with pytest.raises(EoFillError, match="eo-fill train"):
        direct.publish(file)
    with caplog.at_level("INFO", "eo_fill"):
        assert direct.train(file).trained
    assert "GB of disk" in caplog.text
    assert not direct.train(file).trained
    assert status_of(file, "leaf").absent == month_range("2003-09", "2003-12")
    direct.publish(file)
    assert status_of(file, "leaf").filled == month_range("2003-09", "2003-12")
    assert not tiny.differing_months(tiny.published_values(published), tiny.published_values(file))


@pytest.mark.parametrize(
    ("layer", "first", "last", "message"),
    [("leaf", "2001-01", "2001-06", r"leaf.*\b6\b.*24"), ("rain", "2005-01", "2005-12", "rain")],
    ids=["too few labelled months", "an input that overlaps no output"],
)
def test_a_record_that_cannot_train_gets_one_message(tmp_path, layer, first, last, message):
    file = tiny.write_tiny_project(tmp_path)
    shutil.rmtree(tmp_path / layer)
    tiny.deliver(file, layer, first, last)
    with pytest.raises(EoFillError, match=message):
        direct.run(file)
    assert not (tmp_path / "product").exists()
    assert not (tmp_path / "models").exists()


def test_a_project_needs_no_input(tmp_path):
    file = tiny.write_tiny_project(tmp_path)
    tiny.edit(file, '[layers.rain]\nrole = "input"\nsource = "rain"', "")
    (tmp_path / "leaf" / "leaf_2002-06.nc").unlink()
    assert direct.run(file).layers["leaf"].filled == ["2002-06"]
    assert np.isfinite(tiny.published_values(file)["2002-06"]).all()


def test_a_full_disk_is_named_whichever_library_trips_over_it(published, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("NetCDF: HDF error")

    usage = shutil.disk_usage(published)._replace(free=4096)
    monkeypatch.setattr(releasing, "fill_items", fail)
    with pytest.raises(RuntimeError):
        direct.run(published)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(EoFillError, match=r"the disk is full.*HDF error.*eo-fill prune"):
        direct.run(published)
