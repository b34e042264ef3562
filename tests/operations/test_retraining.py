import pytest

from eo_fill.core.months import month_range
from eo_fill.model.manifest import Manifest
from tests import tiny_project as tiny
from tests.operating import direct

TRIAL = month_range("2005-07", "2006-06")


def deliver_new_years(file, last="2006-06", change=lambda month: 0):
    """Both layers up to `last`. `change` is what to add to the leaf in each month."""
    tiny.deliver(file, "rain", "2004-01", last)
    for month in month_range("2003-09", last):
        tiny.deliver(file, "leaf", month, change=lambda values, m=month: values + change(m))


def test_a_model_that_still_serves_is_kept(published):
    deliver_new_years(published, "2004-06")
    summary = direct.run(published)
    assert (summary.trained, summary.version) == (None, "1")
    assert summary.notes == ["The model passed its review on 2003-09 to 2004-06."]
    assert direct.run(published).notes == []


def test_a_better_model_takes_over_as_a_new_version_and_a_rollback_holds(published):
    deliver_new_years(published, change=lambda month: 6)
    summary = direct.run(published)
    assert "Retraining, because the RMS error on new leaf" in summary.notes[0]
    assert summary.version == tiny.collection(published).extra_fields["version"]
    assert summary.version == "retrained-2006-06"
    learned = Manifest.load(published.parent / summary.trained).data
    assert "2005-06" in learned["leaf"]
    assert not set(TRIAL) & {*learned["leaf"], *learned["rain"]}
    assert direct.run(published).notes == []

    direct.rollback(published, "1")
    assert direct.run(published).version == "1"


def test_a_worse_model_is_not_published(published):
    tiny.append(published, "[retrain]\nmax_age_months = 24")
    # The months that the challenger learns from are spoilt, and those of the trial are not.
    deliver_new_years(published, change=lambda month: 0 if month in TRIAL else 6)
    summary = direct.run(published)
    assert summary.notes[0] == "Retraining, because the model is 30 months old."
    assert summary.notes[1].endswith("on 2005-07 to 2006-06, so the old one stays.")
    assert summary.trained
    assert tiny.collection(published).extra_fields["version"] == "1"
    assert direct.run(published).trained is None


@pytest.mark.parametrize("enabled", [True, False])
def test_drift_without_new_observations_is_reported_and_not_acted_on(published, enabled):
    tiny.append(published, f"[retrain]\nenabled = {str(enabled).lower()}")
    tiny.deliver(published, "rain", "2004-01", "2004-04", change=lambda values: values + 4)
    summary = direct.run(published)
    assert summary.trained is None
    assert any("rain has drifted" in note for note in summary.notes) == enabled
    assert [warning.split(":")[0] for warning in summary.warnings] == ["the input rain has drifted"]
