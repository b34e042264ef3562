"""Runs the steps of training, keeping each result under a key of all that went into it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from eo_fill.compute.executor import Executor, Task
from eo_fill.compute.gpu import ACCELERATED
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import CACHE_PREFIX, Artifact, Artifacts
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
        self._needs: dict[Artifact, set[Artifact]] = {}
        self._released: set[Artifact] = set()
        self._known: dict[str, Artifact] = {}

    def submit(self, step: Step, needs: Artifacts, /, **arguments: Any) -> Artifact:
        """The step's artifact, which exists after the next `wait`."""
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
            call = partial(_run, step, out.folder, self.setup, dict(needs), arguments)
            earlier = [self._pending[other] for other in after if other in self._pending]
            self._pending[out] = Task(call, step, earlier, self._uses_gpu and step in ACCELERATED)
            self._needs[out] = after
        return out

    def release(self, artifacts: Iterable[Artifact]) -> None:
        """Their caches go during the next `wait`, once no step is left that reads them."""
        self._released.update(artifacts)

    def release_all_but(self, kept: Iterable[Artifact]) -> None:
        self.release(set(self._known.values()).difference(kept))

    def wait(self, label: str) -> None:
        """Run all that has been submitted."""
        tasks = [self._pending[out] for out in _by_component(self._needs)]
        needs, released = self._needs, self._released
        self._pending, self._needs, self._released = {}, {}, set()

        def run() -> None:
            users = Counter(own for out in needs for own in (out, *needs[out]))
            _delete_caches(released - users.keys())
            self._progress(label, 0, len(tasks))
            with closing(self._executor.run(tasks)) as finished:
                for done, name in enumerate(finished, start=1):
                    users.subtract(used := {self._known[name], *needs[self._known[name]]})
                    _delete_caches(own for own in used & released if not users[own])
                    self._progress(label, done, len(tasks))

        if tasks:
            self._phase(label, run)


def _by_component(needs: Mapping[Artifact, set[Artifact]]) -> list[Artifact]:
    """With steps that depend on each other together, so that few outputs have caches at a time."""
    steps = {out: place for place, out in enumerate(needs)}
    joined = DisjointSet(steps.values())
    for out, place in steps.items():
        for other in needs[out] & steps.keys():
            joined.merge(place, steps[other])
    ordered = list(steps)
    return [ordered[place] for own in sorted(map(sorted, joined.subsets())) for place in own]


def _delete_caches(artifacts: Iterable[Artifact]) -> None:
    for path in (path for own in artifacts for path in own.folder.glob(f"{CACHE_PREFIX}*")):
        path.unlink()


def _run(step: Step, folder: Path, setup: Setup, needs: Artifacts, arguments: dict) -> str:
    # Dask repeats a task whose worker died, also one that had finished.
    if not folder.exists():
        # Copies of artifacts, so that what a step loads is let go when it ends.
        own = {k: v.cube if isinstance(v, KeyedCube) else deepcopy(v) for k, v in arguments.items()}
        with replacing(folder, durable=False) as unfinished:
            unfinished.mkdir()
            step(Artifact(unfinished), Hypergraph(setup, deepcopy(needs)), **own)
    return folder.name
