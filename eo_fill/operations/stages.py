"""A run's stages up to its model. Each does only what is missing, and needs the "run" lock."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.cube import LayerCube
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import describe_months
from eo_fill.model.manifest import Manifest, Roles
from eo_fill.operations.definitions import data_digest
from eo_fill.operations.job import Job
from eo_fill.operations.publication import find_standing, record_standing
from eo_fill.operations.run_state import ChangedSettingsError, RunState, find_run_state
from eo_fill.operations.snapshots import contradicted_months
from eo_fill.operations.versions import FIRST_VERSION, Assignment, Version, free_name, save_version
from eo_fill.product.spec.records import Release


def begin(job: Job, any_model: bool = False) -> RunState:
    """Find the version to continue. If that raises, nothing has been written.

    Work that only needs the archive can pass `any_model`, to let the model's keys differ.
    """
    standing = find_standing(job.project, job.store)
    try:
        state = find_run_state(job.project, standing, any_model)
    except ChangedSettingsError as change:
        _accept_moved_sources(job, change)
        return begin(job, any_model)
    record_standing(job.project, job.store, standing)
    if state.note:
        job.summary.notes.append(state.note)
    return state


def _accept_moved_sources(job: Job, change: ChangedSettingsError) -> None:
    """A new `source` needs no new version if it gives the values that the archive has."""
    moved = [key.split(".")[1] for key in change.keys if key.split(".")[2:] == ["source"]]
    if len(moved) < len(change.keys):
        raise change
    archive = Archive(job.project.folder / change.version.archive)
    for layer, months in contradicted_months(job, archive, moved).items():
        raise EoFillError(
            f"{change}\nThe new source of {layer} has other values for {describe_months(months)}."
        )
    save_version(job.project, change.version)


def ingest(job: Job, project: Project, archive_path: Path) -> None:
    """Failures go into the summary, so that the run can do the rest and fail at its end."""
    from eo_fill.ingest.ingestion import ingest as ingest_layers

    stamp = _ingest_stamp(project, archive_path)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    for other in set(stamp.parent.iterdir()) - {stamp}:
        other.unlink()
    archive_path.parent.mkdir(exist_ok=True)
    report = ingest_layers(
        project.grid,
        project.layers,
        project.folder,
        archive_path,
        job.progress,
        project.archive_paths,
        job.phase,
        job.running_executor,
    )
    stamp.touch()
    for layer, months in report.changed.items():
        job.summary.ingested[layer] = sorted({*job.summary.ingested.get(layer, []), *months})
    job.summary.notes += [note for note in report.notes if note not in job.summary.notes]
    job.summary.failure = report.failure_message()


def _ingest_stamp(project: Project, archive_path: Path) -> Path:
    """Exists once an ingest into this archive has run to its end with these settings."""
    return project.state_folder / "ingested" / archive_path.name / data_digest(project)


def open_archive(state: RunState) -> Archive:
    """A stage that is run alone must not take values decoded with other settings for these."""
    stamp = _ingest_stamp(state.project, state.archive_path)
    if stamp.parent.exists() and not stamp.exists():
        raise EoFillError(
            f"{state.archive_path} was not fully ingested with today's [grid] and [layers]. "
            "Run `eo-fill ingest` first."
        )
    return Archive(state.archive_path)


def roles_of(project: Project, archive: Archive) -> Roles:
    if lacking := [layer for layer in project.layers if not archive.months(layer)]:
        raise EoFillError(
            f"layers.{lacking[0]} has no observed month in the archive. "
            "Check its source, then run `eo-fill ingest`."
        )
    infos = {layer: archive.info(layer) for layer in sorted(project.layers)}
    ranges = {layer: (info.valid_min, info.valid_max) for layer, info in infos.items()}
    named = {name: project.layers[name].predictors for name in project.outputs}
    return Roles(
        inputs=project.inputs,
        outputs=project.outputs,
        valid_ranges=ranges,
        statics=project.statics,
        predictors={name: sorted(own) for name, own in named.items() if own is not None},
    )


def train(job: Job, project: Project, cube: LayerCube, roles: Roles) -> str:
    """Return the id of the model for these settings and data, training it if need be."""
    from eo_fill.model.keys import model_id
    from eo_fill.training.splits import check_trainable

    settings = project.model.settings()
    check_trainable(cube, roles, settings)
    folder = project.models_folder / model_id(cube, roles, settings)
    if not folder.is_dir():
        job.phase("Train", partial(_train, job, project, cube, roles))
        job.summary.trained = str(folder)
        job.summary.notes += Manifest.load(folder).notes
    return folder.name


def _train(job: Job, project: Project, cube: LayerCube, roles: Roles) -> None:
    executor, settings = job.executor(), project.model.settings()
    executor.check_libraries()
    from eo_fill.training.disk_space import bytes_needed, describe_need
    from eo_fill.training.train import train_model

    job.tell(describe_need(bytes_needed(cube, roles, settings), project.folder))
    train_model(cube, roles, settings, project.models_folder, executor, job.progress, job.run_phase)


def ensure_model(job: Job, state: RunState) -> RunState:
    """Train if there is no model, or if the files that were failing at its training have arrived.

    A model that takes the place of a published one starts a new version.
    """
    project, old = state.project, state.version
    if old and not _awaited_files_arrived(job, state, old):
        return state
    archive = open_archive(state)
    if job.summary.failure and not all(map(archive.months, project.layers)):
        raise EoFillError("Nothing was trained or published.")  # the failure says why
    model = train(job, project, archive, roles_of(project, archive))
    standing = find_standing(job.project, job.store)
    if old and old.state != "published" and standing.version({old.name: old}) is None:
        name = old.name
    elif standing.current is None:
        name = free_name(project, None, FIRST_VERSION)
    elif standing.current.models == [model]:
        name = standing.current.version
    else:
        name = retrained_name(project, standing.release, archive, standing.current.version)
    failing = {layer: [one.location for one in archive.problems(layer)] for layer in project.layers}
    version = Version(
        name=name,
        archive=state.archive,
        assignments=[Assignment(model=model, since_version=name)],
        awaited={layer: locations for layer, locations in failing.items() if locations},
        replaces=standing.current.version if old and standing.current else None,
    )
    save_version(project, version)
    if old and old.name != name:
        # So that a rollback to it is not undone by the next run.
        save_version(project, old.model_copy(update={"awaited": {}, "state": "published"}))
    if version.awaited:
        job.summary.notes.append(
            f"The model was trained while files of {', '.join(version.awaited)} were failing. "
            "A later run replaces it once they have arrived."
        )
    return replace(state, version=version)


def _awaited_files_arrived(job: Job, state: RunState, version: Version) -> bool:
    """Half of them is enough, so that one that never comes does not keep a poor model for ever."""
    if not version.awaited:
        return False
    archive = Archive(state.archive_path)
    awaited = {(layer, place) for layer, places in version.awaited.items() for place in places}
    failing = {
        (layer, one.location) for layer in version.awaited for one in archive.problems(layer)
    }
    learned = Manifest.load(state.project.models_folder / version.models[0]).data
    has_more = any(
        archive.digest(layer, month) != learned[layer].get(month)
        for layer in {layer for layer, _ in awaited - failing}
        for month in archive.months(layer)
    )
    if not has_more or 2 * len(awaited & failing) > len(awaited):
        return False
    reason = "files that were failing when the model was trained have arrived"
    if state.project.retrain.enabled:
        job.summary.notes.append(f"Retraining, because {reason}.")
    else:
        job.summary.notes.append(f"Retraining is off, but {reason}. `eo-fill reprocess` uses them.")
    return state.project.retrain.enabled


def retrained_name(
    project: Project, release: Release | None, archive: Archive, current: str
) -> str:
    last_month = archive.span(list(project.layers))[-1]
    return free_name(project, release, f"retrained-{last_month}", current)
