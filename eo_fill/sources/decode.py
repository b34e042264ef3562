"""From a file to monthly maps in physical units, with NaN where nothing was observed."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from eo_fill.config.layers import SourceConfig
from eo_fill.core import units
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import ALWAYS, Month
from eo_fill.sources.file_formats import FORMATS, format_of
from eo_fill.sources.formats.raw import NEO_NODATA, Declared, RawMap, ReadRequest
from eo_fill.sources.names import neo_name
from eo_fill.sources.plausibility import check_range, undeclared_fill
from eo_fill.sources.protocol import refuse_html
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.providers.known import KnownLayer, known_layer
from eo_fill.sources.providers.land import land

Reader = Callable[[Path, ReadRequest], Iterator[RawMap]]

_DESCRIPTION = ("units", "file_units", "long_name", "standard_name", "valid_min", "valid_max")
_NO_DATA_INDEX = 255
_NO_BOUND = 1e30
"""Files that mean to set no bound often give the largest float as one."""
_UNWRITTEN = 9.969209968386869e36
"""What NetCDF holds in a float cell that was never written."""


@dataclass(frozen=True)
class Map:
    month: Month
    values: np.ndarray
    grid: Grid
    units: str | None
    file_units: str | None
    """What the file declared, unless that was converted. A source's files must agree on it."""
    long_name: str | None
    standard_name: str | None
    valid_min: float | None
    valid_max: float | None
    """The bounds that the file declared, in `units`."""
    notes: list[str]

    @property
    def described(self) -> dict[str, str | float | None]:
        return {key: getattr(self, key) for key in _DESCRIPTION}


