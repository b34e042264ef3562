"""The paper's way to hold out: one calendar for all outputs, so that no second hop leaks one."""

from collections.abc import Iterator, Mapping, Sequence

from eo_fill.config.settings import Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, ordinal, span
from eo_fill.model.manifest import Roles
from eo_fill.training.holdout import WHOLE, Fold, Holdout

FEWEST_LABELLED = 24
FEWEST_SHARED = 6


def check_trainable(cube: LayerCube, roles: Roles, settings: Settings) -> None:
    """Raise for a project that no model could be learned from."""
    for layer in roles.outputs:
        count = len(cube.months(layer))
        if count < FEWEST_LABELLED:
            raise EoFillError(
                f"layers.{layer} has {count} observed months, and training needs at least "
                f"{FEWEST_LABELLED}. Add more months to its source."
            )
    labelled = {month for layer in roles.outputs for month in cube.months(layer)}
    for layer in roles.inputs:
        months = cube.months(layer)
        shared = len(labelled.intersection(months))
        if shared < FEWEST_SHARED:
            held = f"{months[0]} to {months[-1]}" if months else "no observed months"
            overlap = (
                f"overlaps the outputs in only {shared} months" if shared else "overlaps no output"
            )
            raise EoFillError(
                f"The input layers.{layer} ({held}) {overlap} ({min(labelled)} to "
                f"{max(labelled)}), so nothing can be learned from it. Give it at least "
                f"{FEWEST_SHARED} months that an output has too, or remove it."
            )
    if not roles.inputs and not settings.method.linear_path:
        raise EoFillError(
            'model.preset = "paper" needs at least one input layer. Add one, or use "standard".'
        )
    if roles.predictors and settings.second_hop:
        raise EoFillError(
            'Under model.preset = "paper" every output reads every input, so it cannot keep to '
            f'layers.{min(roles.predictors)}.predictors. Remove that key, or use "standard".'
        )


def plan_split(cube: LayerCube, roles: Roles, settings: Settings) -> Fold:
    """Hold out about three eighths of each record, less of a long one and never over half.

    The check months are a long block at one end, and the tuning months short blocks all over.
    """
    labelled = {layer: cube.months(layer) for layer in roles.outputs}
    calendar = span(m for layer in roles.layers for m in cube.months(layer))
    shortest_first = sorted(labelled.values(), key=len)
    check: set[Month] = set()
    tuning: set[Month] = set()
    for months in shortest_first:
        wanted = min(len(months) // 4, settings.most_check_months)
        if len(check.intersection(months)) < wanted / 2:
            gap_is_before = calendar.index(months[0]) > calendar[::-1].index(months[-1])
            blocks = _blocks_from_the_ends(months if gap_is_before else months[::-1], wanted)
            check |= _first_affordable(blocks, check, labelled)
    for months in shortest_first:
        wanted = min(len(months) // 8, settings.most_tuning_months)
        free = [month for month in months if month not in check]
        for block in _spread_blocks(free, wanted // settings.tuning_block, settings.tuning_block):
            if len(tuning.intersection(months)) < wanted:
                tuning |= _first_affordable(iter([block]), check | tuning, labelled)
    for layer, months in labelled.items():
        if check.isdisjoint(months):
            raise EoFillError(
                f"No month of layers.{layer} can be held out for validation without taking over "
                "half of another output's record. Fill it in a project of its own."
            )
    cuts = dict.fromkeys(map(ordinal, sorted(tuning | check)), WHOLE)
    tuned, checked = (tuple(map(ordinal, sorted(months))) for months in (tuning, check))
    return dict.fromkeys(roles.outputs, Holdout(cuts, tuned, checked))


def _blocks_from_the_ends(months: Sequence[Month], longest: int) -> Iterator[set[Month]]:
    for length in range(longest, 0, -1):
        last = len(months) - length
        for start in [0, last, *range(1, last)]:
            yield set(months[start : start + length])


def _spread_blocks(months: Sequence[Month], count: int, length: int) -> Iterator[set[Month]]:
    """Evenly spaced blocks, each moved to a season that the earlier ones took least."""
    taken: list[str] = []
    share = len(months) // max(count, 1)
    for first in range(0, share * count, share):
        starts = sorted(
            range(first, first + share - length + 1),
            key=lambda start: abs(start - first - share // 2),
        )
        blocks = [months[start : start + length] for start in starts]
        block = min(blocks, key=lambda block: sum(taken.count(month[5:]) for month in block))
        taken += [month[5:] for month in block]
        yield set(block)


def _first_affordable(
    blocks: Iterator[set[Month]], held: set[Month], labelled: Mapping[str, Sequence[Month]]
) -> set[Month]:
    for block in blocks:
        after = held | block
        if all(2 * len(after.intersection(months)) <= len(months) for months in labelled.values()):
            return block
    return set()
