"""Where each file of a product lives, relative to its root."""

import hashlib
import posixpath
import re

from eo_fill.core.months import Month

CATALOG = "catalog.json"
LATEST_REPORT = "report.html"
FOLDERS = ("data", "stac", "reports")
SNAPSHOT = re.compile(r"catalog-([0-9a-f]{16})\.json")

_WRITTEN_BY_US = re.compile(
    r".*[-_][0-9a-f]{16}\.\w+|(collection|references)\.json|items\.parquet|mirrored\.txt"
    r"|\.partial-.*"
)


def snapshot(release_id: str) -> str:
    """A release's catalog. It lies beside catalog.json, so that one can be copied to the other."""
    return f"catalog-{release_id}.json"


def report(release_id: str) -> str:
    return f"reports/report-{release_id}.html"


def stable_collection(layer: str, version: str) -> str:
    return f"stac/{layer}/{version}/collection.json"


def stable_references(layer: str) -> str:
    """A copy of the current version's."""
    return f"stac/{layer}/references.json"


def collection_file(layer: str, version: str, stem: str, content: bytes) -> str:
    """An immutable collection, index or page of an index."""
    return f"stac/{layer}/{version}/{stem}-{_digest(content)}.json"


def items_folder(layer: str, version: str) -> str:
    return f"stac/{layer}/{version}/items"


def item(layer: str, version: str, month: Month, content: bytes) -> str:
    return f"{items_folder(layer, version)}/{layer}_{month}_{_digest(content)}.json"


def mirrors(layer: str, version: str) -> dict[str, str]:
    """By asset, the files that hold all of a version's months, and are replaced at each release."""
    return {
        "references": f"stac/{layer}/{version}/references.json",
        # Beside the items, so that their relative links hold in it too.
        "items": f"{items_folder(layer, version)}/items.parquet",
    }


def stamp(layer: str, version: str) -> str:
    """Names the index that the mirrors were made from."""
    return f"stac/{layer}/{version}/mirrored.txt"


def asset(layer: str, label: str, suffix: str, content: bytes) -> str:
    """Assets are outside the versions' folders, so that versions share those that are equal."""
    return f"data/{layer}/{layer}_{label}_{_digest(content)}{suffix}"


def is_ours(path: str) -> bool:
    """Whether eo-fill could have written this file. Pruning leaves every other one alone."""
    return _WRITTEN_BY_US.fullmatch(posixpath.basename(path)) is not None


def matches_name(path: str, content: bytes) -> bool:
    """Whether a file that is named after its content still has that content."""
    return posixpath.splitext(path)[0].endswith(_digest(content))


def href(path: str, folder: str) -> str:
    """How a document in `folder` refers to `path`."""
    relative = posixpath.relpath(f"/{path}", f"/{folder}")
    return relative if relative.startswith("../") else f"./{relative}"


def target(href: str, document: str) -> str:
    """The path that `href` means in the document at the path `document`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(document), href))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
