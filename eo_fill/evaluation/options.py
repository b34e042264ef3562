"""What an evaluation covers, and which months play which part in it."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel, Field, ValidationError

from eo_fill.config.settings import EnsembleKind
from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, parse_period, shift, span
from eo_fill.model.manifest import Roles
from eo_fill.training.splits import FEWEST_LABELLED

Comparison = Literal["ensembles", "iterations", "mte", "published", "gaps"]
MILLIONS = {"k": 0.001, "m": 1}
LARGEST_MTE = 1000
FEWEST_TEST = 3


class Options(BaseModel, extra="forbid", frozen=True):
    split: str | None = None
    """Counts of labelled, test and unlabelled months, or the test months as FIRST..LAST."""
    only: tuple[Comparison, ...] = get_args(Comparison)
    ensembles: tuple[EnsembleKind, ...] = get_args(EnsembleKind)
    teachers: tuple[EnsembleKind, ...] = ("S-Mean", "S-LR_FW", "S-NN_DW")
    """The ensembles that are followed through the iterations."""
    iterations: int | None = Field(None, ge=1, le=10)
    mte: tuple[str, ...] = ("1M",)


def parse_options(**given: str | int | None) -> Options:
    """From the command line, where lists are separated by commas."""
    values = {
        key: re.split(r"[,\s]+", value.strip())
        if isinstance(value, str) and key != "split"
        else value
        for key, value in given.items()
        if value is not None
    }
    try:
        options = Options.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].replace("Input should", "It should")
        raise EoFillError(f"--{problem['loc'][0]} cannot be {problem['input']}. {cause}.") from None
    for size in options.mte:
        parameter_count(size)
    return options


def parameter_count(size: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([km])", size.lower())
    millions = float(found[1]) * MILLIONS[found[2]] if found else 0
    if not 0 < millions <= LARGEST_MTE:
        raise EoFillError(
            f"--mte cannot be {size}. Give a size such as 150k or 70M, up to {LARGEST_MTE}M."
        )
    return round(millions * 1e6)


@dataclass(frozen=True)
class Periods:
    labelled: list[Month]
    test: list[Month]
    """Withheld, and given no pseudolabels either."""
    unlabelled: list[Month]
    """Withheld, and labelled by the teacher."""


def periods_to_compare(cube: LayerCube, roles: Roles, options: Options) -> Periods | None:
    """None where the paper's comparisons are not wanted, or have no input to work from."""
    if not roles.inputs and "gaps" not in options.only:
        raise EoFillError(
            "The project has no input layer, so it has no links to compare. Use --only gaps."
        )
    is_wanted = roles.inputs and set(options.only) != {"gaps"}
    return plan_periods(cube, roles, options.split) if is_wanted else None


def plan_periods(cube: LayerCube, roles: Roles, split: str | None) -> Periods:
    months = {layer: cube.months(layer) for layer in roles.layers}
    calendar = span(month for own in months.values() for month in own)
    text = (split or "").strip()
    first, last = calendar[0], calendar[-1]
    if not text:
        test, unlabelled = _default_dates([months[layer] for layer in roles.outputs])
    elif counts := re.fullmatch(r"(\d{1,4})[,/\s]+(\d{1,4})[,/\s]+(\d{1,4})", text):
        first = max(own[0] for own in months.values())
        test = shift(first, int(counts[1]))
        unlabelled = shift(test, int(counts[2]))
        last = shift(unlabelled, int(counts[3]) - 1)
        if last > calendar[-1]:
            raise EoFillError(
                f"--split {text} runs from {first}, when every layer has begun, to {last}, but "
                f"the record ends in {calendar[-1]}. Give smaller counts."
            )
    elif dates := re.fullmatch(r"(\d{4}-\d\d)(\.\.|[,/\s]+)(\d{4}-\d\d)", text):
        test, end = map(str, parse_period(f"{dates[1]}..{dates[3]}"))
        unlabelled = shift(end, dates[2] == "..")  # a comma names the month after the last
    else:
        raise EoFillError(
            f"--split cannot be {text}. Give three month counts, as in 119,30,62, or the test "
            "months, as in 2014-09..2017-02."
        )
    periods = Periods(
        labelled=[month for month in calendar if first <= month < test],
        test=[month for month in calendar if test <= month < unlabelled],
        unlabelled=[month for month in calendar if unlabelled <= month <= last],
    )
    for layer in roles.outputs:
        labelled, tested = (
            len(set(months[layer]) & set(p)) for p in (periods.labelled, periods.test)
        )
        if labelled < FEWEST_LABELLED or tested < FEWEST_TEST:
            raise EoFillError(
                f"Testing from {test} leaves layers.{layer} {labelled} labelled and {tested} test "
                f"months; it needs {FEWEST_LABELLED} and {FEWEST_TEST}. Choose another --split."
            )
    return periods


def _default_dates(outputs: list[list[Month]]) -> tuple[Month, Month]:
    """Three fifths, a fifth and a fifth of the months that all outputs have."""
    common = sorted(set(outputs[0]).intersection(*outputs))
    if not common:
        raise EoFillError(
            "No month has observations of every output, so there is none to test them all on. "
            "Evaluate them in separate projects."
        )
    enough = max(own[:FEWEST_LABELLED][-1] for own in outputs)
    test = max(common[len(common) * 3 // 5], shift(enough, 1))
    later = [month for month in common if month >= test]
    return test, shift(later[: max(len(common) // 5, FEWEST_TEST)][-1], 1) if later else test
