"""One layer's month: the fill, its interval and its flags."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.months import from_ordinal
from eo_fill.model.data.scaled_layers import OutputLayer
from eo_fill.model.fill.correction import Correction, Corrector
from eo_fill.model.fill.filled_month import NOTHING_FILLED, Fields, Flag, Provenance
from eo_fill.model.fill.formula import BaseCalibration
from eo_fill.model.fill.intervals import GapWidths, headroom_class
from eo_fill.model.keys import months_around
from eo_fill.model.manifest import ErrorModel, Validation
from eo_fill.model.topology import CLIMATOLOGY, Node

MASKS_KEPT = 80

Masks = Callable[[int], np.ndarray | None]
"""Gives a month's observed cells as packed bits, if it has any."""


@dataclass(frozen=True)
class ValidationDescription:
    summary: Validation
    widths: GapWidths
    correction: Correction
    error_model: ErrorModel | None = None


@dataclass(frozen=True)
class Fill:
    """Maps of a month's estimates and of how they came about. Only the `gaps` count."""

    gaps: np.ndarray
    values: np.ndarray
    size: np.ndarray
    """Of the error, in the layer's units."""
    by_link: np.ndarray
    corrected: np.ndarray
    extrapolated: np.ndarray
    node: Node | None
    predictors: list[str]
    age: np.ndarray
    after_space: np.ndarray


class LayerFiller:
    def __init__(
        self, corrector: Corrector, cube: LayerCube, widths: GapWidths, correction: Correction
    ) -> None:
        """`cube` has every observation, trusted or not."""
        self.corrector, self.cube = corrector, cube
        self.first_guess = first_guess = corrector.first_guess
        self.widths, self.correction = widths, correction
        self.layer, self.output = first_guess.layer, first_guess.output
        self.setup = first_guess.graph.setup
        self.calibration, self.estimate = first_guess.calibration, first_guess.estimate
        links = self.calibration.links
        self.predictors = tuple(dict.fromkeys(name for link in links for name in link.predictors))
        self._seen = seen_cells(cube, self.layer)

    def missing(self, month: int) -> list[str]:
        graph = self.first_guess.graph
        return [name for name in self.predictors if not graph.input(name).is_present(month)]

    def fill(self, month: int) -> tuple[Fields, Provenance]:
        observed = self.cube.read(self.layer, from_ordinal(month))
        fillable = self.first_guess.graph.survey(self.layer).fillable(month) & self.output.domain
        gaps = fillable & np.isnan(observed)
        fill = self.estimates(month, gaps) if gaps.any() else None
        return assemble(self.output, self.calibration, observed, fill)

    def estimates(self, month: int, gaps: np.ndarray) -> Fill:
        first_guess, output, method = self.first_guess, self.output, self.setup.method
        residual = np.zeros(self.setup.shape, np.float32)
        after_time = after_space = np.ones_like(residual)
        if method.corrects_residuals:
            residual, after_time, after_space = self.corrector.correct(month, self.correction)
        longest, later = self.widths.longest, method.memory.later_months
        around = {
            *months_around(month, longest, later, self.setup.last),
            *self.corrector.in_sight(month),
        }
        age = ages_of(month, gaps, around, self._seen, longest)
        spread = first_guess.spread(month) * output.scale
        if (gaps & (unseen_season := output.count[month % 12] == 0)).any():
            # Its climatology is borrowed from other months, which may differ as much as any do.
            borrowed = np.hypot(spread, output.amplitude * output.scale)
            spread = np.where(unseen_season, borrowed, spread)
        link, missing = first_guess.link(month), self.missing(month)
        return Fill(
            gaps,
            self.estimate(month, residual).values,
            spread * self.widths.of(age, after_time, after_space),
            by_link=first_guess.weight(month, link) > 0,
            corrected=after_space * after_time < method.kriging.notable,
            extrapolated=((age > longest) | unseen_season) & (after_space > 0.5),
            node=link.node if link else None,
            predictors=[n for n in link.predictors + link.statics if n not in missing]
            if link
            else [],
            age=age,
            after_space=after_space,
        )


def seen_cells(cube: LayerCube, layer: str) -> Masks:
    @lru_cache(MASKS_KEPT)
    def seen(month: int) -> np.ndarray | None:
        has_any = cube.digest(layer, from_ordinal(month)) is not None
        return np.packbits(np.isfinite(cube.read(layer, from_ordinal(month)))) if has_any else None

    return seen


def ages_of(
    month: int, gaps: np.ndarray, months: Iterable[int], seen: Masks, longest: int
) -> np.ndarray:
    """Months to each gap cell's nearest observation; one past the longest validated at most."""
    age, unresolved = np.full(gaps.size, longest + 1, np.int32), np.packbits(gaps)
    for other in sorted(months, key=lambda other: abs(other - month)):
        if not unresolved.any():
            break
        if (cells := seen(other)) is not None:
            found = np.unpackbits(unresolved & cells, count=gaps.size).view(bool)
            age[found] = min(abs(other - month), longest + 1)
            unresolved &= ~cells
    return age.reshape(gaps.shape)


def interval(output: OutputLayer, calibration: BaseCalibration, fill: Fill) -> list[np.ndarray]:
    classes = headroom_class(fill.values, fill.size.clip(1e-38), calibration.floor, output.setup)
    below, above = np.array(calibration.quantiles).T
    return [calibration.bounded(fill.values + end[classes] * fill.size) for end in (-below, above)]


def assemble(
    output: OutputLayer, calibration: BaseCalibration, observed: np.ndarray, fill: Fill | None
) -> tuple[Fields, Provenance]:
    flag = np.where(output.domain, Flag.UNOBSERVED_SEASON, Flag.OUTSIDE_DOMAIN).astype(np.uint8)
    flag[np.isfinite(observed)] = Flag.OBSERVED
    if fill is None:
        fields = Fields(observed.copy(), flag, observed.copy(), observed.copy())
        return fields, Provenance(NOTHING_FILLED, [])
    near = np.where(
        fill.corrected, Flag.RESIDUAL_CORRECTED, np.where(fill.by_link, Flag.LINK, Flag.CLIMATOLOGY)
    )
    far = np.where(fill.by_link, Flag.EXTRAPOLATED, Flag.EXTRAPOLATED_CLIMATOLOGY)
    flag[fill.gaps] = np.where(fill.extrapolated, far, near)[fill.gaps]
    estimates = fill.values, *interval(output, calibration, fill)
    values, lower, upper = (np.where(fill.gaps, field, observed) for field in estimates)
    by_link = fill.node is not None and fill.by_link[fill.gaps].any()
    provenance = (
        Provenance(str(fill.node), fill.predictors) if by_link else Provenance(CLIMATOLOGY, [])
    )
    return Fields(values, flag, lower, upper), provenance
