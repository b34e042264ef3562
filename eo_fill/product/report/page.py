"""Self-contained HTML pages: the shell, and pictures embedded in it.

A template starts with `{% extends "page.html" %}`, is given a `title`, and fills the block
`content`. Values are escaped, so a user's text stays text. The filter `number` rounds for reading.
"""

import base64
import hashlib
import io
import math
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_SHELL = Path(__file__).with_name("templates")


def render(template: Path, script: Path | None = None, **context: object) -> str:
    """The browser is told to run `script` and no other."""
    code = script.read_text() if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    environment = Environment(
        loader=FileSystemLoader([template.parent, _SHELL]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment.get_template(template.name).render(
        context, script=Markup(code), script_digest=digest
    )


def number(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def chart(width: float = 6.0, height: float = 2.8) -> tuple[Figure, Axes]:
    """A figure of this size in inches, with fixed margins, which halve the time to draw it."""
    figure = Figure(figsize=(width, height))
    left, bottom = 0.85 / width, 0.5 / height
    axes = figure.add_axes((left, bottom, 1 - left - 0.15 / width, 1 - bottom - 0.3 / height))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    return figure, axes


def embed_figure(figure: Figure, description: str) -> Markup:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return embed_png(encoded.getvalue(), description)


def embed_png(png: bytes, description: str) -> Markup:
    source = base64.b64encode(png).decode()
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(description, source)
