"""`eo-fill init`: writing a commented project file."""

import os
import re
import textwrap
from itertools import combinations
from pathlib import Path
from typing import Literal

from eo_fill.config.layers import name_fault
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, span
from eo_fill.ingest.discovery import Found, discover
from eo_fill.ingest.earthdata_project import Extent, earthdata_project
from eo_fill.ingest.project_text import GRID, ROLES, comment, table
from eo_fill.sources.providers import gibs_layers, neo_layers

_FEWEST_MONTHS = 24


def init_project(
    target: Path,
    folder: Path | None,
    kind: Literal["folder", "neo", "gibs", "earthdata"] = "folder",
    extent: Extent | None = None,
) -> list[str]:
    """Write a project file at `target`, and return what to tell the user about it."""
    base = target.absolute().parent.resolve()
    source = (
        Path(os.path.relpath(folder.expanduser().resolve(), base)).as_posix() if folder else None
    )
    if kind == "gibs":
        blocks, remarks = _gibs_project()
    elif kind == "earthdata":
        copies = discover(source, base, neo_only=True).layers if source else []
        if source and not copies:
            raise EoFillError(
                f"{folder} has no monthly file of NEO's. Leave it out, or correct it."
            )
        blocks, remarks = earthdata_project({own.name: own for own in copies}, extent or Extent())
    elif source is None:
        raise EoFillError("Name the folder that holds the data: eo-fill init FOLDER.")
    else:
        blocks, remarks = (_neo_project if kind == "neo" else _folder_project)(source, base)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            file.write("\n\n".join(blocks) + "\n")
    except FileExistsError as error:
        raise EoFillError(f"{target} exists and was left as it is. Move it away first.") from error
    except OSError as error:
        raise EoFillError(f"{target} cannot be written: {error.strerror}.") from error
    return [*remarks, f"Wrote {target}. Read it through, then: eo-fill run {target}"]


def _folder_project(source: str, base: Path) -> tuple[list[str], list[str]]:
    found = discover(source, base)
    left_out = [f"Left out: {line}" for line in found.left_out]
    if not found.layers:
        causes = " ".join(found.left_out[:3])
        raise EoFillError(
            f"{base / source} has no monthly NetCDF, Zarr, HDF, GRIB, GeoTIFF or NEO file. "
            f"{causes or 'Give a folder that has.'}"
        )
    outputs = _likely_outputs([own for own in found.layers if own.has_grid and not own.is_static])
    blocks = [comment(f"The layers found in {source}; their roles are a guess. {ROLES}"), GRID]
    remarks, taken, months = [], set[str](), dict[str, set[Month]]()
    for layer in found.layers:
        name = _layer_name(layer.name, taken)
        role = "static" if layer.is_static else "output" if layer in outputs else "input"
        months |= {name: layer.months} if layer.months else {}
        keys = layer.config.model_dump(exclude_defaults=True)
        about = ". ".join(filter(None, [layer.description, _extent(layer)]))
        notes = [f"{about}.", *_to_settle(layer)]
        block = table(f"[layers.{name}]", {"role": role, **keys}, notes)
        neo = neo_layers.find(layer.config.neo or "")
        blocks.append(f"{block}\n{_successor(name, neo)}" if neo else block)
        remarks += [f"{name} ({role}): {_extent(layer)}", *(f"  {n}" for n in _to_settle(layer))]
    asides = left_out + _without_shared_months(months)
    return blocks + [comment(line) for line in asides], remarks + asides


def _without_shared_months(months: dict[str, set[Month]]) -> list[str]:
    apart = [
        pair for pair in combinations(months, 2) if months[pair[0]].isdisjoint(months[pair[1]])
    ]
    return [
        f"Warning: {name} shares no month with {', '.join(others)}, so they cannot help each other."
        for name in months
        if (others := [other for one, other in apart if one == name])
    ]


def _likely_outputs(layers: list[Found]) -> list[Found]:
    """The paper's outputs, else the layers that have gaps and enough to learn from, else all."""
    usable = [layer for layer in layers if len(layer.months) >= _FEWEST_MONTHS]
    record = span(month for layer in layers for month in layer.months)
    paper = {layer.name for layer in neo_layers.LAYERS if layer.role == "output"}
    from_paper = [x for x in usable if x.config.neo and x.name.removesuffix("_aqua") in paper]
    gappy = [layer for layer in usable if len(layer.months) < len(record)]
    own = [layer for layer in gappy if not layer.config.neo]
    return (from_paper and from_paper + own) or gappy or usable or layers


