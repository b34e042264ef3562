"""catalog/ against the real output. After an intended change, see specification.py."""

import json
import re

import jsonschema
import numpy as np
import pytest
import xarray as xr

from eo_fill import open_layer
from eo_fill.model.manifest import Validation
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify_published
from eo_fill.product.spec import flags
from eo_fill.product.spec.schemas import schema_fault
from tests.product.specification import FOLDER, publish_example, schemas

EXAMPLE = FOLDER / "example"
DOCUMENTS = {
    "catalog": "catalog.json",
    "collection": "stac/leaf/1/collection.json",
    "item": "stac/leaf/1/items/*.json",
    "index": "stac/leaf/1/index-*.json",
    "page": "stac/leaf/1/pages/*.json",
}


@pytest.fixture(scope="module")
def fresh(published_template, tmp_path_factory):
    return publish_example(published_template, tmp_path_factory.mktemp("example"))


def text_of(root, kind):
    (path,) = root.glob(DOCUMENTS[kind])
    return path.read_text()


def without_encoding(text):
    """Digests, sizes and offsets change with the libraries, and figures with the CPU."""
    text = re.sub(r"(?<![.\d])[0-9a-f]{16,}", "DIGEST", text)
    text = re.sub(r'("(?:file:size|size|offsets|sizes)": ?\[?)\d+', r"\g<1>0", text)
    text = re.sub(r'"(E\.rain|AH)\.leaf"', '"LINK"', text)
    text = re.sub(r'("eo-fill": )"[^"]*"', r"\1null", text)
    return json.loads(text, parse_float=lambda number: "NUMBER")


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_real_output_equals_the_example_and_meets_the_schema(fresh, kind):
    schema = json.loads((FOLDER / "schema" / f"{kind}.json").read_text())
    assert schema == schemas()[f"{kind}.json"]
    jsonschema.validate(json.loads(text_of(fresh, kind)), schema)
    assert without_encoding(text_of(fresh, kind)) == without_encoding(text_of(EXAMPLE, kind))


@pytest.mark.parametrize(
    ("kind", "change", "schema"),
    [
        ("catalog", {"id": ""}, "catalog.json at $.id"),
        ("collection", {"extent": {}}, "collection.json at $.extent"),
        ("item", {"properties": {"datetime": "soon"}}, "item.json at $.properties"),
        ("collection", {"deprecated": "no"}, "version/v1.2.0"),
    ],
)
def test_a_document_that_breaks_stac_or_an_extension_is_found(kind, change, schema):
    document = json.loads(text_of(EXAMPLE, kind))
    assert schema_fault(document) is None
    assert schema in schema_fault(document | change)


def test_real_netcdf_equals_the_example(fresh):
    real, example = (xr.load_dataset(next(root.glob("data/*/*.nc"))) for root in (fresh, EXAMPLE))
    assert real.attrs.keys() == example.attrs.keys()
    xr.testing.assert_identical(
        *(xr.zeros_like(one).drop_attrs(deep=False) for one in (real, example))
    )


def test_the_schema_refuses_an_unspecified_field(fresh):
    item = json.loads(text_of(fresh, "item"))
    item["properties"]["eo_fill:surprise"] = 1
    with pytest.raises(jsonschema.ValidationError, match="surprise"):
        jsonschema.validate(item, schemas()["item.json"])


def test_the_stored_example_still_opens():
    assert verify_published(Store(EXAMPLE)).faults == []
    stored = xr.load_dataset(next(EXAMPLE.glob("data/*/*.nc")))
    np.testing.assert_array_equal(open_layer(EXAMPLE, "leaf").leaf, stored.leaf)


def test_the_reference_describes_every_field(fresh):
    documents = "".join(text_of(fresh, kind) for kind in DOCUMENTS)
    fields = set(re.findall(r'"eo_fill:(\w+)"', documents))
    fields |= {*Validation.model_fields, *flags.MEANINGS.values()}
    attributes = open_layer(fresh, "leaf").attrs
    fields |= {name.removeprefix("eo_fill_") for name in attributes if name.startswith("eo_fill_")}
    described = re.findall(r"`(?:eo_fill[:_])?(\w+)`", (FOLDER / "README.md").read_text())
    assert fields - set(described) == set()
