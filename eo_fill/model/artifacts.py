"""An artifact is one finished piece of a model: a folder of named arrays and a typed description.

Arrays are memory-mapped and hold no pickled objects. Those named cache_* only speed training
up, and are left out of the finished model.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from eo_fill.core.errors import reading_stored
from eo_fill.model.topology import Node

CACHE_PREFIX = "cache_"
PREDICTIONS, LABELS = "cache_prediction", "cache_labels"

_BLOCK_BYTES = 1 << 20
_adapter: Any = cache(TypeAdapter)


def reading_model(path: Path) -> AbstractContextManager[None]:
    return reading_stored(path, "train a new model with `eo-fill reprocess`")


class StoredMaps:
    """Monthly maps held in one array. A month that it lacks has the value `absent` throughout."""

    def __init__(
        self,
        maps: np.ndarray,
        months: Sequence[int],
        absent: float = np.nan,
        columns: np.ndarray | None = None,
    ) -> None:
        """With a map of `columns`, each month is a row, and that says where its cells are in it."""
        self.maps, self.months, self.absent, self.columns = maps, months, absent, columns
        self.positions = {month: index for index, month in enumerate(months)}

    def __call__(self, month: int) -> np.ndarray:
        if month in self.positions:
            own = self.maps[self.positions[month]]
        else:
            own = np.full(self.maps.shape[1:], self.absent, self.maps.dtype)
        return own if self.columns is None else own.take(self.columns, mode="wrap")

    def cut(self, months: Sequence[int], cells: np.ndarray) -> np.ndarray:
        """Each month's cells, in one pass."""
        positions = [self.positions.get(month, -1) for month in months]
        starts = np.array(positions)[:, None, None] * self.maps[0].size
        values = self.maps.take(
            starts + (cells if self.columns is None else self.columns.take(cells))
        )
        if -1 in positions:
            values[starts[:, 0, 0] < 0] = self.absent
        return values


class Artifact:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays: dict[str, np.ndarray] = {}
        self._maps: dict[tuple[str, float], StoredMaps] = {}
        self._descriptions: dict[type, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Artifact, (self.folder,)

    def description[Description](self, kind: type[Description]) -> Description:
        if kind not in self._descriptions:
            with reading_model(self.folder / "meta.json"):
                self._descriptions[kind] = _adapter(kind).validate_python(self._stored())
        return self._descriptions[kind]

    def _stored(self) -> dict[str, Any]:
        return json.loads((self.folder / "meta.json").read_bytes())

    def describe(self, description: object) -> None:
        plain = _adapter(type(description)).dump_python(description)
        (self.folder / "meta.json").write_text(json.dumps(plain, allow_nan=False))
        self._descriptions.clear()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            with reading_model(path := self.folder / f"{name}.npy"):
                # Small arrays are read outright: each map of a file holds a descriptor open.
                mapped = path.stat().st_size > 1 << 20
                self._arrays[name] = np.asarray(np.load(path, "r" if mapped else None))
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.npy").exists()

    def maps(self, name: str, absent: float = np.nan) -> StoredMaps:
        if (name, absent) not in self._maps:
            columns = self[f"{name}_columns"] if f"{name}_columns" in self else None
            months = self[f"{name}_months"].tolist()
            self._maps[name, absent] = StoredMaps(self[name], months, absent, columns)
        return self._maps[name, absent]

    def save(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def save_tensors(self, tensors: dict[str, np.ndarray]) -> None:
        (self.folder / "weights.safetensors").write_bytes(safetensors.numpy.save(tensors))

    def tensors(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
        """A network's weights, by name."""
        with reading_model(path := self.folder / "weights.safetensors"):
            try:
                stored = safetensors.numpy.load(path.read_bytes())
            except safetensors.SafetensorError as error:
                raise ValueError from error
            return {name: stored[name].reshape(shape) for name, shape in shapes.items()}

    def allocate(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A half-precision array of zeros on disk, to be written piece by piece."""
        # Zeros are written out first, since a full disk under a mapped page kills the process.
        with (self.folder / f"{name}.npy").open("wb") as file:
            header = {"descr": "<f2", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            blocks, rest = divmod(2 * math.prod(shape), _BLOCK_BYTES)
            file.writelines([*[bytes(_BLOCK_BYTES)] * blocks, bytes(rest)])
        return np.load(self.folder / f"{name}.npy", "r+")

    def allocate_maps(self, name: str, months: Sequence[int], shape: tuple[int, ...]) -> np.ndarray:
        self.save(**{f"{name}_months": np.array(months, np.int64)})
        return self.allocate(name, (len(months), *shape))

    def allocate_cells(self, name: str, months: Sequence[int], cells: np.ndarray) -> np.ndarray:
        """(month, cell), for maps that are stored where `cells` is true, and are 0 elsewhere."""
        columns = np.where(cells, cells.cumsum().reshape(cells.shape), 0)
        self.save(**{f"{name}_columns": columns})
        return self.allocate_maps(name, months, (int(cells.sum()) + 1,))[:, 1:]


Artifacts = dict[Node, Artifact]
