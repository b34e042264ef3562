"""The paper's whole graph, from a synthetic archive in NEO's format to fills."""

from collections import Counter

import numpy as np

from benchmarks import synthetic_neo
from eo_fill.archive import Archive
from eo_fill.core.months import month_range, ordinal
from eo_fill.model.fill.filler import Filler
from tests.operating import direct

WIDTH, HEIGHT, FIRST, LAST = 16, 8, "2015-01", "2018-02"


def test_all_19_layers_go_through_all_140_links_and_lai_and_co_are_filled(tmp_path):
    file = synthetic_neo.write_archive(
        tmp_path, WIDTH, HEIGHT, FIRST, LAST, extra="[model]\nsteps = 1\niterations = 1"
    )
    direct.ingest(file)
    archive = Archive(tmp_path / "archive.zarr")
    filler = Filler(tmp_path / direct.train(file).trained, archive)
    manifest = filler.manifest
    assert (len(manifest.roles.inputs), len(manifest.roles.outputs)) == (12, 7)
    kinds = Counter(path.kind for layer in manifest.layers.values() for path in layer.paths)
    del kinds["cheap"]
    assert kinds == {"E": 84, "EH": 42, "AH": 7, "CH": 7}
    assert filler.fill("lai", LAST).consistency.path_spread > 0

    for layer in ("lai", "co"):
        errors = np.zeros(2)
        for month in month_range("2017-02", "2017-08"):
            values, flag, lower, upper = filler.layer(layer).fill(ordinal(month))
            truth = synthetic_neo.truth(layer, month, WIDTH, HEIGHT)
            domain = np.isfinite(truth)
            assert np.array_equal(np.isfinite(values), domain)
            if month <= synthetic_neo.COVERAGE[layer].last:
                assert np.array_equal(values, truth, equal_nan=True)
                assert (flag[domain] == 0).all()
            else:
                assert (flag[domain] > 0).all()
                assert ((lower <= values) & (values <= upper))[domain].all()
                seasons = [own for own in archive.months(layer) if own[5:] == month[5:]]
                usual = np.mean([archive.read(layer, own) for own in seasons], axis=0)
                errors += [np.nansum((guess - truth) ** 2) for guess in (values, usual)]
        assert errors[0] < errors[1]
