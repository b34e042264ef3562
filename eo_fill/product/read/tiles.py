"""Reading NetCDF chunks straight from their byte ranges, which the index records.

No HDF5 library is involved, so a read needs one request for each file, takes only the tiles that
it uses, and is safe in any thread.
"""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid
from eo_fill.product.read.store import PARALLEL_REQUESTS, Store
from eo_fill.product.spec.cf import FIELDS
from eo_fill.product.spec.records import Item, Tiles


@dataclass(frozen=True)
class TiledField:
    """One of `FIELDS` over some months."""

    store: Store
    cells: Grid
    items: list[Item]
    field: str

    def read(self, times: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The cells at every combination of these indices."""
        block = np.empty((len(times), len(rows), len(columns)), FIELDS[self.field])

        def fill(at: int) -> None:
            self._read_into(block[at], self.items[times[at]], rows, columns)

        if block.size:
            with ThreadPoolExecutor(1 if self.store.is_local else PARALLEL_REQUESTS) as pool:
                list(pool.map(fill, range(len(times))))
        return block

    def whole_map(self, time: int) -> np.ndarray:
        rows, columns = (np.arange(size) for size in self.cells.shape)
        return self.read(np.array([time]), rows, columns)[0]

    def _read_into(self, out: np.ndarray, item: Item, rows: np.ndarray, cols: np.ndarray) -> None:
        tiles, file = item.tiles[self.field], item.assets["data"]
        height, width = tiles.shape
        across = -(-self.cells.shape[1] // width)
        wanted = {
            row * across + column: (rows // height == row, cols // width == column)
            for row, column in product(np.unique(rows // height), np.unique(cols // width))
        }
        start = min(tiles.offsets[number] for number in wanted)
        end = max(tiles.offsets[number] + tiles.sizes[number] for number in wanted)
        content = self.store.read(file.path, start, end)
        for number, (in_rows, in_columns) in wanted.items():
            packed = content[tiles.offsets[number] - start :][: tiles.sizes[number]]
            try:
                tile = _unpack(packed, tiles, out.dtype)
            except (zlib.error, ValueError) as error:
                raise EoFillError(
                    f"{self.store.url(file.path)} is damaged. `eo-fill verify` lists such files."
                ) from error
            part = tile[rows[in_rows] % height][:, cols[in_columns] % width]
            out[np.ix_(in_rows, in_columns)] = part


def _unpack(packed: bytes, tiles: Tiles, dtype: np.dtype) -> np.ndarray:
    """Undo HDF5's deflate filter, which carries a checksum, and then its byte shuffle."""
    size = tiles.shape[0] * tiles.shape[1] * dtype.itemsize
    inflater = zlib.decompressobj()
    shuffled = inflater.decompress(packed, size + 1)
    if not inflater.eof:
        raise ValueError("the tile is cut off or too large")
    planes = np.frombuffer(shuffled, np.uint8).reshape(dtype.itemsize, -1)
    return np.stack(list(planes), axis=1).view(dtype).reshape(tiles.shape)
