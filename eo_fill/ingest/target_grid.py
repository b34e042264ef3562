"""Choosing the archive's grid at the first ingest, and holding later ones to it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from eo_fill.archive.ledger import FOLDER, FORMAT, Ledger, load_ledger
from eo_fill.config.layers import GridConfig, dimensions
from eo_fill.core.errors import EoFillError
from eo_fill.core.grid import Grid, check_size
from eo_fill.sources.layer_source import LayerSource

_FINEST_GLOBAL = (1080, 540)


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
    outputs = [feed for feed in feeds if feed.layer.role == "output"] or feeds
    grid = min(map(_own_grid, outputs), key=lambda grid: round(grid.cell_size, 9))
    grid = grid.cropped(config.bounds) if config.bounds else grid
    if not grid.wraps or len(grid.lon) <= _FINEST_GLOBAL[0]:
        return grid
    west, south, _, north = grid.bounds
    west = round(west)
    return Grid.regular(*_FINEST_GLOBAL, west).cropped((west, south, west + 360, north))


def _own_grid(feed: LayerSource) -> Grid:
    failures = []
    try:
        offers = [o for o in feed.select().offers if o.month not in feed.layer.skipped]
    except EoFillError as error:
        raise EoFillError(f"layers.{feed.name}: {feed.label}: {error}") from error
    for offer in sorted(offers, key=lambda offer: offer.fidelity, reverse=True):
        try:
            with feed.fetched(offer, keep=True) as path, closing(feed.maps(offer, path)) as maps:
                if first := next(maps, None):
                    return first.grid
        except EoFillError as error:
            failures.append(f"{offer.file.location}: {error}")
    cause = failures[0] if failures else f"{feed.label}: it has no month. Correct `source`."
    raise EoFillError(f"layers.{feed.name}: {cause}")
