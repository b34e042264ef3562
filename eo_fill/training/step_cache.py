"""Runs the steps of training as a Dask graph, keeping each result under a key of its inputs."""

import json
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Client, Future

from eo_fill.compute.dask_executor import results, submit
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of
from eo_fill.core.progress import PhaseRunner, Progress, run_directly
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Setup
from eo_fill.model.hypergraph import Hypergraph

Step = Callable[..., None]
Artifacts = dict[str, Path]
"""Folders by the name that a graph knows them by. They may be still to come."""


@dataclass(frozen=True)
class Reading:
    """A record as a step's argument, keyed by the digests of what the step reads from it."""

    cube: LayerCube
    digests: object = None


class StepCache:
    def __init__(
        self,
        folder: Path,
        setup: Setup,
        client: Client,
        resources: Mapping[str, float] | None,
        progress: Progress,
        phase: PhaseRunner = run_directly,
    ) -> None:
        self.folder, self.setup = folder.resolve(), setup
        self.client, self.resources, self.progress = client, resources, progress
        self._phase = phase
        self._context = digest_of(version("eo-fill"), asdict(setup))
        self._pending: dict[Path, Future] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def submit(self, step: Step, needs: Artifacts, **arguments: Any) -> Path:
        """Submit a step, unless its result exists or is on its way."""
        described = json.dumps(
            arguments,
            sort_keys=True,
            default=lambda value: value.digests if isinstance(value, Reading) else asdict(value),
        )
        needed = {name: folder.name for name, folder in needs.items()}
        folder = self.folder / f"{step.__name__}-{digest_of(self._context, described, needed)}"
        if folder not in self._pending and not folder.exists():
            plain = {k: v.cube if isinstance(v, Reading) else v for k, v in arguments.items()}
            self._pending[folder] = submit(
                self.client,
                self.resources,
                step,
                _Task(step, folder, self.setup, dict(needs), plain),
                *(self._pending[other] for other in needs.values() if other in self._pending),
            )
        return folder

    def wait(self, label: str) -> None:
        """Wait for all that has been submitted."""
        futures, self._pending = list(self._pending.values()), {}

        def wait() -> None:
            with closing(results(self.client, self.resources, futures)) as finished:
                self.progress(label, 0, len(futures))
                for done, _ in enumerate(finished, start=1):
                    self.progress(label, done, len(futures))

        if futures:
            self._phase(label, wait)


@dataclass(frozen=True)
class _Task:
    step: Step
    folder: Path
    setup: Setup
    needs: Artifacts
    arguments: dict[str, Any]

    def __call__(self, *after: Path) -> Path:
        # Dask repeats a task whose worker died, also one that had finished.
        if self.folder.exists():
            return self.folder
        partial = self.folder.with_name(f".partial-{uuid.uuid4().hex}")
        partial.mkdir()
        try:
            self.step(Artifact(partial), Hypergraph(self.setup, self.needs), **self.arguments)
            if not self.folder.exists():
                partial.rename(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return self.folder
