"""Opening a published layer as one lazy Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import ordinal
from eo_fill.model.manifest import ErrorModel
from eo_fill.model.members.drawing import Intervals, MemberDrawer, check_members
from eo_fill.product.read.lazy_arrays import lazy_array
from eo_fill.product.read.releases import read_index, read_release
from eo_fill.product.read.store import Store
from eo_fill.product.read.subsets import Period, select_box, select_items
from eo_fill.product.read.tiles import TiledField
from eo_fill.product.spec import cf, flags
from eo_fill.product.spec.records import Index, Item


def open_layer(
    catalog: str | Path,
    layer: str,
    *,
    time: Period | None = None,
    bbox: Sequence[float] | None = None,
    version: str | None = None,
    release: str | None = None,
    observed_only: bool = False,
    members: int = 0,
    seed: int = 0,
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
        members: adds `layer_members`, by (member, time, lat, lon): this many plausible complete
            records. Compute a statistic of each, and their spread is its uncertainty from filling.
        seed: chooses the members. Each has the same values in any selection, and for any `members`.
        storage_options: for fsspec, such as `{"anon": True}` for a public bucket.

    Raises:
        EoFillError: if the catalog, layer, version, release or period is not there, or if
            members are asked of a release that has no error model.

    Example:
        >>> lai = eo_fill.open_layer("product", "lai", time="2017..2019")
        >>> lai.lai.where(lai.lai_flag == 0).mean("time")  # of observed values alone
    """
    published = find_layer(Store(catalog, storage_options), layer, version, release)
    return published.dataset(time, bbox, observed_only, members, seed)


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
        members: int = 0,
        seed: int = 0,
    ) -> xr.Dataset:
        spec = self.index.spec
        items = select_items(self.index, time)
        maps = _Maps(self.store, spec.cells, items, observed_only)
        shape = len(items), *spec.cells.shape
        fields = {
            f: lazy_array(partial(maps.read, f), shape, kind) for f, kind in cf.FIELDS.items()
        }
        months, qualities = [item.month for item in items], [item.quality for item in items]
        dataset = cf.layer_dataset(spec, months, fields, qualities)
        check_members(members)
        if members:
            drawn = lazy_array(partial(maps.draw, self.drawer(seed)), (members, *shape), "float32")
            dataset = cf.with_members(
                dataset, spec.name, xr.Variable(("member", *cf.DIMS), drawn), seed
            )
        dataset.attrs |= {
            "eo_fill_release": self.release,
            "eo_fill_version": self.version,
            "eo_fill_deprecated": np.int32(self.is_deprecated),
            "eo_fill_model": " ".join(sorted({item.quality.model for item in items})),
            "eo_fill_pending": " ".join(self.index.pending),
            "eo_fill_observed_only": np.int32(observed_only),
        }
        return cf.with_coverage(dataset if bbox is None else select_box(dataset, bbox))

    def drawer(self, seed: int, stand_in: ErrorModel | None = None) -> MemberDrawer:
        spec = self.index.spec
        if not (model := spec.model.error_model or stand_in):
            raise EoFillError(
                f"Release {self.release} has no error model for {spec.name}, so it has no members: "
                "its model was trained by an earlier eo-fill. `eo-fill reprocess` publishes one."
            )
        observed = [ordinal(own.month) for own in self.index.items if own.quality.filled_share < 1]
        return MemberDrawer(model, spec.cells, observed, spec.name, int(seed))


def find_layer(
    store: Store, layer: str, version: str | None = None, release: str | None = None
) -> PublishedLayer:
    found = read_release(store, release)
    edition = found.edition(None if version is None else str(version))
    index = read_index(store, edition, layer)
    return PublishedLayer(store, found.id, edition.version, edition is not found.current, index)


@dataclass(frozen=True)
class _Maps:
    """A class, so that a lazy Dataset can be pickled. A `part` is times, rows and columns."""

    store: Store
    cells: Grid
    items: list[Item]
    observed_only: bool

    def read(self, field: str, *part: np.ndarray) -> np.ndarray:
        block = TiledField(self.store, self.cells, self.items, field).read(*part)
        if self.observed_only and field != "flag":
            block[~flags.is_observed(self.read("flag", *part))] = np.nan
        return block

    def draw(self, drawer: MemberDrawer, members: np.ndarray, *part: np.ndarray) -> np.ndarray:
        times, rows, columns = part
        months = np.array([ordinal(self.items[time].month) for time in times])
        given = Intervals(*(self.read(field, *part) for field in Intervals._fields))
        return drawer.draw(members, months, rows, columns, given)
