"""Arrays for xarray that are made on demand, and only in the part that is asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

Read = Callable[..., np.ndarray]
"""Given indices along each axis, the values at every combination of them."""


def lazy_array(read: Read, shape: tuple[int, ...], dtype: DTypeLike) -> indexing.MemoryCachedArray:
    """As in `xarray.open_dataset`: read on demand, kept once read, and copied if assigned to."""
    lazy: Any = indexing.LazilyIndexedArray(_OnDemand(read, shape, dtype))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))


class _OnDemand(BackendArray):
    def __init__(self, read: Read, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.read, self.shape, self.dtype = read, shape, np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._part)

    def __deepcopy__(self, memo: dict[int, Any]) -> _OnDemand:
        return self  # it never changes, and xarray copies often

    def _part(self, key: tuple[Any, ...]) -> np.ndarray:
        picked = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        block = self.read(*map(np.atleast_1d, picked))
        return block.reshape([len(indices) for indices in picked if indices.ndim])
