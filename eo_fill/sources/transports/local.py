"""A file, a folder or a glob on this machine."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of, members
from eo_fill.sources.file_formats import SIDECARS, is_listed
from eo_fill.sources.protocol import ListedFile, Session, Source

_OWN_OUTPUT = {"_ledger", "catalog.json"}
"""What marks an archive or a product, which a source of "." must not read back in."""


class LocalSource(Source):
    def __init__(self, config: SourceConfig, session: Session) -> None:
        self._source, self._base = config.source, session.base

    def files(self) -> list[ListedFile]:
        path = self._base / Path(self._source).expanduser()
        if path.exists():
            roots = [path]
        else:
            pattern = str(Path(self._source).expanduser())
            found = glob.glob(pattern, root_dir=self._base, recursive=True)  # noqa: PTH207
            roots = [self._base / match for match in found]
        # A glob in a folder that exists may match nothing once its files have been ingested.
        if not roots and not (glob.has_magic(path.name) and path.parent.is_dir()):
            raise EoFillError(f"{path} does not exist. Restore it, or correct `source`.")
        try:
            paths = {file for root in roots for file in data_files(root)}
            beside = (Path(f"{root}{ending}") for root in roots for ending in SIDECARS)
            paths.update(filter(Path.exists, beside))
            return [
                ListedFile(file.name, self._location(file), _stamp(file)) for file in sorted(paths)
            ]
        except OSError as error:
            raise EoFillError(
                f"{error.filename} cannot be read: {error.strerror}. Restore or remove it."
            ) from error

    def fetch(self, file: ListedFile, scratch: Path) -> Path:
        return self._base / file.location

    def _location(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._base)).as_posix()


def data_files(root: Path) -> Iterator[Path]:
    return _walk(root, {root.resolve()})


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    if not path.is_dir() or is_zarr(path):
        yield path
        return
    for entry in os.scandir(path):
        child = Path(entry.path)
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield from [child] if is_listed(entry.name) else []
        elif child.resolve() not in visited and not any((child / n).exists() for n in _OWN_OUTPUT):
            visited.add(child.resolve())
            yield from _walk(child, visited)


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def _stamp(path: Path) -> str:
    # The change time also catches a corrected file copied in with its old modification time.
    stats = map(Path.stat, members(path))
    return digest_of([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
