import os

import numpy as np

from eo_fill import open_layer
from tests import tiny_project as tiny
from tests.product.test_remote import bucket  # noqa: F401 (a fixture)
from tests.servers import eo_fill


def test_a_local_cluster_publishes_to_s3_and_a_corrupt_file_then_fails_the_command(
    flows,
    published,
    bucket,  # noqa: F811
):
    tiny.append(published, '[product]\nlocation = "s3://layers/tiny"\n[compute]\nworkers = 1')
    (published.parent / "rain" / "rain_2004-01.nc").write_bytes(b"\x89HDF")
    done = eo_fill("run", published, env=os.environ | {"EO_FILL_SCHEDULER": ""})
    assert done.stdout.endswith("Published version 1: s3://layers/tiny/catalog.json\n"), done.stderr
    assert (done.returncode, done.stderr.count("Error")) == (1, 1)
    assert "rain_2004-01.nc" in done.stderr and "Traceback" not in done.stderr
    on_disk = open_layer(published.parent / "product", "leaf").leaf.values
    assert np.array_equal(open_layer("s3://layers/tiny", "leaf").leaf.values, on_disk)
