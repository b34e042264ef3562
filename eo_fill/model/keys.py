"""Names for a model and for a month's fill, worked out from digests alone."""

from dataclasses import asdict

from eo_fill.config.presets import Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, month_range, shift
from eo_fill.model.manifest import FORMAT_VERSION, Manifest, Roles


def data_digests(cube: LayerCube, roles: Roles) -> dict[str, dict[Month, str]]:
    return {
        layer: {month: str(cube.digest(layer, month)) for month in cube.months(layer)}
        for layer in roles.layers
    }


def model_id(cube: LayerCube, roles: Roles, settings: Settings) -> str:
    described = asdict(settings), roles.model_dump(), cube.grid.as_lists()
    return digest_of(FORMAT_VERSION, *described, data_digests(cube, roles))


def months_in_sight(month: Month, longest_gap: int, reach: int, last_trained: Month) -> list[Month]:
    """The months whose observations of a layer bear on its fill for `month`.

    Months that arrive after training count only within `reach`, so that each new one refreshes a
    few items and not years of them.
    """
    distance = max(longest_gap, reach)
    last = min(shift(month, distance), max(shift(month, reach), last_trained))
    return month_range(shift(month, -distance), last)


def last_observed(cube: LayerCube, layer: str, month: Month) -> Month | None:
    return max((seen for seen in cube.months(layer) if seen <= month), default=None)


def fill_key(manifest: Manifest, cube: LayerCube, layer: str, month: Month) -> str:
    longest_gap = manifest.layers[layer].validation.longest_gap
    reach, memory = manifest.settings.method.kriging.reach, manifest.settings.method.inputs.memory
    own_months = months_in_sight(month, longest_gap, reach, manifest.last_month)
    input_months = month_range(shift(month, -reach - memory), shift(month, reach + 1))
    return digest_of(
        manifest.id,
        layer,
        month,
        last_observed(cube, layer, month),
        [cube.digest(layer, other) for other in own_months],
        [cube.digest(name, other) for name in manifest.roles.inputs for other in input_months],
    )
