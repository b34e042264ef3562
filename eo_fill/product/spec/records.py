"""What a product records about itself. These are stored formats: add fields, never change one."""

import hashlib
import posixpath
import re
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, StringConstraints

from eo_fill.config.tables import ProductConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.grid import Grid
from eo_fill.core.months import Month
from eo_fill.model.fill.filled_month import Consistency
from eo_fill.model.manifest import LayerModel, Manifest

if TYPE_CHECKING:
    from eo_fill.archive import LayerInfo, Origin

FORMAT_VERSION = 2
_VERSION_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"

VersionName = Annotated[str, StringConstraints(pattern=f"^{_VERSION_PATTERN}$")]
_Omitted = Annotated[str | None, Field(exclude_if=lambda text: text is None)]
"""Not stored when there is none, so that it bears on no item's key."""


class LayerSpec(BaseModel):
    """All that a layer's files share."""

    name: str
    long_name: str
    units: str | None
    standard_name: str | None
    credit: str | None
    license: str
    citation: _Omitted = None
    doi: _Omitted = None
    cells: Grid
    model_id: str
    model: LayerModel


class Quality(Consistency):
    """One month's `eo_fill:` properties, which its NetCDF repeats as `eo_fill_` attributes."""

    model: str
    link: str
    predictors: list[str]
    filled_share: float
    flag_shares: dict[str, float]
    source: str | None
    adjusted: bool
    validation_rmse: float
    validation_bias: float
    validation_climatology_rmse: float
    validation_relative_mse: float
    validation_interval_coverage: float


class Asset(BaseModel):
    path: str
    size: int
    sha256: str

    @classmethod
    def of(cls, path: str, content: bytes) -> Asset:
        return cls(path=path, size=len(content), sha256=hashlib.sha256(content).hexdigest())


class Tiles(BaseModel):
    """Where one variable's chunks lie in its NetCDF file, row by row."""

    shape: tuple[int, int]
    offsets: list[int]
    sizes: list[int]


class Item(BaseModel):
    """One month of one layer."""

    month: Month
    key: str
    """Changes whenever the content may have."""
    content: str
    """A digest of the values and their metadata, however they are encoded."""
    quality: Quality
    area_means: dict[str, float]
    """Of "values", "lower" and "upper"; empty if no cell has a value."""
    assets: dict[str, Asset]
    tiles: dict[str, Tiles]
    preview_ranges: dict[str, tuple[float, float]] = {}
    """For each panel of the preview, what its darkest and lightest greys stand for."""


class Index(BaseModel):
    """A whole collection, so that nobody has to open every item. It is stored in pages."""

    spec: LayerSpec
    items: list[Item]
    pending: list[Month]
    validation: Asset


class IndexPage(BaseModel):
    """A year's items. Releases share the pages that they leave alone."""

    items: list[Item]


class IndexHead(Index):
    """Has `items` of its own only in format 1, which has no `pages`."""

    pages: list[Asset] = []


class LayerFiles(BaseModel):
    collection: str
    index: str


class Recipe(BaseModel):
    """How a version was made. Equal recipes mean that nothing is new."""

    models: str = ""
    """Their ids, with spaces between."""
    archive: str = ""
    contents: str = ""


class PublishedVersion(BaseModel):
    """One version of the product, as it stands in a release."""

    version: VersionName
    recipe: Recipe
    layers: dict[str, LayerFiles]


class Release(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    previous: str | None
    title: str
    editions: list[PublishedVersion]
    """Oldest first. All but the last are deprecated."""

    @property
    def current(self) -> PublishedVersion:
        return self.editions[-1]

    def edition(self, version: str | None) -> PublishedVersion:
        """The named version, or the current one."""
        for edition in reversed(self.editions):
            if version is None or edition.version == version:
                return edition
        held = ", ".join(edition.version for edition in self.editions)
        raise EoFillError(f"Release {self.id} has no version {version!r}. Choose from: {held}.")


def describe_layer(
    name: str, info: LayerInfo, grid: Grid, manifest: Manifest, config: ProductConfig
) -> LayerSpec:
    return LayerSpec(
        name=name,
        long_name=info.long_name or name,
        units=info.units,
        standard_name=info.standard_name,
        credit=info.credit,
        license=config.license,
        citation=config.citation,
        doi=config.doi,
        cells=grid,
        model_id=manifest.id,
        model=_within_range(manifest.layers[name], info),
    )


def _within_range(model: LayerModel, info: LayerInfo) -> LayerModel:
    """Files may have declared a narrower range since the model was trained."""
    if errors := model.error_model:
        lows, highs = (
            [end for end in ends if end is not None]
            for ends in zip(errors.bounds, (info.valid_min, info.valid_max), strict=True)
        )
        bounds = max(lows, default=None), min(highs, default=None)
        errors = errors.model_copy(update={"bounds": bounds})
    return model.model_copy(update={"error_model": errors})


def item_key(spec: LayerSpec, fill_key: str, origin: Origin | None) -> str:
    """Extend a fill's key with the metadata that its files carry. The model fixes the grid."""
    naming = spec.model_dump(exclude={"cells", "model"})
    return digest_of(fill_key, naming, source_name(origin), origin is not None and origin.adjusted)


def source_name(origin: Origin | None) -> str | None:
    """The file's name alone: its folder or host is private, and changes when a project moves."""
    return posixpath.basename(origin.location.partition("?")[0].rstrip("/")) if origin else None


def check_version(version: str) -> None:
    """A version names a folder and is part of URLs."""
    if not re.fullmatch(_VERSION_PATTERN, version):
        raise EoFillError(
            f"{version!r} cannot name a version. Use up to 64 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit, such as 2 or 2027.1."
        )
