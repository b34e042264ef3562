"""What a run continues: the current version, with the settings and archive that it is made with."""

from dataclasses import dataclass
from pathlib import Path

from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.operations.definitions import changed_keys, is_of_model
from eo_fill.operations.publication import Standing
from eo_fill.operations.versions import (
    SETTINGS_NAME,
    Version,
    frozen_settings,
    load_versions,
    version_folder,
)


@dataclass(frozen=True)
class RunState:
    project: Project
    """The project file, or the current version's copy while the file describes another version."""
    version: Version | None
    """None when a model has to be trained first."""
    archive: str
    note: str | None = None

    @property
    def archive_path(self) -> Path:
        return self.project.folder / self.archive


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


def find_run_state(project: Project, standing: Standing, any_model: bool = False) -> RunState:
    """Raises if the project file no longer describes the published product."""
    versions = load_versions(project)

    def edits(version: Version, defined: Project) -> list[str]:
        keys = changed_keys(frozen_settings(project, version), defined)
        return [key for key in keys if not (any_model and is_of_model(key))]

    def has_models(version: Version) -> bool:
        return all((project.models_folder / model).is_dir() for model in version.models)

    defined, note, current = project, None, standing.version(versions)
    if current and edits(current, project):
        defined = frozen_settings(project, current)
        keys = changed_keys(defined, project)
        described = [version for version in versions.values() if not edits(version, project)]
        if not described:
            raise ChangedSettingsError(project, current, keys)
        other = max(described, key=lambda version: version.is_open_campaign)
        note = (
            f"{project.file.name} describes version {other.name}, which is not the "
            f"current one. Version {current.name} keeps its own {', '.join(keys)}."
        )

    usable = current if current and has_models(current) else None
    for version in versions.values():
        is_waiting = version.state != "published" and not version.campaign and version != current
        is_wanted = usable is None or version.replaces == usable.name
        if is_waiting and is_wanted and has_models(version) and not edits(version, defined):
            return RunState(defined, version, version.archive, note)
    recorded = current or standing.current
    archive = recorded.archive if recorded else project.archive_path.name
    return RunState(defined, usable, archive, note)
