"""The stages of a run. Each does only what is missing, and needs the project's "run" lock."""

from dataclasses import replace
from pathlib import Path

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.errors import EoFillError
from eo_fill.files import digest_of
from eo_fill.hypergraph.manifest import Roles
from eo_fill.pipeline.filling import Items, clear_journal, fill_items, plan_items
from eo_fill.pipeline.job import Job
from eo_fill.pipeline.snapshots import contradicted_months
from eo_fill.pipeline.summary import LayerOutcome, describe_months
from eo_fill.pipeline.versions import (
    FIRST_VERSION,
    Assignment,
    Basis,
    ChangedSettingsError,
    Version,
    data_digest,
    find_basis,
    free_name,
    save_version,
)
from eo_fill.product import layout, publishing
from eo_fill.product.publishing import Draft
from eo_fill.product.records import Release
from eo_fill.product.releases import current_release, has_its_documents, intact_items, refresh
from eo_fill.record import Record


def begin(job: Job, ignoring: str | None = None) -> Basis:
    """Find the version to continue, before anything is written.

    Work that only needs the archive can pass "model." as `ignoring`, to let those keys differ.
    """
    try:
        basis = find_basis(job.project, current_release(job.store), ignoring)
    except ChangedSettingsError as change:
        _accept_moved_sources(job, change)
        return begin(job, ignoring)
    if basis.note:
        job.summary.notes.append(basis.note)
    return basis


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


def ingest(job: Job, settings: Project, archive_path: Path) -> None:
    """Failures go into the summary, so that the run can do the rest and fail at its end."""
    from eo_fill.archive.ingest import ingest as ingest_layers

    stamp = _ingest_stamp(settings, archive_path)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    for other in set(stamp.parent.iterdir()) - {stamp}:
        other.unlink()
    report = ingest_layers(
        settings.grid, settings.layers, settings.folder, archive_path, job.progress
    )
    stamp.touch()
    for layer, months in report.changed.items():
        job.summary.ingested[layer] = sorted({*job.summary.ingested.get(layer, []), *months})
    job.summary.notes += [note for note in report.notes if note not in job.summary.notes]
    job.summary.failure = report.failure_message()


def _ingest_stamp(settings: Project, archive_path: Path) -> Path:
    """Exists once an ingest into this archive has run to its end with these settings."""
    return settings.state_folder / "ingested" / archive_path.name / data_digest(settings)


def _open_archive(basis: Basis) -> Archive:
    """A stage that is run alone must not take values decoded with other settings for these."""
    stamp = _ingest_stamp(basis.settings, basis.archive_path)
    if stamp.parent.exists() and not stamp.exists():
        raise EoFillError(
            f"{basis.archive_path} was not fully ingested with today's [grid] and [layers]. "
            "Run `eo-fill ingest` first."
        )
    return Archive(basis.archive_path)


def roles_of(settings: Project, archive: Archive) -> Roles:
    if lacking := [layer for layer in settings.layers if not archive.months(layer)]:
        raise EoFillError(
            f"layers.{lacking[0]} has no observed month in the archive. "
            "Check its source, then run `eo-fill ingest`."
        )
    infos = {layer: archive.info(layer) for layer in sorted(settings.layers)}
    ranges = {layer: (info.valid_min, info.valid_max) for layer, info in infos.items()}
    return Roles(inputs=settings.inputs, outputs=settings.outputs, valid_ranges=ranges)


def train(job: Job, settings: Project, record: Record, roles: Roles) -> str:
    """Return the id of the model for these settings and data, training it if need be."""
    from eo_fill.hypergraph.keys import model_id
    from eo_fill.hypergraph.splits import check_trainable

    check_trainable(record, roles, settings.model)
    folder = settings.models_folder / model_id(record, roles, settings.model)
    if not folder.is_dir():
        from eo_fill.pipeline.curriculum import layout_of
        from eo_fill.pipeline.forecast import forecast
        from eo_fill.pipeline.training import train_model

        cluster, method = job.cluster(), settings.model.settings()
        extent = layout_of(record, roles, method)
        expected = forecast(record, extent, method, cluster.client, cluster.resources)
        job.tell(expected.describe(settings.folder))
        folder = train_model(
            record,
            roles,
            settings.model,
            settings.models_folder,
            cluster.client,
            cluster.resources,
            job.progress,
        )
        job.summary.trained = str(folder)
    return folder.name


