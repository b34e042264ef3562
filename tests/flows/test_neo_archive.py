"""The paper's whole graph, from a synthetic archive in NEO's format to a catalog."""

from collections import Counter

import numpy as np

from benchmarks import synthetic_neo
from eo_fill.core.months import month_range
from eo_fill.model.manifest import Manifest
from tests import tiny_project as tiny

WIDTH, HEIGHT, FIRST, LAST = 24, 12, "2015-01", "2018-02"


def test_all_19_layers_go_through_all_140_links_and_lai_and_co_are_filled(flows, tmp_path):
    file = synthetic_neo.write_archive(
        tmp_path, WIDTH, HEIGHT, FIRST, LAST, extra="[model]\nsteps = 5"
    )
    summary = flows.run(file)
    manifest = Manifest.load(tmp_path / summary.trained)
    assert (len(manifest.roles.inputs), len(manifest.roles.outputs)) == (12, 7)
    kinds = Counter(path.kind for layer in manifest.layers.values() for path in layer.paths)
    del kinds["cheap"]
    assert kinds == {"E": 84, "EH": 42, "AH": 7, "CH": 7}
    for layer in manifest.roles.outputs:
        assert list(tiny.data_files(file, layer)) == month_range(FIRST, LAST)

    for layer in ("lai", "co"):
        published = tiny.published_values(file, layer)
        assert summary.layers[layer].filled == month_range("2017-03", LAST)
        for month, (values, flag, lower, upper) in published.items():
            truth = synthetic_neo.truth(layer, month, WIDTH, HEIGHT)
            domain = np.isfinite(truth)
            assert np.array_equal(np.isfinite(values), domain)
            if month <= synthetic_neo.COVERAGE[layer].last:
                assert np.array_equal(values, truth, equal_nan=True)
                assert (flag[domain] == 0).all()
            else:
                assert (flag[domain] > 0).all()
                assert ((lower <= values) & (values <= upper))[domain].all()
                assert np.corrcoef(values[domain], truth[domain])[0, 1] > 0.5
