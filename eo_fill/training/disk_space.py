"""The room that training's caches and its model will take."""

import shutil
from pathlib import Path

from eo_fill.config.settings import Settings
from eo_fill.core.cube import LayerCube
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import Roles
from eo_fill.training.plan import sample_size


def bytes_needed(cube: LayerCube, roles: Roles, settings: Settings) -> int:
    """Counts the half-precision maps that would exist if all outputs were under way at once."""
    setup = Setup.of(cube, roles, settings.method)
    predictors = roles.layers if settings.selection else roles.inputs
    inputs = sum(3 * len(cube.months(name)) + 52 for name in predictors)
    regressions = 2 if len(roles.layers) > 1 and setup.method.linear_path else 1
    months = min(len(cube.months(name)) for name in roles.outputs)
    folds = settings.folds.count(setup.size * months, setup.method) if settings.folds else 1
    cached = min(sample_size(setup, settings), len(setup.months))
    terms = setup.method.regression.most_terms
    a_round = (3 + 2 * regressions) * len(setup.months) + cached + terms
    validation = 4 * months * setup.method.corrects_residuals
    an_output = (settings.refit + folds) * a_round + folds * validation
    return 2 * setup.size * (inputs + len(setup.outputs) * an_output)


def describe_need(needed: float, folder: Path) -> str:
    free = shutil.disk_usage(folder).free
    short = f" Only {free / 1e9:.1f} GB is free." if free < needed else ""
    return f"Training needs up to {max(needed / 1e9, 0.1):.1f} GB of disk.{short}"
