"""A part is one finished piece of a model: a folder of NumPy arrays and a JSON description.

Arrays are memory-mapped and hold no pickled objects. Those named cache_* only speed training
up, and are left out of the finished model.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eo_fill.core.errors import damaged_model
from eo_fill.model.data.patches import StoredMaps

CACHE_PREFIX = "cache_"


class Artifact:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays: dict[str, np.ndarray] = {}

    @cached_property
    def meta(self) -> dict[str, Any]:
        path = self.folder / "meta.json"
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged_model(path) from error

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            path = self.folder / f"{name}.npy"
            try:
                # Small arrays are read outright: each map of a file holds a descriptor open.
                mapped = path.stat().st_size > 1 << 20
                self._arrays[name] = np.asarray(np.load(path, "r" if mapped else None))
            except (OSError, ValueError, EOFError) as error:
                raise damaged_model(path) from error
        return self._arrays[name]

    def maps(self, name: str, absent: float = np.nan) -> StoredMaps:
        return StoredMaps(self[name], self[f"{name}_months"].tolist(), absent)

    def describe(self, **meta: object) -> None:
        (self.folder / "meta.json").write_text(json.dumps(meta, allow_nan=False))

    def save(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def allocate(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A half-precision array of zeros on disk, to be written piece by piece."""
        path = self.folder / f"{name}.npy"
        # Zeros are written out first, since a full disk under a mapped page kills the process.
        with path.open("wb") as file:
            header = {"descr": "<f2", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(shape[0]):
                file.write(np.zeros(shape[1:], np.float16).tobytes())
        return self.writable(name)

    def writable(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy", "r+")

    def allocate_maps(self, name: str, months: Sequence[int], shape: tuple[int, int]) -> np.ndarray:
        self.save(**{f"{name}_months": np.array(months, np.int64)})
        return self.allocate(name, (len(months), *shape))
