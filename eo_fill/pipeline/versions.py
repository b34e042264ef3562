"""What each version of the product is made with: its settings, its archive and its models.

A version's record is written before it is published. The catalog alone says which version is
current, so a switch or a rollback changes product, models and settings in the same step.
"""

import json
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from eo_fill.config.project import Project, load_project
from eo_fill.errors import EoFillError
from eo_fill.files import digest_of, replacing
from eo_fill.months import Month
from eo_fill.product.records import Release

FORMAT_VERSION = 1
FIRST_VERSION = "1"
RECORD_NAME = "version.json"
SETTINGS_NAME = "project.toml"
# A layer's keys that may change within a version, since they leave its values' meaning alone.
SUPPLY_KEYS = {"then", "skip", "wayback", "storage_options", "request_interval", "timeout"}
NAMING_KEYS = {"long_name", "standard_name", "credit"}


class Scope(BaseModel, frozen=True):
    """Some layers and months. None stands for all."""

    layers: tuple[str, ...] | None = None
    first: Month | None = None
    last: Month | None = None

    def covers(self, layer: str, month: Month) -> bool:
        in_months = (self.first or month) <= month <= (self.last or month)
        return in_months and (self.layers is None or layer in self.layers)

    def overlap(self, other: "Scope") -> "Scope":
        named = [set(scope.layers) for scope in (self, other) if scope.layers is not None]
        return Scope(
            layers=tuple(sorted(set.intersection(*named))) if named else None,
            first=max(filter(None, (self.first, other.first)), default=None),
            last=min(filter(None, (self.last, other.last)), default=None),
        )


class Assignment(BaseModel, frozen=True):
    """The model that fills a scope."""

    model: str
    since_version: str
    """Part of each item's key, so that a campaign refills even with the same model."""
    scope: Scope = Scope()


class Campaign(BaseModel, frozen=True):
    """What `reprocess` was asked for."""

    base: str
    scope: Scope
    keep_model: bool


class Version(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    archive: str
    """Relative to the project's folder."""
    assignments: list[Assignment] = []
    """Where several cover a layer's month, the last one holds."""
    campaign: Campaign | None = None
    state: Literal["ingesting", "building", "published"] = "building"
    reviewed: list[Month] = []
    """The observed months that the retraining policy has already looked at."""

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(assignment.model for assignment in self.assignments))

    @property
    def is_open_campaign(self) -> bool:
        return self.campaign is not None and self.state != "published"

    def assignment(self, layer: str, month: Month) -> Assignment:
        return next(a for a in reversed(self.assignments) if a.scope.covers(layer, month))


@dataclass(frozen=True)
class Basis:
    """What a run continues."""

    settings: Project
    """The project file, or the current version's copy while the file describes another version."""
    version: Version | None
    """None when a model has to be trained first."""
    archive: str
    note: str | None = None

    @property
    def archive_path(self) -> Path:
        return self.settings.folder / self.archive


class ChangedSettingsError(EoFillError):
    """The project file describes no version, and `keys` set it apart from the current one."""

    def __init__(self, project: Project, version: Version, keys: list[str]) -> None:
        copy = version_folder(project, version.name) / SETTINGS_NAME
        super().__init__(
            f"{project.file}: {', '.join(keys)} changed since version {version.name} was made. "
            f"Nothing was written. Publish the change with `eo-fill reprocess {project.file.name} "
            f"--version NEW`, or undo it; that version's settings are in {copy}."
        )
        self.version, self.keys = version, keys


def version_folder(project: Project, name: str) -> Path:
    return project.models_folder / "versions" / name


def save_version(settings: Project, version: Version) -> None:
    """Write the record and the settings beside it, where they differ from what is there."""
    folder = version_folder(settings, version.name)
    contents = {SETTINGS_NAME: settings.text, RECORD_NAME: version.model_dump_json(indent=2)}
    for name, text in contents.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != text.encode():
            with replacing(path) as partial:
                partial.touch()
                shutil.copymode(settings.file, partial)  # a source's URL may hold a password
                partial.write_bytes(text.encode())


