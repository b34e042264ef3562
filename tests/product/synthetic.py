"""A synthetic product, published through the real code from made-up fills and a made-up model."""

import dataclasses
import zlib
from pathlib import Path

import numpy as np

from eo_fill.config.tables import ProductConfig
from eo_fill.core.grid import Grid
from eo_fill.core.months import month_range
from eo_fill.model.fill.filled_month import Consistency, FilledMonth, Flag, Provenance
from eo_fill.model.manifest import (
    AgeError,
    ErrorModel,
    ErrorScale,
    LayerModel,
    PathWeight,
    Validation,
)
from eo_fill.product.read.store import Store
from eo_fill.product.spec.records import LayerSpec, Recipe
from eo_fill.product.write.assets import write_item
from eo_fill.product.write.publishing import DraftLayer, build_release, commit

MONTHS = month_range("2016-11", "2017-02")
"""Observed, observed with a hole, filled, filled."""

ERRORS = ErrorModel(
    scales=[
        ErrorScale(rows=0, columns=0, months=0, shares={"holes": 0.3, "ends": 0.2}),
        ErrorScale(rows=2, columns=4, months=2, shares={"holes": 0.7, "ends": 0.5}),
        ErrorScale(rows=None, columns=None, months=16, shares={"ends": 0.3}),
    ],
    tail=0.05,
    bounds=(0.9, None),
)
MODEL = LayerModel(
    error_model=ERRORS,
    link="E:ndvi>lai",
    predictors=["ndvi"],
    validation=Validation(
        months=["2015-01", "2015-02"],
        rmse=0.25,
        bias=-0.02,
        climatology_rmse=0.5,
        relative_mse=0.25,
        interval_coverage=0.89,
        longest_gap=12,
        trend_error=0.004,
        spread_ratio=0.8,
        by_age=[
            AgeError(first_age=1, last_age=1, months=1, rmse={"fill": 0.2, "climatology": 0.5}),
            AgeError(first_age=2, last_age=12, months=1, rmse={"fill": 0.3, "climatology": 0.5}),
        ],
    ),
    paths=[
        PathWeight(name="E:ndvi>lai", kind="E", sources=["ndvi"], weight=0.625, relative_mse=0.25),
        PathWeight(
            name="AH:lai", kind="AH", sources=["ndvi", "snow"], weight=0.375, relative_mse=0.4
        ),
    ],
)
CONSISTENCY = Consistency(
    temporal_variance=0.04,
    observed_temporal_variance=0.06,
    path_spread=0.125,
    link_teacher_rmsd=0.0625,
    months_since_observation=1,
    inputs_present=["ndvi"],
    inputs_missing=["snow"],
    input_drift={"ndvi": 1.25},
)


def cells(lon=(-180, 180), lat=(90, -90), shape=(6, 12)):
    lat_edges, lon_edges = np.linspace(*lat, shape[0] + 1), np.linspace(*lon, shape[1] + 1)
    return Grid(
        lat=(lat_edges[:-1] + lat_edges[1:]) / 2,
        lon=(lon_edges[:-1] + lon_edges[1:]) / 2,
        lat_edges=lat_edges,
        lon_edges=lon_edges,
    )


def layer_spec(**changes):
    fields = {
        "name": "lai",
        "long_name": "leaf area index",
        "units": "1",
        "standard_name": "leaf_area_index",
        "credit": "Synthetic data",
        "license": "CC0-1.0",
        "cells": cells(),
        "model_id": "0123456789abcdef",
        "model": MODEL,
    }
    return LayerSpec(**fields | changes)


def filled_month(spec, month, offset=0.0):
    """Random values. The first cell is outside the domain, and `offset` moves only the fills."""
    shape = spec.cells.shape
    values = np.random.default_rng(zlib.crc32(month.encode())).uniform(1, 5, shape)
    flag = np.full(shape, Flag.OBSERVED if month < "2017" else Flag.LINK, np.uint8)
    if month == "2016-12":
        flag[: shape[0] // 2] = Flag.RESIDUAL_CORRECTED
    if month >= "2019":
        flag[:] = Flag.EXTRAPOLATED
    flag[0, 0] = Flag.OUTSIDE_DOMAIN
    values[0, 0] = np.nan
    values = (values + offset * (flag > 0)).astype(np.float32)
    half = np.float32(0.5) * (flag > 0)
    provenance = Provenance(spec.model.link, spec.model.predictors)
    return FilledMonth(values, flag, values - half, values + half, provenance, CONSISTENCY)


def item_of(store, spec, month, filled, key, origin=None, previous=None):
    return write_item(
        store, spec, month, filled, key, origin, np.full(spec.cells.shape, 3), previous
    )


def model_folder(parent, spec):
    folder = Path(parent, "models", spec.model_id)
    folder.mkdir(parents=True, exist_ok=True)
    errors = np.random.default_rng(0).normal(0, 1 / 1.645, (2, *spec.cells.shape))
    (place := folder / f"validation.{spec.name}").mkdir(exist_ok=True)
    np.save(place / "skill.npy", np.full(spec.cells.shape, 0.25))
    np.save(place / "errors.npy", errors)
    return folder


@dataclasses.dataclass
class Publisher:
    folder: Path
    location: str | None = None
    config: ProductConfig = dataclasses.field(default_factory=ProductConfig)

    @property
    def root(self):
        return self.folder / "product"

    @property
    def store(self):
        return Store(self.location or self.root)

    def draft(self, months=MONTHS, spec=None, offset=0.0, pending=(), origin=None):
        spec = spec or layer_spec()
        items = [
            item_of(self.store, spec, month, filled_month(spec, month, offset), month, origin)
            for month in months
        ]
        return DraftLayer(spec, items, pending, model_folder(self.folder, spec))

    def publish(self, *drafts, version="1", consent=None):
        drafts, recipe = drafts or [self.draft()], Recipe(contents=version)
        release = build_release(self.store, self.config, version, drafts, recipe)
        return commit(self.store, release, consent)

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}
