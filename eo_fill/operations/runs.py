"""The monthly run, and each of its stages alone."""

from functools import partial

from eo_fill.operations import health, publication, releasing, retraining, stages
from eo_fill.operations.job import Job


def run(job: Job, scheduled: bool = False, take_over: bool = False) -> None:
    with job.locked():
        if take_over:
            publication.take_over(job.project, job.store)
        state = stages.begin(job)
        if state.version is None:
            job.executor()  # which then ingests too, and shows its faults before a long wait
        stages.ingest(job, state.project, state.archive_path)
        last_delivery = health.note_receipt(state)
        state = stages.ensure_model(job, state)
        releasing.publish(job, state)
        retraining.review(job, state)
        if scheduled:
            job.phase("Check the sources", partial(health.check_deliveries, state, last_delivery))


def ingest(job: Job) -> None:
    with job.locked():
        state = stages.begin(job)
        stages.ingest(job, state.project, state.archive_path)
    if not job.summary.ingested:
        job.summary.notes.append(f"Nothing new to ingest into {state.archive_path}")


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
