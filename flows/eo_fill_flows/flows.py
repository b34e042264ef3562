"""The flows. Each takes the path of a project file, and does only what is missing."""

from pathlib import Path

from prefect import flow

from eo_fill.pipeline import campaign, retraining, silence, stages, upkeep
from eo_fill.pipeline.summary import Summary
from eo_fill.pipeline.versions import Scope
from eo_fill_flows.jobs import flow_job, stage

ingest_task = stage(stages.ingest)
train_task = stage(stages.ensure_model)
publish_task = stage(stages.publish)
review_task = stage(retraining.review)
freeze_task = stage(campaign.freeze_inputs)
choose_models_task = stage(campaign.choose_models)
build_task = stage(campaign.build)
switch_task = stage(campaign.switch)


@flow(name="eo-fill")
def run(project_file: Path, scheduled: bool = False) -> Summary:
    """Ingest, train if there is no model, fill, publish, and apply the retraining policy."""
    with flow_job(project_file) as job, job.locked():
        basis = stages.begin(job)
        if basis.version is None:
            job.check_cluster()
        ingest_task(job, basis.settings, basis.archive_path)
        last_delivery = silence.note_receipt(basis)
        basis = train_task(job, basis)
        publish_task(job, basis)
        review_task(job, basis)
        if scheduled:
            silence.check_silence(basis, last_delivery)
    return job.summary


@flow(name="eo-fill-ingest")
def ingest(project_file: Path) -> Summary:
    """Bring new and changed months into the archive."""
    with flow_job(project_file) as job, job.locked():
        basis = stages.begin(job)
        ingest_task(job, basis.settings, basis.archive_path)
        if not job.summary.ingested:
            job.summary.notes.append(f"Nothing new to ingest into {basis.archive_path}")
    return job.summary


@flow(name="eo-fill-train")
def train(project_file: Path) -> Summary:
    """Train on the archive, unless there is a model."""
    with flow_job(project_file) as job, job.locked():
        train_task(job, stages.begin(job))
        if not job.summary.trained:
            job.summary.notes.append(
                f"{job.project.models_folder} has a model. `eo-fill reprocess` trains another."
            )
    return job.summary


@flow(name="eo-fill-publish")
def publish(project_file: Path) -> Summary:
    """Fill and publish the items that have changed."""
    with flow_job(project_file) as job, job.locked():
        publish_task(job, stages.begin(job))
    return job.summary


@flow(name="eo-fill-reprocess")
def reprocess(
    project_file: Path,
    version: str,
    scope: Scope = Scope(),  # noqa: B008 (it is frozen)
    keep_model: bool = False,
    hold: bool = False,
    restart: bool = False,
) -> Summary:
    """Build a new version beside the current one, and switch to it."""
    with flow_job(project_file) as job, job.locked("campaign"):
        request = campaign.Request(version, scope, keep_model, restart)
        if opened := campaign.open_campaign(job, request):
            chosen = choose_models_task(job, freeze_task(job, opened))
            build_task(job, chosen)
            switch_task(job, chosen, hold)
    return job.summary


@flow(name="eo-fill-rollback")
def rollback(project_file: Path, to: str | None = None) -> Summary:
    """Make an earlier release current."""
    with flow_job(project_file) as job:
        upkeep.rollback(job, to)
    return job.summary


@flow(name="eo-fill-prune")
def prune(project_file: Path, keep: int, drop_versions: list[str]) -> Summary:
    """Delete old releases, and the models that only they used."""
    with flow_job(project_file) as job:
        upkeep.prune(job, keep, drop_versions)
    return job.summary
