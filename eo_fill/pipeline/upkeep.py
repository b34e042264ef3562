"""Rolling back, and deleting what no kept release needs."""

import shutil

from eo_fill.errors import EoFillError
from eo_fill.hypergraph.manifest import MANIFEST_NAME
from eo_fill.pipeline.campaign import discard, own_archive
from eo_fill.pipeline.filling import clear_journal, journal_folder, read_journal
from eo_fill.pipeline.job import Job
from eo_fill.pipeline.summary import count
from eo_fill.pipeline.versions import Version, load_versions, version_folder
from eo_fill.product import history
from eo_fill.product.releases import read_release


def rollback(job: Job, to: str | None) -> None:
    with job.locked():
        left = read_release(job.store)
        release = history.rollback(job.store, to)
    job.summary.notes.append(
        f"Rolled back to release {release.id}, version {release.current.version}. "
        f"`eo-fill rollback --to {left.id}` undoes this."
    )
    if release.current.version == left.current.version:
        job.summary.notes.append(
            "The next run publishes whatever the archive holds, so mend the cause first."
        )


def prune(job: Job, keep: int, drop: list[str]) -> None:
    """Keep the last `keep` releases, and every version in them that is not named in `drop`."""
    project = job.project
    with job.locked("campaign"), job.locked():
        versions = load_versions(project)
        editions = [edition.version for edition in read_release(job.store).editions]
        if unknown := [name for name in drop if name not in versions and name not in editions]:
            raise EoFillError(
                f"--drop-version {unknown[0]}: there is no such version. "
                f"Choose from: {', '.join(dict.fromkeys([*editions, *versions]))}."
            )
        journals = [journal_folder(project, name) for name in versions if name not in drop]
        awaiting = [item for journal in journals for _, item in read_journal(journal)]
        pruned = history.prune(job.store, keep, [n for n in drop if n in editions], awaiting)
        held = {e.version for release in history.history(job.store) for e in release.editions}
        kept = [
            version
            for name, version in versions.items()
            if name in held or (version.state != "published" and name not in drop)
        ]
        _delete_records(job, [v for v in versions.values() if v not in kept], kept, drop)
        models = _delete_models(job, kept)
    job.summary.notes.append(
        f"Deleted {count(len(pruned.releases), 'release')} ({count(pruned.files, 'file')}, "
        f"{pruned.bytes / 1e6:.1f} MB) and {count(models, 'model')}."
    )


def _delete_records(job: Job, gone: list[Version], kept: list[Version], drop: list[str]) -> None:
    in_use = {version.archive for version in kept}
    for version in gone:
        # An archive may hold months that no source has any more, so it goes only when named.
        if version.name in drop and own_archive(version.name) not in in_use:
            discard(job.project, version.name)
        else:
            shutil.rmtree(version_folder(job.project, version.name))
            clear_journal(job.project, version.name)


def _delete_models(job: Job, kept: list[Version]) -> int:
    needed = {model for version in kept for model in version.models}
    manifests = job.project.models_folder.glob(f"[!.]*/{MANIFEST_NAME}")
    unused = [manifest.parent for manifest in manifests if manifest.parent.name not in needed]
    # Moved first, because a half-deleted folder under a model's name would pass for that model.
    trash = job.project.models_folder / ".trash"
    shutil.rmtree(trash, ignore_errors=True)
    trash.mkdir(parents=True)
    for folder in unused:
        folder.rename(trash / folder.name)
    shutil.rmtree(trash)
    if not any(version.is_open_campaign for version in kept):
        # The checkpoints of trainings that were cut short and never taken up again.
        shutil.rmtree(job.project.models_folder / ".work", ignore_errors=True)
    return len(unused)
