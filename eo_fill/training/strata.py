"""Sorts gaps by how hard they are, so that withheld ones can be weighted to the real ones."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from eo_fill.model.data.survey import Survey
from eo_fill.model.manifest import GapKind, kind_of_whole
from eo_fill.training.folds import evenly

DEPTHS = {"holes": (1.5, 3, 6), "gaps": (1, 3), "ends": (1, 3)}
"""The edges of the classes: in cells from a hole's rim, or in months from an observation."""
MONTHS_SAMPLED = 24


class Stratum(NamedTuple):
    kind: GapKind
    depth: int


def strata_of(
    month: int, known: np.ndarray, observed: Sequence[int]
) -> Iterator[tuple[Stratum, np.ndarray]]:
    """The cells of each, in a month with these `known` cells of a layer with those months."""
    if known.any():
        depths = np.searchsorted(DEPTHS["holes"], distance_transform_edt(~known))
        for depth in range(len(DEPTHS["holes"]) + 1):
            yield Stratum("holes", depth), ~known & (depths == depth)
    else:
        kind = kind_of_whole(month, observed)
        yield Stratum(kind, int(np.searchsorted(DEPTHS[kind], age_of(month, observed)))), ~known


def age_of(month: int, observed: Sequence[int]) -> int:
    return min(abs(month - other) for other in observed)


def real_areas(survey: Survey) -> dict[Stratum, float]:
    """How much of each the layer really lacks."""
    shares, areas = survey.gap_shares, defaultdict[Stratum, float](float)
    holes = sorted((month for month in shares if 0 < shares[month] < 1), key=shares.__getitem__)
    sampled = evenly(holes, min(len(holes), MONTHS_SAMPLED))
    standing_for = sum(map(shares.__getitem__, holes)) / (
        sum(map(shares.__getitem__, sampled)) or 1
    )
    for month in (*sampled, *(month for month in shares if shares[month] == 1)):
        area = survey.setup.area * survey.gaps(month) * (standing_for if month in sampled else 1)
        for stratum, cells in strata_of(month, survey.trusted(month), survey.described.months):
            areas[stratum] += float(area[cells].sum())
    return {stratum: area for stratum, area in areas.items() if area}


def nearest(wanted: Stratum, among: Collection[Stratum]) -> Stratum:
    def hardness(stratum: Stratum) -> float:
        return stratum.depth + {"holes": 0, "gaps": 10, "ends": 11.4}[stratum.kind]

    own = [other for other in among if other.kind == wanted.kind] or among
    return min(sorted(own), key=lambda other: abs(hardness(other) - hardness(wanted)))
