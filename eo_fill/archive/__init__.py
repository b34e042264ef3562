"""The layers on one grid: a Zarr store, and a ledger of where each month came from."""

from eo_fill.archive.archive import Archive, Inventory, Origin
from eo_fill.archive.ledger import LayerInfo
from eo_fill.core.grid import Grid

__all__ = ["Archive", "Grid", "Inventory", "LayerInfo", "Origin"]
