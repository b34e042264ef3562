"""What a file's name says: its format, its date and, for NEO's files, its dataset."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache

from eo_fill.core.months import Month
from eo_fill.sources.providers import neo_layers

_FORMS = ("FLOAT.TIFF", "CSV.GZ", "CSV", "SS.CSV", "UPSTREAM", "TIFF", "PNG")
"""NEO's forms of a map, the most faithful first."""

_COPY = r"(?: ?\(\d+\))?"
_NEO = re.compile(
    r"(?P<id>\w+?)_(?P<month>\d{4}-(?:0[1-9]|1[0-2]))(?:-\d\d)?"
    rf"(?:_(?:RGB|GS)_(?P<width>\d+)X\d+)?{_COPY}(?P<kind>\.FLOAT|\.SS)?{_COPY}"
    rf"\.(?P<ending>TIFF?|PNG|CSV(?:\.GZ)?)",
    re.ASCII,
)
_UPSTREAM = re.compile(
    r"(?P<product>\w+?)(?:\.A(?P<year>(?:19|20)\d\d)(?P<day>\d{3})\.[\d.]*"
    r"|_(?P<month>\d{4}(?:0[1-9]|1[0-2]))_MONTH\.)TIFF?",
    re.ASCII,
)
_DAILY_UPSTREAM = re.compile(r"M[OY]D\d\dC1")
_SHORTER_THAN_A_MONTH = re.compile(r"(\w+_(D|E|W|16)(_\w+)?|M[OY](1DM|D28)W(_\w+)?)")
_DATE = re.compile(
    r"(?<!\d)(?P<year>(?:1[7-9]|2[01])\d\d)"
    r"(?:[-_.]?M?(?P<month>0[1-9]|1[0-2]|(?<=[-_M])[1-9])"
    r"(?:[-_.]?(?P<day>0[1-9]|[12]\d|3[01]))?)?(?![\dX])"
)
_MONTH_NAMES = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_MONTH_NAME = re.compile(
    r"(?<![A-Z])(JAN(UARY)?|FEB(RUARY)?|MAR(CH)?|APR(IL)?|MAY|JUNE?|JULY?|AUG(UST)?"
    r"|SEP(T|TEMBER)?|OCT(OBER)?|NOV(EMBER)?|DEC(EMBER)?)(?![A-Z])"
)


@dataclass(frozen=True)
class NeoName:
    id: str
    month: Month
    monthly: bool
    form: str
    width: int | None = None
    """Of a web download. The archive's files have the dataset's own."""

    @property
    def holds_indices(self) -> bool:
        return self.form in ("TIFF", "PNG")

    @property
    def fidelity(self) -> tuple[int, int]:
        """Greater for a finer grid, up to the dataset's own, and then for a better form."""
        layer = neo_layers.find(self.id)
        native = layer.native_width if layer else 3600
        return min(self.width or native, native), -_FORMS.index(self.form)


@dataclass(frozen=True)
class NameDate:
    year: int
    month: Month | None
    day: int | None


def neo_name(name: str, expected_id: str | None = None) -> NeoName | None:
    """What NEO meant by `name`, or None if the name is not one of NEO's."""
    parsed, unmistakable = _parsed(name)
    return parsed if parsed and (unmistakable or parsed.id == expected_id) else None


@lru_cache(maxsize=50_000)
def _parsed(name: str) -> tuple[NeoName | None, bool]:
    if match := _UPSTREAM.fullmatch(name.upper()):
        return _upstream_name(match), True
    if not (match := _NEO.fullmatch(name.upper())):
        return None, False
    dataset = neo_layers.canonical(match["id"])
    shorter = bool(_SHORTER_THAN_A_MONTH.fullmatch(dataset))
    # Users' own files are often named like sst_2020-01.tif, so that shape alone is not enough.
    styled = (shorter or "_M_" in f"{dataset}_") and re.match(
        r"M[OYC]D(\d|_|AL2)|MY1D|MOP_|AURA_", dataset
    )
    unmistakable = neo_layers.find(dataset) or styled or match["width"] or match["kind"]
    ending = "TIFF" if match["ending"] == "TIF" else match["ending"]
    form = {".FLOAT": "FLOAT.TIFF", ".SS": "SS.CSV"}.get(match["kind"], ending)
    width = int(match["width"]) if match["width"] else None
    return NeoName(dataset, match["month"], not shorter, form, width), bool(unmistakable)


def _upstream_name(match: re.Match[str]) -> NeoName | None:
    for layer in neo_layers.LAYERS:
        if layer.upstream and re.fullmatch(layer.upstream, match["product"]):
            if month := match["month"]:
                return NeoName(layer.id, f"{month[:4]}-{month[4:]}", True, "UPSTREAM")
            day = date(int(match["year"]), 1, 1) + timedelta(int(match["day"]) - 1)
            monthly = day.day == 1 and not _DAILY_UPSTREAM.fullmatch(match["product"])
            return NeoName(layer.id, f"{day:%Y-%m}", monthly, "UPSTREAM")
    return None


def name_dates(name: str) -> list[NameDate]:
    """The dates in a name, such as 2008-07, 200807, Jul_2008 or 2008; the fullest first."""
    worded = _MONTH_NAME.search(name.upper())
    found = []
    for match in _DATE.finditer(name.upper()):
        number = match["month"] or (worded and _MONTH_NAMES.index(worded[0][:3]) + 1)
        month = f"{match['year']}-{int(number):02d}" if number else None
        found.append(NameDate(int(match["year"]), month, int(match["day"] or 0) or None))
    return sorted(found, key=lambda when: when.month is None)


def without_dates(name: str) -> str:
    """A glob for the files that differ from `name` only in their dates."""
    matches = list(_DATE.finditer(name.upper()))
    for match in reversed(matches):
        pattern = re.sub(r"\d", "[0-9]", name[match.start() : match.end()])
        if match["month"] and not match["day"] and not match[0].isdigit():
            # The month may be written with one digit or two.
            pattern = pattern.removesuffix("[0-9]" * len(match["month"])) + "*[0-9]"
        name = name[: match.start()] + pattern + name[match.end() :]
    return re.sub(_MONTH_NAME.pattern, "*", name, flags=re.IGNORECASE) if matches else name
