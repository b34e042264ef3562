"""What every kind of source offers, wherever its files are."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Bounds
from eo_fill.core.months import Month
from eo_fill.sources.formats.contents import Reader
from eo_fill.sources.name_dates import Named

if TYPE_CHECKING:
    from eo_fill.sources.providers.earthdata_login import Login
    from eo_fill.sources.transports.http import HttpClient

MAX_DOWNLOAD_BYTES = 2_000_000_000


@dataclass(frozen=True)
class ListedFile:
    name: str
    location: str
    """Where it is, fit to be recorded and shown: no credentials, and no absolute path."""
    stamp: str | None
    """Changes when the content may have. None where the listing does not tell."""
    address: str = field(default="", repr=False, compare=False)
    """What a remote source asks for, which may hold credentials."""
    dated: Named | EoFillError | None = field(default=None, compare=False)
    """Its time, or why that is in doubt. Unless its source says, its name does."""
    place: str = field(default="", compare=False)
    """The same for files on the same grid, where that is known."""
    size: int = field(default=0, compare=False)
    is_exact: bool = field(default=False, compare=False)
    checksum: tuple[str, str] = field(default=("", ""), compare=False)
    """From a catalogue: its bytes, whether that number is unrounded, and an algorithm's digest."""
    sidecars: tuple[ListedFile, ...] = field(default=(), compare=False)


class Observations(LayerCube, Protocol):
    def failed(self, layer: str) -> dict[Month, str]: ...

    def info(self, layer: str) -> Any: ...


@dataclass
class Session:
    """What the sources of one run share: listings, connections and what to tidy up at its end."""

    base: Path
    stack: ExitStack = field(default_factory=ExitStack)
    listings: dict[object, list[ListedFile]] = field(default_factory=dict)
    logins: dict[str, Login] = field(default_factory=dict)
    bounds: Bounds | None = None
    """Of the project's grid. Tiles outside them are left alone."""
    archive: Callable[[], Observations] | None = None
    """As far as this run has brought it, for layers that are derived from others."""

    @cached_property
    def hosts(self) -> HttpClient:
        from eo_fill.sources.transports.http import HttpClient

        return self.stack.enter_context(HttpClient())


class Source(Protocol):
    """Its methods raise EoFillError with the cause and the next step."""

    is_catalogue: bool = False
    """Whether it lists only the layer's files, each with its period."""

    def files(self) -> list[ListedFile]: ...

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        """The file on this machine. A download makes the folder `scratch`, and goes into it."""

    def stamp(self, file: ListedFile) -> str | None:
        """The file's stamp, asked for if the listing had none. None if only its content tells."""
        return file.stamp

    def reader(self) -> Reader | None:
        """Its own, if a file's name does not say how to read it."""
        return None


def public(source: str) -> str:
    """A path or URL without the user, password and query that a URL may carry."""
    if "::" in source and "://" in source:
        return "::".join(public(part) for part in source.split("::"))
    if "://" not in source:
        return source
    # The second pattern is for a password with an unescaped slash.
    return re.split("[?#]", re.sub(r"://([^/]*@|[^/@]*:[^@]*@)", "://", source, count=1))[0]


def refuse_html(start: bytes) -> None:
    """NEO's old addresses, and failed logins, answer with a web page under a data file's name."""
    if re.search(rb"<(!doctype html|html|head|body)[\s>]", start, re.IGNORECASE):
        raise EoFillError(
            "it is a web page, not data, such as the notice that NEO has closed. "
            "Get the file elsewhere, or list its month under `skip`."
        )


def check_download(size: int, limit: int) -> None:
    if size > limit:
        raise EoFillError(
            f"it is over the limit of {limit:,} bytes for a download. "
            "Fetch it yourself, and point `source` at the copy."
        )
