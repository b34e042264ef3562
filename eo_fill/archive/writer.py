"""Changing the archive so that a process may die at any moment. The caller holds the lock."""

import shutil
from pathlib import Path

from eo_fill.archive.chunks import Chunks, write
from eo_fill.archive.ledger import FOLDER, LayerLedger, Ledger, ledger_path
from eo_fill.files import digest_of
from eo_fill.months import Month


class Writer:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path, self.ledger = path, ledger
        self.grid = ledger.cells.grid
        self.chunks = Chunks(path, self.grid.shape)
        self.min_coverage: float = ledger.grid_table["min_coverage"]
        self._axis = ledger.time_axis()

    @property
    def first(self) -> Month | None:
        return self._axis[0] if self._axis else None

    def holds(self, layer: str, month: Month) -> bool:
        return self.first is not None and self.chunks.placed(layer, month, self.first).exists()

    def commit(self, name: str, layer: LayerLedger) -> None:
        """Make `layer` the truth. Each of its new maps must be pending."""
        old = self.ledger.layers.get(name)
        if layer != old:
            ledger = self.ledger.model_copy(update={"layers": self.ledger.layers | {name: layer}})
            axis = ledger.time_axis()
            # A chunk's name counts months from the first. Pending names hold whatever that is.
            renumbered = axis[:1] != self._axis[:1]
            for other, held in self.ledger.layers.items():
                for month, entry in held.entries.items():
                    if renumbered or month not in ledger.layers[other].entries:
                        self._unplace(other, month, entry.digest)
            write(ledger_path(self.path), ledger.model_dump_json(exclude_defaults=True).encode())
            self.ledger, self._axis = ledger, axis
        self.settle()

    def settle(self) -> None:
        """Bring the Zarr store into line with the ledger. Also finishes a dead process's commit."""
        if not ledger_path(self.path).exists():
            return
        self._write_layout()
        for path in self.chunks.pending_folder.glob("[!.]*.*.*"):
            name, month, digest = path.name.split(".")
            layer = self.ledger.layers.get(name)
            if layer and month in layer.entries and layer.entries[month].digest == digest:
                path.replace(self.chunks.placed(name, month, self._axis[0]))

    def sweep(self) -> None:
        """Delete what no commit took up. Only once settled, and while nothing is being staged."""
        shutil.rmtree(self.chunks.pending_folder, ignore_errors=True)
        layers = self.ledger.layers.values()
        wanted = {join.offsets for layer in layers for join in layer.joins.values()}
        unwanted = [p for p in self.chunks.offsets("_").parent.glob("*") if p.name not in wanted]
        for path in unwanted:
            path.unlink()

    def recover(self) -> None:
        self.settle()
        self.sweep()
        for path in list(self.path.rglob(".partial-*")):
            path.unlink()

    def _unplace(self, layer: str, month: Month, digest: str) -> None:
        if self.holds(layer, month):
            self.chunks.pending_folder.mkdir(exist_ok=True)
            placed = self.chunks.placed(layer, month, self._axis[0])
            placed.replace(self.chunks.pending(layer, month, digest))

    def _write_layout(self) -> None:
        infos = {name: layer.info for name, layer in self.ledger.layers.items()}
        marker = self.path / FOLDER / "layout"
        described = {name: info.model_dump() for name, info in infos.items()}
        key = digest_of(self._axis, described, str(self.grid), self.min_coverage)
        if marker.exists() and marker.read_text() == key:
            return
        # Importing Zarr takes longer than a whole run with nothing new.
        from eo_fill.archive.layout import layout

        marker.unlink(missing_ok=True)
        attributes = {
            "eo_fill_archive_format": self.ledger.format,
            "min_coverage": self.min_coverage,
        }
        for name, content in layout(self.grid, self._axis, infos, attributes).items():
            path = self.path / name
            if not path.exists() or path.read_bytes() != content:
                write(path, content)
        write(marker, key.encode())
