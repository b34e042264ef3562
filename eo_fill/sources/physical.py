"""From a map's stored numbers to physical units, with NaN where nothing was observed."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from eo_fill.config.layers import SourceConfig
from eo_fill.core import units
from eo_fill.core.errors import EoFillError
from eo_fill.core.meshes import AnyGrid
from eo_fill.core.months import Month
from eo_fill.core.periods import Period
from eo_fill.sources.file_formats import format_of
from eo_fill.sources.formats.contents import (
    NEO_NODATA,
    Contents,
    Declared,
    ReadRequest,
    Stored,
    listed,
)
from eo_fill.sources.names import neo_name
from eo_fill.sources.plausibility import check_range, is_code, undeclared_codes, undeclared_fill
from eo_fill.sources.providers import earthdata_collections, neo_layers
from eo_fill.sources.providers.known import KnownLayer, known_layer
from eo_fill.sources.providers.land import land

_NO_DATA_INDEX = 255
_NO_BOUND = 1e30
"""Files that mean to set no bound often give the largest float as one."""
_UNWRITTEN = 9.969209968386869e36
"""What NetCDF holds in a float cell that was never written."""
_MOST_CODES = 16
_COLDEST_KELVIN = 100
_SAMPLE, _BLOCKS = 20_000, 32


class MisdeclaredError(EoFillError):
    """A fault that only some maps show, though all of the file's have it."""


@dataclass(frozen=True)
class Description:
    variable: str | None = None
    """Unless the project file chose it."""
    units: str | None = None
    file_units: str | None = None
    """What the file declared, unless that was converted. A source's files must agree on it."""
    long_name: str | None = None
    standard_name: str | None = None
    valid_min: float | None = None
    valid_max: float | None = None
    """The bounds that the file declared, in `units`."""


@dataclass(frozen=True)
class Map:
    period: Period
    values: np.ndarray
    grid: AnyGrid
    described: Description
    low: float
    high: float
    notes: list[str] = field(default_factory=list)

    @property
    def month(self) -> Month:
        return self.period.month


def to_physical(stored: Stored, period: Period, contents: Contents, request: ReadRequest) -> Map:
    keys, layer = request.keys, neo_layers.find(request.neo or "")
    known, notes = known_layer(keys, request.neo), []
    if _holds_indices(stored, request):
        bar = _colour_bar(keys, layer)
        # NEO's palette files declare 0 as no data, but 0 is their lowest value.
        stored = Stored(_palette_values(bar)[stored.numbers], Declared(), stored.kept)
        if layer and bar.caveat:
            notes.append(
                f"indices were read as {bar.low:g} to {bar.high:g} on a {bar.scale} scale; "
                f"{bar.caveat}. `palette_range` and `palette_scale` confirm or change that."
            )
    sample = _sample(stored)
    declared = Declared(units="1") if keys.classes else stored.declared
    values = _unpacked(stored if sample is None else Stored(sample, stored.declared), request)
    # A cube may hold a month without data. A provider's file of one month is never meant to.
    if (keys.gibs or neo_name(request.name, request.neo)) and np.isnan(values).all():
        raise EoFillError("it is blank. Fetch it again, or list its month under `skip`.")
    conversion = _Conversion(declared, period, request, known, contents.variable, values)
    low, high = extremes(values := conversion.apply(values))
    if limits := keys.valid_range or (
        known and conversion.units == known.units and known.valid_range
    ):
        check_range(low, high, limits)
    if sample is not None:
        values = _looked_up(stored, sample, values)
    if layer and layer.zero_over_land:
        values[np.isnan(values) & land(contents.grid)] = 0  # type: ignore[arg-type]
    names = known or declared
    described = Description(
        None if keys.variable else contents.variable,
        conversion.units,
        conversion.file_units,
        names.long_name,
        names.standard_name,
        *_bounds(declared, keys, conversion),
    )
    return Map(period, values, contents.grid, described, low, high, notes)


def _sample(stored: Stored) -> np.ndarray | None:
    """For a large map of small integers: each of its numbers, in about its share.

    All the rules are then applied to those few, and the map is looked up in the result.
    """
    numbers, size = stored.numbers, stored.numbers.dtype.itemsize
    if numbers.dtype.kind not in "iu" or size > 2 or numbers.size < 10 * _SAMPLE:
        return None
    places = numbers.view(f"u{size}")
    counts = _histogram(places.ravel() if stored.kept is None else places[stored.kept])
    shares = np.ceil(counts * _SAMPLE / max(counts.sum(), 1)).astype(int)
    sample = np.arange(256**size, dtype=places.dtype).repeat(shares).view(numbers.dtype)
    return sample if sample.size else None


def _histogram(numbers: np.ndarray) -> np.ndarray:
    if numbers.itemsize == 1:  # nearly twice as fast as NumPy, which first widens each number
        return np.array(Image.fromarray(numbers[None]).histogram())
    blocks = np.array_split(numbers, _BLOCKS)
    return np.sum([np.bincount(own, minlength=256**2) for own in blocks], axis=0)


