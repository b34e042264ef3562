"""What each version of the product is made with: its settings, its archive and its models.

A version's record is written before it is published, and names all that a run needs to continue
it. So a switch or a rollback changes product, models and settings in the same step.
"""

import json
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from eo_fill.config.project import Project, load_project
from eo_fill.core.errors import check_format, reading_stored
from eo_fill.core.files import update_file
from eo_fill.core.months import Month
from eo_fill.operations.definitions import copy_of_settings, defined_by
from eo_fill.product.spec.records import Release

FORMAT_VERSION = 2
FIRST_VERSION = "1"
RECORD_NAME = "version.json"
SETTINGS_NAME = "project.toml"


class Scope(BaseModel, frozen=True):
    """Some layers and months. None stands for all."""

    layers: tuple[str, ...] | None = None
    first: Month | None = None
    last: Month | None = None

    def covers(self, layer: str, month: Month) -> bool:
        in_months = (self.first or month) <= month <= (self.last or month)
        return in_months and (self.layers is None or layer in self.layers)

    def overlap(self, other: Scope) -> Scope:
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

    base: str | None
    """The version that was current, unless its record was lost."""
    scope: Scope
    keep_model: bool
    inputs: str
    """The archive that it trains on: the version's own, or a snapshot of the one that it shares."""
    abandoned: tuple[str, ...] = ()
    """The archives of its earlier starts, which may hold observations that no other does."""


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
    awaited: dict[str, list[str]] = {}
    """By layer, the files and sources that were failing when its model was trained."""
    replaces: str | None = None
    """The version whose model was trained without those, once they have arrived."""

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(assignment.model for assignment in self.assignments))

    @property
    def archives(self) -> set[str]:
        """Its archive, and any that its campaign has used."""
        campaign = self.campaign
        return {self.archive, *((campaign.inputs, *campaign.abandoned) if campaign else ())}

    @property
    def is_open_campaign(self) -> bool:
        return self.campaign is not None and self.state != "published"

    def assignment(self, layer: str, month: Month) -> Assignment:
        return next(a for a in reversed(self.assignments) if a.scope.covers(layer, month))


def version_folder(project: Project, name: str) -> Path:
    return project.models_folder / "versions" / name


def save_version(project: Project, version: Version) -> None:
    """Write the record and the settings beside it, where they differ from what is there."""
    record = version.model_copy(update={"format_version": FORMAT_VERSION})
    contents = {
        SETTINGS_NAME: copy_of_settings(project),
        RECORD_NAME: record.model_dump_json(indent=2),
    }
    for name, text in contents.items():
        update_file(version_folder(project, version.name) / name, text.encode())


def load_versions(project: Project) -> dict[str, Version]:
    """Every version that has a record, by name."""
    paths = sorted(project.models_folder.glob(f"versions/[!.]*/{RECORD_NAME}"))
    return {version.name: version for version in map(_load_version, paths)}


def _load_version(path: Path) -> Version:
    with reading_stored(path, "delete its folder to train again"):
        stored = json.loads(path.read_bytes())
        is_old = check_format(stored["format_version"], FORMAT_VERSION, path) == 1
        if is_old and stored.get("campaign"):
            stored["campaign"]["inputs"] = f"archives/{stored['name']}.zarr"
        return Version.model_validate(stored)


def migrate_versions(project: Project) -> None:
    """Format 1 kept the whole project file, with any credentials in it."""
    for version in load_versions(project).values():
        if version.format_version < FORMAT_VERSION:
            save_version(frozen_settings(project, version), version)


def frozen_settings(project: Project, version: Version) -> Project:
    """`project` with the grid, model and layers that `version` is made with."""
    return defined_by(load_project(version_folder(project, version.name) / SETTINGS_NAME), project)


def free_name(project: Project, release: Release | None, wanted: str, *also_taken: str) -> str:
    """`wanted`, with a suffix if a campaign or a published version has that name."""
    versions = load_versions(project).values()
    taken = {v.name for v in versions if v.campaign or v.state == "published"}
    taken |= {edition.version for edition in release.editions} if release else set()
    names = (wanted if number == 1 else f"{wanted}.{number}" for number in count(1))
    return next(name for name in names if name not in {*taken, *also_taken})
