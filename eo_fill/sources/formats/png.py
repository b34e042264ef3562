"""PNG files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import check_size, whole_globe
from eo_fill.sources.formats.contents import Contents, Declared, ReadRequest, Stored, Timing

COLOURS = "it is a colour picture, whose values cannot be recovered. Use the data file instead."


@contextmanager
def read_png(path: Path, request: ReadRequest) -> Iterator[Contents]:
    picture = load_png(path)
    if picture.mode not in ("P", "L"):
        raise EoFillError(COLOURS)
    if picture.mode == "P" and len(picture.getpalette() or ()) != 3 * 256:
        raise EoFillError(
            "its palette has been rewritten, so its indices have lost their meaning. "
            "Use the original file."
        )
    stored = Stored(np.asarray(picture), Declared(palette=True))
    yield Contents(Timing(), whole_globe(picture.width, picture.height), lambda _: stored)


def load_png(path: Path) -> PngImageFile:
    with PngImageFile(path) as picture:
        check_size(picture.height, picture.width)
        picture.load()
        return picture
