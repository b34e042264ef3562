"""NASA GIBS: monthly pictures over WMS, turned back into values through their colour maps."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import httpx
import numpy as np

from eo_fill.config.layers import SourceConfig, dimensions
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month, month_range
from eo_fill.core.periods import Period
from eo_fill.sources.formats.contents import (
    FIRST_MONTH,
    LAST_MONTH,
    Contents,
    Declared,
    Reader,
    ReadRequest,
    Stored,
    Timing,
)
from eo_fill.sources.name_dates import of_period
from eo_fill.sources.protocol import ListedFile, Session, Source, public, refuse_html
from eo_fill.sources.providers import colour_map
from eo_fill.sources.transports.http import parse_url, under

_WMTS, _WMS = "wmts/epsg4326/best/wmts.cgi", "wms/epsg4326/best/wms.cgi"
_XLINK = "{http://www.w3.org/1999/xlink}"
_DATE = r"(\d{4}-(?:0[1-9]|1[0-2]))-(\d\d)[^/]*"


class GibsSource(Source):
    is_catalogue = True

    def __init__(self, config: SourceConfig, session: Session) -> None:
        self._config, self._hosts, self._layer = config, session.hosts, config.gibs or ""

    def files(self) -> list[ListedFile]:
        """One for each month of the layer's time domain.

        WMS answers for any date, with a blank picture or the nearest month's, so it cannot tell.
        """
        tiles = self._config.tile_matrix_set or self._described.findtext(".//{*}TileMatrixSet", "")
        reply = self._xml(
            self._wmts(REQUEST="DescribeDomains", LAYER=self._layer, TILEMATRIXSET=tiles)
        )
        domain = reply.findtext(".//{*}DimensionDomain/{*}Domain", "")
        return [
            ListedFile(
                f"{self._layer}_{month}.png",
                f"{public(self._config.source).rstrip('/')}/{self._layer}_{month}",
                stamp=None,
                address=str(self._picture_url(f"{month}-{day}")),
                dated=of_period(Period.of_month(month)),
            )
            for month, day in sorted(_days_by_month(domain).items())
        ]

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        if isinstance(self._colours, EoFillError):
            raise EoFillError(str(self._colours))
        return self._hosts.download(httpx.URL(file.address), self._config, scratch)

    def reader(self) -> Reader:
        return self._read

    @contextmanager
    def _read(self, path: Path, request: ReadRequest) -> Iterator[Contents]:
        from eo_fill.sources.formats.png import load_png

        assert isinstance(self._colours, colour_map.ColourMap)
        picture = load_png(path)
        values = self._colours.decode(np.asarray(picture.convert("RGBA")))
        stored = Stored(values, Declared(units=self._colours.units, long_name=self._layer))
        yield Contents(Timing(), Grid.regular(*picture.size), lambda _: stored)

    @cached_property
    def _colours(self) -> colour_map.ColourMap | EoFillError:
        """A failure is kept too, so that it is not asked for again with every month."""
        try:
            name = f"{self._config.colormap or self._colour_map_name()}.xml"
            return colour_map.parse(self._xml(under(self._service, f"colormaps/v1.3/{name}")))
        except EoFillError as error:
            return EoFillError(f"its colour map could not be read: {error}")

    def _colour_map_name(self) -> str:
        for link in self._described.iterfind("{*}Metadata"):
            if link.get(f"{_XLINK}role", "").endswith("colormap/1.3"):
                return PurePosixPath(link.get(f"{_XLINK}href", "")).stem
        raise EoFillError("the service names none, so this is no layer of values. Correct `gibs`.")

    @cached_property
    def _described(self) -> ElementTree.Element:
        for layer in self._xml(self._wmts(REQUEST="GetCapabilities")).iterfind(".//{*}Layer"):
            if layer.findtext("{*}Identifier") == self._layer:
                return layer
        raise EoFillError(f"it has no layer {self._layer}. Correct `gibs`.")

    @property
    def _service(self) -> httpx.URL:
        return parse_url(self._config.source)

    def _wmts(self, **query: str) -> httpx.URL:
        return under(self._service, _WMTS, SERVICE="WMTS", VERSION="1.0.0", **query)

    def _picture_url(self, date: str) -> httpx.URL:
        width, height = dimensions(self._config.picture_size)
        request = {"SERVICE": "WMS", "VERSION": "1.1.1", "REQUEST": "GetMap", "LAYERS": self._layer}
        place = {"SRS": "EPSG:4326", "BBOX": "-180,-90,180,90", "TIME": date}
        look = {"STYLES": "", "FORMAT": "image/png", "TRANSPARENT": "TRUE"}
        return under(self._service, _WMS, **request, **place, **look, WIDTH=width, HEIGHT=height)

    def _xml(self, url: httpx.URL) -> ElementTree.Element:
        content = self._hosts.document(url, self._config).content
        refuse_html(content[:1024])
        try:
            return ElementTree.fromstring(content)
        except ElementTree.ParseError as error:
            raise EoFillError("its reply is not whole XML. The next run will try again.") from error


def _days_by_month(domain: str) -> dict[Month, str]:
    """From a list of dates and of inclusive start/end/period ranges."""
    days: dict[Month, str] = {}
    for part in domain.split(","):
        match = re.fullmatch(rf"{_DATE}(?:/{_DATE}/(\w+))?", part.strip())
        if not match or not FIRST_MONTH <= match[1] <= (match[3] or match[1]) <= LAST_MONTH:
            raise EoFillError("it gives no time domain for the layer. Check `gibs`, or try again.")
        first, day, last, _, period = match.groups()
        if period not in (None, "P1M") or days.get(first, day) != day:
            raise EoFillError(
                f"the layer is not monthly: its time domain has {part.strip()[:60]}. "
                "Set `gibs` to a monthly layer."
            )
        days |= dict.fromkeys(month_range(first, last or first), day)
    return days
