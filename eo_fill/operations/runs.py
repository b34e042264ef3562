"""The monthly run, and each of its stages alone."""

from functools import partial

from eo_fill.operations import health, publication, releasing, retraining, stages
from eo_fill.operations.job import Job


def run(job: Job, scheduled: bool = False, take_over: bool = False) -> None:
    with job.locked():
        if take_over:
            publication.take_over(job.project, job.store)
        basis = stages.begin(job)
        if basis.version is None:
            job.check_cluster()
        stages.ingest(job, basis.settings, basis.archive_path)
        last_delivery = health.note_receipt(basis)
        basis = stages.ensure_model(job, basis)
        releasing.publish(job, basis)
        retraining.review(job, basis)
        if scheduled:
            job.phase("Check the sources", partial(health.check_silence, basis, last_delivery))


def ingest(job: Job) -> None:
    with job.locked():
        basis = stages.begin(job)
        stages.ingest(job, basis.settings, basis.archive_path)
    if not job.summary.ingested:
        job.summary.notes.append(f"Nothing new to ingest into {basis.archive_path}")


def train(job: Job) -> None:
    with job.locked():
        stages.ensure_model(job, stages.begin(job))
    if not job.summary.trained:
        job.summary.notes.append(
            f"{job.project.models_folder} has a model. `eo-fill reprocess` trains another."
        )


def publish(job: Job) -> None:
    with job.locked():
        releasing.publish(job, stages.begin(job))
