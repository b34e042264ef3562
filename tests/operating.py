"""The operations behind the flows, called directly: for tests of rules and not of Prefect."""

from eo_fill.config.project import load_project
from eo_fill.operations import campaign, runs, upkeep
from eo_fill.operations.job import Job
from eo_fill.operations.versions import Scope


def _perform(operation, file, *arguments, **options):
    """Failed files are left in the summary's `failure`."""
    with Job(load_project(file)) as job:
        operation(job, *arguments, **options)
    return job.summary


def run(file, **options):
    return _perform(runs.run, file, **options)


def reprocess(file, version, keep_model=False, hold=False, restart=False):
    request = campaign.CampaignRequest(version, Scope(), keep_model, restart)
    return _perform(campaign.reprocess, file, request, hold)


def rollback(file, to=None):
    return _perform(upkeep.rollback, file, to)


def prune(file, keep=3, drop=()):
    return _perform(upkeep.prune, file, keep, list(drop))
