"""What changed from one release to another."""

import numpy as np
from pydantic import BaseModel

from eo_fill.core.months import Month
from eo_fill.product.read.releases import read_index
from eo_fill.product.read.store import Store
from eo_fill.product.read.tiles import TiledField
from eo_fill.product.spec import flags
from eo_fill.product.spec.records import Index, Item, Release


class LayerChange(BaseModel):
    """Differences are new minus old, by area, over the changed months' cells that either filled.

    They are None where no such cell exists, or where the grid has changed.
    """

    layer: str
    units: str | None
    added: list[Month]
    removed: list[Month]
    changed: list[Month]
    """Months in which a value, flag or interval differs."""
    unchanged: int
    grid_changed: bool
    mean_difference: float | None = None
    rms_difference: float | None = None
    max_difference: float | None = None
    observations_changed: int = 0
    """Cells that both releases observed, with different values."""
    old_relative_mse: float | None
    new_relative_mse: float | None
    """Each model's own validation error over the climatology's; their months may differ."""


def compare(store: Store, old: Release, new: Release) -> list[LayerChange]:
    """Compare the two releases' current versions, reading only the months that differ."""
    changes = []
    for layer in old.current.layers | new.current.layers:
        before, after = (
            read_index(store, release.current, layer) if layer in release.current.layers else None
            for release in (old, new)
        )
        changes.append(_compare_layer(store, layer, before, after))
    return changes


def _compare_layer(store: Store, layer: str, old: Index | None, new: Index | None) -> LayerChange:
    before, after = ({i.month: i for i in index.items} if index else {} for index in (old, new))
    shared = sorted(before.keys() & after.keys())
    spec = next(index.spec for index in (new, old) if index)
    grid_changed = bool(old and new and old.spec.cells != new.spec.cells)
    tally = _Tally(spec.cells.areas)

    def maps(item: Item) -> dict[str, np.ndarray]:
        return {f: TiledField(store, spec.cells, [item], f).whole_map(0) for f in item.tiles}

    changed = [
        month
        for month in shared
        if before[month].content != after[month].content
        and (grid_changed or tally.add(maps(before[month]), maps(after[month])))
    ]
    return LayerChange(
        layer=layer,
        units=spec.units,
        added=sorted(after.keys() - before.keys()),
        removed=sorted(before.keys() - after.keys()),
        changed=changed,
        unchanged=len(shared) - len(changed),
        grid_changed=grid_changed,
        mean_difference=tally.total / tally.area if tally.area else None,
        rms_difference=(tally.squares / tally.area) ** 0.5 if tally.area else None,
        max_difference=tally.largest if tally.area else None,
        observations_changed=tally.observations_changed,
        old_relative_mse=old.spec.model.validation.relative_mse if old else None,
        new_relative_mse=new.spec.model.validation.relative_mse if new else None,
    )


class _Tally:
    def __init__(self, areas: np.ndarray) -> None:
        self.areas = areas
        self.area = self.total = self.squares = self.largest = 0.0
        self.observations_changed = 0

    def add(self, old: dict[str, np.ndarray], new: dict[str, np.ndarray]) -> bool:
        """Count one month in if it differs, and say whether it did."""
        if all(np.array_equal(old[field], new[field], equal_nan=True) for field in old):
            return False
        difference = new["values"].astype(np.float64) - old["values"]
        observed = flags.is_observed(old["flag"]) & flags.is_observed(new["flag"])
        self.observations_changed += int(np.count_nonzero(difference[observed]))
        filled = np.isfinite(difference) & ~observed
        areas, difference = self.areas[filled], difference[filled]
        self.area += areas.sum()
        self.total += areas @ difference
        self.squares += areas @ difference**2
        self.largest = np.abs(difference).max(initial=self.largest)
        return True
