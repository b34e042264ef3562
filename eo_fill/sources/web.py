"""Files on a web server with directory listings, and the Internet Archive's copies of NEO's."""

import json
import re
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from itertools import product
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.errors import EoFillError
from eo_fill.sources import neo_layers
from eo_fill.sources.base import File, public
from eo_fill.sources.hosts import Hosts, parse_url, under
from eo_fill.sources.names import format_of

_NEO_HOSTS = ("neo.gsfc.nasa.gov", "neo.sci.gsfc.nasa.gov")
_VALUE_FOLDERS = ("geotiff.float", "csv")
_NEO_FOLDERS = {"archive", *_VALUE_FOLDERS, "geotiff", "gs", "rgb"}
_NEO_CLOSED = "20260901"
_DEEPEST = 3
_DATE_AND_SIZE = re.compile(r"(\d+-\w+-\d+ +\d\d:\d\d(:\d\d)?)(\s+[\d.]+[KMG]?\b)?")


class _WebSource:
    def __init__(self, config: SourceConfig, hosts: Hosts) -> None:
        self.config, self.hosts = config, hosts

    def dataset_ids(self) -> list[str]:
        if not self.config.neo:
            return []
        layer = neo_layers.find(self.config.neo)
        return [layer.id, *filter(None, [layer.old_id])] if layer else [self.config.neo.upper()]

    def fetch(self, file: File, scratch: Path) -> Path:
        return self.hosts.download(httpx.URL(file.address), self.config, scratch)


def web_file(name: str, url: httpx.URL, stamp: str | None) -> File:
    return File(name, public(str(url)), stamp, str(url))


class MirrorSource(_WebSource):
    """One file, a listed folder, or a glob over a listed folder."""

    def files(self) -> list[File]:
        url = parse_url(self.config.source)
        path = PurePosixPath(url.path)
        if format_of(path.name) == "zarr":
            raise EoFillError(
                "a Zarr store cannot be listed over HTTP. Use its s3:// URL, or a copy."
            )
        if "*" in path.name or "[" in path.name:
            files = self._listed(under(url.copy_with(path=str(path.parent)), ""), depth=_DEEPEST)
            return [file for file in files if fnmatchcase(file.name, path.name)]
        if format_of(path.name):
            return [web_file(path.name, url, self.hosts.stamp(url, self.config))]
        return self._listed(under(url, ""), depth=0)

    def _listed(self, folder: httpx.URL, depth: int) -> list[File]:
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
            if format_of(link):
                # The listing's date and size show a corrected file without a request for each.
                stamp = _DATE_AND_SIZE.search(text)
                files.append(web_file(name, under(folder, name), stamp[0] if stamp else ""))
            elif link.endswith("/") and depth < _DEEPEST and self._leads_on(name, folder):
                files += self._listed(under(folder, link), depth + 1)
        if not (files or depth):
            raise EoFillError(
                "it is a web page that lists no data files, such as the notice that NEO has "
                "closed. Point `source` at a folder's listing."
            )
        return files

    def _leads_on(self, name: str, folder: httpx.URL) -> bool:
        """Whether a subfolder is a year's, or on the way to the dataset in NEO's tree."""
        ids = self.dataset_ids()
        wanted = (
            re.fullmatch(r"\d{4}", name) or name.upper() in ids or (ids and name in _NEO_FOLDERS)
        )
        return bool(wanted) and name not in PurePosixPath(folder.path).parts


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


class WaybackSource(_WebSource):
    """The last good capture of each of a dataset's files, from before NEO closed."""

    def files(self) -> list[File]:
        service = parse_url(self.config.source)
        captures = [
            capture
            for parts in product(_NEO_HOSTS, _VALUE_FOLDERS, self.dataset_ids())
            for capture in self._captures(service, "{}/archive/{}/{}".format(*parts))
        ]
        files = {}
        for timestamp, original, digest in sorted(captures):
            name = unquote(PurePosixPath(original).name)
            if format_of(name) and name.isprintable() and timestamp < _NEO_CLOSED:
                files[name] = web_file(
                    name, under(service, f"web/{timestamp}id_/{original}"), digest
                )
        if not files:
            raise EoFillError(
                f"it has no capture of {self.config.neo}'s files. Use another source."
            )
        return list(files.values())

    def _captures(self, service: httpx.URL, prefix: str) -> list[tuple[str, str, str]]:
        index = under(service, "cdx/search/cdx", url=prefix, matchType="prefix", output="json")
        content = self.hosts.document(index, self.config).content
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
