"""The flows' work without Prefect or Dask, under the flows' own names: for tests of rules."""

from eo_fill.compute.executor import LocalExecutor
from eo_fill.config.project import load_project
from eo_fill.core.errors import EoFillError
from eo_fill.operations import campaign, runs, upkeep
from eo_fill.operations.job import Job
from eo_fill.operations.versions import Scope


class Operations:
    def __init__(self, raises):
        """Unless it `raises` as a flow does, failed files are left in the summary's `failure`."""
        self.raises = raises

    def _perform(self, operation, file, *arguments, **options):
        job = Job(load_project(file), executor=LocalExecutor())
        try:
            with job:
                operation(job, *arguments, **options)
        except EoFillError as error:
            if self.raises and job.summary.failure:
                raise EoFillError(f"{job.summary.failure}\n{error}") from error
            raise
        if self.raises and job.summary.failure:
            raise EoFillError(job.summary.failure)
        return job.summary

    def run(self, file, scheduled=False, take_over=False):
        return self._perform(runs.run, file, scheduled, take_over)

    def ingest(self, file):
        return self._perform(runs.ingest, file)

    def train(self, file):
        return self._perform(runs.train, file)

    def publish(self, file):
        return self._perform(runs.publish, file)

    def reprocess(self, file, version, scope=None, keep_model=False, hold=False, restart=False):
        request = campaign.CampaignRequest(version, scope or Scope(), keep_model, restart)
        return self._perform(campaign.reprocess, file, request, hold)

    def rollback(self, file, to=None):
        return self._perform(upkeep.rollback, file, to)

    def prune(self, file, keep=3, drop=()):
        return self._perform(upkeep.prune, file, keep, list(drop))


operating, direct = Operations(raises=False), Operations(raises=True)
