"""The sentences that the NetCDF files, the catalog and the report share."""

from collections.abc import Sequence
from importlib.metadata import version

from eo_fill.product.spec.records import LayerSpec, Quality

SOFTWARE_VERSION = version("eo-fill")
METHOD_CITATION = (
    'Pirvu et al. (2023), "Multi-Task Hypergraphs for Semi-supervised Learning using Earth '
    'Observations", IEEE/CVF International Conference on Computer Vision Workshops.'
)
MEMBERS = (
    "Plausible complete records: the observations, and fills with errors like those found in "
    "validation. Members of different layers are independent, though their real errors may not be."
)
GAP_KINDS = {
    "holes": "Holes in a month's map",
    "gaps": "Whole months, between observed ones",
    "ends": "Months before or after the record",
}
_MAKERS = {
    "climatology": "the climatology and its trend",
    "regression": "a regression on other layers",
    "teacher": "an ensemble of regressions, trees and neural networks on other layers",
}


def lineage(qualities: Sequence[Quality]) -> str:
    """What made these months."""
    filled = [quality for quality in qualities if quality.filled_share]
    if not filled:
        return "Observations kept as archived; nothing was filled."
    network = "a neural network on other layers, as a link of the hypergraph"
    makers = {_MAKERS.get(quality.link.partition(".")[0], network) for quality in filled}
    meanings = {meaning for quality in filled for meaning in quality.flag_shares}
    if any(meaning.endswith("climatology") for meaning in meanings):
        makers.add(_MAKERS["climatology"])
    corrected = (
        ", with kriging from observations nearby" if "residual_corrected" in meanings else ""
    )
    return (
        f"Observations kept as archived; gaps filled by {', or '.join(sorted(makers))}{corrected}."
    )


def title(spec: LayerSpec) -> str:
    return f"{spec.long_name}, monthly, gap-filled"


def summary(spec: LayerSpec) -> str:
    return (
        f"{spec.long_name}, by month, with gaps filled by eo-fill. Observed cells are unchanged "
        f"and have {spec.name}_flag = 0. Every other value is an estimate, with a 90% interval "
        f"from {spec.name}_lower to {spec.name}_upper."
    )


def circularity_warning(layer: str, predictors: list[str]) -> str:
    if not predictors:
        return f"Filled values of {layer} were estimated from its own record. They are not data."
    return (
        f"Filled values of {layer} were predicted from {', '.join(predictors)}. Studying them "
        "against those layers is circular: the relationship was put there by the model. "
        f"For such work use only cells where {layer}_flag is 0."
    )


def citation(spec: LayerSpec) -> str:
    """How to cite the product; empty if its publisher has not said."""
    is_repeated = spec.doi is None or spec.doi in (spec.citation or "")
    return f"{spec.citation or ''} {'' if is_repeated else f'https://doi.org/{spec.doi}'}".strip()


def unit_label(units: str | None) -> str:
    """CF's "1" for a pure number would read as part of the figure."""
    return "" if units in (None, "1") else str(units)


def keywords(spec: LayerSpec) -> list[str]:
    return [spec.long_name, "gap filling", "monthly", "Earth observation"]
