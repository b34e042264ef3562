"""Choosing the archive's grid at the first ingest, and holding later ones to it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eo_fill.archive.ledger import FOLDER, FORMAT, Ledger, load_ledger
from eo_fill.config.layers import GridConfig, dimensions
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Bounds, Grid, check_size, from_centres
from eo_fill.core.meshes import AnyGrid, Sinusoidal
from eo_fill.sources.file_series import modis_tile
from eo_fill.sources.layer_source import LayerSource

_FINEST_GLOBAL = (1080, 540)
_WIDTHS = [
    round(360 * cells) for cells in (0.2, 0.5, 1, 2, 3, 4, 5, 10, 20, 50, 100, 200, 1000, 4000)
]
"""Of grids with a round number of cells to a degree."""


def open_ledger(path: Path, config: GridConfig, feeds: Sequence[LayerSource]) -> Ledger:
    """The archive's ledger, or the one that it starts with. `feeds` are the layers' first."""
    ledger = load_ledger(path)
    if ledger and not ledger.is_empty:
        _check_unchanged(path, ledger, config)
        return ledger
    if path.exists() and not (path / FOLDER).is_dir() and (path.is_file() or any(path.iterdir())):
        raise EoFillError(f"{path} exists, but is not eo-fill's archive. Move it elsewhere.")
    grid = _sized(config) or _default(config, feeds)
    table = config.model_dump(mode="json")
    return Ledger(format=FORMAT, grid_table=table, cells=grid)


def _check_unchanged(path: Path, ledger: Ledger, config: GridConfig) -> None:
    old, grid = GridConfig(**ledger.grid_table), ledger.cells
    if config == old:
        return
    # Writing out the size that the archive already has changes nothing.
    if (
        config.min_coverage == old.min_coverage
        and (sized := _sized(config))
        and sized.matches(grid)
    ):
        return
    was, now = (table.model_dump(mode="json", exclude_defaults=True) for table in (old, config))
    raise EoFillError(
        f"[grid] is now {now or 'unset'}, but {path} was made with it {was or 'unset'}: {grid}. "
        "Nothing was changed. Restore [grid], or make a new version on the new grid with "
        "`eo-fill reprocess --version V`."
    )


def _sized(config: GridConfig) -> Grid | None:
    if not config.size:
        return None
    grid = Grid.regular(*dimensions(config.size))
    grid = grid.cropped(config.bounds) if config.bounds else grid
    try:
        check_size(*grid.shape)
    except EoFillError as error:
        raise EoFillError(f"[grid] size: {error}") from error
    return grid


def _default(config: GridConfig, feeds: Sequence[LayerSource]) -> Grid:
    feeds = [feed for feed in feeds if not feed.config.anomaly]
    outputs = [feed for feed in feeds if feed.layer.role == "output"] or feeds
    grids = (_enclosing(_own_grids(feed), config.bounds) for feed in outputs)
    grid = min(grids, key=lambda grid: round(grid.cell_size, 9))
    if not grid.wraps or len(grid.lon) <= _FINEST_GLOBAL[0]:
        return grid
    west, south, _, north = grid.bounds
    west = round(west)
    return Grid.regular(*_FINEST_GLOBAL, west).cropped((west, south, west + 360, north))


def _enclosing(tiles: list[AnyGrid], bounds: Bounds | None) -> Grid:
    """A layer's own grid, or else a regular one of about its resolution."""
    first = tiles[0]
    wests, souths, easts, norths = zip(*(tile.bounds for tile in tiles), strict=True)
    west, south, east, north = min(wests), min(souths), max(easts), max(norths)
    if isinstance(first, Grid):
        if len(set(tiles)) > 1:
            down, across = (abs(np.diff(own)).mean() for own in (first.lat_edges, first.lon_edges))
            lat, lon = (
                np.arange(north - down / 2, south, -down),
                np.arange(west + across / 2, east, across),
            )
            first = from_centres(lat, lon).grid
        return first.cropped(bounds) if bounds else first
    west, south, east, north = box = bounds or (west, south, min(east, west + 360), north)
    finest = ((east - west) % 360 or 360) * (north - south) / np.prod(_FINEST_GLOBAL)
    least = max(0.75 * first.cell_size**0.5, finest**0.5 - 1e-9)
    width = max((own for own in _WIDTHS if 360 / own >= least), default=_WIDTHS[0])
    return Grid.regular(width, width // 2).cropped(box)


def _own_grids(feed: LayerSource) -> list[AnyGrid]:
    """One for each tile."""
    failures = []
    try:
        offers = [o for o in feed.select().offers if o.month not in feed.layer.skipped]
    except EoFillError as error:
        raise EoFillError(f"layers.{feed.name}: {feed.label}: {error}") from error
    for offer in sorted(offers, key=lambda offer: offer.fidelity, reverse=True):
        grids: list[AnyGrid] = []
        try:
            for file, *_ in offer.stacks:
                tile = modis_tile(file.name) if grids and isinstance(grids[0], Sinusoidal) else None
                grids.append(
                    Sinusoidal.modis_tile(*tile) if tile else feed.outline(file, offer.neo).grid
                )
            return grids
        except EoFillError as error:
            failures.append(f"{file.location}: {error}")
    cause = failures[0] if failures else f"{feed.label}: it has no month. Correct `source`."
    raise EoFillError(f"layers.{feed.name}: {cause}")
