"""Files at any URL that fsspec opens, such as s3://bucket/folder."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.sources import protocol
from eo_fill.sources.file_formats import SIDECARS, format_of, is_listed
from eo_fill.sources.protocol import ListedFile, Session, Source, public
from eo_fill.sources.transports.http import RetryableFault

_INTERVAL = 0.1
_VERSION_KEYS = ("size", "ETag", "etag", "LastModified", "mtime", "updated", "modify")
_PASSING = re.compile(r"OSError|Timeout|Connect|Payload|Incomplete|Stream|Disconnect|HTTPClient")
"""Each file system raises its own library's errors, so they are told apart by name."""


class FsspecSource(Source):
    def __init__(self, config: SourceConfig, session: Session) -> None:
        self._config, self._hosts = config, session.hosts
        self._listed: dict[str, dict[str, Any]] = defaultdict(dict)
        """Each file's details, or those of a Zarr store's members, by path."""

    def files(self) -> list[ListedFile]:
        self._listed.clear()
        for path, details in self._ask(self._find).items():
            store = re.match(r".*?\.zarr(?=/)", path)
            self._listed[store[0] if store else path][path] = details
        if not self._listed:
            raise EoFillError("nothing is there. Correct `source`.")
        files = []
        for path, members in sorted(self._listed.items()):
            name = PurePosixPath(path).name
            versions = [
                [str(member.get(key)) for key in _VERSION_KEYS] for member in members.values()
            ]
            if is_listed(name) and not name.startswith("."):
                location = public(self._opened[0].unstrip_protocol(path))
                files.append(ListedFile(name, location, digest_of(sorted(versions)), path))
        return files

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        members = self._listed[file.address]
        protocol.check_download(
            sum(info["size"] for info in members.values()), protocol.MAX_DOWNLOAD_BYTES
        )
        scratch.mkdir(mode=0o700)
        download = scratch / "download"
        for path, details in members.items():
            inner = PurePosixPath(path).relative_to(file.address)
            if ".." not in inner.parts:
                (download / inner).parent.mkdir(parents=True, exist_ok=True)
                self._ask(partial(self._get, path, details["size"], download / inner))
        return download

    @cached_property
    def _opened(self) -> tuple[fsspec.AbstractFileSystem, str]:
        config = self._config
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        is_s3 = config.source.startswith(("s3://", "s3a://"))
        if is_s3:
            limits = {"connect_timeout": config.timeout, "read_timeout": config.timeout}
            options["config_kwargs"] = limits | {"retries": {"total_max_attempts": 1}}
        elif config.source.startswith(("ftp://", "sftp://")):
            options["timeout"] = config.timeout
        system, path = fsspec.url_to_fs(config.source, **options | config.storage_options)
        if is_s3:
            system.retries = 1
        return system, path

    def _find(self) -> dict[str, dict[str, Any]]:
        system, path = self._opened
        found: dict[str, dict[str, Any]] = {}
        if format_of(path) == "geotiff":
            beside = system.glob(f"{path}.*", detail=True)
            found = {own: details for own, details in beside.items() if own.endswith(SIDECARS)}
        if not glob.has_magic(path):
            return found | system.find(path, detail=True)
        for match, details in system.glob(path, detail=True).items():
            is_file = details["type"] == "file"
            found |= {match: details} if is_file else system.find(match, detail=True)
        return found

    def _get(self, path: str, size: int, local: Path) -> None:
        self._opened[0].get_file(path, str(local))
        if local.stat().st_size != size:
            raise RetryableFault("the reply was cut off")

    def _ask[T](self, request: Callable[[], T]) -> T:
        def explained() -> T:
            try:
                return request()
            except RetryableFault:
                raise
            except ImportError as error:
                raise EoFillError(f"its kind of URL needs another package: {error}") from None
            except Exception as error:
                # Only the kind of error is shown, because its text may quote credentials.
                cause = f"the request failed ({type(error).__name__})"
                if _PASSING.search(type(error).__name__):
                    raise RetryableFault(cause) from None
                raise EoFillError(
                    f"{cause}. Check `source`, `storage_options` and the credentials."
                ) from None

        interval = self._config.request_interval
        host = "/".join(public(self._config.source).split("/")[:3])
        return self._hosts.ask(host, _INTERVAL if interval is None else interval, explained)
