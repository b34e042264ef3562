"""The paper's whole graph, from a synthetic archive in NEO's format to a catalog."""

from collections import Counter

import numpy as np

from benchmarks import synthetic_neo
from eo_fill.core.months import month_range
from eo_fill.model.manifest import Manifest
from tests import tiny_project as tiny
from tests.operating import direct

WIDTH, HEIGHT, FIRST, LAST = 16, 8, "2015-01", "2018-02"


def test_all_19_layers_go_through_all_140_links_and_lai_and_co_are_filled(tmp_path):
    file = synthetic_neo.write_archive(
        tmp_path, WIDTH, HEIGHT, FIRST, LAST, extra="[model]\nsteps = 1\niterations = 1"
    )
    summary = direct.run(file)
    manifest = Manifest.load(tmp_path / summary.trained)
    assert (len(manifest.roles.inputs), len(manifest.roles.outputs)) == (12, 7)
    kinds = Counter(path.kind for layer in manifest.layers.values() for path in layer.paths)
    del kinds["cheap"]
    assert kinds == {"E": 84, "EH": 42, "AH": 7, "CH": 7}
    for layer in manifest.roles.outputs:
        assert list(tiny.data_files(file, layer)) == month_range(FIRST, LAST)

    for layer in ("lai", "co"):
        published, errors = tiny.published_values(file, layer), np.zeros(2)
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
                earlier = [m for m in published if m[5:] == month[5:] and m < "2017-03"]
                usual = np.mean([published[m][0] for m in earlier], axis=0)
                errors += [np.nansum((guess - truth) ** 2) for guess in (values, usual)]
        assert errors[0] < errors[1]
