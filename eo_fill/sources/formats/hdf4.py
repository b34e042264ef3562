"""HDF4 files, as files of named arrays."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.sources.formats.attributes import Attributes
from eo_fill.sources.formats.hdf_eos import inventory
from eo_fill.sources.formats.variables import Container, Index, Variable, sized_dims

_LOCK = threading.RLock()
"""The library is not thread-safe."""
_DTYPES = {3: "u1", 5: "f4", 6: "f8", 20: "i1", 21: "u1", 22: "i2", 23: "u2", 24: "i4", 25: "u4"}
_TEXT = 4


@contextmanager
def open_hdf4(path: Path) -> Iterator[Container]:
    try:
        from pyhdf.SD import SD
    except ImportError:
        raise EoFillError(
            "it is HDF4, which needs the package pyhdf. Install that with pip or, where it has no "
            "wheel, from conda-forge."
        ) from None
    with _LOCK:
        file = SD(str(path))
    opened: list[Any] = []
    try:
        with _LOCK:
            count, attribute_count = file.info()
            opened += map(file.select, range(count))
            variables, attrs = list(map(_variable, opened)), _attrs(file, attribute_count)
        structure, core = (
            "".join(own for key, own in attrs.items() if key.lower().startswith(kind))
            for kind in ("structmetadata", "coremetadata")
        )
        attrs = inventory(core) | attrs | {"StructMetadata": structure}
        yield Container(variables, Attributes(attrs), is_hdf4=True)
    finally:
        with _LOCK:
            for data in opened:
                data.endaccess()
            file.end()


def _attrs(owner: Any, count: int) -> dict[str, Any]:
    with _LOCK:
        found = ((own, *own.info()) for own in map(owner.attr, range(count)))
        return {
            name: _text(owner, own.index(), length) if kind == _TEXT else own.get()
            for own, name, kind, length in found
        }


def _text(owner: Any, index: int, length: int) -> str:
    """pyhdf's own way takes a letter at a time, and longer than a tile's whole map."""
    from pyhdf import hdfext

    buffer = hdfext.array_byte(length)
    if hdfext.SDreadattr(owner._id, index, buffer) < 0:
        raise OSError("an attribute cannot be read")
    return ctypes.string_at(int(buffer.cast()), length).decode("latin-1").rstrip("\0")


def _variable(data: Any) -> Variable:
    name, rank, sizes, kind, attribute_count = data.info()
    shape = tuple(np.ravel(sizes).tolist())
    dims = sized_dims([data.dim(axis).info()[0] for axis in range(rank)], shape)

    def load(index: Index) -> np.ndarray:
        ranges = [range(size)[part] for part, size in zip(index, shape, strict=True)]
        with _LOCK:
            return data.get([own.start for own in ranges], [len(own) for own in ranges])

    dtype = np.dtype(_DTYPES.get(kind, "S1"))
    # A compressed array can only be read from its start, so it is read once.
    chunks = dict(zip(dims, shape, strict=True))
    return Variable(name, dims, shape, dtype, lambda: _attrs(data, attribute_count), load, chunks)
