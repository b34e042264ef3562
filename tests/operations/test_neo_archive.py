"""The mission's 19 layers, from a synthetic archive in NEO's format to fills."""

import numpy as np
import xarray as xr

from benchmarks import synthetic_neo
from eo_fill import fill
from eo_fill.archive import Archive
from eo_fill.config.presets import PRESETS
from eo_fill.core.grid import Grid
from eo_fill.core.months import month_range, ordinal
from eo_fill.model.fill.filler import Filler
from tests.model.filling import thorough
from tests.operating import direct

WIDTH, HEIGHT, FIRST, LAST = 16, 8, "2015-01", "2018-02"


def test_lai_and_co_are_filled_from_the_19_layers(tmp_path):
    file = synthetic_neo.write_archive(
        tmp_path, WIDTH, HEIGHT, FIRST, LAST, extra="[model]\nsteps = 1\niterations = 1"
    )
    direct.ingest(file)
    archive = Archive(tmp_path / "archive.zarr")
    filler = Filler(tmp_path / direct.train(file).trained, archive)
    manifest = filler.manifest
    assert (len(manifest.roles.inputs), len(manifest.roles.outputs)) == (12, 7)
    assert "lai" not in manifest.layers["co"].predictors  # they end together
    assert filler.fill("lai", LAST).consistency.path_spread > 0

    for layer in ("lai", "co"):
        errors = np.zeros(2)
        for month in month_range("2017-02", "2017-08"):
            (values, flag, lower, upper), _ = filler.layer(layer).fill(ordinal(month))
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


def test_co_gets_the_smoke_that_only_fire_and_aerosol_show(monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", thorough(steps=1))
    months, grid = month_range("2013-03", "2019-02"), Grid.regular(24, 12)
    truth = xr.Dataset(
        {
            name: (("time", "lat", "lon"), [synthetic_neo.truth(name, m, 24, 12) for m in months])
            for name in ("cloud_fraction", "cloud_water", "ozone", "fire", "aod", "co")
        },
        {"time": np.array(months, "datetime64[ns]"), "lat": grid.lat, "lon": grid.lon},
    )
    given = truth.assign(co=truth.co.where(truth.time < np.datetime64("2017-03")))
    smoke = [synthetic_neo.smoke(month, 24, 12) for month in months[48:]]
    usual = np.tile(given.co.groupby("time.month").mean().roll(month=-2), (2, 1, 1))

    def recovered(**keys):
        filled = fill(given, ["co", "aod"], workers=1, progress=False, **keys).co
        return np.vdot(filled[48:] - usual, smoke) / np.vdot(truth.co[48:] - usual, smoke)

    assert recovered() > 0.3  # four years of training leave the regression shy
    assert recovered(predictors={"co": ["cloud_fraction", "cloud_water", "ozone"], "aod": []}) < 0.1
