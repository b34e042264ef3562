"""An ingest that stops at each of its renames in turn, by a full disk or by SIGKILL."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from benchmarks.synthetic_neo import truth, write_map
from eo_fill.archive import Archive
from eo_fill.core.errors import EoFillError
from eo_fill.ingest import source_update
from tests.sources.support import ingested, snapshot

OLD = {month: truth("co", month, 8, 4) for month in ("2020-03", "2020-04", "2020-05")}
# An earlier month, a corrected one and a later one; and one that `skip` drops.
ARRIVING = {month: truth("co", month, 8, 4, seed=1) for month in ("2020-01", "2020-04", "2020-07")}
SKIP = "2020-05"
NEW = {month: values for month, values in (OLD | ARRIVING).items() if month != SKIP}

KILLED = """
import itertools, os, pathlib, signal, sys
from eo_fill.ingest.ingestion import ingest, GridConfig, LayerConfig
renames, replace = itertools.count(), os.replace
def fatal(*paths):
    if next(renames) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(*paths)
os.replace = fatal
layers = {"x": LayerConfig(role="output", source="neo", skip=sys.argv[2])}
ingest(GridConfig(), layers, pathlib.Path(), pathlib.Path("archive.zarr"))
"""


@pytest.fixture
def before(tmp_path):
    folder = tmp_path / "before"
    for maps in (OLD, ARRIVING):
        for month, values in maps.items():
            write_map(folder / "neo", "co", month, values, "CSV")
        if maps is OLD:
            ingested(folder, "neo")
    return folder


def check_whole_then_finish(folder):
    archive = Archive(folder / "archive.zarr")
    assert OLD.keys() - {SKIP} <= set(archive.months("x"))
    for month in archive.months("x"):
        assert is_old_or_new(month, archive.read("x", month))
    for layer in xr.open_zarr(archive.path).x.load():
        assert layer.isnull().all() or is_old_or_new(str(layer.time.values)[:7], layer)
    stored = ingested(folder, "neo", skip=SKIP).cube().dropna("time")
    assert [str(time)[:7] for time in stored.time.values] == sorted(NEW)
    np.testing.assert_array_equal(stored, [NEW[month] for month in sorted(NEW)])
    aside = [path for path in snapshot(archive.path) if path.name.startswith((".partial", "x."))]
    assert sorted((path.parent.name, path.name[2:9]) for path in aside) == [
        ("superseded", "2020-04"),
        ("superseded", SKIP),
    ]
    (source,) = (folder / "neo").rglob(f"*{SKIP}*")
    source.unlink()
    np.testing.assert_array_equal(ingested(folder, "neo").read(SKIP), OLD[SKIP])


def is_old_or_new(month, values):
    return any(np.array_equal(values, maps.get(month)) for maps in (OLD, NEW))


@pytest.mark.parametrize("checkpoint_seconds", [10, -1], ids=["one commit", "a commit a file"])
def test_a_disk_that_fills_at_any_write(before, tmp_path, monkeypatch, checkpoint_seconds):
    monkeypatch.setattr(source_update, "_CHECKPOINT_SECONDS", checkpoint_seconds)
    replace = os.replace
    for allowed in itertools.count():
        folder, renames = shutil.copytree(before, tmp_path / str(allowed)), itertools.count()

        def filling(*paths, renames=renames, allowed=allowed):
            if next(renames) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(*paths)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", filling)
                ingested(folder, "neo", skip=SKIP)
            break
        except EoFillError as error:
            assert "No space left" in str(error)
        check_whole_then_finish(folder)
    assert allowed > 12


@pytest.mark.parametrize("renames", [2, 9])
def test_sigkill_before_there_is_an_archive(before, renames):
    shutil.rmtree(before / "archive.zarr")
    killed = subprocess.run([sys.executable, "-c", KILLED, str(renames), SKIP], cwd=before)
    assert killed.returncode == -signal.SIGKILL
    stored = ingested(before, "neo", skip=SKIP).cube().dropna("time")
    np.testing.assert_array_equal(stored, [NEW[month] for month in sorted(NEW)])


@pytest.mark.parametrize("renames", [1, 5, 8, 13])
def test_sigkill(before, renames):
    killed = subprocess.run([sys.executable, "-c", KILLED, str(renames), SKIP], cwd=before)
    assert killed.returncode == -signal.SIGKILL
    check_whole_then_finish(before)
