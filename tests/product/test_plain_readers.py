"""What can be read without eo-fill: references, the table of items, and the citation."""

import shutil

import pandas as pd
import pyarrow.parquet as pq
import pystac
import rasterio
import xarray as xr
from stac_geoparquet.arrow import stac_table_to_items

from eo_fill import open_layer
from eo_fill.product.read.reader import find_layer
from eo_fill.product.read.regions import box_region
from eo_fill.product.read.series import region_series
from eo_fill.product.write.history import prune, rollback
from tests.product.synthetic import MONTHS, cells, layer_spec


def by_references(root):
    """The line of docs/downstream.md."""
    where = {"fo": f"{root}/stac/lai/references.json", "template_overrides": {"root": root}}
    where["remote_options"] = {"asynchronous": True}
    return xr.open_zarr("reference://", storage_options=where, chunks=None)


def assert_same_layer(opened, root):
    xr.testing.assert_equal(
        opened.set_coords(["time_bnds", "lat_bnds", "lon_bnds", "crs"]), open_layer(root, "lai")
    )


def collection_of(publisher):
    return pystac.Catalog.from_file(publisher.root / "catalog.json").get_child("lai")


def test_xarray_opens_a_moved_layer_of_several_tiles_for_little_storage(empty, tmp_path):
    empty.publish(empty.draft(spec=layer_spec(cells=cells(shape=(190, 200)))))
    sizes = {path: len(content) for path, content in empty.files().items()}
    assert sum(n for path, n in sizes.items() if "references" in path) < 0.05 * sum(sizes.values())
    moved = str(shutil.move(empty.root, tmp_path / "some where"))
    assert_same_layer(opened := by_references(moved), moved)
    assert opened.lai_flag.dtype == "uint8"
    assert opened.lai.attrs == open_layer(moved, "lai").lai.attrs


def test_the_references_follow_a_release_a_rollback_and_pruning(published):
    published.publish(published.draft([*MONTHS, "2017-03"], offset=1))
    assert by_references(str(published.root)).sizes["time"] == 5
    rollback(published.store)
    prune(published.store, keep=1)
    assert_same_layer(by_references(str(published.root)), published.root)
    assert len([path for path in published.files() if path.endswith(".parquet")]) == 1


def test_the_table_holds_the_items_and_can_be_searched(shared):
    collection = collection_of(shared)
    path = collection.assets["items"].get_absolute_href()
    items = [item.to_dict(include_self_link=False) for item in collection.get_items()]
    for item, row in zip(items, stac_table_to_items(pq.read_table(path)), strict=True):
        assert all(row[key] == item[key] for key in ("id", "bbox", "assets", "collection"))
        assert row["properties"]["eo_fill:link"] == item["properties"]["eo_fill:link"]
    recent = ("datetime", ">=", pd.Timestamp("2016-12", tz="UTC"))
    found = pd.read_parquet(path, filters=[recent, ("eo_fill:filled_share", "<", 0.6)])
    assert found.id.tolist() == ["lai_2016-12"]


def test_the_citation_reaches_every_file(empty):
    empty.publish(empty.draft(MONTHS[:1], layer_spec(citation="Ng (2027).", doi="10.1234/lai")))
    (item,) = collection_of(empty).get_items()
    with (
        xr.open_dataset(item.assets["data"].get_absolute_href()) as month,
        rasterio.open(item.assets["cog"].get_absolute_href()) as tiff,
    ):
        layers = month, open_layer(empty.root, "lai"), by_references(str(empty.root))
        for attrs in (tiff.tags(), *(layer.attrs for layer in layers)):
            assert (attrs["citation"], attrs["doi"]) == ("Ng (2027).", "10.1234/lai")
    layer, whole = find_layer(empty.store, "lai"), "Ng (2027). https://doi.org/10.1234/lai"
    assert region_series(layer, box_region(layer.index.spec.cells)).citation[0] == whole
    assert whole in (empty.root / "report.html").read_text()
