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
from eo_fill.config.project import STATE_FOLDER
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of, members
from eo_fill.core.meshes import Sinusoidal, boxes_meet
from eo_fill.core.months import ALWAYS
from eo_fill.sources.file_formats import SIDECARS
from eo_fill.sources.file_series import modis_tile
from eo_fill.sources.formats.contents import ReadRequest
from eo_fill.sources.outlines import outlined
from eo_fill.sources.protocol import ListedFile, Session, Source, public
from eo_fill.sources.providers import earthdata_collections, neo_layers
from eo_fill.sources.selection import Selection, SourceFile, by_month, joint_stamp, select

if TYPE_CHECKING:
    from eo_fill.sources.decode import Outline, StepFault
    from eo_fill.sources.physical import Map

DECODER_VERSION, PICTURE_DECODER_VERSION = 2, 1
"""Raise them when a fix changes the values that some file gives: archives then read theirs again.
The second is for NEO and GIBS, whose records take long to fetch."""

SOURCE_KINDS: dict[str, Callable[[SourceConfig], object]] = {
    "providers.anomalies:AnomalySource": lambda keys: keys.anomaly,
    "transports.local:LocalSource": lambda keys: "://" not in keys.source,
    "providers.earthdata:EarthdataSource": lambda keys: keys.earthdata,
    "providers.gibs:GibsSource": lambda keys: keys.gibs,
    "providers.wayback:WaybackSource": lambda keys: keys.wayback,
    "transports.web:MirrorSource": lambda keys: keys.source.lower().startswith(("http:", "https:")),
    "transports.object_store:FsspecSource": lambda keys: True,
}
"""Every kind of source, and when it serves. The first that does is made with (keys, session)."""

_DECODING_KEYS = {
    *("neo", "gibs", "earthdata", "version", "granules", "anomaly"),
    *("variable", "select", "mask", "classes", "crs"),
    *("start", "date_pattern", "period", "aggregate", "min_time_coverage"),
    *("scale", "offset", "units", "file_units", "adjust"),
    *("nodata", "palette_range", "palette_scale", "colormap", "picture_size"),
}


