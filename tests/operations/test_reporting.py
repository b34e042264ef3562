"""What must not go wrong quietly."""

import json
import shutil

import numpy as np
import xarray as xr

from eo_fill.config.project import load_project
from eo_fill.core.months import month_range
from eo_fill.model.manifest import Manifest
from eo_fill.operations.status import project_status
from eo_fill.operations.versions import (
    frozen_settings,
    load_versions,
    migrate_versions,
    save_version,
)
from tests import tiny_project as tiny
from tests.operating import operating


def test_a_model_trained_while_files_failed_is_replaced_once_most_have_arrived(tmp_path):
    file = tiny.write_tiny_project(tmp_path)
    for month in month_range("2002-01", tiny.LAST):
        (tmp_path / f"rain/rain_{month}.nc").write_text("<html>503</html>")
    assert "trained while files of rain were failing" in operating.run(file).notes[-1]
    tiny.deliver(file, "rain", "2002-01")
    assert operating.run(file).trained is None
    tiny.deliver(file, "rain", "2002-02", tiny.LAST)
    summary = operating.run(file)
    assert summary.version == "retrained-2003-12"
    assert len(Manifest.load(tmp_path / summary.trained).data["rain"]) == 36
    operating.rollback(file, "1")
    assert operating.run(file).version == "1"


def test_a_range_that_files_declare_bounds_the_fills_even_of_an_older_model(published):
    for path in (published.parent / "leaf").iterdir():
        maps = xr.load_dataarray(path).clip(max=11)
        maps.assign_attrs(valid_range=np.float32([0, 11])).to_netcdf(path)
    assert tiny.published_values(published)["2003-10"][0].max() > 11
    operating.run(published)
    values, _, _, upper = tiny.published_values(published)["2003-10"]
    assert values.max() == upper.max() == 11


def test_summary_and_status_give_shares_stopped_and_drifted_inputs_and_releases(published):
    tiny.deliver(published, "rain", "2004-01", change=lambda values: values + 9)
    tiny.deliver(published, "leaf", "2004-04")
    summary, status = operating.run(published), project_status(load_project(published))
    assert summary.layers["leaf"].filled_share == status.layers[1].filled_share == 7 / 40
    stopped, drifted = summary.warnings
    assert stopped.startswith("the input rain stopped in 2004-01. Fills of 2004-02 to 2004-04")
    assert drifted.startswith("the input rain has drifted")
    assert status.warnings == summary.warnings
    new, old = summary.releases
    text = "\n".join(summary.lines())
    assert all(part in text for part in ("17.5% of cells filled", stopped, drifted, new, old))
    assert status.releases == [f"{new}, current", old]
    operating.rollback(published)
    status = project_status(load_project(published))
    assert (status.releases, status.warnings) == ([f"{old}, current", f"{new}, rolled back"], [])


SECRETS = """
# the password is hunter2
[layers.far]
role = "input"
source = "https://me:hunter2@example.invalid/far/?token=hunter2"
[[layers.far.then]]
source = "s3://bucket/far"
storage_options = { secret = "hunter2", anon = false, endpoint_url = "http://a:hunter2@s3.test" }
"""


def test_a_version_keeps_no_credentials_and_takes_them_from_the_project_file(published):
    tiny.append(published, SECRETS)
    project, folder = load_project(published), published.parent / "models/versions/1"
    version = load_versions(project)["1"]

    def as_format_1():
        shutil.copy(published, folder / "project.toml")
        (folder / "version.json").write_text(
            json.dumps(version.model_dump() | {"format_version": 1})
        )
        migrate_versions(project)

    for save in (lambda: save_version(project, version), as_format_1):
        save()
        assert not any("hunter2" in path.read_text() for path in folder.iterdir())
    tiny.edit(published, "hunter2", "rotated")
    chain = load_project(published).layers["far"].chain
    tiny.edit(published, 'rotated"\n', 'rotated"\nscale = 2\n')
    assert frozen_settings(load_project(published), version).layers["far"].chain == chain
