"""The reference pages against the code that they describe."""

import re
import tomllib
from pathlib import Path

import pytest

from eo_fill.config.layers import LayerConfig
from eo_fill.config.project import Project, Tables
from eo_fill.config.tables import Table
from eo_fill.sources.providers import neo_layers

DOCS = Path(__file__).parents[2] / "docs"


def tables_under(table):
    for child in table.__subclasses__():
        if child not in (Tables, Project):
            yield from (child, *tables_under(child))


def test_every_key_has_a_row_in_the_reference():
    first_cells = re.findall(r"(?m)^\| ([^|]*) \|", (DOCS / "project-file.md").read_text())
    named = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert {key for table in tables_under(Table) for key in table.model_fields} <= named


@pytest.mark.parametrize("page", ["project-file.md", "sources.md"])
def test_the_examples_are_valid(page):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    tables = [table for text in examples for table in tomllib.loads(text)["layers"].values()]
    assert len([LayerConfig(**table) for table in tables]) >= 2


def test_the_table_of_layers_is_the_codes():
    page = (DOCS / "sources.md").read_text()
    for layer in neo_layers.LAYERS:
        bar = f"{layer.colour_bar.low:g} to {layer.colour_bar.high:g}"
        assert f"| `{layer.id}` | {layer.long_name} | {layer.units} | {bar}" in page
