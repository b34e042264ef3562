"""Taking gzip and zip off a file, whatever its name says."""

import gzip
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from eo_fill.core.errors import EoFillError
from eo_fill.sources.file_formats import format_of, plain_name
from eo_fill.sources.transports.local import data_files

MAX_UNPACKED_BYTES = 8_000_000_000
MAX_MEMBERS = 100_000
_DEEPEST = 2

_TOO_LARGE = (
    f"it expands past {MAX_UNPACKED_BYTES:,} bytes or {MAX_MEMBERS:,} files. Unpack it first."
)


@contextmanager
def unpacked(path: Path, location: str, depth: int = _DEEPEST) -> Iterator[dict[str, Path]]:
    """The data files in it, by their locations; or else just itself."""
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(4)
    # The reader of CSV unzips in memory, which is quicker.
    is_gzip = start.startswith(b"\x1f\x8b") and format_of(location) != "csv"
    if not (is_gzip or start == b"PK\x03\x04"):
        yield {location: path}
        return
    if not depth:
        raise EoFillError(f"it is packed more than {_DEEPEST} times over. Unpack it first.")
    with tempfile.TemporaryDirectory(prefix="eo-fill-") as scratch:
        if is_gzip:
            with gzip.open(path) as packed:
                _copy(packed, inner := Path(scratch, "unpacked"))  # type: ignore[arg-type]
            with unpacked(inner, plain_name(location), depth - 1) as files:
                yield files
        else:
            yield _extracted(path, plain_name(location), Path(scratch))


def _copy(packed: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        while part := packed.read(1 << 22):
            if file.tell() + len(part) > MAX_UNPACKED_BYTES:
                raise EoFillError(_TOO_LARGE)
            file.write(part)


def _extracted(path: Path, location: str, folder: Path) -> dict[str, Path]:
    with zipfile.ZipFile(path) as bundle:
        members = [own for own in bundle.infolist() if not own.filename.startswith("__MACOSX")]
        if len(members) > MAX_MEMBERS or sum(own.file_size for own in members) > MAX_UNPACKED_BYTES:
            raise EoFillError(_TOO_LARGE)
        bundle.extractall(folder, members)
    found = [file for file in data_files(folder) if file.is_dir() or format_of(file.name)]
    found = [file for file in found if format_of(file.name) not in ("png", "csv")] or found
    if not found:
        raise EoFillError("it is a zip file without a data file in it. Leave it out of `source`.")
    return {str(PurePosixPath(location, file.relative_to(folder))): file for file in sorted(found)}
