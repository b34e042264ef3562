"""Opening a published layer as one lazy Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from eo_fill.product.read.releases import read_index, read_release
from eo_fill.product.read.store import Store
from eo_fill.product.read.subsets import Period, select_box, select_items
from eo_fill.product.read.tiles import TiledField
from eo_fill.product.spec import cf, flags
from eo_fill.product.spec.records import Index


def open_layer(
    catalog: str | Path,
    layer: str,
    *,
    time: Period | None = None,
    bbox: Sequence[float] | None = None,
    version: str | None = None,
    release: str | None = None,
    observed_only: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open a layer's whole record, or a part of it, without reading any map yet.

    The Dataset has `layer` and its `_flag`, `_lower` and `_upper`, by (time, lat, lon). Indexing
    it reads only the tiles that are needed; `.chunk(time=12)` hands it to Dask. It goes on showing
    the release that it opened, whatever is published meanwhile.

    Args:
        catalog: catalog.json or its folder, as a path or an http(s) or s3 URL.
        layer: the name of an output layer.
        time: "2017", "2017-03", or a first and last as a pair, a slice or "2017-03..2019". Both
            ends are included, and either may be None.
        bbox: west, south, east, north, in degrees. Selects the cells whose centres are inside.
            West may exceed east, across the date line.
        version: a version's name. By default the current one.
        release: a release's id, as in the `eo_fill_release` attribute. Its values never change.
        observed_only: NaN in place of every filled value.
        storage_options: for fsspec, such as `{"anon": True}` for a public bucket.

    Raises:
        EoFillError: if the catalog, layer, version, release or period is not there.

    Example:
        >>> lai = eo_fill.open_layer("product", "lai", time="2017..2019")
        >>> lai.lai.where(lai.lai_flag == 0).mean("time")  # of observed values alone
    """
    published = find_layer(Store(catalog, storage_options), layer, version, release)
    return published.dataset(time, bbox, observed_only)


@dataclass(frozen=True)
class PublishedLayer:
    store: Store
    release: str
    version: str
    is_deprecated: bool
    index: Index

    def dataset(
        self,
        time: Period | None = None,
        bbox: Sequence[float] | None = None,
        observed_only: bool = False,
    ) -> xr.Dataset:
        spec = self.index.spec
        items = select_items(self.index, time)
        tiled = {field: TiledField(self.store, spec.cells, items, field) for field in cf.FIELDS}
        mask = tiled["flag"] if observed_only else None
        fields = {
            name: _as_if_opened(_LazyField(field, None if name == "flag" else mask))
            for name, field in tiled.items()
        }
        months, qualities = [item.month for item in items], [item.quality for item in items]
        dataset = cf.layer_dataset(spec, months, fields, qualities)
        dataset.attrs |= {
            "eo_fill_release": self.release,
            "eo_fill_version": self.version,
            "eo_fill_deprecated": np.int32(self.is_deprecated),
            "eo_fill_model": " ".join(sorted({item.quality.model for item in items})),
            "eo_fill_pending": " ".join(self.index.pending),
            "eo_fill_observed_only": np.int32(observed_only),
        }
        return cf.with_coverage(dataset if bbox is None else select_box(dataset, bbox))


def find_layer(
    store: Store, layer: str, version: str | None = None, release: str | None = None
) -> PublishedLayer:
    found = read_release(store, release)
    edition = found.edition(None if version is None else str(version))
    index = read_index(store, edition, layer)
    return PublishedLayer(store, found.id, edition.version, edition is not found.current, index)


def _as_if_opened(array: BackendArray) -> indexing.MemoryCachedArray:
    """As in `xarray.open_dataset`: read on demand, kept once read, and copied if assigned to."""
    lazy: Any = indexing.LazilyIndexedArray(array)
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))


class _LazyField(BackendArray):
    def __init__(self, field: TiledField, mask: TiledField | None) -> None:
        """With the flags as `mask`, only observed cells have values."""
        self.field = field
        self.mask = mask
        self.shape = (len(field.items), *field.cells.shape)
        self.dtype = np.dtype(cf.FIELDS[field.field])

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def __deepcopy__(self, memo: dict[int, Any]) -> _LazyField:
        return self  # it never changes, and xarray copies often

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        picked = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        times, rows, columns = (np.atleast_1d(indices) for indices in picked)
        block = self.field.read(times, rows, columns)
        if self.mask:
            block[~flags.is_observed(self.mask.read(times, rows, columns))] = np.nan
        return block.reshape([len(indices) for indices in picked if indices.ndim])
