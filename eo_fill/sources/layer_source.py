"""One source of one layer, as the archive sees it: what is on offer, and its maps."""

import hashlib
import shutil
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from eo_fill.config.layers import LayerConfig, SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import members
from eo_fill.core.months import ALWAYS
from eo_fill.sources.formats.raw import ReadRequest
from eo_fill.sources.names import name_dates
from eo_fill.sources.protocol import ListedFile, Session, Source, public
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.selection import Selection, SourceFile, select

if TYPE_CHECKING:
    from eo_fill.sources.decode import Map

DECODER_VERSION = 1
"""Raise it when a fix changes the values that some file gives: archives then read theirs again."""

SOURCE_KINDS: dict[str, Callable[[SourceConfig], object]] = {
    "transports.local:LocalSource": lambda keys: "://" not in keys.source,
    "providers.gibs:GibsSource": lambda keys: keys.gibs,
    "providers.wayback:WaybackSource": lambda keys: keys.wayback,
    "transports.web:MirrorSource": lambda keys: keys.source.lower().startswith(("http:", "https:")),
    "transports.object_store:FsspecSource": lambda keys: True,
}
"""Every kind of source, and when it serves. The first that does is made with (keys, session)."""

_DECODING_KEYS = {
    *("neo", "gibs", "variable", "start", "scale", "offset", "units", "adjust"),
    *("nodata", "palette_range", "palette_scale", "colormap", "picture_size"),
}


class LayerSource:
    """Modules that fetch or decode are imported on use, so that a run with nothing new is quick."""

    def __init__(self, name: str, layer: LayerConfig, position: int, session: Session) -> None:
        self.name, self.layer, self.position = name, layer, position
        self.config = layer.chain[position]
        self.label = public(self.config.source)
        self.is_remote = "://" in self.config.source
        self.is_static, self._session = layer.role == "static", session
        self._source = _source(self.config, session)
        self._kept: dict[ListedFile, tuple[Path, Path]] = {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The keys that decide which values a file gives, where they are not at their defaults."""
        keys = self.config.model_dump(mode="json", include=_DECODING_KEYS, exclude_defaults=True)
        keys |= {"start": ALWAYS} if self.is_static else {}
        return keys | ({"neo": neo_layers.canonical(keys["neo"])} if "neo" in keys else {})

    def select(self) -> Selection:
        config = self.config
        key = (self.name, self.position) if self.is_remote else config.source
        if key not in self._session.listings:
            self._session.listings[key] = self._source.files()
        files = self._session.listings[key]
        if config.gibs:
            return Selection(
                [SourceFile(file, month=name_dates(file.name)[0].month) for file in files]
            )
        selection = select(files, config)
        if self.is_static and len(selection.offers) > 1:
            raise EoFillError(
                f"a static layer is one file, but it has {len(selection.offers)}. "
                "Point `source` at one of them, or join them first."
            )
        if self.is_static:
            return Selection([replace(offer, month=None) for offer in selection.offers])
        return selection

    @contextmanager
    def fetched(self, offer: SourceFile, keep: bool = False) -> Iterator[Path]:
        """The offer's file on this machine. With `keep`, a download also serves the next call."""
        folder = Path(tempfile.gettempdir(), f"eo-fill-{uuid.uuid4().hex}")
        folder, path = self._kept.pop(offer.file, (folder, None))
        with ExitStack() as now:
            (self._session.stack if keep else now).callback(
                shutil.rmtree, folder, ignore_errors=True
            )
            path = path or self._source.fetch(offer.file, folder)
            if keep:
                self._kept[offer.file] = folder, path
            yield path

    def stamp(self, offer: SourceFile) -> str | None:
        return self._source.stamp(offer.file)

    def maps(self, offer: SourceFile, path: Path) -> Generator["Map", None, None]:
        from eo_fill.sources.decode import decode

        config, start = self.config, ALWAYS if self.is_static else self.config.start
        request = ReadRequest(offer.file.name, self.name, config.variable, start, offer.neo)
        return decode(path, request, config, self._source.reader())


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or of a Zarr store's files in order."""
    digest = hashlib.sha256()
    try:
        for member in members(path):
            with member.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise EoFillError(f"it cannot be read: {error.strerror}. Restore or remove it.") from error
    return digest.hexdigest()


def _source(config: SourceConfig, session: Session) -> Source:
    name = next(name for name, serves in SOURCE_KINDS.items() if serves(config))
    return resolve_name(f"eo_fill.sources.{name}")(config, session)
