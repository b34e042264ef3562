"""What the name of one of NEO's files says: its dataset, its month and its form."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache

from eo_fill.core.months import Month
from eo_fill.sources.file_formats import plain_name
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


def neo_name(name: str, expected_id: str | None = None) -> NeoName | None:
    """What NEO meant by `name`, or None if the name is not one of NEO's."""
    parsed, unmistakable = _parsed(name if name.upper().endswith(".CSV.GZ") else plain_name(name))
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
