"""A product's files, in a folder, on S3 or (for reading) behind HTTP."""

import json
import mimetypes
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.files import replacing
from eo_fill.product.spec import layout

PARALLEL_REQUESTS = 8


class MissingFileError(EoFillError):
    """The store answered, and the file is not there."""


class Store:
    """Paths are relative to the folder that holds catalog.json. Each write is atomic."""

    def __init__(self, location: str | Path, options: Mapping[str, Any] | None = None) -> None:
        """`location` is catalog.json or its folder. `options` go to fsspec."""
        text = str(location)
        self.is_local = "://" not in text or text.startswith("file://")
        if self.is_local:
            self._files = fsspec.filesystem("file")
            root = Path(text.removeprefix("file://")).expanduser().absolute().as_posix()
            self.location = root
        else:
            # A cached listing would hide what workers and other runs have written since.
            settings = {"use_listings_cache": False, **(options or {})}
            self._files, root = fsspec.url_to_fs(text, **settings)
            self.location = re.sub(r"//[^/]*@", "//", text)
        self._root = _folder_of(root)
        self.location = _folder_of(self.location)

    def url(self, path: str) -> str:
        """For messages: it holds no credentials."""
        return f"{self.location}/{path}"

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self._explaining("read", path):
            try:
                return self._files.cat_file(f"{self._root}/{path}", start=start, end=end)
            except ValueError:  # a plain web server, such as Python's own, serves no ranges
                return self._files.cat_file(f"{self._root}/{path}")[start:end]

    def read_json(self, path: str) -> dict[str, Any]:
        try:
            document = json.loads(self.read(path))
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise EoFillError(
                f"{self.url(path)} is not a JSON object. Check the address, or restore the file."
            )
        return document

    def write(self, path: str, content: bytes) -> None:
        with self._explaining("write", path):
            if self.is_local:
                with replacing(Path(self._root, path)) as partial:
                    partial.write_bytes(content)
            else:
                media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
                self._files.pipe_file(f"{self._root}/{path}", content, ContentType=media_type)

    def update(self, path: str, content: bytes) -> None:
        """Write, unless the file already holds `content`."""
        if not self.holds(path, content):
            self.write(path, content)

    def holds(self, path: str, content: bytes) -> bool:
        try:
            return self.read(path) == content
        except MissingFileError:
            return False

    def exists(self, path: str) -> bool:
        try:
            self.read(path, 0, 1)
        except MissingFileError:
            return False
        return True

    def sizes(self, folder: str = "", depth: int | None = None) -> dict[str, int]:
        """The size of every file under `folder`, by path."""
        with self._explaining("list", folder):
            found = self._files.find(f"{self._root}/{folder}", maxdepth=depth, detail=True)
        return {name.removeprefix(f"{self._root}/"): info["size"] for name, info in found.items()}

    def delete(self, path: str) -> None:
        with self._explaining("delete", path):
            self._files.rm_file(f"{self._root}/{path}")

    @contextmanager
    def _explaining(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise MissingFileError(
                f"Cannot {action} {self.url(path)}: not found. Check the address; "
                "if it is right, the file was pruned or lost, and `eo-fill verify` tells which."
            ) from error
        except Exception as error:  # aiohttp and botocore share no narrower base class
            cause = getattr(error, "strerror", None) or getattr(error, "message", None) or error
            is_lasting = self.is_local or isinstance(error, PermissionError)
            raise (EoFillError if is_lasting else TransientError)(
                f"Cannot {action} {self.url(path)}: {cause}. Put that right and try again."
            ) from error


def _folder_of(location: str) -> str:
    return location.removesuffix(f"/{layout.CATALOG}").rstrip("/")
