"""Makes catalog/schema and catalog/example. Run `python -m tests.product.specification`."""

import json
import shutil
import tempfile
from pathlib import Path

from pydantic import ConfigDict, create_model

from eo_fill.model.manifest import Validation
from eo_fill.product.spec.records import Index, Quality, Release
from tests.product.synthetic import Publisher

FOLDER = Path(__file__).parents[2] / "catalog"


def schemas():
    """By file name. Each refuses an `eo_fill:` field that it does not know."""

    def ours(title, **fields):
        config = ConfigDict(
            alias_generator=lambda name: f"eo_fill:{name}",
            json_schema_extra={"patternProperties": {"^(?!eo_fill:)": {}}},
            extra="forbid",
        )
        return create_model(title, __config__=config, **fields)

    quality = {name: field.annotation for name, field in Quality.model_fields.items()}
    models = {
        "catalog": ours("Catalog", release=Release),
        "collection": ours("Collection", pending=list[str], warning=str, validation=Validation),
        "item": create_model("Item", properties=ours("Properties", **quality, warning=str)),
        "index": Index,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.json": dialect | model.model_json_schema() for name, model in models.items()}


def publish_example(folder):
    publisher = Publisher(folder)
    publisher.publish(publisher.draft(["2016-12"], pending=["2017-01"]))
    return publisher.root


if __name__ == "__main__":
    (FOLDER / "schema").mkdir(exist_ok=True)
    for name, schema in schemas().items():
        (FOLDER / "schema" / name).write_text(json.dumps(schema, indent=2) + "\n")
    shutil.rmtree(FOLDER / "example", ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(publish_example(Path(scratch)), FOLDER / "example")
