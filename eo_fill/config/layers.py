"""The [grid] and [layers.NAME] tables. docs/project-file.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from eo_fill.config.tables import Table
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import MAX_MAP_CELLS
from eo_fill.core.months import Month, month_range, parse_period

_COORDINATES = {"time", "lat", "lon", "crs", "bnds", "source", "adjusted"}
_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d")
_SUFFIXES = ("_flag", "_lower", "_upper", "_bnds")


def _month(text: str) -> Month:
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", text):
        raise ValueError(f'{text!r} is not a month; write it as "2001-06"')
    return text


def _month_or_range(text: str) -> str:
    ends = [_month(end) for end in text.split("..", 1)]
    if ends[0] > ends[-1]:
        raise ValueError(f"{text!r} ends before it starts")
    return text


def dimensions(size: str) -> tuple[int, int]:
    """The width and height in a size such as "1080x540"."""
    match = re.fullmatch(r"([1-9][0-9]{0,6})x([1-9][0-9]{0,6})", size)
    if not match:
        raise ValueError(f'{size!r} is not a size; write it as "1080x540"')
    return int(match[1]), int(match[2])


def _size(text: str) -> str:
    dimensions(text)
    return text


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] < pair[1]:
        raise ValueError("give [lowest, highest], with the lowest first")
    return pair


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _band_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _length(text: str) -> str:
    if not (
        match := re.fullmatch(r"(?:1 )?month(?:ly)?|(?:([1-9]|[12]\d|3[01])[ -]?)?days?", text)
    ):
        raise ValueError('write "month", or up to 31 days, as in "8 days"')
    return "month" if "month" in text else f"{match[1] or 1} days"


def _date_pattern(text: str) -> str:
    fields = set(re.findall(r"%(.?)", text))
    if text != "*" and not (fields <= {*"YymdjbB"} and fields & {*"Yy"}):
        raise ValueError("it needs %Y or %y, and may also have %m, %b, %B, %d, %j and *")
    if len(text) > 200 or text.count("*") > 4:
        raise ValueError("it may have at most 200 characters, and four of *")
    return text


def _years(text: str) -> str:
    try:
        if all(parse_period(text)):
            return text
    except EoFillError:
        pass
    raise ValueError('give the first and last year, as in "2001..2010"')


Size = Annotated[str, AfterValidator(_size)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
Text = Annotated[str, Field(min_length=1)]
MonthList = Annotated[
    tuple[Annotated[str, AfterValidator(_month_or_range)], ...], BeforeValidator(_listed)
]


class GridConfig(Table):
    size: Size | None = None
    bounds: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    min_coverage: float = Field(0.5, gt=0, le=1)

    @model_validator(mode="after")
    def _bounds_enclose_a_region(self) -> Self:
        if self.bounds:
            west, south, east, north = self.bounds
            longitudes = min(west, east) >= -180 and max(west, east) <= 360
            if not (-90 <= south < north <= 90 and longitudes and 0 < abs(east - west) <= 360):
                raise ValueError(
                    "bounds must be [west, south, east, north] in degrees, with south below north"
                )
        return self


class MaskConfig(Table):
    """Keeps the cells in which another variable of the file has one of these values."""

    variable: Annotated[Text, BeforeValidator(_band_as_text)]
    bits: Annotated[tuple[Annotated[int, Field(ge=0, le=62)], ...], BeforeValidator(_listed)] = ()
    keep: Annotated[tuple[int, ...], BeforeValidator(_listed), Field(min_length=1)]

    @model_validator(mode="after")
    def _values_fit_the_bits(self) -> Self:
        limit = 2 ** (max(self.bits) - min(self.bits) + 1) if self.bits else None
        if limit and not all(0 <= value < limit for value in self.keep):
            raise ValueError(f"those bits hold the values 0 to {limit - 1}; keep only such")
        return self


class SourceConfig(Table):
    """Where a layer's maps come from, and what their files fail to declare."""

    source: Text
    neo: Identifier | None = None
    variable: Annotated[Text | tuple[Text, ...], BeforeValidator(_band_as_text)] | None = None
    select: dict[str, int | FiniteFloat | str] = Field({})
    mask: MaskConfig | None = None
    classes: Annotated[tuple[int, ...], BeforeValidator(_listed)] = ()
    crs: Text | None = None
    start: Annotated[str, AfterValidator(_month)] | None = None
    date_pattern: Annotated[str, AfterValidator(_date_pattern)] | None = None
    period: Annotated[str, BeforeValidator(_lower_case), AfterValidator(_length)] | None = None
    aggregate: Annotated[Literal["mean", "sum"], BeforeValidator(_lower_case)] = "mean"
    min_time_coverage: float = Field(0.5, ge=0, le=1)
    anomaly: Annotated[str, AfterValidator(_years)] | None = None
    nodata: Annotated[tuple[FiniteFloat, ...], BeforeValidator(_listed)] = ()
    scale: FiniteFloat = 1.0
    offset: FiniteFloat = 0.0
    units: Text | None = None
    file_units: Text | None = None
    valid_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    palette_range: Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)] | None = None
    palette_scale: Literal["linear", "log"] | None = None
    earthdata: Identifier | None = None
    version: Identifier | None = None
    granules: Text | None = None
    wayback: bool = False
    gibs: Identifier | None = None
    colormap: Identifier | None = None
    tile_matrix_set: Identifier | None = None
    picture_size: Size = "3600x1800"
    storage_options: dict[str, str | bool | int] = Field({}, repr=False)
    request_interval: float | None = Field(None, ge=0, le=3600)
    timeout: float = Field(60, gt=0, le=3600)

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        is_web = self.source.startswith(("http://", "https://"))
        if (self.gibs or self.wayback or self.earthdata) and not is_web:
            raise ValueError("with earthdata, gibs or wayback, source is that service's address")
        if sum(map(bool, (self.neo or self.wayback, self.gibs, self.earthdata, self.anomaly))) > 1:
            raise ValueError(
                "neo or wayback, gibs, earthdata and anomaly do not go together; "
                "chain them with `then`"
            )
        if (self.version or self.granules) and not self.earthdata:
            raise ValueError("version and granules go with earthdata")
        if self.wayback and not self.neo:
            raise ValueError("wayback needs neo, the id of the dataset to look for")
        width, height = dimensions(self.picture_size)
        if width * height > MAX_MAP_CELLS:
            raise ValueError(f"picture_size is over the limit of {MAX_MAP_CELLS:,} cells")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        """The names that the variable may have."""
        return (self.variable,) if isinstance(self.variable, str) else self.variable or ()

    @property
    def period_days(self) -> int | None:
        return int(self.period.split()[0]) if self.period and self.period != "month" else None


