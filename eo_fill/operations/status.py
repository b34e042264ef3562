"""What a project holds and lacks. Takes no lock and writes nothing, so it works during a run."""

from dataclasses import dataclass

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month, describe_months, span
from eo_fill.operations.health import input_warnings
from eo_fill.operations.publication import Standing, find_standing, load_publication
from eo_fill.operations.run_state import find_run_state
from eo_fill.operations.summary import describe_release, filled_share
from eo_fill.operations.versions import load_versions
from eo_fill.product.read.releases import history, read_release, surviving_indexes
from eo_fill.product.read.store import Store
from eo_fill.product.spec import layout
from eo_fill.product.spec.records import Index


@dataclass(frozen=True)
class LayerStatus:
    """Each month of the record is in exactly one of the four lists."""

    name: str
    role: str
    observed: list[Month]
    filled: list[Month]
    absent: list[Month]
    """Lacking at the source, and not filled."""
    failed: list[Month]
    problems: list[str]
    filled_share: float | None
    """Of the published cells. None where the layer is not published."""


@dataclass(frozen=True)
class Status:
    layers: list[LayerStatus]
    warnings: list[str]
    releases: list[str]
    """Each kept release, described, with the current one first."""
    notes: list[str]


def project_status(project: Project) -> Status:
    store, versions = Store(project.product_location), load_versions(project)
    standing, remarks = Standing(None, None), list[str]()
    try:
        standing = find_standing(project, store)
        remarks += filter(None, [find_run_state(project, standing).note])
    except EoFillError as error:
        remarks.append(str(error))
    release, version = standing.release, standing.version(versions)
    recorded = version or standing.current
    archive = Archive(project.folder / recorded.archive if recorded else project.archive_path)
    indexes = surviving_indexes(store, release.current) if release else {}
    items = {name: index.items for name, index in indexes.items()}
    published = [item.month for own in items.values() for item in own]
    months = span([*archive.span(list(project.layers)), *published])
    layers = [
        _layer_status(project, name, archive, months, indexes.get(name)) for name in project.layers
    ]

    notes = ["Nothing is published yet. `eo-fill run` ingests, trains, fills and publishes."]
    if release:
        notes = [
            f"Version {release.current.version}, release {release.id}: {store.url(layout.CATALOG)}",
            f"Model: {release.current.recipe.models}",
        ]
        if older := [edition.version for edition in release.editions[:-1]]:
            notes.append(f"Deprecated versions: {', '.join(older)}")
    if version and version.awaited:
        notes.append(f"The model was trained while files of {', '.join(version.awaited)} failed.")
    notes += [
        f"The campaign for version {name} is not finished. Its command resumes it."
        for name, other in versions.items()
        if other.is_open_campaign and other is not version
    ]
    releases = _releases(project, store) if release else []
    return Status(layers, input_warnings(project, archive, items), releases, notes + remarks)


def _layer_status(
    project: Project, name: str, archive: Archive, months: list[Month], index: Index | None
) -> LayerStatus:
    held = archive.inventory(name, [] if name in project.statics else months)
    published, problems = {item.month for item in index.items} if index else set(), held.problems
    if index and index.pending:
        problems = [*problems, f"Pending in the product: {describe_months(index.pending)}"]
    return LayerStatus(
        name=name,
        role=project.layers[name].role,
        observed=held.observed,
        filled=[month for month in held.absent if month in published],
        absent=[month for month in held.absent if month not in published],
        failed=list(held.failed),
        problems=problems,
        filled_share=filled_share(index.items) if index else None,
    )


def _releases(project: Project, store: Store) -> list[str]:
    current, *earlier = line = history(store)
    record = load_publication(project.folder)
    kept = store.sizes(depth=1)
    left = [
        read_release(store, other)
        for other in reversed(record.releases if record else [])
        if layout.snapshot(other) in kept and all(release.id != other for release in line)
    ]
    return [
        f"{describe_release(current)}, current",
        *map(describe_release, earlier),
        *(f"{describe_release(release)}, rolled back" for release in left),
    ]
