"""Reprocessing: a new version, built beside the current one while monthly runs go on.

The caller holds the "campaign" lock throughout. The "run" lock is taken only to copy the archive
at the start, and to catch up and switch at the end.
"""

import shutil
from dataclasses import dataclass

from pydantic import TypeAdapter

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.errors import EoFillError
from eo_fill.files import replacing
from eo_fill.pipeline import stages
from eo_fill.pipeline.filling import clear_journal
from eo_fill.pipeline.job import Job
from eo_fill.pipeline.snapshots import link_copy
from eo_fill.pipeline.summary import describe_change, describe_months
from eo_fill.pipeline.versions import (
    Assignment,
    Campaign,
    Scope,
    Version,
    changed_keys,
    frozen_settings,
    load_versions,
    save_version,
    version_folder,
)
from eo_fill.product.comparison import LayerChange, compare
from eo_fill.product.records import check_version
from eo_fill.product.releases import current_release, read_release, refresh

CHANGES_NAME = "changes.json"


@dataclass(frozen=True)
class Request:
    name: str
    scope: Scope
    keep_model: bool
    restart: bool


def own_archive(name: str) -> str:
    """A campaign's frozen inputs, which stay on as its archive if the grid or layers changed."""
    return f"archives/{name}.zarr"


def open_campaign(job: Job, request: Request) -> Version | None:
    """Start a campaign or take it up again. None if its version is already the current one."""
    check_version(request.name)
    project, name = job.project, request.name
    with job.locked():
        release, versions = read_release(job.store), load_versions(project)
        version = versions.get(name)
        campaign = version.campaign if version else None
        same = campaign and (campaign.scope, campaign.keep_model) == (
            request.scope,
            request.keep_model,
        )
        edits = changed_keys(frozen_settings(project, version), project) if version else []
        if version and same and not edits and name == release.current.version:
            _tidy_up(job, project, version)
            return None
        names = {edition.version for edition in release.editions}
        names |= {old.name for old in versions.values() if old.state == "published"}
        if name.lower() in map(str.lower, names):  # some filesystems ignore case
            raise EoFillError(
                f"--version {name} has been published before, and a version never changes its "
                "meaning. Choose another name, or go back to it with `eo-fill rollback`."
            )
        if version and campaign and not request.restart:
            if not same:
                raise EoFillError(
                    f"--version {name} was started with other options. Give the same ones to "
                    "resume it, or add --restart to begin again."
                )
            if edits:
                job.summary.notes.append(
                    f"Version {name} keeps the settings that it started with, although "
                    f"{', '.join(edits)} changed since. Use --restart to take up a change."
                )
            return version
        return _start(job, request, versions.get(release.current.version))


def _start(job: Job, request: Request, base: Version | None) -> Version:
    project = job.project
    if base is None:
        raise EoFillError(
            f"{project.models_folder} has no record of the current version. "
            "Restore that folder, or run `eo-fill run` to train again."
        )
    edits = changed_keys(frozen_settings(project, base), project)
    data_edits = [key for key in edits if not key.startswith("model.")]
    _check_request(project, request, Archive(project.folder / base.archive), edits, data_edits)
    job.check_cluster()
    discard(project, request.name)
    # A copy would mix old and new values wherever a source has lost a file since.
    if all(map(_leaves_values_alone, data_edits)):
        link_copy(project.folder / base.archive, project.folder / own_archive(request.name))
    version = Version(
        name=request.name,
        archive=own_archive(request.name) if data_edits else base.archive,
        campaign=Campaign(base=base.name, scope=request.scope, keep_model=request.keep_model),
        state="ingesting",
    )
    save_version(project, version)
    return version


def _leaves_values_alone(key: str) -> bool:
    """Whether the change adds or removes a layer, or gives it the other role."""
    table, _, *within = key.split(".")
    return table == "layers" and within in ([], ["role"])


def _check_request(
    project: Project, request: Request, archive: Archive, edits: list[str], data_edits: list[str]
) -> None:
    scope = request.scope
    if unknown := sorted(set(scope.layers or ()) - set(project.outputs)):
        raise EoFillError(
            f"--layer {unknown[0]} is no output layer. Choose from: {', '.join(project.outputs)}."
        )
    months = archive.span()
    if not any(scope.covers(layer, month) for layer in project.outputs for month in months):
        raise EoFillError(
            f"--months selects nothing. Choose from the record: {describe_months(months)}."
        )
    if request.keep_model and edits:
        raise EoFillError(
            f"--keep-model: the current model was made before {', '.join(edits)} changed. "
            "Leave the option out, or undo the change."
        )
    if scope != Scope() and data_edits:
        raise EoFillError(
            f"{', '.join(data_edits)} changed, so no current item can be kept. "
            "Reprocess without --layer and --months."
        )


