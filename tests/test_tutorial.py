"""The tutorial's code, as it stands on the page. Its data are real."""

import re
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from eo_fill_flows.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_runs_and_says_what_is_so(flows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            done = CliRunner().invoke(app, line.split()[1:], catch_exceptions=False)
            assert done.exit_code == 0, done.output
    assert names["share"] < 0.8
    np.testing.assert_array_equal(*(names[k].air_temperature for k in ("filled", "published")))
    assert len(Path("series.csv").read_text().splitlines()) > 24
