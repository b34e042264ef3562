"""A caller's Dataset as a cube, read by the rules that its NetCDF file would be read by."""

import hashlib
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from eo_fill.config.layers import SourceConfig, name_fault
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import ALWAYS, Month
from eo_fill.sources.decode import to_physical
from eo_fill.sources.formats.netcdf import Series, maps_in, series_variables
from eo_fill.sources.formats.raw import ReadRequest

_LIMITS = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class DatasetLayer:
    name: str
    """The caller's own."""
    series: Series
    maps: np.ndarray
    """(step, lat, lon), on disk, so that a lazy Dataset need not fit in memory."""
    steps: dict[Month, int]
    digests: dict[Month, str]
    """Of the months that have an observed cell."""
    valid_range: tuple[float | None, float | None]
    has_gaps: bool

    def as_given(self, maps: np.ndarray) -> xr.Variable:
        """(step, lat, lon) maps on the caller's own dimensions and columns."""
        data, grid, dims = self.series.data, self.series.grid, self.series.map_dims
        # A meridian that is given twice has one column in the cube.
        apart = (self.series.longitudes[:, None] - grid.lon + 180) % 360 - 180
        own = xr.Variable((self.series.step_dim, *dims), maps[..., abs(apart).argmin(1)])
        return own.set_dims(data.sizes).transpose(*data.dims)


class DatasetCube:
    def __init__(self, dataset: xr.Dataset, names: list[str], folder: Path) -> None:
        self.layers: dict[str, DatasetLayer] = {}
        self.helpers: list[str] = []
        """Those that lack a time or a grid."""
        self._folder = folder
        for name in names:
            self._add(dataset, name)
        first, *others = self.layers.values()
        self.grid: Grid = first.series.grid
        for other in others:
            if other.series.grid != self.grid:
                raise EoFillError(f"{other.name} is on another grid than {first.name}. Regrid it.")

    def _add(self, dataset: xr.Dataset, name: str, start: Month | None = None) -> str:
        # A layer's name also names folders.
        number, is_taken = len(self.layers), name.lower() in map(str.lower, self.layers)
        key = f"_{number}" if name_fault(name) or is_taken else name
        try:
            self.layers[key] = _read(dataset, name, self._folder / f"{number}.npy", start)
        except EoFillError as error:
            cause, names_a_key, _ = str(error).partition(" Set `")
            remedy = " Mask such values with .where(), or declare a valid_range attribute."
            raise EoFillError(f"{name}: {cause}{remedy if names_a_key else ''}") from None
        return key

    def add_helpers(self, dataset: xr.Dataset) -> None:
        """Nobody asked for these, so one that cannot be used is only left out."""
        dims = next(iter(self.layers.values())).series.map_dims
        statics = [str(name) for name, data in dataset.items() if set(data.dims) == set(dims)]
        for name in (*statics, *series_variables(dataset)):
            data = dataset.variables[name]
            maps = data.astype(np.uint8) if data.dtype == bool else data
            maps = maps.set_dims(data.sizes | {dim: dataset.sizes[dim] for dim in dims})
            try:
                start = ALWAYS if name in statics else None
                self.helpers.append(self._add(dataset.assign({name: maps}), name, start))
            except EoFillError as error:
                warnings.warn(f"{error} It is left out.", stacklevel=3)

    def months(self, layer: str) -> list[Month]:
        return sorted(self.layers[layer].digests)

    def read(self, layer: str, month: Month) -> np.ndarray:
        own = self.layers[layer]
        if month not in own.digests:
            return np.full(self.grid.shape, np.nan, np.float32)
        return np.array(own.maps[own.steps[month]])

    def digest(self, layer: str, month: Month) -> str | None:
        return self.layers[layer].digests.get(month)


def _read(dataset: xr.Dataset, name: str, path: Path, start: Month | None) -> DatasetLayer:
    data = dataset.variables[name].copy(deep=False)
    data.attrs = data.attrs | _decoded_attrs(data)
    series, stored = maps_in(dataset.assign({name: data}), name, start)
    digests, counts = {}, []
    ever_seen = np.zeros(series.grid.shape, bool)
    with path.open("wb") as file:
        for raw in stored:
            limits = raw.declared.valid_range if "scale_factor" not in data.attrs else None
            trusted = limits if limits and np.isfinite(limits).all() else None
            config = SourceConfig(source=name, valid_range=trusted)
            found = to_physical(raw, ReadRequest("", name), config)
            file.write(content := found.values.tobytes())
            seen, valid_range = np.isfinite(found.values), (found.valid_min, found.valid_max)
            ever_seen |= seen
            counts.append(np.count_nonzero(seen))
            if counts[-1]:
                digests[raw.month] = hashlib.sha256(content).hexdigest()
    if not digests:
        raise EoFillError("it has no value at all. Leave it out.")
    maps = np.memmap(path, np.float32, "r", shape=(len(counts), *series.grid.shape))
    steps = {month: step for step, month in enumerate(series.months)}
    return DatasetLayer(
        name, series, maps, steps, digests, valid_range, min(counts) < ever_seen.sum()
    )


def _decoded_attrs(data: xr.Variable) -> dict[Hashable, object]:
    """xarray unpacks a variable's values and hides its mark for no data, but leaves its limits."""
    packing = {k: data.encoding[k] for k in ("scale_factor", "add_offset") if k in data.encoding}
    attrs: dict[Hashable, object] = {}
    for key in (key for key in _LIMITS if packing and key in data.attrs):
        if (limits := np.ravel(data.attrs[key])).dtype.kind in "iu":
            attrs[key] = xr.decode_cf(xr.Dataset({key: ("end", limits, packing)}))[key].values
    if any(not np.isnan(data.encoding.get(k) or np.nan) for k in ("_FillValue", "missing_value")):
        attrs["missing_value"] = np.inf  # a variable that declared a mark is believed more readily
    return attrs
