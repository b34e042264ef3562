"""Names for a model and for a month's fill, worked out from digests alone."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from eo_fill.config.settings import InputSettings, Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, from_ordinal, ordinal
from eo_fill.model.format_1.reading import REACH
from eo_fill.model.manifest import FORMAT_VERSION, Manifest, Roles, Sight


def data_digests(cube: LayerCube, roles: Roles) -> dict[str, dict[Month, str]]:
    return {
        layer: {month: str(cube.digest(layer, month)) for month in cube.months(layer)}
        for layer in (*roles.layers, *roles.statics)
    }


def model_id(cube: LayerCube, roles: Roles, settings: Settings) -> str:
    described = asdict(settings), roles.model_dump(), cube.grid.as_lists()
    return digest_of(FORMAT_VERSION, *described, data_digests(cube, roles))


def months_around(month: int, distance: int, later: int, last_trained: int) -> range:
    """Those within `distance`, but no more than `later` ahead once they are past the training."""
    distance = max(distance, later)
    return range(month - distance, min(month + distance, max(month + later, last_trained)) + 1)


def months_in_sight(
    observed: Sequence[int], month: int, sight: Sight, later: int, last_trained: int
) -> list[int]:
    """The observed months whose residuals bear on `month`.

    Of those that arrive after training only the first `later` count, so that each new one
    refreshes a few items and not years of them.
    """
    before = observed[: bisect_left(observed, month)][::-1][: sight.count]
    after = observed[bisect_right(observed, month) :][: sight.count]
    counted = [other for rank, other in enumerate(after) if other <= last_trained or rank < later]
    return sorted(other for other in (*before, *counted) if abs(other - month) <= sight.reach)


def months_read(months: Iterable[int], settings: InputSettings) -> list[int]:
    """The months of its predictors that a link reads, to predict these."""
    estimated = (0, *settings.estimate_from)
    lags = range(min(estimated) - settings.memory, max(estimated) + 2)
    return sorted({month + lag for month in months for lag in lags})


def last_observed(cube: LayerCube, layer: str, month: Month) -> Month | None:
    return max((seen for seen in cube.months(layer) if seen <= month), default=None)


def fill_key(manifest: Manifest, cube: LayerCube, layer: str, month: Month) -> str:
    number, method, last = ordinal(month), manifest.settings.method, ordinal(manifest.last_month)
    if manifest.format_version == 1:
        later, predicted = REACH, list(range(number - REACH, number + REACH + 1))
    else:
        later, observed = method.memory.later_months, list(map(ordinal, cube.months(layer)))
        predicted = months_in_sight(observed, number, manifest.sights[layer], later, last)
    around = months_around(number, manifest.layers[layer].validation.longest_gap, later, last)
    own_months = map(from_ordinal, sorted({*around, *predicted}))
    read = months_read([number - 1, number, number + 1, *predicted], method.inputs)
    input_months = list(map(from_ordinal, read))
    return digest_of(
        manifest.id,
        layer,
        month,
        last_observed(cube, layer, month),
        [cube.digest(layer, other) for other in own_months],
        [cube.digest(name, other) for name in manifest.reads(layer) for other in input_months],
    )
