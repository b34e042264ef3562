"""Rolling back, and deleting what no kept release needs."""

import shutil
from functools import partial

from eo_fill.archive.release_marks import prune_archive, restore_release
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import delete_folder
from eo_fill.core.months import describe_months
from eo_fill.core.progress import count
from eo_fill.model.manifest import MANIFEST_NAME
from eo_fill.operations import publication
from eo_fill.operations.items import clear_journal, journal_folder, read_journal
from eo_fill.operations.job import Job
from eo_fill.operations.versions import Version, load_versions, version_folder
from eo_fill.product.read.releases import current_release, history, read_release
from eo_fill.product.read.store import Store
from eo_fill.product.spec.records import Release
from eo_fill.product.write import history as product_history
from eo_fill.product.write.gate import Consent, find_losses


def rollback(job: Job, to: str | None) -> None:
    project, notes = job.project, job.summary.notes
    with job.locked():
        version = load_versions(project).get(to or "")
        if version and version.state == "published" and current_release(job.store) is None:
            publication.choose_version(project, job.store, version)
            notes.append(f"There is no product yet. The next run publishes version {to}.")
            return
        left = _own_release(job)
        release = product_history.rollback(job.store, to, partial(_return_to, job))
        losses = find_losses(job.store, left, release, Consent())
    notes.insert(
        0,
        f"Rolled back to release {release.id}, version {release.current.version}. "
        f"`eo-fill rollback --to {left.id}` undoes this.",
    )
    notes += [f"The product no longer has {loss}." for loss in losses]
    notes.append(
        "The next run publishes the archive's later months again, and whatever the sources still "
        "offer. So first replace or remove a wrong file, or list a wrong month under `skip`."
    )


def _own_release(job: Job) -> Release:
    standing = publication.find_standing(job.project, job.store)
    publication.record_standing(job.project, job.store, standing)
    return read_release(job.store)


def _return_to(job: Job, store: Store, release: Release) -> None:
    """The archive goes first, so that repeating a rollback that was cut short finishes it."""
    archive = job.project.folder / publication.current_in(job.project, release).archive
    for layer, months in restore_release(archive, release.id).items():
        job.summary.notes.append(
            f"The archive has its earlier {layer} for {describe_months(months)}."
        )
    publication.switch_to(job.project, store, release)


def prune(job: Job, keep: int, drop: list[str]) -> None:
    """Keep the last `keep` releases, and every version in them that is not named in `drop`."""
    project = job.project
    with job.locked("campaign"), job.locked():
        editions = [edition.version for edition in _own_release(job).editions]
        standing, versions = publication.find_standing(project, job.store), load_versions(project)
        assert standing.current is not None
        if standing.current.version != editions[-1]:
            raise EoFillError(
                f"{job.store.location} does not have the current version, "
                f"{standing.current.version}. Publish it with `eo-fill run` before pruning."
            )
        if unknown := [name for name in drop if name not in versions and name not in editions]:
            raise EoFillError(
                f"--drop-version {unknown[0]}: there is no such version. "
                f"Choose from: {', '.join(dict.fromkeys([*editions, *versions]))}."
            )
        journals = [journal_folder(project, name) for name in versions if name not in drop]
        awaiting = [item for journal in journals for _, item in read_journal(journal)]
        switch = partial(publication.switch_to, project)
        published = [name for name in drop if name in editions]
        pruned = product_history.prune(job.store, keep, published, awaiting, switch)
        releases = history(job.store)
        held = [edition for release in releases for edition in release.editions]
        kept = [
            version
            for name, version in versions.items()
            if any(edition.version == name for edition in held)
            or (version.state != "published" and name not in drop)
        ]
        # A version whose record is lost still names its archive in the catalog.
        in_use = {edition.recipe.archive for edition in held}
        _delete_archives(job, versions, kept, drop, in_use)
        for version in versions.values():
            if version not in kept:
                delete_folder(version_folder(project, version.name))
                clear_journal(project, version.name)
        models = _delete_models(job, kept)
        kept_releases = {release.id for release in releases}
        maps = sum(prune_archive(path, kept_releases) for path in project.archive_paths)
    job.summary.notes.append(
        f"Deleted {count(len(pruned.releases), 'release')} ({count(pruned.files, 'file')}, "
        f"{pruned.bytes / 1e6:.1f} MB), {count(models, 'model')} and "
        f"{count(maps, 'superseded map')}."
    )


def _delete_archives(
    job: Job, versions: dict[str, Version], kept: list[Version], drop: list[str], in_use: set[str]
) -> None:
    """An archive may hold months that no source has, so a version's own goes only when named."""
    spared = {job.project.archive_path.name, *in_use}
    for version in kept:
        spared |= version.archives if version.is_open_campaign else {version.archive}
    doomed = set()
    for version in versions.values():
        if version.name in drop:
            doomed |= version.archives
        elif version.state == "published":
            doomed |= version.archives - {other.archive for other in versions.values()}
    for archive in doomed - spared:
        delete_folder(job.project.folder / archive)


def _delete_models(job: Job, kept: list[Version]) -> int:
    needed = {model for version in kept for model in version.models}
    manifests = job.project.models_folder.glob(f"[!.]*/{MANIFEST_NAME}")
    unused = [manifest.parent for manifest in manifests if manifest.parent.name not in needed]
    for folder in unused:
        delete_folder(folder)
    if not any(version.is_open_campaign for version in kept):
        # The checkpoints of trainings that were cut short and never taken up again.
        shutil.rmtree(job.project.models_folder / ".work", ignore_errors=True)
    return len(unused)
