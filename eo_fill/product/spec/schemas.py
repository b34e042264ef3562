"""Checking STAC documents against the schemas that pystac carries. Nothing is downloaded.

pystac's own `validate` checks and compiles each schema anew for every document, which is too slow
for thousands of items.
"""

import json
from functools import cache
from importlib.resources import files

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match
from pystac.validation import JsonSchemaSTACValidator

from eo_fill.product.spec import stac

_CORE = "https://schemas.stacspec.org/v1.1.0/{0}-spec/json-schema/{0}.json".format
_KINDS = {"Feature": "item", "Collection": "collection", "Catalog": "catalog"}


def schema_fault(document: stac.Document) -> str | None:
    """The first way in which `document` breaks STAC's core schema or a bundled extension's."""
    validators = _validators()
    core = _CORE(_KINDS.get(document.get("type", ""), "item"))
    for uri in [core, *document.get("stac_extensions", [])]:
        if uri in validators and (error := best_match(validators[uri].iter_errors(document))):
            return f"breaks {uri} at {error.json_path}: {error.message[:200]}"
    return None


@cache
def _validators() -> dict[str, Draft7Validator]:
    bundled = JsonSchemaSTACValidator(allow_list=[])
    folder = files("pystac.extensions.json-schema")
    for name in stac.BUNDLED_EXTENSIONS:
        schema = json.loads((folder / f"{name}.json").read_bytes())
        bundled.schema_cache[stac.extension_uri(name)] = schema
    registry = bundled.registry.crawl()
    return {
        uri: Draft7Validator(schema, registry=registry)
        for uri, schema in bundled.schema_cache.items()
    }
