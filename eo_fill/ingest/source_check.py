"""`eo-fill check`: reading the newest file of each source, and storing nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import describe_months
from eo_fill.core.progress import count, describe_bytes
from eo_fill.ingest.ingestion import chains_of
from eo_fill.sources.decode import StepFault
from eo_fill.sources.layer_source import LayerSource
from eo_fill.sources.protocol import Session


@dataclass(frozen=True)
class Checked:
    layer: str
    source: str
    lines: list[str]
    is_sound: bool


def check_sources(project: Project) -> Iterator[Checked]:
    archive = Archive(project.archive_path)
    with ExitStack() as stack:
        session = Session(project.folder, stack, bounds=project.grid.bounds)
        for name, chain in chains_of(project.layers, session).items():
            held = {*archive.months(name), *chain[0].layer.skipped}
            for feed in chain:
                lines: list[str] = []
                try:
                    lines.extend(_findings(feed, held))
                except EoFillError as error:
                    yield Checked(name, feed.label, [*lines, str(error)], is_sound=False)
                else:
                    yield Checked(name, feed.label, lines, is_sound=True)


def _findings(feed: LayerSource, held: set[str]) -> Iterator[str]:
    """Adds the source's months to those that are `held` already."""
    if feed.config.anomaly:
        yield f"is derived from that layer, less its means for {feed.config.anomaly}"
        return
    selection = feed.select()
    offers = sorted(selection.offers, key=lambda offer: offer.likely_months() or [])
    if not offers:
        raise EoFillError(" ".join(["it offers no whole month.", *selection.notes]))
    months = {month for offer in offers for month in offer.likely_months() or ()}
    size = sum(file.size for own in offers if own.month not in held for file in own.files)
    held |= months
    files = count(len({file for offer in offers for file in offer.files}), "file")
    listed = [
        files,
        describe_months(months, limit=3),
        size and f"{describe_bytes(size)} to download",
    ]
    yield ", ".join(map(str, filter(None, listed)))
    yield from selection.notes
    # The largest tile has the most land.
    file = max((stack[-1] for stack in offers[-1].stacks), key=lambda file: file.size)
    try:
        with (
            feed.fetched(file, keep=feed.is_shared) as path,
            closing(feed.maps(offers[-1], file, path)) as maps,
        ):
            first = next(
                (own for own in maps if not isinstance(own, StepFault) or own.months), None
            )
        if first is None or isinstance(first, StepFault):
            raise EoFillError(first.cause if first else "it has no map of its month.")
    except EoFillError as error:
        raise EoFillError(f"{file.name}: {error}") from error
    values = f"{first.low:.4g} to {first.high:.4g} {first.described.units or '(no units)'}"
    values = values if first.low == first.low else "blank"
    yield f"{file.name}: {first.period}, {first.grid}, {values}"