def _looked_up(stored: Stored, sample: np.ndarray, values: np.ndarray) -> np.ndarray:
    unsigned = f"u{sample.dtype.itemsize}"
    table = np.full(256**sample.dtype.itemsize, np.nan, np.float32)
    table[sample.view(unsigned)] = values
    looked_up = np.empty(stored.numbers.shape, np.float32)
    # In blocks, whose indices stay in the processor's cache.
    blocks = (np.array_split(own, _BLOCKS) for own in (stored.numbers.view(unsigned), looked_up))
    for numbers, block in zip(*blocks, strict=True):
        table.take(numbers, out=block, mode="clip")
    if stored.kept is not None:
        np.putmask(looked_up, ~stored.kept, np.nan)
    return looked_up


class _Conversion:
    """To the layer's units. Numbers are never given other units without being converted."""

    def __init__(
        self,
        declared: Declared,
        period: Period,
        request: ReadRequest,
        known: KnownLayer | None,
        variable: str | None,
        values: np.ndarray,
    ) -> None:
        keys, self._factor = request.keys, 1.0
        own = units.spelled(text) if (text := keys.file_units or declared.units) else None
        if (collection := earthdata_collections.find(keys)) and not keys.file_units:
            own = own if own and own != "1" and units.is_known(own) else collection.usual_units
        wanted = units.spelled(keys.units) if keys.units else known.units if known else None
        is_scaled = keys.scale != 1 or keys.offset != 0
        if keys.aggregate == "sum" and own and not is_scaled:
            own, self._factor = units.amount_of(own, period.days, period.length) or (own, 1.0)
        self.units, self.file_units, self._from = wanted or own, own, None
        if is_scaled or not (own and wanted):
            return
        if units.convertible(own, wanted):
            self._from, self.file_units = own, wanted
            names = declared.long_name, declared.standard_name, known.long_name if known else None
            self._is_difference = (
                declared.is_difference
                or units.is_difference([*names, *request.names, variable, request.layer])
                or (units.same(own, "K") and extremes(values)[1] < _COLDEST_KELVIN)
            )
        elif keys.units or units.is_known(own):
            raise MisdeclaredError(
                f"it is in {own}, which does not convert to {wanted}. If it is in other units "
                "than it says, set `file_units`. Otherwise set `scale` to the factor between them."
            )

    def apply(self, values: np.ndarray) -> np.ndarray:
        values = values if self._factor == 1 else values * np.float32(self._factor)
        if self._from and self.units:
            return units.convert(values, self._from, self.units, self._is_difference)
        return values


def _bounds(
    declared: Declared, keys: SourceConfig, conversion: _Conversion
) -> tuple[float | None, float | None]:
    """The file's valid range, taken through the same steps as its numbers."""
    if not declared.valid_range or keys.aggregate == "sum":
        return None, None
    scale, offset = _packing(declared, keys)
    with np.errstate(over="ignore"):
        ends = conversion.apply(
            (np.array(declared.valid_range) * scale + offset).astype(np.float32)
        )
    low, high = (end if abs(end) < _NO_BOUND else None for end in sorted(ends.tolist()))
    return low, high


def _packing(declared: Declared, keys: SourceConfig) -> tuple[float, float]:
    return declared.scale * keys.scale, declared.offset * keys.scale + keys.offset


def _holds_indices(stored: Stored, request: ReadRequest) -> bool:
    name, keys = neo_name(request.name, request.neo), request.keys
    picture = format_of(request.name) in ("geotiff", "png") and stored.numbers.dtype == np.uint8
    from_neo = bool(request.neo) and not (name and name.form == "UPSTREAM")
    has_palette = stored.declared.palette and not keys.classes
    return picture and (has_palette or from_neo or keys.palette_range is not None)


def _colour_bar(keys: SourceConfig, layer: neo_layers.NeoLayer | None) -> neo_layers.ColourBar:
    known = layer.colour_bar if layer else None
    if keys.palette_range:
        scale = keys.palette_scale or (known.scale if known else "linear")
        if scale == "log" and keys.palette_range[0] <= 0:
            raise EoFillError("a log scale cannot start at 0 or below. Correct `palette_range`.")
        return neo_layers.ColourBar(*keys.palette_range, scale)
    if known and known.confirmed and keys.palette_scale in (None, known.scale):
        return known
    hint = f", such as the unconfirmed [{known.low:g}, {known.high:g}]" if known else ""
    raise EoFillError(
        "it holds palette indices, and the range that they stand for is not known for certain. "
        f"Set `palette_range` to the ends of its colour bar{hint}, or use a file of values."
    )


def _palette_values(bar: neo_layers.ColourBar) -> np.ndarray:
    ends = bar.low, bar.high, _NO_DATA_INDEX
    values = np.geomspace(*ends) if bar.scale == "log" else np.linspace(*ends)
    return np.append(values, np.nan).astype(np.float32)


