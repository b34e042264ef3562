"""The project's own record of what it has published: which releases, and which version is current.

The record proves that a product is this project's, and takes the current version along to a new
location. Replacing catalog.json is still the only commit: a release is claimed before that and
recorded after it, so the catalog settles whatever a crash leaves open.
"""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from eo_fill.archive.release_marks import mark_release
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError, check_format, reading_stored
from eo_fill.core.files import update_file
from eo_fill.operations.versions import Version, load_versions, migrate_versions
from eo_fill.product.read.releases import current_release
from eo_fill.product.read.store import Store
from eo_fill.product.spec.records import Release
from eo_fill.product.write.current import make_current

FORMAT_VERSION = 1
RECORD_NAME = "published.json"


class Current(BaseModel, frozen=True):
    """The version that runs continue."""

    version: str
    archive: str
    models: list[str]
    release: str | None = None
    """None if the version was chosen while there was no product."""


class Publication(BaseModel):
    format_version: int = FORMAT_VERSION
    folder: Path
    location: str
    """Where the project and its product were, by which a copy of the project is known."""
    releases: list[str] = []
    """All that the project has made current or was about to, the latest last."""
    current: Current | None = None


@dataclass(frozen=True)
class Standing:
    """What is published, and what is to be continued."""

    release: Release | None
    """The one at the product's location, which may be a new place or hold an outdated copy."""
    current: Current | None
    """None if the project has never published."""

    def version(self, versions: dict[str, Version]) -> Version | None:
        """The current version's record, unless that is lost."""
        found = versions.get(self.current.version) if self.current else None
        return found if found and self.current and found.models == self.current.models else None


def load_publication(folder: Path) -> Publication | None:
    path = folder / RECORD_NAME
    if not path.exists():
        return None
    with reading_stored(path, "delete it"):
        record = Publication.model_validate_json(path.read_bytes())
    check_format(record.format_version, FORMAT_VERSION, path)
    return record


def find_standing(project: Project, store: Store) -> Standing:
    """Writes nothing. Raises if the product is another project's."""
    record, release = load_publication(project.folder), current_release(store)
    if release is None:
        return Standing(None, record.current if record else _sole_version(project))
    if doubt := _doubt_of_ownership(project, store, record, release):
        raise EoFillError(
            f"{store.location} holds another project's product: {doubt}. Nothing was written. "
            "Give this project a `location` of its own under [product]. If it is meant to continue "
            f"that product, run `eo-fill run {project.file.name} --take-over` once."
        )
    if record and record.current and record.current.release in record.releases:
        since_recorded = record.releases[record.releases.index(record.current.release) :]
        if release.id not in since_recorded:
            return Standing(release, record.current)
    return Standing(release, current_in(project, release))


def current_in(project: Project, release: Release) -> Current:
    recipe = release.current.recipe
    archives = {path.relative_to(project.folder).as_posix() for path in project.archive_paths}
    named = recipe.archive
    return Current(
        version=release.current.version,
        archive=named if named in archives else project.archive_path.name,
        models=recipe.models.split(),
        release=release.id,
    )


def _sole_version(project: Project) -> Current | None:
    published = [v for v in load_versions(project).values() if v.state == "published"]
    if len(published) > 1:
        raise EoFillError(
            f"{project.product_location} holds no product, and {project.folder / RECORD_NAME} is "
            "not there to say which version is current. Choose one of "
            f"{', '.join(version.name for version in published)} with `eo-fill rollback --to V`."
        )
    return _as_current(published[0]) if published else None


def _as_current(version: Version) -> Current:
    return Current(version=version.name, archive=version.archive, models=version.models)


def _doubt_of_ownership(
    project: Project, store: Store, record: Publication | None, release: Release
) -> str | None:
    stranger = f"this one has no record of publishing release {release.id}"
    if record is None:
        has_its_version = Standing(release, current_in(project, release)).version(
            load_versions(project)
        )
        holds_it = project.archive_paths and Path(store.location).is_relative_to(project.folder)
        return None if has_its_version or holds_it else stranger
    if record.folder.is_dir() and not record.folder.samefile(project.folder):
        original = load_publication(record.folder)
        if original and original.location == store.location:
            return f"this one is a copy of {record.folder}, which publishes there"
    return None if release.id in record.releases else stranger


def _save(
    project: Project, store: Store, claim: str | None = None, current: Current | None = None
) -> None:
    old = load_publication(project.folder)
    releases = old.releases if old else []
    record = Publication(
        folder=project.folder,
        location=store.location,
        releases=[*(other for other in releases if other != claim), *filter(None, [claim])],
        current=current or (old.current if old else None),
    )
    update_file(project.folder / RECORD_NAME, record.model_dump_json(indent=1).encode())


def record_standing(project: Project, store: Store, standing: Standing) -> None:
    """Bring the project's records into line with the catalog, before anything else changes."""
    migrate_versions(project)
    if (current := standing.current) and standing.release:
        _save(project, store, current.release, current)
        if current.release == standing.release.id:
            mark_release(project.folder / current.archive, current.release)


def switch_to(project: Project, store: Store, release: Release) -> None:
    """Make a release current, as this project's."""
    _save(project, store, claim=release.id)
    make_current(store, release)
    record_standing(project, store, Standing(release, current_in(project, release)))


def take_over(project: Project, store: Store) -> None:
    if release := current_release(store):
        _save(project, store, release.id, current_in(project, release))


def choose_version(project: Project, store: Store, version: Version) -> None:
    """Say which version the next run publishes, where there is no product to roll back."""
    _save(project, store, current=_as_current(version))
