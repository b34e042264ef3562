"""What validation found cell by cell, published once for each model and layer."""

import io
from pathlib import Path

import numpy as np

from eo_fill.model.artifacts import Artifact
from eo_fill.model.topology import VALIDATION, Node
from eo_fill.product.read.store import Store
from eo_fill.product.spec import layout
from eo_fill.product.spec.records import Asset

_HALF_MAX = float(np.finfo(np.float16).max)


def publish_validation_maps(store: Store, model_folder: Path, layer: str) -> Asset:
    validation = Artifact(model_folder / str(Node(VALIDATION, layer)))
    skill, errors = (
        validation[name].clip(-_HALF_MAX, _HALF_MAX).astype(np.float16)
        for name in ("skill", "errors")
    )
    encoded = io.BytesIO()
    np.savez_compressed(encoded, skill=skill, errors=errors)
    content = encoded.getvalue()
    path = layout.asset(layer, "validation", ".npz", content)
    store.update(path, content)
    return Asset.of(path, content)


def read_skill(store: Store, file: Asset) -> np.ndarray:
    """(lat, lon): the fill's mean squared error over the climatology's."""
    with np.load(io.BytesIO(store.read(file.path))) as arrays:
        return arrays["skill"].astype(np.float32)