def decode(
    path: Path,
    request: ReadRequest,
    config: SourceConfig,
    reader: Reader | None = None,
) -> Generator[Map, None, None]:
    """Each month in a file. Without a `reader`, its name says which to use."""
    with reading(path):
        for raw in (reader or _reader_for(path, request.name))(path, request):
            yield to_physical(raw, request, config)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises for a bad file into a message."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                refuse_html(file.read(1024))
        yield
    except (EoFillError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error.__cause__ or error
        detail = str(cause).replace(str(path), path.name).partition("\n")[0][:160]
        raise EoFillError(
            f"it cannot be read, and may be corrupt or cut off ({detail}). Replace or remove it."
        ) from error


def _reader_for(path: Path, name: str) -> Reader:
    if kind := "zarr" if path.is_dir() else format_of(name, in_folder=False):
        return resolve_name(FORMATS[kind].reader)
    known = ", ".join(own.endings[0] for own in FORMATS.values())
    raise EoFillError(f"its name has no known ending. Give it one of {known}.")


def to_physical(raw: RawMap, request: ReadRequest, config: SourceConfig) -> Map:
    layer = neo_layers.find(request.neo or "")
    known = known_layer(config, request.neo)
    declared, notes = raw.declared, []
    if _holds_indices(raw, request, config):
        bar = _colour_bar(config, layer)
        # NEO's palette files declare 0 as no data, but 0 is their lowest value.
        raw = replace(raw, numbers=_palette_values(bar)[raw.numbers], declared=Declared())
        if layer and bar.caveat:
            notes.append(
                f"indices were read as {bar.low:g} to {bar.high:g} on a {bar.scale} scale; "
                f"{bar.caveat}. `palette_range` and `palette_scale` confirm or change that."
            )
    values = _unpacked(raw, config, request)
    # A cube may hold a month without data. A provider's file of one month is never meant to.
    if (config.gibs or neo_name(request.name, request.neo)) and np.isnan(values).all():
        raise EoFillError("it is blank. Fetch it again, or list its month under `skip`.")
    values, final, file_units = _in_wanted_units(values, declared, config, known)
    if limits := config.valid_range or (known and final == known.units and known.valid_range):
        check_range(*_extremes(values), limits)
    if layer and layer.zero_over_land:
        values[np.isnan(values) & land(raw.grid)] = 0
    names = known or declared
    described = final, file_units, names.long_name, names.standard_name
    return Map(raw.month, values, raw.grid, *described, *_bounds(declared, config, known), notes)


def _bounds(
    declared: Declared, config: SourceConfig, known: KnownLayer | None
) -> tuple[float | None, float | None]:
    """The file's valid range, taken through the same steps as its numbers."""
    if not declared.valid_range:
        return None, None
    scale, offset = _packing(declared, config)
    with np.errstate(over="ignore"):
        ends = (np.array(declared.valid_range) * scale + offset).astype(np.float32)
    converted, *_ = _in_wanted_units(ends, declared, config, known)
    low, high = (end if abs(end) < _NO_BOUND else None for end in sorted(converted.tolist()))
    return low, high


def _packing(declared: Declared, config: SourceConfig) -> tuple[float, float]:
    return declared.scale * config.scale, declared.offset * config.scale + config.offset


def _in_wanted_units(
    values: np.ndarray, declared: Declared, config: SourceConfig, known: KnownLayer | None
) -> tuple[np.ndarray, str | None, str | None]:
    """The values, their units, and the units that the file declared unless they were converted."""
    file_units = units.spelled(declared.units) if declared.units else None
    wanted = units.spelled(config.units) if config.units else known.units if known else None
    if config.scale != 1 or config.offset != 0:
        return values, wanted, file_units
    if file_units and wanted and units.convertible(file_units, wanted):
        names = declared.long_name, declared.standard_name, known.long_name if known else None
        return units.convert(values, file_units, wanted, names), wanted, wanted
    if file_units and known and not config.units and units.is_known(file_units):
        raise EoFillError(
            f"it is in {file_units}, which does not convert to {known.id}'s {known.units}. "
            "Set `units`, with `scale` if need be."
        )
    return values, wanted or file_units, file_units


def _holds_indices(raw: RawMap, request: ReadRequest, config: SourceConfig) -> bool:
    name = neo_name(request.name, request.neo)
    picture = format_of(request.name) in ("geotiff", "png") and raw.numbers.dtype == np.uint8
    from_neo = bool(request.neo) and not (name and name.form == "UPSTREAM")
    return picture and (raw.declared.palette or from_neo or config.palette_range is not None)


def _colour_bar(config: SourceConfig, layer: neo_layers.NeoLayer | None) -> neo_layers.ColourBar:
    known = layer.colour_bar if layer else None
    if config.palette_range:
        scale = config.palette_scale or (known.scale if known else "linear")
        if scale == "log" and config.palette_range[0] <= 0:
            raise EoFillError("a log scale cannot start at 0 or below. Correct `palette_range`.")
        return neo_layers.ColourBar(*config.palette_range, scale)
    if known and known.confirmed and config.palette_scale in (None, known.scale):
        return known
    hint = f", such as the unconfirmed [{known.low:g}, {known.high:g}]" if known else ""
    raise EoFillError(
        "it holds palette indices, and the range that they stand for is not known for certain. "
        f"Set `palette_range` to the ends of its colour bar{hint}, or use a file of values."
    )


def _palette_values(bar: neo_layers.ColourBar) -> np.ndarray:
    spaced = np.geomspace if bar.scale == "log" else np.linspace
    return np.append(spaced(bar.low, bar.high, _NO_DATA_INDEX), np.nan).astype(np.float32)


def _unpacked(raw: RawMap, config: SourceConfig, request: ReadRequest) -> np.ndarray:
    """Values within the `valid_range` key are never suspected of marking no data."""
    declared, trusted = raw.declared, config.valid_range
    scale, offset = _packing(declared, config)
    narrow = raw.numbers.dtype.itemsize <= 2 or raw.numbers.dtype == np.float32
    numbers = raw.numbers.astype(np.float32 if narrow else float, order="C")
    marks = {*declared.nodata, *config.nodata, NEO_NODATA if request.neo else _UNWRITTEN}
    _mask_marks(numbers, marks)
    if declared.valid_range:
        _mask_outside(numbers, declared.valid_range, trusted)
    # NEO's forms all declare a mark, so its files may still hide another.
    declares = not request.neo and any(not np.isnan(mark) for mark in declared.nodata)
    judged = numbers
    if declared.series is not None:
        _mask_marks(judged := declared.series.astype(float), marks)
    fill = undeclared_fill(judged, *_extremes(judged), declares or bool(config.gibs))
    if fill is not None and not (trusted and trusted[0] <= fill * scale + offset <= trusted[1]):
        place = raw.month if judged is numbers and raw.month != ALWAYS else "it"
        raise EoFillError(
            f"{fill:g} in {place} looks like a mark for no data, but is not declared as one. "
            f"Set `nodata = {np.float32(fill)!s}`, or if it is real, a `valid_range` that holds it."
        )
    if scale != 1 or offset != 0:
        numbers = numbers.astype(float) * scale + offset
    return numbers.astype(np.float32, copy=False)


def _mask_marks(numbers: np.ndarray, marks: set[float]) -> None:
    # Compared as float32, since files often declare a mark in another precision than their data's.
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32, copy=False)
        candidates = np.array([*marks, np.inf, -np.inf], np.float32)
    low, high = _extremes(single)
    for mark in candidates[(candidates >= low) & (candidates <= high)]:
        np.putmask(numbers, single == mark, np.nan)


def _mask_outside(
    numbers: np.ndarray, limits: tuple[float, float], trusted: tuple[float, float] | None
) -> None:
    outside = (numbers < limits[0]) | (numbers > limits[1])
    if np.unique(numbers[outside]).size <= 16:
        numbers[outside] = np.nan
    elif not trusted:
        # Codes for no data are few. Many values mean limits left over from before a conversion.
        raise EoFillError(
            f"many of its values are outside the range that it declares, {limits[0]:g} to "
            f"{limits[1]:g}. Set `valid_range` to keep them."
        )


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