class FallbackConfig(SourceConfig):
    """A later source of a chain, used for the months that the earlier ones lack."""

    adjust: bool = True


class LayerConfig(SourceConfig):
    role: Annotated[Literal["input", "output", "static"], BeforeValidator(_lower_case)]
    predictors: Annotated[tuple[str, ...], BeforeValidator(_listed)] | None = None
    long_name: Text | None = None
    standard_name: Identifier | None = None
    credit: Text | None = None
    skip: MonthList = ()
    accept: MonthList = ()
    then: Annotated[tuple[FallbackConfig, ...], BeforeValidator(_listed)] = ()

    @model_validator(mode="after")
    def _keys_fit_the_role(self) -> Self:
        if self.predictors is not None and self.role != "output":
            raise ValueError('only a layer with role = "output" has predictors')
        if self.role == "static" and (self.then or self.start or self.skip or self.gibs):
            raise ValueError("a static layer is one map, and takes no then, start, skip or gibs")
        return self

    @property
    def chain(self) -> tuple[SourceConfig, ...]:
        """The layer's sources, in order of preference."""
        return (self, *self.then)

    @property
    def is_derived(self) -> bool:
        return any(source.anomaly for source in self.chain)

    @property
    def skipped(self) -> set[Month]:
        return _expanded(self.skip)

    @property
    def accepted(self) -> set[Month]:
        """The months whose deliveries are taken as they are, however they look."""
        return _expanded(self.accept)


def _expanded(listed: tuple[str, ...]) -> set[Month]:
    return {month for text in listed for month in month_range(text[:7], text[-7:])}


def name_fault(name: str) -> str | None:
    """Why `name` cannot serve as a file name, a NetCDF variable and a STAC id, if it cannot."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        return "must start with a letter and have at most 64 letters, digits and underscores"
    if name.lower() in _COORDINATES or _DEVICES.fullmatch(name.lower()):
        return "is reserved"
    if name.lower().endswith(_SUFFIXES):
        return f"must not end in {', '.join(_SUFFIXES)}, which the product adds to names"
    return None


def _usable_names(layers: dict[str, LayerConfig]) -> dict[str, LayerConfig]:
    seen: dict[str, str] = {}
    for name in layers:
        if fault := name_fault(name):
            raise ValueError(f"the layer name {name!r} {fault}; rename it")
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"the layer names {twin!r} and {name!r} differ only in case")
        for other in set(layers[name].predictors or ()) - (layers.keys() - {name}):
            known = ", ".join(sorted(layers.keys() - {name})) or "nothing, as []"
            raise ValueError(f"{name} cannot have the predictor {other!r}; choose from {known}")
        for base in (source.source for source in layers[name].chain if source.anomaly):
            if base not in layers or layers[base].is_derived or layers[base].role == "static":
                raise ValueError(
                    f"with anomaly, the source of {name} is the name of a monthly layer that is "
                    f"no anomaly itself, and {base!r} is none"
                )
    return layers


Layers = Annotated[dict[str, LayerConfig], AfterValidator(_usable_names)]
