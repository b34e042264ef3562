"""The flows. Each takes the path of a project file, and does only what is missing."""

from pathlib import Path

from prefect import flow

from eo_fill.operations import campaign, runs, upkeep
from eo_fill.operations.summary import Summary
from eo_fill.operations.versions import Scope
from eo_fill_flows.jobs import flow_job


@flow(name="eo-fill")
def run(project_file: Path, scheduled: bool = False, take_over: bool = False) -> Summary:
    """Ingest, train if there is no model, fill, publish, and apply the retraining policy."""
    with flow_job(project_file, "monthly run" if scheduled else "run") as job:
        runs.run(job, scheduled, take_over)
    return job.summary


@flow(name="eo-fill-ingest")
def ingest(project_file: Path) -> Summary:
    """Bring new and changed months into the archive."""
    with flow_job(project_file, "ingest") as job:
        runs.ingest(job)
    return job.summary


@flow(name="eo-fill-train")
def train(project_file: Path) -> Summary:
    """Train on the archive, unless there is a model."""
    with flow_job(project_file, "train") as job:
        runs.train(job)
    return job.summary


@flow(name="eo-fill-publish")
def publish(project_file: Path) -> Summary:
    """Fill and publish the items that have changed."""
    with flow_job(project_file, "publish") as job:
        runs.publish(job)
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
    with flow_job(project_file, "reprocess", f"as version {version}") as job:
        campaign.reprocess(job, campaign.CampaignRequest(version, scope, keep_model, restart), hold)
    return job.summary


@flow(name="eo-fill-rollback")
def rollback(project_file: Path, to: str | None = None) -> Summary:
    """Make an earlier release current."""
    with flow_job(project_file, "rollback", f"to {to}" if to else "") as job:
        upkeep.rollback(job, to)  # no task, since a retry would go back one release further
    return job.summary


@flow(name="eo-fill-prune")
def prune(project_file: Path, keep: int, drop_versions: list[str]) -> Summary:
    """Delete old releases, and the models and superseded maps that only they used."""
    with flow_job(project_file, "prune") as job:
        job.phase("Prune", lambda: upkeep.prune(job, keep, drop_versions))
    return job.summary
