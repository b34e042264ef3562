"""What each part of the method adds, on the demo's real sample.

python -m benchmarks.ablation [SEED]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from eo_fill.compute.executor import local_executor
from eo_fill.config.presets import STANDARD
from eo_fill.config.settings import Settings
from eo_fill.core.metrics import error_sums
from eo_fill.core.months import ordinal
from eo_fill.demo import SAMPLE
from eo_fill.model.fill.filler import Filler
from eo_fill.model.manifest import Roles
from eo_fill.operations.dataset_cube import DatasetCube
from eo_fill.training.train import train_model

INPUTS = ["high_cloud", "low_cloud", "surface_pressure", "surface_temperature"]
OUTPUTS = ["air_temperature", "mid_cloud", "ozone"]
METHOD = STANDARD.method
DRIFTING = replace(METHOD.regression, predicts_drift=True)
SHARES = {k: v for k, v in METHOD.teacher.prior_shares.items() if k != "regression"}
TEACHER = replace(METHOD.teacher, prior_shares=SHARES)

VARIANTS = {
    "all parts": STANDARD,
    "no other outputs": STANDARD,
    "no regression": replace(
        STANDARD, method=replace(METHOD, linear_path=False, regression=DRIFTING, teacher=TEACHER)
    ),
    # A network starts by adding nothing to the regression.
    "no network": replace(
        STANDARD,
        schedule=replace(STANDARD.schedule, learning_rate=0, step_limits=(1, 1)),
        iterations=1,
    ),
    "no teacher": replace(STANDARD, iterations=1),
    "no residuals": replace(STANDARD, method=replace(METHOD, corrects_residuals=False)),
    "with edges": replace(STANDARD, edges=None, shortlist=1),
}


def with_gaps(truth: xr.Dataset, kind: str) -> xr.Dataset:
    """Either the outputs end 24, 18 and 12 months early, or each has its own holes and gaps."""
    given, random = truth.copy(deep=True), np.random.default_rng(0)
    for name, months in zip(OUTPUTS, (24, 18, 12), strict=True):
        values = given[name].values
        if kind == "ends":
            values[-months:] = np.nan
        else:
            noise = gaussian_filter(random.normal(size=values.shape), (0, 2, 2))
            values[noise < np.quantile(noise, 0.3)] = np.nan
            values[random.random(len(values)) < 1 / 6] = np.nan
    return given


def error(truth: xr.Dataset, given: xr.Dataset, roles: Roles, settings: Settings) -> float:
    """Over the climatology's, as a geometric mean over the outputs."""
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        cube = DatasetCube(given, roles.layers, Path(scratch))
        filler = Filler(
            train_model(cube, roles, settings, Path(scratch), local_executor(None)), cube
        )
        for name in OUTPUTS:
            months = map(ordinal, cube.layers[name].steps)
            values = np.stack([filler.layer(name).fill(month)[0].values for month in months])
            usual = given[name].groupby("time.month").mean().sel(month=given.time.dt.month)
            withheld = truth[name].where(given[name].isnull() & np.isfinite(values))
            errors.append(
                error_sums(values, withheld.values, usual.values, cube.grid.areas).relative_mse
            )
    return float(np.exp(np.log(errors).mean()))


def main(seed: str = "0") -> None:
    truth = xr.load_dataset(SAMPLE)[INPUTS + OUTPUTS]
    print("| Method | Ends | Holes and gaps |\n|---|---|---|")
    for title, settings in VARIANTS.items():
        predictors = dict.fromkeys(OUTPUTS, INPUTS) if title == "no other outputs" else {}
        roles = Roles(inputs=INPUTS, outputs=OUTPUTS, predictors=predictors)
        errors = (
            error(truth, with_gaps(truth, kind), roles, replace(settings, seed=int(seed)))
            for kind in ("ends", "mixed")
        )
        print(f"| {title} | {' | '.join(f'{own:.3f}' for own in errors)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