def _neo_project(source: str, base: Path) -> tuple[list[str], list[str]]:
    found = {layer.config.neo: layer for layer in discover(source, base, neo_only=True).layers}
    header = f"The 12 inputs and 7 outputs of the paper, from a copy of NEO's files. {ROLES}"
    blocks, remarks, lacking = [comment(header), GRID], [], []
    for layer in neo_layers.LAYERS:
        twin = neo_layers.aqua_twin(layer)
        dataset = twin.id if twin and twin.id in found and layer.id not in found else layer.id
        notes = [f"{layer.long_name} ({layer.units})."]
        if held := found.get(dataset):
            notes += _to_settle(held)
            remarks += [f"{layer.name}: {_extent(held)}", *(f"  {n}" for n in _to_settle(held))]
        else:
            notes.append("No file of it was found: add its files, or delete this table.")
            lacking.append(layer.name)
        keys = {"role": layer.role, "source": source, "neo": dataset}
        text = table(f"[layers.{layer.name}]", keys, notes)
        blocks.append(f"{text}\n{_successor(layer.name, layer)}")
    if lacking:
        remarks.append(
            f"Not found, so add their files or delete their tables: {', '.join(lacking)}"
        )
    living = [layer.name for layer in neo_layers.LAYERS if _living_successor(layer)]
    ended = [layer.name for layer in neo_layers.LAYERS if layer.name not in living]
    remarks.append(f"A living successor is offered, commented out, for: {', '.join(living)}")
    remarks.append(f"No living successor: {', '.join(ended)}")
    return blocks, remarks


def _gibs_project() -> tuple[list[str], list[str]]:
    header = (
        "Fills surface carbon monoxide since MOPITT ended, from the monthly pictures of NASA's "
        f"Global Imagery Browse Services. It needs no files and no login. {ROLES}"
    )
    blocks = [comment(header), table("[grid]", {"size": "360x180"}, ["MOPITT's own grid."])]
    for layer in (*gibs_layers.LIVING, gibs_layers.SURFACE_CO):
        role = "output" if layer == gibs_layers.SURFACE_CO else "input"
        keys = {"role": role, **_gibs_keys(layer), "picture_size": "1440x720"}
        about = f"{layer.long_name} ({layer.units}){f'; {layer.caveat}' if layer.caveat else ''}."
        blocks.append(table(f"[layers.{layer.name}]", keys, [about]))
    return blocks, [
        f"{gibs_layers.SURFACE_CO.name} is filled from {len(gibs_layers.LIVING)} other layers.",
        "The first run fetches a picture for each layer and month, at most one a second.",
    ]


def _gibs_keys(layer: gibs_layers.GibsLayer) -> dict[str, object]:
    scale = {"scale": layer.scale} if layer.scale != 1 else {}
    return {"source": gibs_layers.ADDRESS, "gibs": layer.id, **scale}


def _living_successor(layer: neo_layers.NeoLayer) -> bool:
    return gibs_layers.same_quantity(layer) in gibs_layers.LIVING


def _successor(name: str, layer: neo_layers.NeoLayer) -> str:
    successor = gibs_layers.same_quantity(layer)
    if not successor:
        return "# It has no living successor: GIBS has no monthly layer of the same quantity."
    if successor.ended:
        return f"# It has no living successor: GIBS's layer ended in {successor.ended}."
    caveat = f" ({successor.caveat})" if successor.caveat else ""
    offer = comment(f"To continue it from its living successor{caveat}, uncomment:")
    text = table(f"[[layers.{name}.then]]", _gibs_keys(successor), [])
    return f"{offer}\n{textwrap.indent(text, '# ')}"


def _extent(layer: Found) -> str:
    record = span(layer.months)
    if layer.is_static:
        return "one map without a date"
    if not record:
        return "no month could be read"
    missing = len(record) - len(layer.months)
    gaps = f", {missing} missing" if missing else ""
    return f"{len(layer.months)} month(s) from {record[0]} to {record[-1]}{gaps}"


def _to_settle(layer: Found) -> list[str]:
    return [f"To settle before a run: {layer.problem}"] if layer.problem else []


def _layer_name(text: str, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:48] or "layer"
    stem = stem if stem[0].isalpha() else f"layer_{stem}"
    name, number = stem, 1
    while name in taken or name_fault(name):
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name