def discard(project: Project, name: str) -> None:
    """Delete a version's record, journal and own archive."""
    shutil.rmtree(version_folder(project, name), ignore_errors=True)
    shutil.rmtree(project.folder / own_archive(name), ignore_errors=True)
    clear_journal(project, name)


def _settings(job: Job, version: Version) -> Project:
    """The campaign's own, with whatever has changed since that needs no new version."""
    frozen = frozen_settings(job.project, version)
    return frozen if changed_keys(frozen, job.project) else job.project


def _base_of(project: Project, version: Version) -> Version:
    assert version.campaign is not None
    if base := load_versions(project).get(version.campaign.base):
        return base
    raise EoFillError(
        f"Version {version.name} builds on version {version.campaign.base}, which has been "
        "pruned. Begin again with --restart."
    )


def freeze_inputs(job: Job, version: Version) -> Version:
    """Ingest into the campaign's archive, once. Nothing changes it again before the catch-up."""
    if version.state != "ingesting":
        return version
    settings = _settings(job, version)
    path = settings.folder / own_archive(version.name)
    stages.ingest(job, settings, path)
    _refuse_failures(job, version)
    old, new = Archive(settings.folder / _base_of(settings, version).archive), Archive(path)
    for layer in settings.layers.keys() & set(old.layers):
        if lost := set(old.months(layer)) - set(new.months(layer)) - settings.layers[layer].skipped:
            raise EoFillError(
                f"layers.{layer}: the source no longer has {describe_months(lost)}, or not on this "
                f"grid, so version {version.name} would lose observations. Restore those files, "
                "or list the months under `skip`."
            )
    version = version.model_copy(update={"state": "building"})
    save_version(settings, version)
    return version


def _refuse_failures(job: Job, version: Version) -> None:
    if job.summary.failure:
        raise EoFillError(
            f"Version {version.name} is on hold until every month has arrived, and the current "
            "version is unchanged. The same command resumes it."
        )


def choose_models(job: Job, version: Version) -> Version:
    """Train on the frozen inputs, or take the current models, for the campaign's scope."""
    if version.assignments:
        return version
    assert version.campaign is not None
    settings, scope = _settings(job, version), version.campaign.scope
    inherited = _base_of(settings, version).assignments
    if version.campaign.keep_model:
        overlaps = [(old.model, old.scope.overlap(scope)) for old in inherited]
    else:
        archive = Archive(settings.folder / own_archive(version.name))
        model = stages.train(job, settings, archive, stages.roles_of(settings, archive))
        overlaps = [(model, scope)]
    assignments = [
        Assignment(model=model, since_version=version.name, scope=part) for model, part in overlaps
    ]
    kept = [] if scope == Scope() else inherited
    version = version.model_copy(update={"assignments": [*kept, *assignments]})
    save_version(settings, version)
    return version


def build(job: Job, version: Version) -> None:
    """Fill from the frozen inputs. This is the long part, and holds up no monthly run."""
    settings = _settings(job, version)
    archive = Archive(settings.folder / own_archive(version.name))
    published = stages.published_items(job, current_release(job.store))
    stages.draft(job, settings, version, archive, published)


def switch(job: Job, version: Version, hold: bool) -> None:
    """Catch up with what arrived meanwhile, compare, verify and, unless told to hold, commit."""
    assert version.campaign is not None
    settings = _settings(job, version)
    with job.locked():
        current = read_release(job.store)
        if version.campaign.scope != Scope() and current.current.version != version.campaign.base:
            raise EoFillError(
                f"Version {version.name} keeps items of version {version.campaign.base}, but "
                f"{current.current.version} is current now. Begin again with --restart."
            )
        path = settings.folder / version.archive
        stages.ingest(job, settings, path)
        _refuse_failures(job, version)
        published = stages.published_items(job, current)
        drafts = stages.draft(job, settings, version, Archive(path), published)
        release = stages.build_release(job, settings, version, drafts)
        with job.step("Comparing"):
            _report(job, version, current.current.version, compare(job.store, current, release))
        if hold:
            job.summary.notes.append(
                f"Version {version.name} is built and not published. "
                "Repeat the command without --hold to switch to it."
            )
            return
        stages.commit(job, release)
        _tidy_up(job, settings, version)


def _report(job: Job, version: Version, against: str, changes: list[LayerChange]) -> None:
    path = version_folder(job.project, version.name) / CHANGES_NAME
    with replacing(path) as partial:
        partial.write_bytes(TypeAdapter(list[LayerChange]).dump_json(changes, indent=2))
    job.summary.notes.append(f"Against version {against} (in full in {path}):")
    job.summary.notes += [f"  {describe_change(change)}" for change in changes]


def _tidy_up(job: Job, settings: Project, version: Version) -> None:
    refresh(job.store)
    if version.archive != own_archive(version.name):
        shutil.rmtree(settings.folder / own_archive(version.name), ignore_errors=True)
    stages.conclude(job, settings, version)
