"""Writing one month's files. This runs on a worker, and commits nothing."""

import hashlib
import io
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from rasterio import Env
from rasterio.io import MemoryFile
from rasterio.session import DummySession
from rasterio.transform import Affine

from eo_fill.archive import Origin
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month
from eo_fill.model.fill.filled_month import FilledMonth, Flag
from eo_fill.product.read.store import Store
from eo_fill.product.read.tiles import TiledField
from eo_fill.product.report import pictures, previews
from eo_fill.product.spec import cf, flags, geometry, layout
from eo_fill.product.spec.records import Asset, Item, LayerSpec, Quality, Tiles, source_name

_THUMBNAIL_WIDTH = 360


def write_item(
    store: Store,
    spec: LayerSpec,
    month: Month,
    filled: FilledMonth,
    key: str,
    origin: Origin | None,
    usual: np.ndarray,
    previous: Item | None = None,
) -> Item:
    """Write the month's assets, unless `previous` already has this very content.

    `usual` is the climatology of this calendar month.
    """
    fields = {name: np.ascontiguousarray(getattr(filled, name), t) for name, t in cf.FIELDS.items()}
    if origin and origin.adjusted:
        fields["flag"] = np.where(fields["flag"] == Flag.OBSERVED, flags.ADJUSTED, fields["flag"])
    quality = _quality(spec, fields["flag"], filled, origin)
    content = digest_of(
        month,
        spec.model_dump(exclude={"model"}),
        quality.model_dump(),
        [hashlib.sha256(field.data).hexdigest() for field in fields.values()],
    )
    if previous is not None and previous.content == content:
        return with_preview(store, spec, previous.model_copy(update={"key": key}), usual)

    stacked = {name: field[np.newaxis] for name, field in fields.items()}
    dataset = cf.with_coverage(cf.layer_dataset(spec, [month], stacked, [quality]))
    dataset.attrs |= cf.quality_attrs(quality)
    netcdf, tiles = _netcdf(dataset, spec.name)

    stored = partial(_stored, store, spec.name)
    assets = {"data": stored(month, ".nc", netcdf)}
    picture = geometry.picture_of(spec.cells)
    if picture.transform is not None:
        assets["cog"] = stored(month, ".tif", _cog(dataset, spec.name, picture))
        flag_tiff = _cog(dataset, f"{spec.name}_flag", picture)
        assets["cog_flag"] = stored(f"{month}_flag", ".tif", flag_tiff)
    values = picture.arrange(fields["values"])
    thumbnail = pictures.map_png(values, pictures.colour_range(values), _THUMBNAIL_WIDTH)
    assets["thumbnail"] = stored(month, ".png", thumbnail)
    item = Item(
        month=month,
        key=key,
        content=content,
        quality=quality,
        area_means=_area_means(spec, fields),
        assets=assets,
        tiles=tiles,
    )
    return _add_preview(store, spec, item, fields, usual)


def with_preview(store: Store, spec: LayerSpec, item: Item, usual: np.ndarray) -> Item:
    """An item of an earlier release may have none. Its other assets stay as they are."""
    if "preview" in item.assets:
        return item
    fields = {name: TiledField(store, spec.cells, [item], name).whole_map(0) for name in cf.FIELDS}
    return _add_preview(store, spec, item, fields, usual)


def _add_preview(
    store: Store, spec: LayerSpec, item: Item, fields: dict[str, np.ndarray], usual: np.ndarray
) -> Item:
    preview, ranges = previews.preview(spec.cells, fields, usual)
    added = {"preview": _stored(store, spec.name, f"{item.month}_preview", ".png", preview)}
    return item.model_copy(update={"assets": item.assets | added, "preview_ranges": ranges})


def _stored(store: Store, layer: str, label: str, suffix: str, encoded: bytes) -> Asset:
    path = layout.asset(layer, label, suffix, encoded)
    store.write(path, encoded)
    return Asset.of(path, encoded)


def _quality(
    spec: LayerSpec, flag: np.ndarray, filled: FilledMonth, origin: Origin | None
) -> Quality:
    counts = np.bincount(flag.ravel(), minlength=256)
    counts[flags.is_empty(np.arange(256))] = 0
    valued = max(int(counts.sum()), 1)
    validation = spec.model.validation
    return Quality(
        **filled.consistency.model_dump(),
        model=spec.model_id,
        link=filled.provenance.link,
        predictors=filled.provenance.predictors,
        filled_share=np.count_nonzero(flags.is_filled(flag)) / valued,
        flag_shares={name: counts[n] / valued for n, name in flags.MEANINGS.items() if counts[n]},
        source=source_name(origin),
        adjusted=origin is not None and origin.adjusted,
        validation_rmse=validation.rmse,
        validation_bias=validation.bias,
        validation_climatology_rmse=validation.climatology_rmse,
        validation_relative_mse=validation.relative_mse,
        validation_interval_coverage=validation.interval_coverage,
    )


def _area_means(spec: LayerSpec, fields: dict[str, np.ndarray]) -> dict[str, float]:
    valued = np.isfinite(fields["values"])
    if not valued.any():
        return {}
    areas = spec.cells.areas[valued]
    names = ("values", "lower", "upper")
    return {name: float(np.average(fields[name][valued], weights=areas)) for name in names}


def _netcdf(dataset: xr.Dataset, layer: str) -> tuple[bytes, dict[str, Tiles]]:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "month.nc")
            cf.write_netcdf(dataset, path)
            encoded = path.read_bytes()
    except OSError as error:
        raise EoFillError(
            f"Cannot write a month of {layer} in the temporary folder: {error}. "
            "Free some space, or set TMPDIR to another folder."
        ) from error
    with h5py.File(io.BytesIO(encoded)) as file:
        return encoded, {name: _tiles(file[cf.variable_name(layer, name)]) for name in cf.FIELDS}


def _tiles(variable: h5py.Dataset) -> Tiles:
    corners = [tuple(side.start for side in chunk) for chunk in variable.iter_chunks()]
    chunks = [variable.id.get_chunk_info_by_coord(corner) for corner in corners]
    return Tiles(
        shape=variable.chunks[1:],
        offsets=[chunk.byte_offset for chunk in chunks],
        sizes=[chunk.size for chunk in chunks],
    )


def _cog(dataset: xr.Dataset, name: str, picture: geometry.Picture) -> bytes:
    variable = dataset[name]
    band = picture.arrange(variable.values[0])
    is_flag = "flag_meanings" in variable.attrs
    profile = {
        "driver": "COG",
        "height": band.shape[0],
        "width": band.shape[1],
        "count": 1,
        "dtype": band.dtype,
        "crs": "EPSG:4326",
        "transform": Affine(*picture.transform or ()),
        "nodata": int(Flag.OUTSIDE_DOMAIN) if is_flag else np.nan,
        "compress": "deflate",
        "level": 1,
        "predictor": "yes",
        "resampling": "nearest" if is_flag else "average",
    }
    notices = ("title", "license", "citation", "doi", "eo_fill_predictors", "eo_fill_warning")
    # Left to itself, rasterio looks up AWS credentials for each file, which takes most of the time.
    with Env(session=DummySession()), MemoryFile() as memory:
        with memory.open(**profile) as tiff:
            tiff.write(band, 1)
            tiff.descriptions = (name,)
            tiff.update_tags(**{key: text for key, text in dataset.attrs.items() if key in notices})
            tiff.update_tags(1, **variable.attrs)
        return memory.read()
