"""Runs the steps of training as a Dask graph, keeping each result under a key of its inputs."""

import json
import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Client, Future, as_completed

from eo_fill.files import digest_of
from eo_fill.hypergraph.graph import Graph
from eo_fill.hypergraph.parts import Part
from eo_fill.hypergraph.patches import Layout
from eo_fill.pipeline.cluster import resources_for
from eo_fill.pipeline.memory import then_release
from eo_fill.progress import Progress
from eo_fill.record import Record

Step = Callable[..., None]
Parts = dict[str, Path]
"""Folders by the name that a graph knows them by. They may be still to come."""


@dataclass(frozen=True)
class Reading:
    """A record as a step's argument, keyed by the digests of what the step reads from it."""

    record: Record
    digests: object = None


class Workshop:
    def __init__(
        self,
        folder: Path,
        layout: Layout,
        client: Client,
        resources: Mapping[str, float] | None,
        progress: Progress,
    ) -> None:
        self.folder, self.layout = folder.resolve(), layout
        self.client, self.resources, self.progress = client, resources, progress
        self._context = digest_of(version("eo-fill"), asdict(layout))
        self._pending: dict[Path, Future] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def make(self, step: Step, needs: Parts, **arguments: Any) -> Path:
        """Submit a step, unless its result exists or is on its way."""
        described = json.dumps(
            arguments,
            sort_keys=True,
            default=lambda value: value.digests if isinstance(value, Reading) else asdict(value),
        )
        needed = {name: folder.name for name, folder in needs.items()}
        folder = self.folder / f"{step.__name__}-{digest_of(self._context, described, needed)}"
        if folder not in self._pending and not folder.exists():
            plain = {k: v.record if isinstance(v, Reading) else v for k, v in arguments.items()}
            self._pending[folder] = self.client.submit(
                then_release,
                _Task(step, folder, self.layout, dict(needs), plain),
                *(self._pending[other] for other in needs.values() if other in self._pending),
                key=f"{step.__name__}-{uuid.uuid4().hex}",
                resources=resources_for(step, self.resources),
            )
        return folder

    def finish(self, label: str) -> None:
        """Wait for all that has been submitted."""
        futures, self._pending = list(self._pending.values()), {}
        if not futures:
            return
        try:
            self.progress(label, 0, len(futures))
            for done, future in enumerate(as_completed(futures, loop=self.client.loop), start=1):
                future.result()
                self.progress(label, done, len(futures))
        except BaseException:
            self.client.cancel(futures)
            raise


@dataclass(frozen=True)
class _Task:
    step: Step
    folder: Path
    layout: Layout
    needs: Parts
    arguments: dict[str, Any]

    def __call__(self, *after: Path) -> Path:
        # Dask repeats a task whose worker died, also one that had finished.
        if self.folder.exists():
            return self.folder
        partial = self.folder.with_name(f".partial-{uuid.uuid4().hex}")
        partial.mkdir()
        try:
            self.step(Part(partial), Graph(self.layout, self.needs), **self.arguments)
            if not self.folder.exists():
                partial.rename(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return self.folder
