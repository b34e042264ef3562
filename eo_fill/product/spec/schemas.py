"""Checking STAC documents against the schemas that pystac carries. Nothing is downloaded.

pystac's own `validate` takes milliseconds for each document, which is too slow for thousands.
"""

import json
from functools import cache
from importlib.resources import files

from jsonschema_rs import Draft7Validator, Registry

from eo_fill.product.spec import stac

_CORE = "https://schemas.stacspec.org/v1.1.0/{0}-spec/json-schema/{0}.json".format
_KINDS = {"Feature": "item", "Collection": "collection", "Catalog": "catalog"}


def schema_fault(document: stac.Document) -> str | None:
    """The first way in which `document` breaks STAC's core schema or a bundled extension's."""
    validators = _validators()
    core = _CORE(_KINDS.get(document.get("type", ""), "item"))
    for uri in [core, *document.get("stac_extensions", [])]:
        if uri in validators and (error := next(validators[uri].iter_errors(document), None)):
            place = ".".join(map(str, ["$", *error.instance_path]))
            return f"breaks {uri} at {place}: {error.message[:200]}"
    return None


@cache
def _validators() -> dict[str, Draft7Validator]:
    from pystac.validation.local_validator import get_local_schema_cache

    schemas, folder = get_local_schema_cache(), files("pystac.extensions.json-schema")
    for name in stac.BUNDLED_EXTENSIONS:
        schemas[stac.extension_uri(name)] = json.loads((folder / f"{name}.json").read_bytes())
    # Some extensions refer to PROJJSON, which is not bundled and which no document here uses.
    registry = Registry(schemas.items(), retriever=lambda uri: {})
    return {
        uri: Draft7Validator(schema, registry=registry, validate_formats=False, offline=True)
        for uri, schema in schemas.items()
    }