def load_versions(project: Project) -> dict[str, Version]:
    """Every version that has a record, oldest first."""
    paths = project.models_folder.glob(f"versions/*/{RECORD_NAME}")
    versions = [_load_version(path) for path in sorted(paths, key=lambda p: p.stat().st_mtime)]
    return {version.name: version for version in versions}


def _load_version(path: Path) -> Version:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise EoFillError(f"{path} was written by a newer eo-fill. Upgrade eo-fill.")
        return Version.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise EoFillError(
            f"{path} is damaged. Restore it from a copy, or delete its folder to train again."
        ) from error


def frozen_settings(project: Project, version: Version) -> Project:
    """`project` with the grid, model and layers that `version` is made with."""
    frozen = load_project(version_folder(project, version.name) / SETTINGS_NAME)
    kept = {key: getattr(frozen, key) for key in ("grid", "model", "layers", "text")}
    return project.model_copy(update=kept)


def _definition(project: Project) -> dict[str, str]:
    """Every key that decides what the archive or a model holds. As text, since NaN != NaN."""
    tables = {"grid": project.grid.model_dump(), "model": project.model.model_dump()}
    for name, layer in project.layers.items():
        tables[f"layers.{name}"] = layer.model_dump(exclude=SUPPLY_KEYS | NAMING_KEYS)
    return {
        f"{table}.{key}": repr(value)
        for table, keys in tables.items()
        for key, value in keys.items()
    }


def data_digest(project: Project) -> str:
    """Changes with any key that decides what an ingest stores."""
    definition = _definition(project).items()
    return digest_of({key: text for key, text in definition if not key.startswith("model.")})


def changed_keys(old: Project, new: Project) -> list[str]:
    """The keys whose change calls for a new version. An added or removed layer counts as one."""
    before, after = _definition(old), _definition(new)
    layers = {f"layers.{name}" for name in old.layers.keys() ^ new.layers.keys()}
    return sorted(layers | {key for key in before.keys() & after if before[key] != after[key]})


def free_name(project: Project, release: Release | None, wanted: str) -> str:
    """`wanted`, with a suffix if a campaign or a published version has that name."""
    versions = load_versions(project).values()
    taken = {v.name for v in versions if v.campaign or v.state == "published"}
    taken |= {edition.version for edition in release.editions} if release else set()
    names = (wanted if number == 1 else f"{wanted}.{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def find_basis(project: Project, release: Release | None, ignoring: str | None = None) -> Basis:
    """Raises if the project file no longer describes the published product."""
    versions = load_versions(project)

    def is_described(version: Version) -> bool:
        edits = changed_keys(frozen_settings(project, version), project)
        return all(ignoring and key.startswith(ignoring) for key in edits)

    def has_models(version: Version) -> bool:
        return all((project.models_folder / model).is_dir() for model in version.models)

    described = list(filter(is_described, versions.values()))
    settings, note = project, None
    current = versions.get(release.current.version) if release else None
    if current and current not in described:
        settings = frozen_settings(project, current)
        keys = changed_keys(settings, project)
        if not described:
            raise ChangedSettingsError(project, current, keys)
        note = (
            f"{project.file.name} describes version {described[-1].name}, which is not the "
            f"current one. Version {current.name} keeps its own {', '.join(keys)}."
        )
    if current and has_models(current):
        return Basis(settings, current, current.archive, note)

    # A model that was trained and not yet published, or the last one of a product since deleted.
    for version in reversed(described if settings is project else []):
        usable = version.state != "published" or release is None
        if usable and not version.is_open_campaign and has_models(version):
            return Basis(project, version, version.archive)
    archive = current.archive if current else project.archive_path.name
    return Basis(settings, None, archive, note)
