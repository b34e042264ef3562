"""The demo, on its real sample."""

import re

import pytest
from typer.testing import CliRunner

from eo_fill.core.errors import EoFillError
from eo_fill.demo import write_project
from eo_fill_flows.cli import app


def test_the_demo_beats_climatology_on_every_layer(flows, tmp_path):
    result = CliRunner().invoke(app, ["demo", str(tmp_path / "demo")], catch_exceptions=False)
    rows = re.findall(r"^(\w+) .* (\d\.\d\d) +(\d+)%$", result.stdout, re.MULTILINE)
    assert [name for name, *_ in rows] == ["air_temperature", "ozone", "mid_cloud"]
    for _, ratio, covered in rows:
        assert float(ratio) < 0.85
        assert 80 <= int(covered) <= 97
    assert (tmp_path / "demo" / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_leaves_a_users_own_folder_alone(tmp_path):
    (tmp_path / "project.toml").write_text("mine")
    with pytest.raises(EoFillError, match="holds other files"):
        write_project(tmp_path)
    assert (tmp_path / "project.toml").read_text() == "mine"
