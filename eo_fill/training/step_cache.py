"""Runs the steps of training, keeping each result under a key of all that went into it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from eo_fill.compute.executor import Executor, Task
from eo_fill.compute.gpu import ACCELERATED
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.patches import Setup
from eo_fill.model.hypergraph import Hypergraph

Step = Callable[..., None]
"""Takes the artifact to write, the hypergraph of those that it needs, and its own arguments."""


@dataclass(frozen=True)
class KeyedCube:
    """A cube as a step's argument, with the digests of what the step reads from it."""

    cube: LayerCube
    digests: object = None


class StepCache:
    def __init__(
        self,
        folder: Path,
        setup: Setup,
        executor: Executor,
        progress: Progress = no_progress,
        phase: PhaseRunner = run_directly,
        uses_gpu: bool = False,
    ) -> None:
        self.folder, self.setup = folder.resolve(), setup
        self._executor, self._progress, self._phase = executor, progress, phase
        self._uses_gpu = uses_gpu
        self._context = digest_of(version("eo-fill"), asdict(setup))
        self._pending: dict[Artifact, Task] = {}
        self._known: dict[str, Artifact] = {}

    def submit(
        self, step: Step, needs: Artifacts, uses_up: Sequence[Artifact] = (), /, **arguments: Any
    ) -> Artifact:
        """The step's artifact, which exists after the next `wait`.

        The arrays of those that it `uses_up` are then deleted.
        """
        after: set[Artifact] = set()

        def key(value: object) -> object:
            if isinstance(value, Artifact):
                after.add(value)
                return value.folder.name
            if isinstance(value, dict):
                return {str(name): key(own) for name, own in value.items()}
            if isinstance(value, list):
                return list(map(key, value))
            return value.digests if isinstance(value, KeyedCube) else repr(value)

        name = f"{step.__name__}-{digest_of(self._context, key(needs), key(arguments))}"
        out = self._known.setdefault(name, Artifact(self.folder / name))
        if out not in self._pending and not out.folder.exists():
            call = partial(_run, step, out.folder, self.setup, dict(needs), arguments, uses_up)
            earlier = [self._pending[other] for other in after if other in self._pending]
            self._pending[out] = Task(call, step, earlier, self._uses_gpu and step in ACCELERATED)
        return out

    def wait(self, label: str) -> None:
        """Run all that has been submitted."""
        tasks, self._pending = list(self._pending.values()), {}

        def run() -> None:
            self._progress(label, 0, len(tasks))
            with closing(self._executor.run(tasks)) as finished:
                for done, _ in enumerate(finished, start=1):
                    self._progress(label, done, len(tasks))

        if tasks:
            self._phase(label, run)


def _run(
    step: Step,
    folder: Path,
    setup: Setup,
    needs: Artifacts,
    arguments: dict,
    used_up: Sequence[Artifact],
) -> None:
    # Dask repeats a task whose worker died, also one that had finished.
    if folder.exists():
        return
    # Copies of artifacts, so that what a step loads is let go when it ends.
    own = {k: v.cube if isinstance(v, KeyedCube) else deepcopy(v) for k, v in arguments.items()}
    with replacing(folder, durable=False) as unfinished:
        unfinished.mkdir()
        step(Artifact(unfinished), Hypergraph(setup, deepcopy(needs)), **own)
    for path in (path for artifact in used_up for path in artifact.folder.glob("*.npy")):
        path.unlink(missing_ok=True)
