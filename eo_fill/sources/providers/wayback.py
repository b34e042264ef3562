"""The Internet Archive's copies of NEO's files."""

import json
import time
from itertools import product
from pathlib import PurePosixPath
from urllib.parse import unquote

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.config.project import STATE_FOLDER
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of, replacing
from eo_fill.sources.file_formats import format_of
from eo_fill.sources.protocol import ListedFile, Session, public
from eo_fill.sources.transports.http import parse_url, under
from eo_fill.sources.transports.web import VALUE_FOLDERS, WebSource, web_file

INDEX_INTERVAL = 2.1
"""Seconds. The index allows 30 requests a minute, whatever `request_interval` says."""
THROTTLED_SECONDS = 60
"""What the Archive wants after a 429 that names no wait."""
_SEARCH_AGAIN_SECONDS = 365 * 86400
"""NEO has closed, so its captures change only when the Archive indexes an old one late."""
_NEO_HOSTS = ("neo.gsfc.nasa.gov", "neo.sci.gsfc.nasa.gov")
_NEO_CLOSED = "20260901"

Capture = tuple[str, str, str]
"""Its timestamp, the original URL and the content's digest."""


class WaybackSource(WebSource):
    """The last good capture of each of a dataset's files, from before NEO closed."""

    def __init__(self, config: SourceConfig, session: Session) -> None:
        super().__init__(config, session)
        cache = session.base / STATE_FOLDER / "captures"
        self._cached = cache / f"{digest_of(public(config.source), self.dataset_ids())}.json"

    def files(self) -> list[ListedFile]:
        service = parse_url(self.config.source)
        self.hosts.wait_when_throttled(service, THROTTLED_SECONDS)
        cached = self._cached
        if not cached.exists() or time.time() - cached.stat().st_mtime > _SEARCH_AGAIN_SECONDS:
            captures = self._search(service)
            with replacing(cached) as partial:
                partial.write_text(json.dumps(captures))
        return [
            web_file(name, under(service, f"web/{timestamp}id_/{original}"), digest)
            for name, (timestamp, original, digest) in json.loads(cached.read_bytes()).items()
        ]

    def _search(self, service: httpx.URL) -> dict[str, Capture]:
        captures = [
            capture
            for parts in product(_NEO_HOSTS, VALUE_FOLDERS, self.dataset_ids())
            for capture in self._captures(service, "{}/archive/{}/{}".format(*parts))
        ]
        latest = {}
        for timestamp, original, digest in sorted(captures):
            name = unquote(PurePosixPath(original).name)
            if format_of(name) and name.isprintable() and timestamp < _NEO_CLOSED:
                latest[name] = timestamp, original, digest
        if not latest:
            raise EoFillError(
                f"it has no capture of {self.config.neo}'s files. Use another source."
            )
        return latest

    def _captures(self, service: httpx.URL, prefix: str) -> list[Capture]:
        index = under(service, "cdx/search/cdx", url=prefix, matchType="prefix", output="json")
        content = self.hosts.document(index, self.config, INDEX_INTERVAL).content
        try:
            header, *rows = json.loads(content) or [[]]
            captures = [dict(zip(header, map(str, row), strict=True)) for row in rows]
            return [
                (capture["timestamp"], capture["original"], capture["digest"])
                for capture in captures
                if capture["statuscode"] == "200"
                and "html" not in capture["mimetype"]
                and "?" not in capture["original"]
            ]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise EoFillError(
                "its index answered with something other than a list of captures, such as a web "
                "page. Check `source`; the next run will try again."
            ) from error
