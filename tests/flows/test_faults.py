"""A few trials of the fault campaign. They use the shared cluster, which outlives each kill."""

import random

import pytest

from tests import fault_campaign, servers


@pytest.fixture(scope="module")
def steps(prefect_url, dask_cluster, tmp_path_factory):
    with servers.configured(prefect_url, dask_cluster.address):
        return fault_campaign.rehearse(tmp_path_factory.mktemp("rehearsal"))


@pytest.mark.parametrize("phase", ["ingest", "training", "publishing", "reprocessing"])
def test_a_killed_command_leaves_a_whole_release_and_resumes_exactly(flows, steps, phase, tmp_path):
    ((_, found),) = fault_campaign.run_kills(steps, [phase], tmp_path / "trial", random.Random(0))
    assert found in ("old release", "new release")
