"""The benchmarks' own parts. Nothing here is timed."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks import synthetic_neo
from benchmarks.measuring import run
from benchmarks.simulation import Stage, Timed, makespan, simulate
from eo_fill.core.months import month_range


def test_the_twelve_inputs_exist_together_when_neos_do():
    inputs = [name for name, layer in synthetic_neo.LAYERS.items() if layer.role == "input"]
    lacking = [
        month
        for month in month_range("2004-09", "2025-01")
        if not all(synthetic_neo.COVERAGE[name].has(month) for name in inputs)
    ]
    assert lacking == ["2004-09", "2004-11", "2016-02", "2016-06", "2017-03", "2022-10"]


def test_holes_follow_the_night_and_leave_the_other_values():
    whole = synthetic_neo.truth("aod", "2010-12", 72, 36)
    seen = synthetic_neo.observed("aod", "2010-12", 72, 36)
    kept = np.isfinite(seen)
    assert not kept[0].any() and kept[-1].any() and 0.5 < kept.mean() < 0.8
    assert (seen[kept] == whole[kept]).all()


def test_a_commands_memory_includes_its_children_and_its_failure_is_raised():
    child = "import time; held = b'x' * 200_000_000; time.sleep(1.2)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert 2e8 < run(sys.executable, "-c", parent).memory < 3e8
    with pytest.raises(subprocess.CalledProcessError):
        run(sys.executable, "-c", "raise SystemExit(1)")


def test_the_simulation_keeps_to_dependencies_stages_and_the_serial_part():
    chain = [Timed("a", 4), Timed("b", 1), Timed("c", 1), Timed("d", 2, after=[0, 2])]
    assert [makespan(chain, workers) for workers in (1, 2, 64)] == [8, 6, 6]
    stages = [Stage(8, 0, chain), Stage(10, 3, [Timed("e", 1)] * 10)]
    assert [simulate(stages, 20, 1, workers) for workers in (1, 2, 64)] == [20, 13, 11]


def test_the_training_step_can_be_timed_on_a_host_with_only_torch_numpy_and_scipy():
    script = "import sys, benchmarks.training_step; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"pydantic", "xarray", "dask", "xgboost", "psutil"} & set(done.stdout.split())
