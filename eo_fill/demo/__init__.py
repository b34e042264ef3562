"""The demo: a real sample with its last two years withheld, and how the fill compares with them."""

import tomllib
from pathlib import Path

import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.files import NETCDF_LOCK, replacing
from eo_fill.core.grid import from_centres
from eo_fill.core.metrics import error_sums
from eo_fill.product.read.reader import open_layer

SAMPLE = Path(__file__).with_name("expo.nc")
PROJECT = Path(__file__).with_name("project.toml")
WITHHELD_MONTHS = 24


def _sample() -> tuple[xr.Dataset, list[str]]:
    layers = tomllib.loads(PROJECT.read_text())["layers"]
    with NETCDF_LOCK:
        sample = xr.load_dataset(SAMPLE).drop_encoding()
    return sample, [name for name, layer in layers.items() if layer["role"] == "output"]


def write_project(folder: Path) -> Path:
    """Set the demo up in a new folder, or find it in one where it has run before."""
    project, data = folder / PROJECT.name, folder / "layers.nc"
    ours = project.is_file() and project.read_bytes() == PROJECT.read_bytes()
    if not ours and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise EoFillError(f"{folder} holds other files. Name a new folder: `eo-fill demo FOLDER`.")
    folder.mkdir(parents=True, exist_ok=True)
    project.write_bytes(PROJECT.read_bytes())
    if not data.exists():
        sample, outputs = _sample()
        kept = sample.time < sample.time[-WITHHELD_MONTHS]
        with NETCDF_LOCK, replacing(data) as partial:
            sample.assign({name: sample[name].where(kept) for name in outputs}).to_netcdf(partial)
    return project


def judge(catalog: str, picture: Path) -> list[str]:
    """Compare the published fill with what was withheld, and draw both."""
    from eo_fill.demo.picture import draw

    sample, outputs = _sample()
    given, withheld = slice(-WITHHELD_MONTHS), slice(-WITHHELD_MONTHS, None)
    area = from_centres(sample.lat.values, sample.lon.values)[0].areas
    lines = [
        f"Against the {WITHHELD_MONTHS} withheld months:",
        f"{'layer':18}{'RMSE':>16}{'climatology':>16}{'MSE ratio':>11}{'in 90% interval':>17}",
    ]
    pairs = []
    for name in outputs:
        truth = sample[name][withheld]
        product = open_layer(catalog, name).isel(time=withheld).load()
        usual = sample[name][given].groupby("time.month").mean().sel(month=truth.time.dt.month)
        sums = error_sums(product[name].values, truth.values, usual.values, area)
        inside = (product[f"{name}_lower"].values <= truth.values) & (
            truth.values <= product[f"{name}_upper"].values
        )
        errors = [f"{value:.2f} {truth.units}" for value in (sums.rmse, sums.climatology_rmse)]
        lines.append(
            f"{name:18}{errors[0]:>16}{errors[1]:>16}{sums.relative_mse:>11.2f}{inside.mean():>17.0%}"
        )
        pairs.append((truth[-1], product[name].values[-1]))
    draw(pairs, picture)
    return [*lines, f"Truth, fill and error in the last month: {picture}"]
