"""Keeps what the links made of the latest months, for the next monthly run to take up.

A new month changes the fills of the four before it, but the links' predictions for only one.
"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.months import from_ordinal
from eo_fill.model.keys import MEMORY, REACH
from eo_fill.model.manifest import Manifest

MONTHS_KEPT = 2 * REACH + 1


class PredictionCache:
    """Its folder can be deleted at any time. Without one, it keeps nothing."""

    def __init__(self, folder: Path | None, manifest: Manifest, cube: LayerCube) -> None:
        self.folder, self.cube, self.inputs = folder, cube, manifest.roles.inputs
        self._maker = version("eo-fill"), manifest.id
        layers = [*self.inputs, *manifest.roles.outputs]
        months = sorted({month for layer in layers for month in cube.months(layer)})
        self._first = min(months[-MONTHS_KEPT:], default="")
        for path in folder.glob("[!.]*") if folder else []:
            if path.name < self._first:
                path.unlink(missing_ok=True)

    def recall(self, name: str, month: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """For a result that depends on nothing but the model and the inputs around this month."""
        if self.folder is None or from_ordinal(month) < self._first:
            return compute()
        around = [from_ordinal(month - lag) for lag in range(-1, MEMORY + 1)]
        digests = [self.cube.digest(layer, other) for layer in self.inputs for other in around]
        path = self.folder / f"{from_ordinal(month)}.{digest_of(self._maker, name, digests)}.npy"
        try:
            return np.load(path)
        except (OSError, ValueError, EOFError):
            values = compute()
        with replacing(path) as partial:
            np.save(partial, values)
        return values
