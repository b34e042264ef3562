"""Files on a web server with directory listings."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.sources.file_formats import SIDECARS, format_of, is_listed
from eo_fill.sources.names import neo_name
from eo_fill.sources.protocol import ListedFile, Session, Source, public
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.transports.http import RefusedError, parse_url, under

VALUE_FOLDERS = ("geotiff.float", "csv")
_NEO_FOLDERS = {"archive", *VALUE_FOLDERS, "geotiff", "gs", "rgb"}
_DEEPEST = 3
_DATE_AND_SIZE = re.compile(r"(\d+-\w+-\d+ +\d\d:\d\d(:\d\d)?)(\s+[\d.]+[KMG]?\b)?")


class WebSource(Source):
    def __init__(self, config: SourceConfig, session: Session) -> None:
        self.config, self.hosts = config, session.hosts

    def dataset_ids(self) -> list[str]:
        if not self.config.neo:
            return []
        layer = neo_layers.find(self.config.neo)
        return [layer.id, *filter(None, [layer.old_id])] if layer else [self.config.neo.upper()]

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        return self.hosts.download(httpx.URL(file.address), self.config, scratch)


def web_file(name: str, url: httpx.URL, stamp: str | None) -> ListedFile:
    return ListedFile(name, public(str(url)), stamp, str(url))


class MirrorSource(WebSource):
    """One file, a listed folder, or a glob over a listed folder."""

    def files(self) -> list[ListedFile]:
        url = parse_url(self.config.source)
        path = PurePosixPath(url.path)
        if format_of(path.name) == "zarr":
            raise EoFillError(
                "a Zarr store cannot be listed over HTTP. Use its s3:// URL, or a copy."
            )
        if "*" in path.name or "[" in path.name:
            files = self._listed(under(url.copy_with(path=str(path.parent)), ""), depth=_DEEPEST)
            patterns = [path.name + ending for ending in ("", *SIDECARS)]
            return [file for file in files if any(fnmatchcase(file.name, own) for own in patterns)]
        if format_of(path.name):
            file = web_file(path.name, url, self.hosts.stamp(url, self.config))
            return [file, *self._sidecars(url, path)]
        return self._listed(under(url, ""), depth=0)

    def stamp(self, file: ListedFile) -> str | None:
        return file.stamp or self.hosts.stamp(httpx.URL(file.address), self.config)

    def _sidecars(self, url: httpx.URL, path: PurePosixPath) -> Iterator[ListedFile]:
        """Without a listing, they must be asked for."""
        is_own_geotiff = format_of(path.name) == "geotiff" and not neo_name(path.name)
        for ending in SIDECARS if is_own_geotiff else ():
            beside = url.copy_with(path=url.path + ending)
            with suppress(RefusedError):
                yield web_file(path.name + ending, beside, self.hosts.stamp(beside, self.config))

    def _listed(self, folder: httpx.URL, depth: int) -> list[ListedFile]:
        page = self.hosts.document(folder, self.config)
        if PurePosixPath(folder.path).name not in ("", PurePosixPath(page.url.path).name):
            raise EoFillError(
                f"it redirects to {public(str(page.url))}, a web page that is not its listing. "
                "NEO's own site has closed: point `source` at a copy."
            )
        links = _Links()
        links.feed(page.content.decode(errors="replace"))
        links.close()
        files = []
        for link, text in links.text_after.items():
            name = link.removesuffix("/")
            if not link.endswith("/") and is_listed(link):
                # The listing's date and size show a corrected file without a request for each.
                stamp = _DATE_AND_SIZE.search(text)
                files.append(web_file(name, under(folder, name), stamp[0] if stamp else None))
            elif link.endswith("/") and depth < _DEEPEST and self._leads_on(name, folder):
                files += self._listed(under(folder, link), depth + 1)
        if not (depth or any(format_of(file.name) for file in files)):
            raise EoFillError(
                "it is a web page that lists no data files, such as the notice that NEO has "
                "closed. Point `source` at a folder's listing."
            )
        return files

    def _leads_on(self, name: str, folder: httpx.URL) -> bool:
        """Whether a subfolder is a date's, or on the way to the dataset in NEO's tree."""
        ids = self.dataset_ids()
        wanted = (
            re.fullmatch(r"\d{2,4}|\d{4}[-._]?\d\d([-._]?\d\d)?", name)
            or name.upper() in ids
            or (ids and name in _NEO_FOLDERS)
        )
        is_day = len(name) == 2  # which may have its month's number
        return bool(wanted) and (is_day or name not in PurePosixPath(folder.path).parts)


class _Links(HTMLParser):
    """The last path segment of each link, with the text that follows it up to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.text_after: dict[str, str] = {}
        self._last = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            path = unquote(re.split("[?#]", href)[0])
            self._last = PurePosixPath(path).name + "/" * path.endswith("/")
            if self._last.isprintable() and not self._last.startswith("."):
                self.text_after[self._last] = ""

    def handle_data(self, data: str) -> None:
        if self._last in self.text_after and len(self.text_after[self._last]) < 400:
            self.text_after[self._last] += f" {data[:400]}"
