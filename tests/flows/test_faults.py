"""One trial of the fault campaign. It uses the shared cluster, which outlives the kill."""

import random

import pytest

from tests import fault_campaign
from tests import tiny_project as tiny
from tests.operating import direct


def test_a_killed_run_leaves_a_whole_release_and_resumes_exactly(flows, published, tmp_path):
    tiny.deliver(published, "rain", "2004-01", "2004-06")
    step = fault_campaign.rehearsed(published, ["run"], tmp_path / "start")
    steps = {"monthly run": step}
    list(fault_campaign.run_kills(steps, ["publishing"], tmp_path / "trial", random.Random(0)))

    # The trial's checks can fail: a product that is neither release is noticed.
    tiny.deliver(published, "rain", "2004-07")
    direct.run(published)
    with pytest.raises(AssertionError, match="neither"):
        fault_campaign.check_survival(step, published)
