"""The map in docs/code.md: each folder imports only those above it, and names mean one thing."""

import ast
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "eo_fill"
ORDER = [
    *("core", "config", "compute", "sources", "archive", "ingest", "model", "training"),
    *("product", "evaluation", "operations", "demo"),
]
MODULES = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.glob("*/**/*.py"))}


def imported_by(folder):
    """Wherever in a file the import stands."""
    names = set()
    for path, tree in MODULES.items():
        for node in ast.walk(tree) if path.is_relative_to(PACKAGE / folder) else ():
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def test_the_order_names_every_folder():
    assert {path.relative_to(PACKAGE).parts[0] for path in MODULES} == set(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_those_above_it_and_no_prefect(folder):
    names = [name.split(".") for name in imported_by(folder)]
    ours = {name[1] for name in names if name[0] == "eo_fill"}
    assert ours <= set(ORDER[: ORDER.index(folder) + 1])
    assert not {name[0] for name in names} & {"prefect", "eo_fill_flows"}


@pytest.mark.parametrize("folder", ["model", "training"])
def test_the_method_knows_no_source_archive_or_cluster(folder):
    barred = ("eo_fill.sources", "eo_fill.archive", "eo_fill.ingest", "distributed", "xarray")
    assert not [name for name in imported_by(folder) if name.startswith(barred)]


def test_no_two_files_or_public_classes_share_a_name():
    names = Counter(path.stem for path in MODULES)
    classes = (node for tree in MODULES.values() for node in tree.body)
    names += Counter(node.name for node in classes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and not name.startswith("_")]
