"""Other people's tools, on the files as published. None of them may download anything."""

import numpy as np
import odc.stac
import pystac
import pytest
import rasterio
import xarray as xr
from compliance_checker.acdd import ACDD1_3Check
from compliance_checker.base import BaseCheck
from compliance_checker.cf.cf import CF1_11Check
from compliance_checker.suite import CheckSuite
from PIL import Image
from pystac.validation import JsonSchemaSTACValidator

from eo_fill import open_layer
from eo_fill.config.tables import ProductConfig
from eo_fill.core.grid import Grid
from eo_fill.product.read.export import write_maps
from tests.product.synthetic import MONTHS, cells, filled_month, item_of, layer_spec

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:compliance_checker")

GRIDS = {
    "north first": cells(),
    "south first, 0 to 360": cells(lon=(0, 360), lat=(-90, 90)),
    "centred on the poles": cells(lon=(-15, 345), lat=(-105, 105), shape=(7, 12)),
    "region east of 180": cells(lon=(280, 304), lat=(-20, -8)),
    "across the date line": cells(lon=(168, 192), lat=(12, 0)),
}


def items_of(publisher):
    catalog = pystac.Catalog.from_file(publisher.root / "catalog.json")
    return list(catalog.get_child("lai").get_items())


def failures(path, suite, least_weight):
    checks = CheckSuite()
    checks.checkers = {"cf:1.11": CF1_11Check, "acdd:1.3": ACDD1_3Check}
    with checks.load_dataset(str(path)) as dataset:
        results, crashes = checks.run_all(dataset, [suite])[suite]
    assert not crashes
    failed = [r for r in results if r.weight >= least_weight and r.value[0] < r.value[1]]
    return [f"{result.name} {message}" for result in failed for message in result.msgs]


def netcdf_of(publisher, spec):
    item = item_of(publisher.store, spec, "2016-12", filled_month(spec, "2016-12"), "", None)
    return publisher.root / item.assets["data"].path


def test_every_item_validates_offline(shared):
    validator = JsonSchemaSTACValidator(allow_list=[])
    for item in items_of(shared):
        assert len(item.validate(validator)) == 5
    assert pystac.Catalog.from_file(shared.root / "catalog.json").validate(validator)


def test_licence_providers_and_citation_reach_the_collection(empty):
    provider = {"name": "A lab", "roles": ["host"], "url": "https://example.org"}
    empty.config = ProductConfig(providers=[provider], citation="A lab (2027)", doi="10.5555/x")
    empty.publish(empty.draft(MONTHS[:1]))
    collection = pystac.Catalog.from_file(empty.root / "catalog.json").get_child("lai")
    assert collection.license == "CC0-1.0"
    assert [p.name for p in collection.providers] == ["Synthetic data", "eo-fill", "A lab"]
    assert "eo-fill" in collection.providers[1].extra_fields["processing:software"]
    assert (collection.ext.sci.doi, collection.ext.sci.citation) == ("10.5555/x", "A lab (2027)")


@pytest.mark.parametrize(
    "naming",
    [{}, {"units": "degC", "standard_name": "sea_surface_temperature", "long_name": "SST"}],
)
def test_netcdf_meets_cf_and_acdd(empty, naming):
    path = netcdf_of(empty, layer_spec(**naming))
    assert failures(path, "cf:1.11", BaseCheck.MEDIUM) == []
    assert failures(path, "acdd:1.3", BaseCheck.HIGH) == []


def test_a_layer_without_units_or_standard_name_is_valid_cf(empty):
    path = netcdf_of(empty, layer_spec(units=None, standard_name=None, credit=None))
    assert failures(path, "cf:1.11", BaseCheck.MEDIUM) == []
    # CF forbids making a standard name up, so this is the one wish of ACDD that stays unmet.
    assert {line.split()[-1] for line in failures(path, "acdd:1.3", BaseCheck.HIGH)} == {
        "standard_name"
    }


def test_an_exported_netcdf_meets_cf_and_acdd(shared, tmp_path):
    write_maps(open_layer(shared.root, "lai", bbox=[120, -40, -120, 40]), tmp_path / "lai.nc")
    assert failures(tmp_path / "lai.nc", "cf:1.11", BaseCheck.MEDIUM) == []
    assert failures(tmp_path / "lai.nc", "acdd:1.3", BaseCheck.HIGH) == []


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_xarray_rasterio_and_odc_stac_read_the_same_values(empty, grid):
    spec = layer_spec(cells=grid)
    empty.publish(empty.draft(["2016-12"], spec))
    (item,) = items_of(empty)
    given = filled_month(spec, "2016-12")
    netcdf = xr.load_dataset(item.assets["data"].get_absolute_href())
    loaded = odc.stac.load([item]).isel(time=0)
    assert set(loaded.data_vars) == {"cog", "cog_flag"}
    loaded = loaded.assign_coords(longitude=loaded.longitude % 360).sortby("longitude")
    at = {"latitude": grid.lat, "longitude": np.array(grid.lon) % 360}
    loaded = loaded.sel(at, method="nearest", tolerance=1e-6)
    for asset, name, truth in (("cog", "lai", given.values), ("cog_flag", "lai_flag", given.flag)):
        np.testing.assert_array_equal(netcdf[name][0], truth)
        np.testing.assert_array_equal(loaded[asset], truth)
        with rasterio.open(item.assets[asset].get_absolute_href()) as tiff:
            assert tiff.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert tiff.crs.to_epsg() == 4326
            west = tiff.bounds.left
            points = [((x - west) % 360 + west, y) for y in grid.lat for x in grid.lon]
            np.testing.assert_array_equal(np.ravel(list(tiff.sample(points))), truth.ravel())
    thumbnail = Image.open(item.assets["thumbnail"].get_absolute_href()).convert("RGBA")
    clear = np.array(thumbnail)[..., 3] == 0
    assert clear.mean() == pytest.approx(np.isnan(given.values).mean())


def test_an_uneven_grid_gets_no_misplaced_geotiff(empty):
    grid = Grid(*map(np.array, ([5.0, 12, 47], [1.0, 3], [0.0, 10, 14, 80], [0.0, 2, 4])))
    empty.publish(empty.draft(MONTHS[:1], layer_spec(cells=grid)))
    assert set(items_of(empty)[0].assets) == {"data", "thumbnail", "preview"}


def test_file_and_item_carry_the_consistency_predictors_and_warning(shared):
    item = items_of(shared)[1]
    attrs = xr.load_dataset(item.assets["data"].get_absolute_href()).attrs
    fields = {
        k: v for k, v in item.properties.items() if k.startswith("eo_fill:") and v is not None
    }
    assert {name.replace(":", "_") for name in fields} <= attrs.keys()
    assert attrs["eo_fill_filled_share"] == fields["eo_fill:filled_share"] == 35 / 71
    assert attrs["eo_fill_temporal_variance"] == fields["eo_fill:temporal_variance"] == 0.04
    assert attrs["eo_fill_predictors"] == "ndvi"
    assert "circular" in attrs["eo_fill_warning"]
    summaries = item.get_collection().summaries.to_dict()
    assert summaries["eo_fill:filled_share"] == {"minimum": 0, "maximum": 1}
    assert summaries["eo_fill:inputs_missing"] == ["snow"]
