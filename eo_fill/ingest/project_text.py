"""The pieces of a commented project file."""

import json
import textwrap
from collections.abc import Mapping

ROLES = (
    'A layer with role = "output" is filled, and helps to fill the others; "input" only helps. '
    "Paths are relative to this file."
)
GRID = """\
# By default the grid is the finest output's own, and at most 1080x540. The first ingest fixes it.
# [grid]
# size = "360x180"
# bounds = [-80, -20, -44, 10]  # west, south, east, north"""


def table(heading: str, keys: Mapping[str, object], notes: list[str]) -> str:
    # TOML's strings and numbers are JSON's.
    values = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    return "\n".join([*map(comment, notes), heading, *values])


def comment(text: str) -> str:
    """Whatever a file's name or attributes hold stays inside the comment."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")
