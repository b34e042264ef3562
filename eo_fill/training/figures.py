"""From the errors in what was withheld to the figures for the gaps that a layer really has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from eo_fill.core.metrics import ErrorSums, total, trend_per_year
from eo_fill.core.months import from_ordinal
from eo_fill.model.manifest import AgeError, GapKind, KindError, Validation
from eo_fill.training.strata import Stratum, nearest

AGE_CLASSES = (1, 3, 6, 12, 24)


@dataclass(frozen=True)
class Scored:
    """One stratum of one withheld month."""

    fold: int
    month: int
    age: int
    stratum: Stratum
    sums: dict[str, ErrorSums]
    """By method."""


def summarise(
    scored: Sequence[Scored], covered: Sequence[float], real: Mapping[Stratum, float], longest: int
) -> Validation:
    sums, inside = defaultdict[Stratum, ErrorSums](ErrorSums), defaultdict[Stratum, float](float)
    for one, share in zip(scored, covered, strict=True):
        sums[one.stratum] += one.sums["fill"]
        inside[one.stratum] += one.sums["fill"].weight * share

    def weighted(kinds: Sequence[GapKind]) -> tuple[ErrorSums, float]:
        """As the real gaps of these kinds are, or without any, as the withheld ones were."""
        if not sums:  # nothing was withheld within the trial's domain
            return ErrorSums(weight=1), 0
        areas = {k: v for k, v in real.items() if k.kind in kinds}
        areas = areas or {k: v.weight for k, v in sums.items() if k.kind in kinds}
        stand_ins = [(nearest(stratum, sums), area) for stratum, area in areas.items()]
        factors = [(own, area / sums[own].weight) for own, area in stand_ins]
        errors = total(sums[own] * factor for own, factor in factors)
        return errors, sum(inside[own] * factor for own, factor in factors) / errors.weight

    def of_kind(kind: GapKind) -> Iterator[KindError]:
        if months := {one.month for one in scored if one.stratum.kind == kind}:
            errors, coverage = weighted([kind])
            area = sum(area for stratum, area in real.items() if stratum.kind == kind)
            yield KindError(
                kind=kind,
                share=area / (sum(real.values()) or 1),
                months=len(months),
                rmse=errors.rmse,
                relative_mse=errors.relative_mse,
                interval_coverage=coverage,
            )

    overall, coverage = weighted(get_args(GapKind))
    ends = [one for one in scored if one.stratum.kind == "ends"]
    ends = [one for one in ends if one.fold == ends[0].fold]
    return Validation(
        months=sorted({from_ordinal(one.month) for one in scored}),
        rmse=overall.rmse,
        bias=overall.bias,
        climatology_rmse=overall.climatology_rmse,
        relative_mse=overall.relative_mse,
        interval_coverage=coverage,
        longest_gap=longest,
        trend_error=trend_per_year(
            [one.month for one in ends], [one.sums["fill"].bias for one in ends]
        ),
        spread_ratio=overall.spread_ratio,
        by_age=_by_age([one for one in scored if one.stratum.kind != "holes"]),
        by_kind=[own for kind in get_args(GapKind) for own in of_kind(kind)],
    )


def _by_age(scored: Sequence[Scored]) -> list[AgeError]:
    groups = defaultdict(list)
    for one in sorted(scored, key=lambda one: one.age):
        groups[int(np.searchsorted(AGE_CLASSES, one.age))].append(one)
    return [
        AgeError(
            first_age=group[0].age,
            last_age=group[-1].age,
            months=len(group),
            rmse={name: total(one.sums[name] for one in group).rmse for name in group[0].sums},
        )
        for group in groups.values()
    ]
