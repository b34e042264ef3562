"""`eo-fill init --earthdata`: the 19 layers as chains, and what they will download."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from eo_fill.core.grid import Bounds
from eo_fill.core.meshes import Sinusoidal, boxes_meet
from eo_fill.core.months import Month, month_range, shift, this_month
from eo_fill.core.progress import describe_bytes
from eo_fill.ingest.bias_offsets import EARTHDATA_OVERLAP
from eo_fill.ingest.discovery import Found
from eo_fill.ingest.project_text import ROLES, comment, table
from eo_fill.sources.providers import neo_layers
from eo_fill.sources.providers.earthdata_collections import ADDRESS, COLLECTIONS, Collection
from eo_fill.sources.providers.earthdata_login import HOW_TO_LOG_IN

_FIRST_MONTH, _FIRST_BASELINE_YEAR = "2000-02", 2001
_LAND_TILES = 290


@dataclass(frozen=True)
class Extent:
    """How much of the record a project takes."""

    since: Month | None = None
    bounds: Bounds | None = None


def earthdata_project(copies: Mapping[str, Found], extent: Extent) -> tuple[list[str], list[str]]:
    """`copies` has the layers that a copy of NEO holds, by name."""
    header = f"The 12 inputs and 7 outputs of the paper, kept alive from NASA Earthdata. {ROLES}"
    grid = {"size": "1080x540"} | ({"bounds": extent.bounds} if extent.bounds else {})
    blocks = [
        comment(header),
        comment(HOW_TO_LOG_IN),
        table("[grid]", grid, ["The first ingest fixes it."]),
    ]
    skip = {"skip": [f"1980-01..{shift(extent.since or _FIRST_MONTH, -1)}"]}
    downloads: dict[Collection, set[Month]] = defaultdict(set)
    for layer in neo_layers.LAYERS:
        copy, chain = copies.get(layer.name), [c for c in COLLECTIONS if c.layer == layer.name]
        sources: list[tuple[dict[str, object], str | None]] = []
        sources += [({"source": copy.config.source, "neo": copy.config.neo}, None)] if copy else []
        sources += [(_keys(own), own.caveat) for own in chain]
        if not chain:
            first = max(int((extent.since or "0")[:4]), _FIRST_BASELINE_YEAR)
            base, years = layer.name.removesuffix("_anomaly"), f"{first}..{first + 9}"
            sources.append(({"source": base, "anomaly": years}, None))
        (first_keys, _), *later = sources
        notes = [f"{layer.long_name} ({layer.units})."]
        notes += [f"To settle before a run: {copy.problem}"] if copy and copy.problem else []
        tables = [table(f"[layers.{layer.name}]", {"role": layer.role} | first_keys | skip, notes)]
        tables += [
            table(f"[[layers.{layer.name}.then]]", keys, [f"Beware: {caveat}."] if caveat else [])
            for keys, caveat in later
        ]
        blocks.append("\n".join(tables))
        for own, months in _months_fetched(chain, copy.months if copy else set(), extent).items():
            downloads[next(c for c in COLLECTIONS if c.name == own.name)] |= months
    return blocks, _download_remarks(downloads, extent)


def _keys(collection: Collection) -> dict[str, object]:
    is_shared = sum(other.name == collection.name for other in COLLECTIONS) > 1
    variable = {"variable": collection.variables[0]} if is_shared else {}
    return {"source": ADDRESS, "earthdata": collection.name, **variable}


def _months_fetched(
    chain: list[Collection], held: set[Month], extent: Extent
) -> dict[Collection, set[Month]]:
    """Each source gives what those before it lack, and some overlap to be matched on."""
    start, fetched = extent.since or _FIRST_MONTH, {}
    held = {month for month in held if month >= start}
    for own in chain:
        offered = set(month_range(max(own.first, start), own.last or shift(this_month(), -1)))
        overlap = sorted(offered & held)[-EARTHDATA_OVERLAP:]
        fetched[own] = {*(offered - held), *overlap} if offered - held else set()
        held |= offered
    return fetched


def _download_remarks(downloads: Mapping[Collection, set[Month]], extent: Extent) -> list[str]:
    share = 1.0
    if extent.bounds:
        tiles = (Sinusoidal.modis_tile(*own).bounds for own in product(range(36), range(18)))
        share = min(sum(boxes_meet(own, extent.bounds) for own in tiles) / _LAND_TILES, 1)
    monthly = {own: own.megabytes * 1e6 * (share if own.has_tiles else 1) for own in downloads}
    sizes = {own: monthly[own] * len(months) for own, months in downloads.items() if months}
    latest = sum(monthly[own] for own in sizes if shift(this_month(), -1) in downloads[own])
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:4]
    return [
        f"The first run downloads roughly {describe_bytes(sum(sizes.values()))}, and each new "
        f"month {describe_bytes(latest)}. Files are deleted as they are read.",
        "The largest: " + ", ".join(f"{own.name} {describe_bytes(sizes[own])}" for own in largest),
        "--since and --bbox take less. `eo-fill check` tries each source, and gives its size.",
    ]
