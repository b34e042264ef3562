"""The evaluation as one self-contained page, with the paper's tables and figures."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from eo_fill.core.metrics import rpi
from eo_fill.core.months import ordinal
from eo_fill.evaluation.results import Json
from eo_fill.product.report.page import chart, embed_figure, render
from eo_fill.product.spec.wording import GAP_KINDS

TEMPLATE = Path(__file__).with_name("templates") / "evaluation.html"


def render_report(results: Json) -> str:
    chains = results.get("iterations", {})
    return render(
        TEMPLATE,
        title="eo-fill evaluation",
        results=results,
        layers=results["outputs"],
        iteration_figures=[_iterations(chains, artifact) for artifact in ("edge", "teacher")]
        if chains
        else [],
        drift_figures=[
            draw(results["drift"])
            for draw in (_drift, _gain)[: ("drift" in results) + bool(chains)]
        ],
        kinds=GAP_KINDS,
    )


def _iterations(chains: Json, artifact: str) -> Markup:
    figure, axes = chart(5.2, 3)
    for kind, chain in chains.items():
        points = [(step["iteration"], step[artifact]["arpi"]) for step in chain if artifact in step]
        axes.plot(*zip(*points, strict=True), marker="o", label=kind)
    title = "The best edge" if artifact == "edge" else "The teacher"
    axes.set(title=title, xlabel="Iteration", ylabel="ARPI (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return embed_figure(figure, f"{title}'s ARPI by iteration")


def _drift(drift: Json) -> Markup:
    figure, axes = chart(5.2, 3)
    errors = drift["l2"]["1"]
    years = np.array([ordinal(month) / 12 for month in errors])
    axes.plot(years, list(errors.values()), label="by month")
    axes.plot(
        years,
        np.polyval(np.polyfit(years, list(errors.values()), 1), years),
        "--",
        label="linear fit",
    )
    axes.set(title="L2 of the supervised best edge")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.legend(frameon=False)
    return embed_figure(figure, "The supervised best edge's error over the withheld years")


def _gain(drift: Json) -> Markup:
    figure, axes = chart(5.2, 3)
    supervised = drift["l2"]["1"]
    years = defaultdict(list)
    for month in supervised:
        years[int(month[:4])].append(month)
    for number, errors in drift["l2"].items():
        gains = [
            rpi(sum(supervised[m] for m in months), sum(errors[m] for m in months))
            for months in years.values()
        ]
        axes.plot(list(years), gains, marker="o", label=f"iteration {number}")
    axes.set(title=f"Gain from distilling {drift['teacher']}", ylabel="RPI (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.legend(frameon=False)
    return embed_figure(figure, "Each iteration's yearly gain over the supervised edge")