class LayerSource:
    """Modules that fetch or decode are imported on use, so that a run with nothing new is quick."""

    def __init__(self, name: str, layer: LayerConfig, position: int, session: Session) -> None:
        self.name, self.layer, self.position = name, layer, position
        self.config = earthdata_collections.completed(layer.chain[position], name)
        self.label = " ".join(filter(None, (public(self.config.source), self.config.earthdata)))
        self.is_remote = "://" in self.config.source
        self.is_static, self._session = layer.role == "static", session
        self.state_folder = session.base / STATE_FOLDER
        self.is_shared, self.sharing = False, list[LayerSource]()
        """Whether other layers are read from the same downloads, and those that come later."""
        self._source = _source(self.config, session)
        self._kept: dict[ListedFile, tuple[Path, Path]] = {}

    @property
    def can_travel(self) -> bool:
        """Whether a worker may read it. Downloads keep to one process, and so to their limits."""
        has_secrets = any(public(own.source) != own.source for own in self.layer.chain)
        return not (self.is_remote or self.config.anomaly or has_secrets)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        session = Session(self._session.base, bounds=self._session.bounds)
        return LayerSource, (self.name, self.layer, self.position, session)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The keys that decide which values a file gives, where they are not at their defaults."""
        given = self.layer.chain[self.position]
        keys = given.model_dump(mode="json", include=_DECODING_KEYS, exclude_defaults=True)
        keys |= {"start": ALWAYS} if self.is_static else {}
        return keys | ({"neo": neo_layers.canonical(keys["neo"])} if "neo" in keys else {})

    @property
    def decoder(self) -> int:
        return PICTURE_DECODER_VERSION if self.config.neo or self.config.gibs else DECODER_VERSION

    @cached_property
    def recipe(self) -> list[object]:
        """All that decides what a file gives. A `valid_range` keeps values that would be hidden."""
        return [self.decoder, self.settings, *filter(None, [self.config.valid_range])]

    @cached_property
    def listing_key(self) -> object:
        """The same for sources that list the same files."""
        keys = self.config
        if keys.earthdata:
            return keys.source, keys.earthdata, keys.version, keys.granules
        return (self.name, self.position) if self.is_remote or keys.anomaly else keys.source

    def select(self) -> Selection:
        listings, bounds = self._session.listings, self._session.bounds
        if self.listing_key not in listings:
            listings[self.listing_key] = self._source.files()
        files = listings[self.listing_key]
        if bounds and (tiles := {modis_tile(file.name) for file in files} - {None}):
            near = {
                own
                for own in tiles
                if own and boxes_meet(Sinusoidal.modis_tile(*own).bounds, bounds)
            }
            files = [file for file in files if modis_tile(file.name) in {*near, None}] or files[:1]
        if self._source.is_catalogue:
            return by_month(files)
        selection = select(files, self.config, self._outlined)
        if not self.is_static:
            return selection
        return Selection([self._as_static(selection.offers)])

    def _as_static(self, offers: list[SourceFile]) -> SourceFile:
        if len(offers) > 1:
            raise EoFillError(
                f"a static layer is one map, but it has {len(offers)}. "
                "Point `source` at one file, or at the tiles of one map."
            )
        return replace(offers[0], month=None)

    def _outlined(self, files: list[ListedFile]) -> list[ListedFile]:
        cache = digest_of(self.name, self.position, self.label, self.settings, self.decoder)
        path = self.state_folder / "outlines" / f"{cache}.json"
        return outlined(files, path, self._stamp, self.outline)

    def outline(self, file: ListedFile, neo: str | None = None) -> Outline:
        from eo_fill.sources.decode import outline

        with self.fetched(file, keep=True) as path:
            return outline(path, self._request(file, neo), self._source.reader())

    @contextmanager
    def fetched(self, file: ListedFile, keep: bool = False) -> Iterator[Path]:
        """The file on this machine. With `keep`, a download also serves the next call."""
        folder = Path(tempfile.gettempdir(), f"eo-fill-{uuid.uuid4().hex}")
        folder, path = self._kept.pop(file, (folder, None))
        with ExitStack() as now:
            (self._session.stack if keep else now).callback(
                shutil.rmtree, folder, ignore_errors=True
            )
            if path is None:
                path = self._source.fetch(file, folder)
                for sidecar in file.sidecars if self.is_remote else ():
                    beside = Path(f"{path}{sidecar.name.removeprefix(file.name)}")
                    self._source.fetch(sidecar, folder / uuid.uuid4().hex).replace(beside)
            if keep:
                self._kept[file] = folder, path
            yield path

    def stamp(self, offer: SourceFile) -> str | None:
        return offer.file.stamp or joint_stamp(list(map(self._stamp, offer.files)))

    def _stamp(self, file: ListedFile) -> str | None:
        return file.stamp or joint_stamp(list(map(self._source.stamp, (file, *file.sidecars))))

    def maps(self, offer: SourceFile, file: ListedFile, path: Path) -> Generator[Map | StepFault]:
        from eo_fill.sources.decode import decode

        request, reader = self._request(file, offer.neo), self._source.reader()
        return decode(path, request, reader, offer.month, self.layer.skipped)

    def _request(self, file: ListedFile, neo: str | None) -> ReadRequest:
        # A provider's address need not end in the file's name.
        location = file.location if file.location.endswith(file.name) else file.name
        names = self.layer.long_name, self.layer.standard_name
        return ReadRequest(location, self.name, self.config, neo, self.is_static, file.dated, names)


def checksum(path: Path) -> str:
    """The SHA-256 of a file and its sidecars, or of a Zarr store's files in order."""
    digest = hashlib.sha256()
    try:
        beside = (Path(f"{path}{ending}") for ending in SIDECARS)
        for member in (*members(path), *filter(Path.exists, beside)):
            with member.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise EoFillError(f"it cannot be read: {error.strerror}. Restore or remove it.") from error
    return digest.hexdigest()


def _source(config: SourceConfig, session: Session) -> Source:
    name = next(name for name, serves in SOURCE_KINDS.items() if serves(config))
    return resolve_name(f"eo_fill.sources.{name}")(config, session)
