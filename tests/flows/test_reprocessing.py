import json
import shutil

import numpy as np
import pytest

import eo_fill
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import month_range
from eo_fill.operations import stages
from eo_fill.operations.versions import Scope
from tests import tiny_project as tiny
from tests.operating import direct

FILLED = month_range("2003-09", "2003-12")


def reseed(file, seed=1):
    tiny.edit(file, "[model]", f"[model]\nseed = {seed}")


def current_version(file):
    return tiny.collection(file).extra_fields["version"]


def models_by_month(file):
    items = tiny.collection(file).get_items()
    return {f"{item.datetime:%Y-%m}": item.properties["eo_fill:model"] for item in items}


def pinned(file, version):
    return eo_fill.open_layer(file.parent / "product", "leaf", version=version).leaf.values


def test_a_campaign_builds_beside_monthly_runs_then_switches_rolls_back_and_is_pruned(
    flows, published
):
    folder, first_model = published.parent, models_by_month(published)[tiny.LAST]
    reseed(published)
    assert not flows.reprocess(published, "2", hold=True).released
    assert current_version(published) == "1"

    tiny.deliver(published, "rain", "2004-01")
    monthly = flows.run(published)
    assert "keeps its own model.seed" in monthly.notes[0]
    assert (monthly.version, set(models_by_month(published).values())) == ("1", {first_model})
    first = pinned(published, "1")

    flows.prune(published, 1, [])  # must spare the campaign's model and items
    summary = flows.reprocess(published, "2")
    assert (summary.released, summary.trained, current_version(published)) == (True, None, "2")
    second_model = models_by_month(published)["2004-01"]
    assert set(models_by_month(published).values()) == {second_model} != {first_model}
    manifest = json.loads((folder / "models" / second_model / "manifest.json").read_text())
    assert manifest["last_month"] == tiny.LAST
    (change,) = json.loads((folder / "models/versions/2/changes.json").read_text())
    assert (change["changed"], change["observations_changed"]) == ([*FILLED, "2004-01"], 0)
    assert np.array_equal(pinned(published, "1"), first)
    assert not (folder / "archives/2.zarr").exists()
    assert not flows.reprocess(published, "2").released
    assert not flows.run(published).released

    flows.rollback(published, "1")
    tiny.deliver(published, "rain", "2004-02")
    assert flows.run(published).version == "1"
    assert set(models_by_month(published).values()) == {first_model}
    with pytest.raises(EoFillError, match="published before"):
        flows.reprocess(published, "2")

    tiny.edit(published, "seed = 1", "")
    flows.prune(published, 1, [])
    assert {path.name for path in (folder / "models").glob("[!.]*")} == {first_model, "versions"}
    assert not flows.run(published).released


def test_a_campaign_keeps_the_inputs_and_settings_that_it_started_with(published, monkeypatch):
    undisturbed = shutil.copytree(published.parent, published.parent.with_name("copy"))
    reseed(published)
    reseed(undisturbed / published.name)

    def stop(*arguments):
        raise EoFillError("stopped before training")

    with monkeypatch.context() as patch, pytest.raises(EoFillError, match="stopped"):
        patch.setattr(stages, "train", stop)
        direct.reprocess(published, "2")
    tiny.deliver(published, "leaf", "2001-05", change=lambda values: values + 5)
    direct.run(published)
    tiny.edit(published, "seed = 1", "seed = 2")
    with pytest.raises(EoFillError, match="other options"):
        direct.reprocess(published, "2", Scope(first="2003-01"))

    assert "model.seed changed since" in direct.reprocess(published, "2").notes[0]
    direct.reprocess(undisturbed / published.name, "2")
    assert models_by_month(published) == models_by_month(undisturbed / published.name)
    corrected = tiny.synthetic_map("leaf", "2001-05") + 5
    assert np.array_equal(tiny.published_values(published)["2001-05"][0], corrected)


def test_a_new_grid_gets_its_own_archive(published):
    archive = tiny.checksums(published.parent / "archive.zarr")
    tiny.append(published, '[grid]\nsize = "8x4"')
    gone = published.parent / "leaf" / "leaf_2002-01.nc"
    gone.unlink()
    with pytest.raises(EoFillError, match="the observations of leaf for 2002-01"):
        direct.reprocess(published, "coarse")
    tiny.deliver(published, "leaf", "2002-01")
    direct.reprocess(published, "coarse")
    tiny.deliver(published, "rain", "2004-01")
    direct.run(published)
    assert pinned(published, "coarse").shape == (37, 4, 8)
    assert pinned(published, "1").shape == (36, 8, 16)
    assert tiny.checksums(published.parent / "archive.zarr") == archive


def test_a_partial_campaign_refills_its_months_alone_and_later_runs_respect_that(published):
    before, old = tiny.data_files(published), models_by_month(published)[tiny.LAST]
    reseed(published)
    direct.reprocess(published, "2", Scope(layers=("leaf",), first="2003-10", last="2003-11"))
    after = tiny.data_files(published)
    assert [month for month in after if after[month] != before[month]] == ["2003-10", "2003-11"]
    tiny.deliver(published, "rain", "2004-01")
    direct.run(published)
    models = models_by_month(published)
    assert [month for month, model in models.items() if model != old] == ["2003-10", "2003-11"]

    values = tiny.published_values(published)
    assert direct.reprocess(published, "3", keep_model=True).trained is None
    assert (current_version(published), models_by_month(published)) == ("3", models)
    assert tiny.differing_months(values, tiny.published_values(published)) == []


def test_a_campaign_does_not_switch_past_a_failed_month(published):
    (published.parent / "rain" / "rain_2004-01.nc").write_text("<html>")
    with pytest.raises(EoFillError, match=r"(?s)rain_2004-01.nc.*on hold"):
        direct.reprocess(published, "2", keep_model=True)
    assert current_version(published) == "1"
    direct.prune(published, 3, ["2"])
    assert not (published.parent / "archives/2.zarr").exists()
    assert not (published.parent / "models/versions/2").exists()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ("", {"version": "1"}, "published before"),
        ("", {"version": "../2"}, "cannot name a version"),
        ("", {"scope": Scope(layers=("rain",))}, "--layer rain is no output"),
        ("", {"scope": Scope(first="2030-01")}, "--months selects nothing"),
        ("scale = 2", {"keep_model": True}, "--keep-model.*layers.leaf.scale"),
        ("scale = 2", {"scope": Scope(first="2003-01")}, "no current item can be kept"),
    ],
)
def test_a_request_that_makes_no_sense_writes_nothing(published, settings, arguments, message):
    tiny.append(published, settings)
    before = tiny.checksums(published.parent / "models")
    with pytest.raises(EoFillError, match=message):
        direct.reprocess(published, **{"version": "2"} | arguments)
    assert tiny.checksums(published.parent / "models") == before
    assert not (published.parent / "archives").exists()


def test_a_held_campaign_switches_after_a_later_months_file_has_gone(published):
    direct.reprocess(published, "2", keep_model=True, hold=True)
    tiny.deliver(published, "leaf", "2003-09")
    direct.run(published)
    (published.parent / "leaf" / "leaf_2003-09.nc").unlink()
    assert direct.reprocess(published, "2", keep_model=True).released
    assert tiny.observed_cells(published)["2003-09"].all()
