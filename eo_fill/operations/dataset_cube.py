"""A caller's Dataset as a cube, read by the rules that its NetCDF file would be read by."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from eo_fill.config.layers import SourceConfig, name_fault
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, Layout
from eo_fill.core.months import Month
from eo_fill.core.periods import Period
from eo_fill.sources.dating import LONGEST, periods_of
from eo_fill.sources.formats.arrays_of_maps import Maps, series_variables
from eo_fill.sources.formats.contents import ReadRequest
from eo_fill.sources.formats.coordinates import Coordinates
from eo_fill.sources.formats.netcdf import from_dataset
from eo_fill.sources.physical import to_physical

_LIMITS = ("valid_range", "valid_min", "valid_max")
_FEWEST_DAYS = 10
_REMEDIES = {
    "`valid_range`": "Mask such values with .where(), or declare a valid_range attribute.",
    "`crs`": "Regrid it to latitudes and longitudes.",
    "`classes`": "Leave it out, or compare it with a class.",
    "select =": "Choose one with .sel().",
    "`start`": "Give it a time coordinate of dates.",
    "period =": "Give it one step for each month, with .reindex() if need be.",
}


@dataclass(frozen=True)
class DatasetLayer:
    name: str
    """The caller's own."""
    given: xr.Variable
    dims: tuple[str | None, str, str]
    """Those of its steps, rows and columns."""
    layout: Layout
    longitudes: np.ndarray
    """As the caller has them."""
    maps: np.ndarray
    """(step, lat, lon), on disk, so that a lazy Dataset need not fit in memory."""
    steps: dict[Month, int]
    digests: dict[Month, str]
    """Of the months that have an observed cell."""
    valid_range: tuple[float | None, float | None]
    lacking: dict[Month, float]
    """For each month with gaps, their share of the cells that were ever observed."""

    @property
    def given_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the caller's rows and columns, the cube's."""
        grid, rows, _ = self.layout
        height = self.given.sizes[self.dims[1]]
        by_row = abs(np.where(rows < 0, np.inf, rows) - np.arange(height)[:, None]).argmin(1)
        # A meridian that is given twice has one column in the cube.
        by_column = abs((self.longitudes[:, None] - grid.lon + 180) % 360 - 180).argmin(1)
        return by_row, by_column

    def as_given(self, maps: np.ndarray) -> xr.Variable:
        """(step, lat, lon) maps on the caller's own dimensions and columns."""
        by_row, by_column = self.given_cells
        own = xr.Variable(self.dims, maps[:, by_row[:, None], by_column])
        return own.set_dims(self.given.sizes).transpose(*self.given.dims)


class DatasetCube:
    def __init__(self, dataset: xr.Dataset, names: list[str], folder: Path) -> None:
        self.layers: dict[str, DatasetLayer] = {}
        self.helpers: list[str] = []
        """Those that lack a time or a grid."""
        self._folder = folder
        for name in names:
            self._add(dataset, name)
        first, *others = self.layers.values()
        self.grid: Grid = first.layout.grid
        for other in others:
            if other.layout.grid != self.grid:
                raise EoFillError(f"{other.name} is on another grid than {first.name}. Regrid it.")

    def _add(self, dataset: xr.Dataset, name: str, is_static: bool = False) -> str:
        # A layer's name also names folders.
        number, is_taken = len(self.layers), name.lower() in map(str.lower, self.layers)
        key = f"_{number}" if name_fault(name) or is_taken else name
        try:
            self.layers[key] = _read(dataset, name, self._folder / f"{number}.npy", is_static)
        except EoFillError as error:
            raise EoFillError(f"{name}: {_without_keys(str(error))}") from None
        return key

    def add_helpers(self, dataset: xr.Dataset) -> None:
        """Nobody asked for these, so one that cannot be used is only left out."""
        dims = next(iter(self.layers.values())).dims[1:]
        statics = [str(name) for name, data in dataset.items() if set(data.dims) == set(dims)]
        series = series_variables(Coordinates(from_dataset(dataset)))
        for name in (*statics, *(own.path for own in series)):
            data = dataset.variables[name]
            maps = data.astype(np.uint8) if data.dtype == bool else data
            maps = maps.set_dims(data.sizes | {dim: dataset.sizes[dim] for dim in dims})
            try:
                self.helpers.append(self._add(dataset.assign({name: maps}), name, name in statics))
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


def _without_keys(message: str) -> str:
    """With a remedy in xarray's terms, in place of one for the project file."""
    cause, *advice = message.split(". ")
    remedies = (remedy for key, remedy in _REMEDIES.items() if key in " ".join(advice))
    return f"{cause}. {remedy}" if (remedy := next(remedies, None)) else message


def _read(dataset: xr.Dataset, name: str, path: Path, is_static: bool) -> DatasetLayer:
    data = dataset.variables[name].copy(deep=False)
    data.attrs = data.attrs | _decoded_attrs(data)
    # The attributes of a Dataset tell of the file that it was once cut from.
    container = from_dataset(dataset.assign({name: data}).drop_attrs(deep=False))
    # The result keeps the caller's coordinates, so bare x and y only set the cells' areas.
    coordinates = Coordinates(container, usual_crs="EPSG:4326")
    (variable,) = (own for own in coordinates.container.variables if own.path == name)
    request = ReadRequest("", name, SourceConfig(source=name), is_static=is_static)
    source = Maps(coordinates, variable, request)
    if (layout := source.placement.layout) is None:
        raise EoFillError("it is not on rows of latitude and columns of longitude. Regrid it.")
    months = _months(periods_of(source.contents.timing, request))
    digests, counts = {}, []
    ever_seen = np.zeros(layout.grid.shape, bool)
    with path.open("wb") as file:
        for step, month in enumerate(months):
            stored = source.contents.read(step)
            limits = stored.declared.valid_range if "scale_factor" not in data.attrs else None
            trusted = limits if limits and np.isfinite(limits).all() else None
            own = replace(request, keys=SourceConfig(source=name, valid_range=trusted))
            found = to_physical(stored, Period.of_month(month), source.contents, own)
            file.write(content := found.values.tobytes())
            seen, described = np.isfinite(found.values), found.described
            ever_seen |= seen
            counts.append(np.count_nonzero(seen))
            if counts[-1]:
                digests[month] = hashlib.sha256(content).hexdigest()
    if not digests:
        raise EoFillError("it has no value at all. Leave it out.")
    cells = int(ever_seen.sum())
    return DatasetLayer(
        name,
        data,
        (source.step_dim, *source.placement.dims),
        layout,
        source.placement.longitudes,
        np.memmap(path, np.float32, "r", shape=(len(counts), *layout.grid.shape)),
        {month: step for step, month in enumerate(months)},
        digests,
        (described.valid_min, described.valid_max),
        {month: 1 - own / cells for month, own in zip(months, counts, strict=True) if own < cells},
    )


def _months(periods: list[Period | None]) -> list[Month]:
    """The result is on the caller's own steps, so each must be a month already."""
    for period in periods:
        if not period or period.days < _FEWEST_DAYS or period.length > LONGEST:
            raise EoFillError(
                f"it is not monthly data: a step is of {period or 'no time'}. Average it to months "
                'first, as with .resample(time="MS").mean().'
            )
    months = [period.month for period in periods if period]
    for month, steps in Counter(months).most_common(1):
        if steps > 1:
            raise EoFillError(
                f"it is not monthly data: {steps} of its steps fall in {month}. Average them."
            )
    return months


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
