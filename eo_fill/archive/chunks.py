"""The archive's maps on disk, one Zarr chunk for each layer and month.

A new map is first written as a pending file, named for its month and digest. The ledger then
commits to that digest, and only after that does the file take the chunk's place. So whenever a
process dies, each map that the ledger names is in one of those two places. The map that it
replaces goes the other way, and from there into the folder of superseded maps.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eo_fill.archive.ledger import FOLDER
from eo_fill.core.files import replacing
from eo_fill.core.months import ALWAYS, Month, ordinal

ZSTD_LEVEL = 1


@dataclass(frozen=True)
class Chunks:
    archive: Path
    shape: tuple[int, int]

    @property
    def pending_folder(self) -> Path:
        return self.archive / FOLDER / "pending"

    @property
    def superseded_folder(self) -> Path:
        return self.archive / FOLDER / "superseded"

    def pending(self, layer: str, month: Month, digest: str) -> Path:
        return self.pending_folder / map_name(layer, month, digest)

    def placed(self, layer: str, month: Month, first: Month | None) -> Path:
        """Where Zarr looks for a month, on a time axis that starts at `first`."""
        step = "" if month == ALWAYS else f".{ordinal(month) - ordinal(first or month)}"
        return self.archive / layer / f"c{step}.0.0"

    def offsets(self, digest: str) -> Path:
        return self.archive / FOLDER / "offsets" / digest

    def stage(self, layer: str, month: Month, values: np.ndarray) -> str:
        """Write a pending map and return its digest."""
        digest, content = encode(values)
        write(self.pending(layer, month, digest), content)
        return digest

    def read(self, layer: str, month: Month, digest: str, first: Month | None) -> np.ndarray | None:
        """The map with this digest, wherever it is now."""
        places = [self.pending(layer, month, digest), self.placed(layer, month, first)]
        places += [self.superseded_folder / map_name(layer, month, digest)]
        for path in places:
            if (values := decode(path, digest)) is not None:
                return values.reshape(self.shape)
        return None


def map_name(layer: str, month: Month, digest: str) -> str:
    return f"{layer}.{month}.{digest}"


def encode(values: np.ndarray) -> tuple[str, bytes]:
    """The digest of some values, and their bytes as stored."""
    from numcodecs import Zstd

    # NaN has many bit patterns, and equal maps must have equal digests.
    plain = np.ascontiguousarray(np.where(np.isnan(values), np.float32("nan"), values), "<f4")
    return _digest(plain), bytes(Zstd(ZSTD_LEVEL).encode(plain))


def decode(path: Path, digest: str) -> np.ndarray | None:
    """A file's values, flat, or None unless they have this digest."""
    from numcodecs import Zstd

    try:
        values = np.frombuffer(Zstd().decode(path.read_bytes()), "<f4")
    except FileNotFoundError, RuntimeError, ValueError:
        return None
    return values.copy() if _digest(values) == digest else None


def write(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.data).hexdigest()[:16]
