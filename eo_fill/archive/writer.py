"""Changing the archive so that a process may die at any moment, and no map is ever lost."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from eo_fill.archive.chunks import Chunks, map_name, write
from eo_fill.archive.ledger import (
    FOLDER,
    FORMAT,
    Entry,
    LayerLedger,
    Ledger,
    dismissal,
    ledger_path,
)
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of, update_file
from eo_fill.core.months import ALWAYS, Month


@contextmanager
def writing(path: Path, open_ledger: Callable[[], Ledger]) -> Iterator[Writer]:
    """Lock the archive, and finish whatever a dead process left half done."""
    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            writer = Writer(path, open_ledger())
            writer.recover()
            yield writer
    except OSError as error:
        raise EoFillError(
            f"{error.filename or path} cannot be written: {error.strerror}. The archive is whole. "
            "Free some space or correct the permissions, and run again."
        ) from error


class Writer:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path, self.ledger = path, ledger
        self.grid = ledger.cells
        self.chunks = Chunks(path, self.grid.shape)
        self.min_coverage: float = ledger.grid_table["min_coverage"]
        self._axis = ledger.time_axis()

    @property
    def first(self) -> Month | None:
        return self._axis[0] if self._axis else None

    def holds(self, layer: str, month: Month) -> bool:
        return self.chunks.placed(layer, month, self.first).exists()

    def commit(self, name: str, layer: LayerLedger) -> None:
        """Make `layer` the truth, and keep every map that it displaces as superseded.

        Each of its new maps must be pending or superseded.
        """
        old = self.ledger.layers.get(name)
        superseded = _superseded(old, layer.entries) if old else {}
        self._store(name, layer.model_copy(update={"superseded": superseded}))

    def forget(self, name: str, is_needed: Callable[[Month, Entry], bool]) -> int:
        """Delete a layer's superseded maps that are not needed, and return how many went."""
        layer = self.ledger.layers[name]
        kept: dict[Month, tuple[Entry, ...]] = {}
        gone = []
        for month, entries in layer.superseded.items():
            for entry in entries:
                if is_needed(month, entry):
                    kept[month] = (*kept.get(month, ()), entry)
                else:
                    gone.append(dismissal(month, entry, entry.settings))
        dismissed = tuple(sorted({*layer.dismissed, *gone}))
        self._store(name, layer.model_copy(update={"superseded": kept, "dismissed": dismissed}))
        self.sweep()
        for path in list(self.chunks.superseded_folder.glob(f"{name}.*")):
            _, month, digest = path.name.split(".")
            if all(entry.digest != digest for entry in kept.get(month, ())):
                path.unlink()
        return len(gone)

    def _store(self, name: str, layer: LayerLedger) -> None:
        if layer != self.ledger.layers.get(name):
            ledger = self.ledger.model_copy(update={"layers": self.ledger.layers | {name: layer}})
            axis = ledger.time_axis()
            # A chunk's name counts months from the first. Pending names hold whatever that is.
            renumbered = axis[:1] != self._axis[:1]
            for other, held in self.ledger.layers.items():
                staying = {} if renumbered else ledger.layers[other].digests
                for month, entry in held.entries.items():
                    if staying.get(month) != entry.digest:
                        self._unplace(other, month, entry.digest)
            write(ledger_path(self.path), ledger.model_dump_json(exclude_defaults=True).encode())
            self.ledger, self._axis = ledger, axis
        self.settle()

    def settle(self) -> None:
        """Bring the Zarr store into line with the ledger. Also finishes a dead process's commit."""
        if not ledger_path(self.path).exists():
            return
        self._write_layout()
        for folder in (self.chunks.superseded_folder, self.chunks.pending_folder):
            for path in list(folder.glob("[!.]*.*.*")):
                name, month, digest = path.name.split(".")
                layer = self.ledger.layers.get(name)
                if layer and month in layer.entries and layer.entries[month].digest == digest:
                    path.replace(self.chunks.placed(name, month, self.first))

    def sweep(self) -> None:
        """Delete what no commit took up. Only once settled, and while nothing is being staged."""
        superseded = {
            map_name(name, month, entry.digest)
            for name, layer in self.ledger.layers.items()
            for month, entries in layer.superseded.items()
            for entry in entries
        }
        for path in list(self.chunks.pending_folder.glob("*")):
            if path.name in superseded:
                self.chunks.superseded_folder.mkdir(exist_ok=True)
                path.replace(self.chunks.superseded_folder / path.name)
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
            placed = self.chunks.placed(layer, month, self.first)
            placed.replace(self.chunks.pending(layer, month, digest))

    def _write_layout(self) -> None:
        infos = {name: layer.info for name, layer in self.ledger.layers.items()}
        marker = self.path / FOLDER / "layout"
        described = {name: info.model_dump() for name, info in infos.items()}
        statics = [name for name, layer in self.ledger.layers.items() if ALWAYS in layer.entries]
        key = digest_of(self._axis, described, statics, str(self.grid), self.min_coverage, FORMAT)
        if marker.exists() and marker.read_text() == key:
            return
        # Importing Zarr takes longer than a whole run with nothing new.
        from eo_fill.archive.zarr_layout import layout

        marker.unlink(missing_ok=True)
        attributes = {
            "eo_fill_archive_format": FORMAT,
            "min_coverage": self.min_coverage,
        }
        for name, content in layout(self.grid, self._axis, infos, statics, attributes).items():
            update_file(self.path / name, content)
        write(marker, key.encode())


def _superseded(old: LayerLedger, entries: dict[Month, Entry]) -> dict[Month, tuple[Entry, ...]]:
    """All that `old` has or had, but for the maps that `entries` holds."""
    superseded = {}
    for month in sorted({*old.entries, *old.superseded}):
        earlier = [*old.superseded.get(month, ()), *filter(None, [old.entries.get(month)])]
        now = entries.get(month)
        if displaced := tuple(
            entry
            for entry in earlier
            if not now or (entry.digest, entry.settings) != (now.digest, now.settings)
        ):
            superseded[month] = displaced
    return superseded
