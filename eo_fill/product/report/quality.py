"""The quality report. It reads the indexes and no map, however long the record is."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from eo_fill.core.months import span
from eo_fill.model.manifest import Validation
from eo_fill.product.read.releases import read_index
from eo_fill.product.read.store import Store
from eo_fill.product.read.validation_maps import read_skill
from eo_fill.product.report import explorer, page, pictures, previews
from eo_fill.product.report.diagram import draw_graph
from eo_fill.product.report.plots import FILLED_COLOUR, FLAG_COLOURS, draw_series
from eo_fill.product.report.verdicts import verdict_on
from eo_fill.product.spec import wording
from eo_fill.product.spec.records import Index, Item, Release

_TEMPLATE = Path(__file__).with_name("templates") / "quality.html"
_SKILL_COLOURS = "coolwarm"
_BASELINE_COLOURS = ["#707070", "#27496d", "#2a9d8f", "#b5179e", "#6fa8dc"]
_CONSISTENCY = {
    "temporal_variance": "Temporal variance of the prediction",
    "observed_temporal_variance": "Temporal variance of the observations",
    "path_spread": "Spread among the hypergraph's paths",
    "link_teacher_rmsd": "Prediction against the ensemble, RMS",
    "months_since_observation": "Months since an observation",
}


def quality_report(store: Store, release: Release) -> str:
    edition = release.current
    indexes = [read_index(store, edition, layer) for layer in edition.layers]
    grids = list(dict.fromkeys(index.spec.cells for index in indexes))
    layers = [_section(store, own) | {"frame": grids.index(own.spec.cells)} for own in indexes]
    return page.render(
        _TEMPLATE,
        script=_TEMPLATE.with_name("explorer.js"),
        title=f"{release.title}: quality report",
        release=release,
        layers=layers,
        frames=[explorer.frame_of(grid) for grid in grids],
        panels=previews.PANELS,
        panel_colours=explorer.panel_colours(),
        skill_colours=explorer.ramp(_SKILL_COLOURS),
        how_to_cite=next((wording.citation(index.spec) for index in indexes), ""),
        colours=FLAG_COLOURS,
        kinds=wording.GAP_KINDS,
        software=wording.SOFTWARE_VERSION,
        citation=wording.METHOD_CITATION,
    )


def _section(store: Store, index: Index) -> dict[str, Any]:
    spec, items = index.spec, index.items
    by_month = {item.month: item for item in items}
    filled = [item for item in items if item.quality.filled_share > 0]
    return {
        "spec": spec,
        "units": wording.unit_label(spec.units),
        "warning": wording.circularity_warning(spec.name, spec.model.predictors),
        "timeline": [(month, by_month.get(month)) for month in span([*by_month, *index.pending])],
        "links": Counter(item.quality.link for item in filled),
        "other_models": sorted({item.quality.model for item in items} - {spec.model_id}),
        "verdict": verdict_on(index),
        "explorer": explorer.months_of(index),
        "skill": _skill_map(store, index),
        "series": _series(index),
        "errors": _errors_by_age(spec.model.validation, wording.unit_label(spec.units)),
        "consistency": _consistency(filled),
        "graph": draw_graph(spec.model),
    }


def _skill_map(store: Store, index: Index) -> Markup:
    skill = read_skill(store, index.validation)[np.ix_(*previews.pixels(index.spec.cells))]
    png = pictures.map_png(skill, (0, 2), max(skill.shape), _SKILL_COLOURS)
    return page.embed_png(png, "Map of the validation error over the climatology's")


def _series(index: Index) -> Markup | None:
    items = [item for item in index.items if item.area_means]
    if not items:
        return None
    series = pd.DataFrame(
        {"month": item.month, "filled_share": item.quality.filled_share, **item.area_means}
        for item in items
    ).rename(columns={"values": "value"})
    figure, axes = page.chart(10.5, 2.8)
    draw_series(axes, series, index.spec.units, "mean of the cells' 90% intervals")
    return page.embed_figure(figure, f"Area mean of {index.spec.name} by month")


def _errors_by_age(validation: Validation, units: str) -> Markup | None:
    ages = validation.by_age
    if not ages:
        return None
    figure, axes = page.chart(5.2, 3.2)
    axes.set_prop_cycle(color=_BASELINE_COLOURS)
    for method in dict.fromkeys(method for age in ages for method in age.rmse):
        style = {"color": FILLED_COLOUR, "lw": 2.5, "zorder": 3} if method == "fill" else {"lw": 1}
        errors = [age.rmse.get(method, np.nan) for age in ages]
        axes.plot(errors, marker="o", ms=4, label=method.replace("_", " "), **style)
    spans = [sorted({age.first_age, age.last_age}) for age in ages]
    axes.set_xticks(range(len(ages)), [" to ".join(map(str, ends)) for ends in spans])
    axes.set_xlabel("months from the nearest observation")
    axes.set_ylabel(f"RMSE ({units})" if units else "RMSE", parse_math=False)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    axes.legend(frameon=False, fontsize=9, loc="lower right", ncols=2)
    return page.embed_figure(figure, "Validation error by the age of the gap")


def _consistency(filled: list[Item]) -> dict[str, np.ndarray]:
    """The least, median and greatest of each figure over the months that have a fill."""
    qualities = [item.quality for item in filled]
    columns = {
        label: [getattr(quality, field) for quality in qualities]
        for field, label in _CONSISTENCY.items()
    }
    columns["Inputs missing"] = [len(quality.inputs_missing) for quality in qualities]
    columns["Drift of the most drifted input (1 is none)"] = [
        max(quality.input_drift.values(), default=None) for quality in qualities
    ]
    known = {label: [v for v in values if v is not None] for label, values in columns.items()}
    return {label: np.percentile(values, [0, 50, 100]) for label, values in known.items() if values}
