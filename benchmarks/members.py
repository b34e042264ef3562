"""Drawing members of a synthetic 1080x540 product."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.measuring import row, seconds
from eo_fill import open_layer
from eo_fill.config.presets import STANDARD
from eo_fill.core.months import month_range
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import ErrorModel
from eo_fill.training.error_fitting import ErrorMap, fit_error_model
from tests.product.synthetic import MODEL, Publisher, cells, layer_spec

SHAPE, MEMBERS = (540, 1080), 20


def error_model() -> ErrorModel:
    """Of errors on every scale, since the time to draw grows with the number of scales."""
    random, errors = np.random.default_rng(0), 0
    for cells_apart, months_apart in (0, 0), (1, 1), (3, 0), (8, 2), (20, 0), (50, 4):
        own = random.standard_normal((24, *SHAPE), np.float32)
        own = gaussian_filter(own, (months_apart, cells_apart, cells_apart), mode="wrap")
        errors += own / own.std()
    maps = [ErrorMap(0, month, "ends", own) for month, own in enumerate(errors)]
    setup = Setup((), (), (1,) * SHAPE[0], SHAPE[1], True, 0, 23, STANDARD.method)
    return fit_error_model(maps, np.abs(errors[0]), setup)


def measure(scratch: Path) -> None:
    model = MODEL.model_copy(update={"error_model": (errors := error_model())})
    publisher, spec = (
        Publisher(scratch / "members"),
        layer_spec(cells=cells(shape=SHAPE), model=model),
    )
    # Every month is filled, which is the most work. They share one file, which saves only writing.
    draft = publisher.draft(["2017-01"], spec)
    items = [
        draft.items[0].model_copy(update={"month": m}) for m in month_range("2017-01", "2041-12")
    ]
    publisher.publish(replace(draft, items=items))

    def members() -> xr.DataArray:
        return open_layer(publisher.root, "lai", members=MEMBERS).lai_members

    for what, part in (
        ("one 1080x540 month", np.s_[:, 150]),
        ("a point's 300 months", np.s_[..., 200, 300]),
    ):
        taken = seconds(lambda part=part: members()[part].values, repeats=5)
        row(
            f"{MEMBERS} members of {what}, {len(errors.scales)} scales",
            f"{taken:.2f} s",
            "goal: 2 s",
        )
