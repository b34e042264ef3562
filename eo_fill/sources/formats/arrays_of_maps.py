"""The maps in a file of named arrays: NetCDF, Zarr or HDF, following CF or near it."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.sources.formats.attributes import (
    Attributes,
    by_provider_rule,
    covered_by,
    declared_by,
    packing,
    signed_as_meant,
)
from eo_fill.sources.formats.cf_time import are_dates, timing_of
from eo_fill.sources.formats.contents import (
    Contents,
    Declared,
    NoSuchVariableError,
    ReadRequest,
    Stored,
    Timing,
    check_length,
    listed,
    passing,
    series_contents,
)
from eo_fill.sources.formats.coordinates import Coordinates, bounds_of
from eo_fill.sources.formats.hdf_eos import eos_grid
from eo_fill.sources.formats.variables import Container, Variable, is_about_others

_BLOCK_CELLS = 64_000_000
_TIME_NAMES = re.compile(r"time|t|date|valid_time")
_STEP_DIMS = re.compile(r"time|t|months?|bands?|(number.of.)?days?")
_VERSIONS = "expver"
"""ERA5 keeps its final and its preliminary months apart along this. They are joined, in order."""


def contents_of(container: Container, request: ReadRequest) -> Contents:
    coordinates = Coordinates(container, request.keys.crs)
    data = _chosen(coordinates, request)
    if coordinates.map_dims(data):
        return Maps(coordinates, data, request).contents
    numbers = signed_as_meant(data.values.ravel(), data.attrs, data.dtype)
    timing = _timing(container, data, _time(container, data), data.size)
    return series_contents(timing, numbers, _declared(container, data))


def map_variables(coordinates: Coordinates) -> list[Variable]:
    return [data for data in coordinates.container.variables if coordinates.map_dims(data)]


def data_variables(maps: list[Variable]) -> list[Variable]:
    """Less those that give the quality, count or error of others."""
    names = [data.name for data in maps]
    ancillary = {name for data in maps for name in data.attrs.text("ancillary_variables").split()}

    def is_data(data: Variable) -> bool:
        flags = data.attrs.numbers("flag_values", "flag_masks")
        is_classes = flags.size > 1 and abs(flags).min() <= 1 and packing(data.attrs)[0] == 1
        is_aside = is_about_others(data.name, data.attrs.text("long_name"), names)
        return not (data.name in ancillary or is_aside or (is_classes and len(data.dims) > 2))

    return list(filter(is_data, maps)) or maps


def series_variables(coordinates: Coordinates) -> list[Variable]:
    """Those that have a time and no grid."""

    def is_series(data: Variable) -> bool:
        is_axis = data.name in (dim.rpartition("/")[2] for dim in data.dims)
        if is_axis or data.dtype.kind not in "fiu" or coordinates.map_dims(data):
            return False
        time = _time(coordinates.container, data)
        return bool(time and time is not data and 1 < time.size == data.size)

    return list(filter(is_series, coordinates.container.variables))


def _chosen(coordinates: Coordinates, request: ReadRequest) -> Variable:
    container, wanted = coordinates.container, request.keys.variables
    named = container.named(wanted or [request.layer])
    if named and (coordinates.map_dims(named) or named in series_variables(coordinates)):
        return named
    maps = map_variables(coordinates)
    if not (choices := maps or series_variables(coordinates)):
        raise EoFillError(
            "it has no variable on latitudes and longitudes, or on a projection. It has: "
            f"{listed(container.labels(container.variables)) or 'nothing'}."
        )
    if wanted:
        raise NoSuchVariableError(
            f"it has no {wanted[0]!r}. Narrow `source`, or set `variable` to one of: "
            f"{listed(container.labels(choices))}."
        )
    choices = data_variables(choices)
    if len(choices := [data for data in choices if len(data.dims) > 2] or choices) > 1:
        labels = listed(container.labels(choices))
        raise EoFillError(f"it has several variables. Set `variable`: {labels}.")
    return choices[0]


class Maps:
    """A variable, narrowed to one map a step."""

    def __init__(self, coordinates: Coordinates, data: Variable, request: ReadRequest) -> None:
        self.container, self.data, self._keys = coordinates.container, data, request.keys
        self.placement, time = coordinates.place(data), _time(self.container, data)
        eos = eos_grid(self.container, data)
        self._names = {
            dim: re.split("[:/]", dim if not eos else eos.dims[at])[-1 if "/" in dim else 0]
            for at, dim in enumerate(data.dims)
        }
        further = [dim for dim in data.dims if dim not in self.placement.dims]
        self._picks = dict(self._pick(key, further) for key in self._keys.select)
        long = [dim for dim in further if data.sizes[dim] != 1 and dim not in self._picks]
        self.step_dim = self._step_dimension(long, time)
        self._versions = next((dim for dim in long if self._names[dim] == _VERSIONS), None)
        for dim in (dim for dim in long if dim not in (self.step_dim, self._versions)):
            axis = next(iter(self._axes(dim)), None)
            values = axis.values.tolist() if axis else [*range(1, data.sizes[dim] + 1)]
            name = self._label(dim)
            raise EoFillError(
                f"{data.name} has {data.sizes[dim]} values along {name!r}, which is not a time. "
                f'Choose one of {listed(values)}, as in select = {{ "{name}" = {values[0]!r} }}.'
            )
        steps = data.sizes[self.step_dim] if self.step_dim else 1
        cells = int(np.prod(self.placement.grid.shape))
        check_length(steps, cells)
        # Reading whole chunks along time spares decompressing each once for every step in it.
        self._block = max(1, min(data.chunks.get(self.step_dim, 1), _BLOCK_CELLS // cells))
        self._blocks = lru_cache(2)(self._read_block)
        self._declared, self._quality = _declared(self.container, data), self._mask_variable()
        timing = _timing(self.container, data, time, steps)
        self.contents = Contents(timing, self.placement.grid, self._read, data.name)

    def _axes(self, dim: str) -> list[Variable]:
        along = [axis for axis in self.container.variables if axis.dims == (dim,)]
        return sorted(along, key=lambda axis: axis.name != self._names[dim])

    def _label(self, dim: str) -> str:
        return next((axis.name for axis in self._axes(dim)), self._names[dim])

    def _pick(self, key: str, further: list[str]) -> tuple[str, int]:
        """The dimension that a key of `select` names, and the position of its value."""
        value = self._keys.select[key]
        for dim in further:
            axes, size = self._axes(dim), self.data.sizes[dim]
            if key.lower() in (
                name.lower() for name in (self._names[dim], *(a.name for a in axes))
            ):
                choices = [axis.values for axis in axes] or [np.arange(1, size + 1)]
                for values in choices:
                    is_number = values.dtype.kind in "fiu" and not isinstance(value, str)
                    found = (
                        np.isclose(values, value) if is_number else values.astype(str) == str(value)
                    )
                    if found.any():
                        return dim, int(found.argmax())
                raise EoFillError(
                    f"it has no {key} of {value}. Set `select` to one of: "
                    f"{listed(choices[0].tolist())}."
                )
        names = listed([self._label(dim) for dim in further])
        raise EoFillError(
            f"{self.data.name} has no dimension {key!r} to `select` along. "
            f"It has: {names or 'none'}."
        )

    def _step_dimension(self, long: list[str], time: Variable | None) -> str | None:
        if time is not None:
            return next((dim for dim in long if dim in time.dims), None)
        steps = (
            d for d in long if self._keys.start or _STEP_DIMS.fullmatch(self._names[d].lower())
        )
        return next(steps, None)

    def _mask_variable(self) -> Variable | None:
        if not (mask := self._keys.mask):
            return None
        quality = self.container.beside(self.data, mask.variable)
        usable = [
            other
            for other in self.container.variables
            if other is not self.data
            and {*self.placement.dims} <= {*other.dims} <= {*self.data.dims}
        ]
        if quality is self.data or quality in usable:
            return quality
        raise EoFillError(
            f"it has no {mask.variable!r} on the grid of {self.data.name}. Set the variable of "
            f"`mask` to one of: {listed(self.container.labels(usable)) or 'none'}."
        )

    def _read_block(self, variable: Variable, first: int) -> np.ndarray:
        """(step, version, row, column)"""
        ranges = {dim: slice(at, at + 1) for dim, at in self._picks.items()}
        ranges |= {self.step_dim: slice(first, first + self._block)} if self.step_dim else {}
        values = np.asarray(
            variable.load(tuple(ranges.get(dim, slice(None)) for dim in variable.dims))
        )
        wanted = [self.step_dim, self._versions, *self.placement.dims]
        order = [variable.dims.index(dim) for dim in wanted if dim in variable.dims]
        shape = [values.shape[variable.dims.index(d)] if d in variable.dims else 1 for d in wanted]
        values = np.moveaxis(values, order, range(len(order))).reshape(shape)
        return signed_as_meant(values, variable.attrs, variable.dtype)

    def _map(self, variable: Variable, step: int) -> np.ndarray:
        first = step - step % self._block if self.step_dim in variable.dims else 0
        maps = self._blocks(variable, first)
        numbers, *later = maps[step - first if self.step_dim in variable.dims else 0]
        for other in later:
            lacking = np.isnan(numbers) | np.isin(numbers, self._declared.nodata)
            numbers = np.where(lacking, other, numbers)
        return numbers

    def _read(self, step: int) -> Stored:
        stored = Stored(self._map(self.data, step), self._declared)
        if self._quality and self._keys.mask:
            stored = stored.keeping(passing(self._map(self._quality, step), self._keys.mask))
        return stored.arranged(self.placement.layout)


def _time(container: Container, data: Variable) -> Variable | None:
    found: list[tuple[int, bool, int, Variable]] = []
    for axis in container.variables:
        by_name = bool(_TIME_NAMES.fullmatch(axis.name.lower()))
        if (len(axis.dims) == 1 and axis.dims[0] in data.dims) or (axis.size == 1 and by_name):
            by_units = re.fullmatch(r"\w+ +(since|as) .*", axis.attrs.text("units").lower())
            is_decoded = axis.dtype.kind in "MO" and are_dates(axis.values)
            if by_name or by_units or is_decoded or axis.attrs.text("standard_name") == "time":
                found.append((-axis.size, not by_name, len(found), axis))
    return min(found)[-1] if found else None


def _timing(container: Container, data: Variable, time: Variable | None, steps: int) -> Timing:
    timing, days = Timing(steps), container.attrs.text("Dates").split()
    is_climatology = bool(re.search(r"over\s+years", data.attrs.text("cell_methods")))
    if time and not ("units" not in time.attrs and _counts(time)) and time.size == steps:
        # Some providers write the bounds, and forget to name them.
        unnamed = (container.beside(time, f"{time.name}_{end}") for end in ("bnds", "bounds"))
        bounds = bounds_of(container, time) or next(filter(None, unnamed), None)
        if bounds and bounds.size == 2 * steps:
            ends = bounds.values.T if bounds.dims[-1] in time.dims else bounds.values
            timing = timing_of((time.values, time.attrs), (ends, bounds.attrs))
        else:
            timing = timing_of((time.values, time.attrs))
        if normals := bounds_of(container, time, "climatology"):
            # Means of one month's days are declared in the same way.
            within = timing_of((time.values, time.attrs), (normals.values, normals.attrs))
            is_climatology |= any((end - start).days > 366 for start, end in within.bounds)
            timing = within
    elif len(days) == steps:  # MODIS's fire masks
        starts = np.array(days, "datetime64[D]")
        ends, none = np.stack([starts, starts + np.timedelta64(1, "D")], 1), Attributes({})
        timing = timing_of((starts, none), (ends, none))
    return replace(timing, covered=covered_by(container.attrs), is_climatology=is_climatology)


def _counts(time: Variable) -> bool:
    return time.dtype.kind in "fiu" and bool((time.values < 1000).all())


def _declared(container: Container, data: Variable) -> Declared:
    about = f"{data.name} {container.attrs.text('ShortName')}"
    scale, offset = by_provider_rule(*packing(data.attrs), data.attrs, about, container.is_hdf4)
    return declared_by(data.attrs, data.dtype, scale, offset)
