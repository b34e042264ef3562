"""Reprocessing: a new version, built beside the current one while monthly runs go on.

It holds the "campaign" lock throughout. The "run" lock is taken only to copy the archive at the
start, and to catch up and switch at the end.
"""

from dataclasses import dataclass
from functools import partial
from itertools import count

from pydantic import TypeAdapter

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import delete_folder, update_file
from eo_fill.core.months import describe_months
from eo_fill.operations import releasing, stages
from eo_fill.operations.definitions import changed_keys, changed_layers, is_of_model
from eo_fill.operations.items import clear_journal
from eo_fill.operations.job import Job
from eo_fill.operations.publication import Standing, find_standing, record_standing
from eo_fill.operations.snapshots import link_copy
from eo_fill.operations.summary import describe_change
from eo_fill.operations.versions import (
    Assignment,
    Campaign,
    Scope,
    Version,
    frozen_settings,
    load_versions,
    save_version,
    version_folder,
)
from eo_fill.product.read.comparison import LayerChange, compare
from eo_fill.product.read.releases import current_release
from eo_fill.product.spec.records import check_version
from eo_fill.product.write.current import refresh

CHANGES_NAME = "changes.json"


@dataclass(frozen=True)
class CampaignRequest:
    name: str
    scope: Scope
    keep_model: bool
    restart: bool


def reprocess(job: Job, request: CampaignRequest, hold: bool) -> None:
    with job.locked("campaign"):
        if opened := open_campaign(job, request):
            version = choose_models(job, freeze_inputs(job, opened))
            build(job, version)
            switch(job, version, hold)


def open_campaign(job: Job, request: CampaignRequest) -> Version | None:
    """Start a campaign or take it up again. None if its version is already the current one."""
    check_version(request.name)
    project, name = job.project, request.name
    with job.locked():
        standing, versions = find_standing(project, job.store), load_versions(project)
        version = versions.get(name)
        campaign = version.campaign if version else None
        same = campaign and (campaign.scope, campaign.keep_model) == (
            request.scope,
            request.keep_model,
        )
        edits = changed_keys(frozen_settings(project, version), project) if version else []
        record_standing(project, job.store, standing)
        if version and same and not edits and version == standing.version(versions):
            if standing.release is None:
                raise EoFillError(f"Version {name} is the current one. `eo-fill run` publishes it.")
            _tidy_up(job, project, version)
            return None
        editions = standing.release.editions if standing.release else []
        names = {edition.version for edition in editions}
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
        return _start(job, request, standing, versions)


def _start(
    job: Job, request: CampaignRequest, standing: Standing, versions: dict[str, Version]
) -> Version:
    project, name, base = job.project, request.name, standing.version(versions)
    if standing.current is None:
        raise EoFillError("Nothing has been published yet. `eo-fill run` makes the first version.")
    if base is None and (request.keep_model or request.scope != Scope()):
        raise EoFillError(
            f"{project.models_folder} has no record of the current version, so nothing of it can "
            "be kept. Restore that folder, or leave out --keep-model, --layer and --months."
        )
    edits = changed_keys(frozen_settings(project, base), project) if base else []
    data_edits = [key for key in edits if not is_of_model(key)]
    archive = Archive(project.folder / (base or standing.current).archive)
    _check_request(project, request, archive, edits, data_edits)
    job.executor()  # its faults show before a long ingest
    abandoned: tuple[str, ...] = ()
    if (earlier := versions.get(name)) and earlier.campaign:
        abandoned = (*earlier.campaign.abandoned, earlier.campaign.inputs)
    inputs = _unused_archive(project, name, versions)
    version = Version(
        name=name,
        archive=base.archive if base and not data_edits else inputs,
        campaign=Campaign(
            base=base.name if base else None,
            scope=request.scope,
            keep_model=request.keep_model,
            inputs=inputs,
            abandoned=abandoned,
        ),
        state="ingesting",
    )
    clear_journal(project, name)
    (version_folder(project, name) / CHANGES_NAME).unlink(missing_ok=True)
    save_version(project, version)
    return version


def _unused_archive(project: Project, name: str, versions: dict[str, Version]) -> str:
    """A name may be used again after pruning, while another version lives in its archive."""
    named = {path.lower() for version in versions.values() for path in version.archives}
    paths = (f"archives/{name}{f'~{number}' if number > 1 else ''}.zarr" for number in count(1))
    return next(p for p in paths if p.lower() not in named and not (project.folder / p).exists())


def _check_request(
    project: Project,
    request: CampaignRequest,
    archive: Archive,
    edits: list[str],
    data_edits: list[str],
) -> None:
    scope = request.scope
    if unknown := sorted(set(scope.layers or ()) - set(project.outputs)):
        raise EoFillError(
            f"--layer {unknown[0]} is no output layer. Choose from: {', '.join(project.outputs)}."
        )
    months = archive.span()
    if months and not any(scope.covers(name, m) for name in project.outputs for m in months):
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


