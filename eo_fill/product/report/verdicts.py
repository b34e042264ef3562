"""Whether a layer can be used, in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eo_fill.core.months import describe_months
from eo_fill.product.spec import flags, wording
from eo_fill.product.spec.records import Index

_GRADES = {0.35: "Good", 0.7: "Fair", 0.95: "Weak", np.inf: "No better than climatology"}
"""By the greatest squared error, as a share of the climatology's."""
_LEAST_COVERAGE = 0.8
_LARGE_BIAS = 0.3  # of the RMSE
_NOTABLE_SHARE = 0.05
_DRIFTED = 3


@dataclass(frozen=True)
class Verdict:
    filled_share: float
    grade: str
    findings: list[str]
    troubles: list[str]


def verdict_on(index: Index) -> Verdict:
    validation, shares = index.spec.model.validation, [i.quality.filled_share for i in index.items]
    filled = float(np.mean(shares)) if shares else 0
    whole, observed = shares.count(1), shares.count(0)
    findings = [
        f"{filled:.0%} of the values are filled. Months wholly observed: {observed}; with holes "
        f"filled: {len(shares) - observed - whole}; wholly filled: {whole}."
    ]
    findings += [
        f"{wording.GAP_KINDS[own.kind]} ({own.share:.0%} of the gaps): "
        f"{_grade(own.relative_mse).lower()}. {_skill(own.relative_mse, own.interval_coverage)}"
        for own in validation.by_kind
        if own.share
    ] or [_skill(validation.relative_mse, validation.interval_coverage)]
    return Verdict(filled, _grade(validation.relative_mse), findings, list(_troubles(index)))


def _grade(relative_mse: float) -> str:
    return next((grade for most, grade in _GRADES.items() if relative_mse <= most), "Unknown")


def _skill(relative_mse: float, coverage: float) -> str:
    return (
        f"The squared error is {relative_mse:.0%} of the climatology's, and the 90% interval "
        f"held {coverage:.0%} of withheld values."
    )


def _troubles(index: Index) -> Iterator[str]:
    model, items = index.spec.model, index.items
    validation = model.validation
    kinds = {
        f"{wording.GAP_KINDS[own.kind]}: ": (own.relative_mse, own.interval_coverage)
        for own in validation.by_kind
        if own.share >= _NOTABLE_SHARE
    } or {"All gaps: ": (validation.relative_mse, validation.interval_coverage)}
    for kind, (error, coverage) in kinds.items():
        if _grade(error) == _GRADES[np.inf]:
            yield f"{kind}the fill says no more than the usual value for the season."
        if coverage < _LEAST_COVERAGE:
            yield f"{kind}the intervals were too narrow, and held only {coverage:.0%}."
    if abs(validation.bias) > _LARGE_BIAS * validation.rmse:
        side = "high" if validation.bias > 0 else "low"
        yield f"The fill was too {side} on average in validation."
    suspect = {
        f"go beyond the longest gap that was validated, {validation.longest_gap} months": [
            item.month
            for item in items
            if sum(item.quality.flag_shares.get(name, 0) for name in flags.EXTRAPOLATED)
            >= _NOTABLE_SHARE
        ],
        "were made with a predictor that was broken or far from its usual range": [
            item.month
            for item in items
            if item.quality.filled_share
            and (
                max(item.quality.inputs_distrusted.values(), default=0) >= _NOTABLE_SHARE
                or max(item.quality.input_drift.values(), default=0) > _DRIFTED
            )
        ],
        "are pending, because a source failed": index.pending,
    }
    yield from (
        f"The maps of {describe_months(own)} {what}." for what, own in suspect.items() if own
    )
    if model.error_model is None:
        yield "This release has no error model, so it has no ensemble members."
