"""Makes catalog/schema and catalog/example. Run `python -m tests.product.specification`."""

import json
import shutil
import tempfile
from pathlib import Path

from pydantic import ConfigDict, create_model

from eo_fill.config.presets import PRESETS
from eo_fill.config.tables import ProductConfig
from eo_fill.model.manifest import Validation
from eo_fill.product.read.reader import find_layer
from eo_fill.product.read.releases import read_release
from eo_fill.product.read.store import Store
from eo_fill.product.spec.records import IndexHead, IndexPage, Quality, Release
from eo_fill.product.write.publishing import DraftLayer, build_release, commit
from tests.conftest import turned_down
from tests.operating import direct
from tests.tiny_project import write_tiny_project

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
        "index": IndexHead,
        "page": IndexPage,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.json": dialect | model.model_json_schema() for name, model in models.items()}


def publish_example(file, folder):
    """The last month of the tiny project's run, as a product of its own."""
    run, store = Store(file.parent / "product"), Store(folder)
    index = find_layer(run, "leaf").index
    for asset in index.items[-1].assets.values():
        store.update(asset.path, run.read(asset.path))
    model = file.parent / "models" / index.spec.model_id
    draft = DraftLayer(index.spec, index.items[-1:], [], model)
    recipe = read_release(run).current.recipe
    commit(store, build_release(store, ProductConfig(), "1", [draft], recipe))
    return folder


if __name__ == "__main__":
    (FOLDER / "schema").mkdir(exist_ok=True)
    for name, schema in schemas().items():
        (FOLDER / "schema" / name).write_text(json.dumps(schema, indent=2) + "\n")
    shutil.rmtree(FOLDER / "example", ignore_errors=True)
    PRESETS["standard"] = turned_down(PRESETS["standard"])  # as in the test that compares with it
    with tempfile.TemporaryDirectory() as scratch:
        direct.run(file := write_tiny_project(Path(scratch)))
        shutil.copytree(publish_example(file, Path(scratch, "example")), FOLDER / "example")
