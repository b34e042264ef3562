"""A region's mean in each month: that of the fill, and that of each member."""

import math
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from eo_fill.core.months import ordinal
from eo_fill.model.manifest import ErrorModel
from eo_fill.model.members.drawing import Intervals
from eo_fill.product.read.reader import PublishedLayer
from eo_fill.product.read.regions import Region
from eo_fill.product.read.tiles import TiledField
from eo_fill.product.spec import cf, flags
from eo_fill.product.spec.records import Item

MEMBERS = 399
MOST_BLOCKS = 1024
"""A larger region's cells are joined into blocks that err together, which can only widen."""
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class MonthlyMeans:
    table: pd.DataFrame
    """By month: value, lower, upper (the means of the cells' own), filled_share, flag and cells."""
    members: np.ndarray
    """(month, member)."""


def monthly_means(
    layer: PublishedLayer, region: Region, items: list[Item], observed_only: bool, count: int
) -> MonthlyMeans:
    """Over the cells that have a value, with `count` members."""
    drawer, grid = layer.drawer(0, ErrorModel.cautious()), layer.index.spec.cells
    side = math.ceil(math.sqrt(region.areas.size / MOST_BLOCKS))
    down, across = (np.arange(0, size, side) for size in region.areas.shape)
    centres = [
        indices[(starts + np.append(starts[1:], len(indices))) // 2]
        for indices, starts in ((region.rows, down), (region.columns, across))
    ]

    def by_block(field: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(field, across, axis=2), down, axis=1)

    rows: list[dict[str, Any]] = []
    members = []
    at_once = _VALUES_AT_ONCE // max(region.areas.size, count * len(down) * len(across))
    for batch in batched(items, max(at_once, 1), strict=False):
        part = np.arange(len(batch)), region.rows, region.columns
        maps = {f: TiledField(layer.store, grid, list(batch), f).read(*part) for f in cf.FIELDS}
        flag = maps.pop("flag")
        valued = flags.is_observed(flag) if observed_only else np.isfinite(maps["values"])
        areas = region.areas * valued
        weights = by_block(areas)
        with np.errstate(invalid="ignore"):  # a block or a month may have no value
            blocks = [by_block(np.where(valued, own, 0) * areas) / weights for own in maps.values()]
            weights /= weights.sum(axis=(1, 2), keepdims=True)
            filled = (areas * flags.is_filled(flag)).sum(axis=(1, 2)) / areas.sum(axis=(1, 2))
        given = Intervals(*np.nan_to_num(blocks))
        means = (np.array(given) * weights).sum(axis=(2, 3))
        single = Intervals(*(field.astype(np.float32) for field in given))
        months = np.array([ordinal(item.month) for item in batch])
        errors = (
            drawer.draw(np.arange(count), months, centres[0], centres[1], single) - single.values
        )
        members.append(means[0][:, None] + np.einsum("mtrc,trc->tm", errors, weights))
        for at, item in enumerate(batch):
            counted = (areas[at] > 0) | region.is_point
            numbers = np.flatnonzero(np.bincount(flag[at][counted]))
            rows.append(
                dict(zip(("value", "lower", "upper"), means[:, at], strict=True))
                | {"month": item.month, "filled_share": filled[at]}
                | {"flag": " ".join(flags.MEANINGS[int(number)] for number in numbers)}
                | {"cells": np.count_nonzero(areas[at])}
            )
    return MonthlyMeans(pd.DataFrame(rows).set_index("month"), np.concatenate(members))
