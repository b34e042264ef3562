"""Writing files so that a killed process leaves the old content or the new, and naming content."""

import hashlib
import json
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NETCDF_LOCK = threading.RLock()
"""Held around all NetCDF input and output, since the library is not thread-safe."""


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a name for a file or folder that takes the place of `path` if the block succeeds.

    A `durable` one is on the disk first, so that a power cut cannot leave a name without content.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        for member in members(partial) if durable else ():
            with member.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_dir():
            delete_folder(path)
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def members(path: Path) -> list[Path]:
    """The files in a folder, or else just `path`."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def update_file(path: Path, content: bytes) -> None:
    """Replace a file, unless it already holds `content`."""
    if not path.exists() or path.read_bytes() != content:
        with replacing(path) as partial:
            partial.write_bytes(content)


def delete_folder(folder: Path) -> None:
    """It is moved aside first, so that a half-deleted one never passes for the whole."""
    doomed = folder.with_name(f".deleted-{folder.name}")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.exists():
        folder.rename(doomed)
        shutil.rmtree(doomed)


def digest_of(*parts: object) -> str:
    """A short, stable name for JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
