"""From a file to dated maps in physical units."""

from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from eo_fill.core.errors import EoFillError
from eo_fill.core.meshes import AnyGrid
from eo_fill.core.months import Month
from eo_fill.core.periods import Moment, Period
from eo_fill.sources.dating import LONGEST, SET_PERIOD, not_monthly, periods_of
from eo_fill.sources.file_formats import FORMATS, format_at
from eo_fill.sources.file_series import dated, in_order
from eo_fill.sources.formats.contents import Contents, NoSuchVariableError, Reader, ReadRequest
from eo_fill.sources.names import neo_name
from eo_fill.sources.physical import Map, MisdeclaredError, to_physical
from eo_fill.sources.protocol import ListedFile, refuse_html
from eo_fill.sources.unpacking import unpacked


@dataclass(frozen=True)
class StepFault:
    """A step that cannot be used, in a file whose others may be."""

    months: list[Month]
    """Empty for a step without a time."""
    cause: str


@dataclass(frozen=True)
class Outline:
    """What a file holds, without its maps."""

    periods: list[Period]
    grid: AnyGrid
    lone_stamp: Moment | None
    """The time of a file's only step, where nothing but other files can tell its length."""


def decode(
    path: Path,
    request: ReadRequest,
    reader: Reader | None = None,
    only: Month | None = None,
    skipped: Collection[Month] = (),
) -> Generator[Map | StepFault]:
    """Each step in order of time, or those that bear on `only` one month."""
    with reading(path):
        for own, contents in each_contents(path, request, reader):
            periods = periods_of(contents.timing, own)
            if undated := periods.count(None):
                yield StepFault([], f"{undated} of its steps have no time, and were not read.")
            for period, step in sorted((p, step) for step, p in enumerate(periods) if p):
                if not only or only in period.months:
                    yield _step(path, contents, step, period, own, skipped)


def _step(
    path: Path,
    contents: Contents,
    step: int,
    period: Period,
    request: ReadRequest,
    skipped: Collection[Month],
) -> Map | StepFault:
    try:
        if period.length > LONGEST:
            raise not_monthly(f"one of its maps is of {period}", SET_PERIOD)
        with _library_errors(path):
            stored = contents.read(step)
        return to_physical(stored, period, contents, request)
    except EoFillError as error:
        # What is wrong with the file's declarations may have gone unseen in its other steps.
        if isinstance(error, MisdeclaredError) and not all(m in skipped for m in period.months):
            raise
        return StepFault(period.months, str(error))


def outline(path: Path, request: ReadRequest, reader: Reader | None = None) -> Outline:
    periods, grids, stamps = list[Period](), [], list[Moment]()
    with reading(path):
        for own, contents in each_contents(path, request, reader):
            timing = contents.timing
            periods += filter(None, periods_of(timing, own))
            grids.append(contents.grid)
            stamps += [] if timing.bounds or timing.covered else timing.stamps
    return Outline(periods, grids[0], stamps[0] if len(stamps) == len(periods) == 1 else None)


def each_contents(
    path: Path, request: ReadRequest, reader: Reader | None = None
) -> Iterator[tuple[ReadRequest, Contents]]:
    """Of the file, or of each one that is packed in it and has the variable."""
    with unpacked(path, request.location) as members:
        listing = [ListedFile(Path(own).name, own, None) for own in members]
        lacking = []
        for file in in_order(dated(listing, request.keys)) if len(members) > 1 else listing:
            neo = request.neo or (name.id if (name := neo_name(file.name)) else None)
            when = file.dated or request.dated
            own = replace(request, location=file.location, dated=when, neo=neo)
            try:
                with (reader or _open)(members[file.location], own) as contents:
                    yield own, contents
            except NoSuchVariableError as error:
                lacking.append(error)
        if len(lacking) == len(members):
            raise lacking[0]


@contextmanager
def _open(path: Path, request: ReadRequest) -> Iterator[Contents]:
    opener, has_variables = opener_of(path, request.name)
    if has_variables:
        from eo_fill.sources.formats.arrays_of_maps import contents_of

        with opener(path) as container:
            yield contents_of(container, request)
    else:
        with opener(path, request) as contents:
            yield contents


def opener_of(path: Path, name: str) -> tuple[Any, bool]:
    """Its format's reader, and whether that gives a file of named arrays."""
    if (kind := format_at(path, name)) not in FORMATS:
        known = ", ".join(own.endings[0] for own in FORMATS.values())
        raise EoFillError(f"it is in no known format, or is cut off. Those end in {known}.")
    own = FORMATS[kind]
    return resolve_name(f"eo_fill.sources.formats.{own.reader}"), own.has_variables


@contextmanager
def reading(path: Path) -> Iterator[None]:
    with _library_errors(path):
        if path.is_file():
            with path.open("rb") as file:
                refuse_html(file.read(1024))
        yield


@contextmanager
def _library_errors(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises for a bad file into a message."""
    try:
        yield
    except EoFillError, ImportError, MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error.__cause__ or error
        detail = str(cause).replace(str(path), path.name).partition("\n")[0][:160]
        raise EoFillError(
            f"it cannot be read, and may be corrupt or cut off ({detail}). Replace or remove it."
        ) from error
