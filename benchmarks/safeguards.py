"""Skill on real data where a fill could go wrong: useless inputs, none, or months that come later.

python benchmarks/safeguards.py DATA_FOLDER [later] [noise] [alone]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from eo_fill.archive import Archive
from eo_fill.compute.executor import local_executor
from eo_fill.config.layers import GridConfig, LayerConfig
from eo_fill.config.presets import STANDARD
from eo_fill.core.cube import MaskedCube
from eo_fill.core.metrics import error_sums
from eo_fill.core.progress import no_progress
from eo_fill.ingest.ingestion import ingest
from eo_fill.model.fill.filled_month import Flag
from eo_fill.model.fill.filler import Filler
from eo_fill.model.manifest import Roles
from eo_fill.training.train import train_model

WITHHELD = 24
INPUTS = ["high_cloud", "low_cloud", "surface_pressure", "surface_temperature"]
OUTPUTS = ["air_temperature", "mid_cloud", "ozone"]


def report(title: str, sources: dict[str, Path], roles: Roles, scratch: Path, later: bool) -> None:
    """Withhold the outputs' last two years; with `later`, train without the inputs' too."""
    layers = {
        name: LayerConfig(role="input" if name in roles.inputs else "output", source=str(source))
        for name, source in sources.items()
    }
    ingest(GridConfig(), layers, scratch, scratch / f"{title}.zarr", no_progress)
    archive = Archive(scratch / f"{title}.zarr")
    tail = archive.months(roles.outputs[0])[-WITHHELD:]
    gapped = MaskedCube(archive, dict.fromkeys(roles.outputs, tail))
    training = MaskedCube(archive, dict.fromkeys(layers, tail)) if later else gapped
    filler = Filler(
        train_model(training, roles, STANDARD, scratch / "models", local_executor(None)), gapped
    )
    area = archive.grid.areas
    for name in roles.outputs:
        fills = [filler.fill(name, month) for month in tail]
        values, flag, lower, upper = (
            np.stack([getattr(fill, field) for fill in fills])
            for field in ("values", "flag", "lower", "upper")
        )
        truth = np.stack([archive.read(name, month) for month in tail])
        seasons = [[m for m in gapped.months(name) if m[5:] == month[5:]] for month in tail]
        stacks = (np.ma.masked_invalid([archive.read(name, m) for m in own]) for own in seasons)
        usual = np.stack([stack.mean(0).filled(np.nan) for stack in stacks])
        scored = np.isfinite(truth + usual)
        covered = np.average((lower <= truth) & (truth <= upper), weights=area * scored)
        error = error_sums(values, truth, usual, area).relative_mse
        by_link = (flag[scored] == Flag.LINK).mean()
        print(f"{title} {name}: error {error:.3f}, covers {covered:.0%}, link flags {by_link:.0%}")


def main(data: Path, chosen: list[str]) -> None:
    expo = data / "cubes" / "expo.nc"
    with tempfile.TemporaryDirectory() as folder:
        scratch, roles = Path(folder), Roles(inputs=INPUTS, outputs=OUTPUTS)
        if "later" in chosen:
            report("later", dict.fromkeys(INPUTS + OUTPUTS, expo), roles, scratch, True)
        if "noise" in chosen:
            noise = xr.load_dataset(expo)[INPUTS].drop_encoding()
            random = np.random.default_rng(0)
            for radius, layer in enumerate(noise.values()):
                layer.values = gaussian_filter(random.normal(size=layer.shape), (0, radius, radius))
            noise.to_netcdf(scratch / "noise.nc")
            sources = dict.fromkeys(INPUTS, scratch / "noise.nc") | dict.fromkeys(OUTPUTS, expo)
            report("noise", sources, roles, scratch, False)
        if "alone" in chosen:
            roles = Roles(inputs=[], outputs=["sst"])
            report("alone", {"sst": data / "neo-sst"}, roles, scratch, False)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["later", "noise", "alone"])