def _unpacked(stored: Stored, request: ReadRequest) -> np.ndarray:
    declared, keys, dtype = stored.declared, request.keys, stored.numbers.dtype
    narrow = dtype.itemsize <= 2 or dtype == np.float32
    numbers = stored.numbers.astype(np.float32 if narrow else float, order="C")
    if stored.kept is not None:
        np.putmask(numbers, ~stored.kept, np.nan)
    marks = {*declared.nodata, *keys.nodata, NEO_NODATA if request.neo else _UNWRITTEN}
    _mask_marks(numbers, marks)
    if keys.classes:
        numbers = np.where(np.isnan(numbers), numbers, np.isin(numbers, keys.classes))
        declared = Declared()
    else:
        _mask_flags(numbers, declared, request)
        _mask_outside(numbers, dtype, declared, keys)
        if declared.series is not None:
            _mask_marks(judged := declared.series.astype(float), marks)
        _check_marks(numbers if declared.series is None else judged, dtype, declared, request)
    scale, offset = _packing(declared, keys)
    if scale != 1 or offset != 0:
        numbers = numbers.astype(float) * scale + offset
    return numbers.astype(np.float32, copy=False)


def _is_vouched_for(numbers: np.ndarray, declared: Declared, keys: SourceConfig) -> np.ndarray:
    """Values within the `valid_range` key are never suspected of marking no data."""
    (scale, offset), (low, high) = _packing(declared, keys), keys.valid_range or (1, 0)
    return (low <= numbers * scale + offset) & (numbers * scale + offset <= high)


def _check_marks(
    numbers: np.ndarray, dtype: np.dtype, declared: Declared, request: ReadRequest
) -> None:
    # NEO's forms all declare a mark, so its files may still hide another.
    declares = not request.neo and any(not np.isnan(mark) for mark in declared.nodata)
    codes = [] if declared.valid_range else undeclared_codes(numbers, dtype)
    fill = undeclared_fill(numbers, *extremes(numbers), declares or bool(request.keys.gibs))
    marks = np.array(codes or ([] if fill is None else [fill]))
    if len(marks := marks[~_is_vouched_for(marks, declared, request.keys)]):
        shown = ", ".join(f"{mark:g}" for mark in marks)
        key = f"[{shown}]" if len(marks) > 1 else str(np.float32(marks[0]))
        # A customary mark shows in every map that has it.
        raise (EoFillError if is_code(marks[0], dtype) else MisdeclaredError)(
            f"{shown} in it looks like a mark for no data, but is not declared as one. "
            f"Set `nodata = {key}`, or if it is real, a `valid_range` that holds it."
        )


def _mask_flags(numbers: np.ndarray, declared: Declared, request: ReadRequest) -> None:
    if not declared.flags:
        return
    flagged = np.isin(numbers, declared.flags)
    starts_low = len(declared.flags) > 1 and min(map(abs, declared.flags)) <= 10
    if starts_low and declared.scale == 1 and (flagged | np.isnan(numbers)).all():
        if request.is_static:
            return
        raise MisdeclaredError(
            "it holds classes, not amounts. Choose another `variable`, or set `classes` to those "
            f"whose share of each cell is wanted, from {listed([*map(round, declared.flags)])}."
        )
    np.putmask(numbers, flagged, np.nan)


def _mask_marks(numbers: np.ndarray, marks: set[float]) -> None:
    # Compared as float32, since files often declare a mark in another precision than their data's.
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32, copy=False)
        candidates = np.array([*marks, np.inf, -np.inf], np.float32)
    low, high = extremes(single)
    for mark in candidates[(candidates >= low) & (candidates <= high)]:
        np.putmask(numbers, single == mark, np.nan)


def _mask_outside(
    numbers: np.ndarray, dtype: np.dtype, declared: Declared, keys: SourceConfig
) -> None:
    if not declared.valid_range:
        return
    low, high = declared.valid_range
    outside = (numbers < low) | (numbers > high)
    found = np.unique(numbers[outside])
    if len(found) <= _MOST_CODES:
        is_real = _is_vouched_for(found, declared, keys)
        is_real &= np.array([not is_code(own, dtype) for own in found], bool)
        np.putmask(numbers, outside & ~np.isin(numbers, found[is_real]), np.nan)
    elif not (keys.valid_range or keys.earthdata):
        # Codes for no data are few. Many values mean limits left over from before a conversion.
        raise MisdeclaredError(
            f"many of its values are outside the range that it declares, {low:g} to {high:g}. "
            "Set `valid_range` to keep them."
        )
    else:
        codes = [
            own for own in (*found[:_MOST_CODES], *found[-_MOST_CODES:]) if is_code(own, dtype)
        ]
        np.putmask(numbers, np.isin(numbers, codes) if keys.valid_range else outside, np.nan)


def extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