def _campaign(version: Version) -> Campaign:
    assert version.campaign is not None
    return version.campaign


def _base_of(project: Project, version: Version) -> Version | None:
    return load_versions(project).get(_campaign(version).base or "")


def freeze_inputs(job: Job, version: Version) -> Version:
    """Make the archive that the campaign trains on. Nothing changes it before the catch-up."""
    inputs = job.project.folder / _campaign(version).inputs
    if version.state != "ingesting" and inputs.exists():
        return version
    defined, archive = frozen_settings(job.project, version), job.project.folder / version.archive
    if archive == inputs:
        _make_own_archive(job, defined, version)
    else:
        # Nothing is ingested into a snapshot, so deleting it never costs an observation.
        with job.locked():
            stages.ingest(job, defined, archive)
            _refuse_failures(job, version)
            link_copy(archive, inputs)
    version = version.model_copy(update={"state": "building"})
    save_version(defined, version)
    return version


def _make_own_archive(job: Job, defined: Project, version: Version) -> None:
    path, base = defined.folder / version.archive, _base_of(defined, version)
    old = defined.folder / base.archive if base else None
    # A copy spares reading the sources again, but only if they would give the same values.
    is_alike = base and not changed_layers(frozen_settings(defined, base), defined)
    if is_alike and old and old.exists() and not path.exists():
        with job.locked():
            link_copy(old, path)
    stages.ingest(job, defined, path)
    _refuse_failures(job, version)
    published = releasing.published_items(job, current_release(job.store))
    releasing.refuse_foreseen_losses(job, defined, Archive(path), published)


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
    defined, campaign = frozen_settings(job.project, version), _campaign(version)
    scope, inherited, awaited = campaign.scope, [], {}
    if campaign.keep_model or scope != Scope():
        if (base := _base_of(defined, version)) is None:
            raise EoFillError(
                f"Version {version.name} builds on version {campaign.base}, whose record is gone. "
                "Begin again with --restart."
            )
        inherited, awaited = base.assignments, base.awaited
    if campaign.keep_model:
        overlaps = [(old.model, old.scope.overlap(scope)) for old in inherited]
    else:
        archive = Archive(defined.folder / campaign.inputs)
        model = stages.train(job, defined, archive, stages.roles_of(defined, archive))
        overlaps = [(model, scope)]
    assignments = [
        Assignment(model=model, since_version=version.name, scope=part) for model, part in overlaps
    ]
    kept = [] if scope == Scope() else inherited
    version = version.model_copy(update={"assignments": [*kept, *assignments], "awaited": awaited})
    save_version(defined, version)
    return version


def build(job: Job, version: Version) -> None:
    """Fill from the frozen inputs. This is the long part, and holds up no monthly run."""
    defined = frozen_settings(job.project, version)
    archive = Archive(defined.folder / _campaign(version).inputs)
    releasing.draft(job, defined, version, archive, current_release(job.store))


def switch(job: Job, version: Version, hold: bool) -> None:
    """Catch up with what arrived meanwhile, compare, verify and, unless told to hold, commit."""
    defined, campaign = frozen_settings(job.project, version), _campaign(version)
    with job.locked():
        standing = find_standing(job.project, job.store)
        now = standing.current.version if standing.current else None
        if campaign.scope != Scope() and now != campaign.base:
            raise EoFillError(
                f"Version {version.name} keeps items of version {campaign.base}, but "
                f"{now} is current now. Begin again with --restart."
            )
        path = defined.folder / version.archive
        stages.ingest(job, defined, path)
        _refuse_failures(job, version)
        drafts = releasing.draft(job, defined, version, Archive(path), standing.release)
        release = releasing.build_release(job, defined, version, drafts)
        if old := standing.release:
            changes = job.step("Comparing", partial(compare, job.store, old, release))
            _report(job, version, old.current.version, changes)
        if hold:
            job.summary.notes.append(
                f"Version {version.name} is built and not published. "
                "Repeat the command without --hold to switch to it."
            )
            return
        releasing.commit(job, defined, version, release)
        _tidy_up(job, defined, version)


def _report(job: Job, version: Version, against: str, changes: list[LayerChange]) -> None:
    path = version_folder(job.project, version.name) / CHANGES_NAME
    update_file(path, TypeAdapter(list[LayerChange]).dump_json(changes, indent=2))
    job.summary.notes.append(f"Against version {against} (in full in {path}):")
    job.summary.notes += [f"  {describe_change(change)}" for change in changes]


def _tidy_up(job: Job, defined: Project, version: Version) -> None:
    refresh(job.store)
    inputs = _campaign(version).inputs
    if all(inputs != other.archive for other in load_versions(defined).values()):
        delete_folder(defined.folder / inputs)
    releasing.conclude(job, defined, version)