def ensure_model(job: Job, basis: Basis) -> Basis:
    """Train if there is no model. One that replaces a lost model starts a new version."""
    if basis.version:
        return basis
    archive = _open_archive(basis)
    if job.summary.failure and not all(map(archive.months, basis.settings.layers)):
        raise EoFillError("Nothing was trained or published.")  # the failure says why
    model = train(job, basis.settings, archive, roles_of(basis.settings, archive))
    release = current_release(job.store)
    if release is None:
        name = free_name(job.project, release, FIRST_VERSION)
    elif release.current.recipe.get("models") == model:
        name = release.current.version
    else:
        name = retrained_name(basis.settings, release, archive)
    assignments = [Assignment(model=model, since_version=name)]
    version = Version(name=name, archive=basis.archive, assignments=assignments)
    save_version(basis.settings, version)
    return replace(basis, version=version)


def retrained_name(settings: Project, release: Release | None, archive: Archive) -> str:
    last_month = archive.span(list(settings.layers))[-1]
    return free_name(settings, release, f"retrained-{last_month}")


def published_items(job: Job, release: Release | None) -> Items:
    return intact_items(job.store, release.current) if release else {}


def draft(
    job: Job, settings: Project, version: Version, archive: Archive, published: Items
) -> list[Draft]:
    """Fill and write the items that `version` lacks. Readers see none of them yet."""
    plan = plan_items(job, settings, version, archive, published)
    drafts = fill_items(job, version, archive, plan)
    for layer, made in drafts.items():
        before, observed = published.get(layer, {}), set(archive.months(layer))
        job.summary.layers[layer] = LayerOutcome(
            written=[
                item.month
                for item in made.items
                if item.month not in before or before[item.month].assets != item.assets
            ],
            filled=[item.month for item in made.items if item.month not in observed],
            pending=plan.pending[layer],
            relative_mse=made.spec.model.validation.relative_mse,
        )
    return list(drafts.values())


def publish(job: Job, basis: Basis) -> None:
    """Bring the product up to date with the archive, as the version that `basis` names."""
    settings, version = basis.settings, basis.version
    if version is None:
        raise EoFillError(
            f"{settings.models_folder} has no model for {settings.file.name}. "
            "Run `eo-fill train` first, or `eo-fill run` for every stage."
        )
    refresh(job.store)
    before = current_release(job.store)
    archive = _open_archive(basis)
    published = published_items(job, before)
    _refuse_lost_observations(settings, archive, published)
    drafts = draft(job, settings, version, archive, published)
    recipe = _recipe(settings, version, drafts)
    if not (before and before.current.recipe == recipe and has_its_documents(job.store, before)):
        commit(job, build_release(job, settings, version, drafts))
    conclude(job, settings, version)


def _recipe(settings: Project, version: Version, drafts: list[Draft]) -> dict[str, str]:
    """The catalog's record of how a version was made. Equal recipes mean that nothing is new."""
    product = settings.product.model_dump(exclude={"location"})
    layers = [
        (
            made.pending,
            [[item.key, *(file.path for file in item.assets.values())] for item in made.items],
        )
        for made in drafts
    ]
    return {
        "models": " ".join(version.models),
        "archive": version.archive,
        "contents": digest_of(version.name, product, layers),
    }


def _refuse_lost_observations(settings: Project, archive: Archive, published: Items) -> None:
    """An archive that was lost, or rebuilt from fewer files, must not turn them into fills."""
    for layer in settings.outputs:
        observed = {
            month for month, item in published.get(layer, {}).items() if item.quality.source
        }
        accounted = {*archive.months(layer), *archive.failed(layer, observed)}
        if lost := observed - accounted - settings.layers[layer].skipped:
            raise EoFillError(
                f"{archive.path} lacks {layer} for {describe_months(lost)}, which is published as "
                "observed. Nothing was published. Restore the archive, or those files and run "
                "`eo-fill ingest`, or list the months under the layer's `skip`."
            )


def build_release(job: Job, settings: Project, version: Version, drafts: list[Draft]) -> Release:
    recipe = _recipe(settings, version, drafts)
    with job.step("Cataloguing"):
        return publishing.build_release(job.store, settings.product, version.name, drafts, recipe)


def commit(job: Job, release: Release) -> None:
    with job.step("Verifying and publishing"):
        publishing.commit(job.store, release)
    job.summary.released = True


def conclude(job: Job, settings: Project, version: Version) -> None:
    """Note that `version` is in the catalog. Safe to repeat after a crash."""
    save_version(settings, version.model_copy(update={"state": "published"}))
    clear_journal(settings, version.name)
    job.summary.version, job.summary.catalog = version.name, job.store.url(layout.CATALOG)
