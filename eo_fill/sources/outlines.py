"""The time and place of files whose names do not give them, remembered from run to run."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from eo_fill.core.errors import EoFillError
from eo_fill.core.files import update_file
from eo_fill.core.meshes import grid_key
from eo_fill.core.periods import Period, midnight, moment_at, position
from eo_fill.sources.name_dates import Named, of_period
from eo_fill.sources.protocol import ListedFile

if TYPE_CHECKING:
    from eo_fill.sources.decode import Outline


def outlined(
    files: list[ListedFile],
    cache: Path,
    stamp_of: Callable[[ListedFile], str | None],
    outline_of: Callable[[ListedFile], Outline],
) -> list[ListedFile]:
    """Leaves out any that cannot be opened: reading it will say why."""
    known = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(cache.read_bytes())
    found, kept = [], {}
    for file in files:
        with suppress(EoFillError):
            stamp = stamp_of(file)
            if not stamp or (own := known.get(file.location, [None]))[0] != stamp:
                if not (outline := outline_of(file)).periods:
                    continue
                span, lone = Period.spanning(outline.periods), outline.lone_stamp
                day = position(midnight(lone)) if lone else None
                own = [stamp, span.start, span.end, day, grid_key(outline.grid)]
            _, start, end, day, place = kept[file.location] = own
            when = Named(moment_at(day), "day") if day else of_period(Period(start, end))
            found.append(replace(file, dated=when, place=place))
    update_file(cache, json.dumps(kept).encode())
    return found
