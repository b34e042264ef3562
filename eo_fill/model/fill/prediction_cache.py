"""Keeps what the links made of the latest months, for the next monthly run to take up.

A new month changes the fills of the few before it, which lean on the predictions for many more.
"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.months import from_ordinal
from eo_fill.model.keys import months_read
from eo_fill.model.manifest import Manifest
from eo_fill.model.topology import Node

FEWEST_KEPT = 7


class PredictionCache:
    """Its folder can be deleted at any time. Without one, it keeps nothing."""

    def __init__(self, folder: Path | None, manifest: Manifest, cube: LayerCube) -> None:
        self.folder, self.cube, self.manifest = folder, cube, manifest
        self._maker = version("eo-fill"), manifest.id
        months = sorted({month for layer in manifest.roles.layers for month in cube.months(layer)})
        kept = FEWEST_KEPT + max((sight.count for sight in manifest.sights.values()), default=0)
        self._first = min(months[-kept:], default="")
        for path in folder.glob("[!.]*") if folder else []:
            if path.name < self._first:
                path.unlink(missing_ok=True)

    def recall(self, node: Node, month: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """For a result that depends on nothing but the model and other layers around this month."""
        if self.folder is None or from_ordinal(month) < self._first:
            return compute()
        around = list(map(from_ordinal, months_read([month], self.manifest.settings.method.inputs)))
        layers = self.manifest.reads(node.layer)
        digests = [self.cube.digest(layer, other) for layer in layers for other in around]
        path = (
            self.folder / f"{from_ordinal(month)}.{digest_of(self._maker, str(node), digests)}.npy"
        )
        try:
            return np.load(path)
        except OSError, ValueError, EOFError:
            values = compute()
        with replacing(path) as partial:
            np.save(partial, values)
        return values
