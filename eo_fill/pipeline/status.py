"""What a project holds and lacks. Takes no lock and writes nothing, so it works during a run."""

from dataclasses import dataclass

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.errors import EoFillError
from eo_fill.months import Month
from eo_fill.pipeline.summary import describe_months
from eo_fill.pipeline.versions import find_basis, load_versions
from eo_fill.product import layout
from eo_fill.product.releases import current_release, read_index
from eo_fill.product.store import Store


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


@dataclass(frozen=True)
class Status:
    layers: list[LayerStatus]
    notes: list[str]


def project_status(project: Project) -> Status:
    store = Store(project.product_location)
    release, versions = current_release(store), load_versions(project)
    current = versions.get(release.current.version) if release else None
    archive = Archive(project.folder / current.archive if current else project.archive_path)
    months = archive.span(list(project.layers))
    layers = []
    for name, layer in project.layers.items():
        held = archive.inventory(name, months)
        published, problems = set(), list(held.problems)
        if release and name in release.current.layers:
            index = read_index(store, release.current, name)
            published = {item.month for item in index.items}
            if index.pending:
                problems.append(f"Pending in the product: {describe_months(index.pending)}")
        filled = [month for month in held.absent if month in published]
        absent = [month for month in held.absent if month not in published]
        layers.append(
            LayerStatus(
                name, layer.role, held.observed, filled, absent, list(held.failed), problems
            )
        )

    notes = ["Nothing is published yet. `eo-fill run` ingests, trains, fills and publishes."]
    if release:
        notes = [
            f"Version {release.current.version}, release {release.id}: {store.url(layout.CATALOG)}",
            f"Model: {release.current.recipe.get('models')}",
        ]
        if older := [edition.version for edition in release.editions[:-1]]:
            notes.append(f"Deprecated versions: {', '.join(older)}")
    notes += [
        f"The campaign for version {name} is not finished. Its command resumes it."
        for name, version in versions.items()
        if version.is_open_campaign and version is not current
    ]
    try:
        notes += filter(None, [find_basis(project, release).note])
    except EoFillError as error:
        notes.append(str(error))
    return Status(layers, notes)
