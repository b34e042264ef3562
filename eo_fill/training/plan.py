"""The order of training: links, teachers, pseudolabels, students, and what depends on what."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from eo_fill.config.presets import EnsembleKind, Network, Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Artifact
from eo_fill.model.data.patches import Setup
from eo_fill.model.manifest import Roles
from eo_fill.model.topology import CHEAP_KINDS, LINK_KINDS, Link, kind_of, links_into, output_of
from eo_fill.training import steps
from eo_fill.training.link_training import train_link
from eo_fill.training.splits import Split
from eo_fill.training.step_cache import Artifacts, Reading, Step, StepCache

FEWEST_CACHED_MONTHS = 12
GOLDEN_RATIO = (1 + 5**0.5) / 2


def setup_of(cube: LayerCube, roles: Roles, settings: Settings) -> Setup:
    months = [month for layer in [*roles.inputs, *roles.outputs] for month in cube.months(layer)]
    return Setup(
        inputs=roles.inputs,
        outputs=roles.outputs,
        lat=cube.lat.tolist(),
        lon=cube.lon.tolist(),
        first=ordinal(min(months)),
        last=ordinal(max(months)),
        anomalies=settings.anomalies,
    )


def sample_size(setup: Setup, settings: Settings) -> int:
    """How many months of a node's predictions are cached."""
    if settings.cached_cells is None:
        return len(setup.months)
    return max(settings.cached_cells // setup.size, FEWEST_CACHED_MONTHS)


@dataclass
class TrainingPlan:
    """Each method submits work and returns its folders; `workshop.finish` waits for it."""

    step_cache: StepCache
    cube: LayerCube
    settings: Settings
    split: Split
    unseen: Set[Month] = frozenset()
    """Months that get no pseudolabels."""

    def __post_init__(self) -> None:
        self.setup = self.step_cache.setup
        self.inputs, self.outputs = self.setup.inputs, self.setup.outputs
        self.links = {name: links_into(name, self.inputs, self.outputs) for name in self.outputs}

    def seed(self, *purpose: object) -> int:
        return int(digest_of(self.settings.seed, *purpose)[:7], 16)

    def _read(self, step: Step, needs: Artifacts, layer: str, months: Iterable[Month]) -> Path:
        ordered = sorted(months)
        reading = Reading(self.cube, [self.cube.digest(layer, month) for month in ordered])
        numbers = [ordinal(month) for month in ordered]
        return self.step_cache.submit(step, needs, cube=reading, layer=layer, months=numbers)

    def labels(self, artifacts: Artifacts, layer: str, months: Collection[Month]) -> Path:
        """Those of the layer's observations, for scoring or fitting on."""
        own = set(self.cube.months(layer))
        # A short record beside others may have no room for tuning months of its own.
        chosen = own.intersection(months) or own & self.split.check
        needs = {f"output.{layer}": artifacts[f"output.{layer}"]}
        return self._read(steps.cache_labels, needs, layer, chosen)

    def normals(self, held_out: Collection[Month]) -> Artifacts:
        """Every layer's normals; the outputs' from all but the held-out months."""
        artifacts = {
            f"input.{name}": self._read(steps.prepare_input, {}, name, self.cube.months(name))
            for name in self.inputs
        }
        for name in self.outputs:
            months = set(self.cube.months(name)).difference(held_out)
            artifacts[f"output.{name}"] = self._read(steps.prepare_output, {}, name, months)
        return artifacts

    def baselines(self, held_out: Collection[Month]) -> Artifacts:
        """Those normals, and the regressions that links build on."""
        artifacts = self.normals(held_out)
        inputs = {f"input.{name}": artifacts[f"input.{name}"] for name in self.inputs}
        for name in self.outputs:
            own = {f"output.{name}": artifacts[f"output.{name}"]}
            own |= self._regress(f"seasonal.{name}", own)
            artifacts |= own
            if self.inputs and self.settings.anomalies:
                artifacts |= self._regress(f"regression.{name}", own | inputs)
        return artifacts

    def _regress(self, node: str, needs: Artifacts) -> Artifacts:
        return {node: self.step_cache.submit(steps.regress, needs, node=node, seed=self.seed(node))}

    def needs_of(self, link: Link, artifacts: Artifacts) -> Artifacts:
        names = [f"input.{name}" for name in link.inputs]
        for node in link.nodes:
            names += [
                f"output.{output_of(node)}",
                *([f"cache.{node}"] * (f"cache.{node}" in artifacts)),
            ]
        for target in link.targets:
            names += [f"output.{target}", *([f"{link.skip}.{target}"] * self.settings.anomalies)]
        return {name: artifacts[name] for name in names}

    def train(
        self,
        link: Link,
        artifacts: Artifacts,
        iteration: int,
        pseudolabels: Artifacts | None = None,
        start: Artifacts | None = None,
        network: Network | None = None,
    ) -> Artifacts:
        """One link. `start` holds its earlier weights, which a warm start takes up."""
        needs = self.needs_of(link, artifacts)
        for target in link.targets:
            if pseudolabels and target in pseudolabels:
                needs[f"pseudolabels.{target}"] = pseudolabels[target]
            if self.settings.schedule.plateau:
                needs[f"tuning.{target}"] = self.labels(artifacts, target, self.split.tuning)
        if start and self.settings.warm_start:
            needs["start"] = start[link.name]
        folder = self.step_cache.submit(
            train_link,
            needs,
            link=link,
            network=network or self.settings.network,
            schedule=self.settings.schedule,
            seed=self.seed(link.name, iteration),
        )
        return {link.name: folder}

    def sample_months(self, months: Iterable[int], already: int = 0) -> set[int]:
        """As many of these as the grid's size allows, spread over the years and the seasons."""
        count = max(sample_size(self.setup, self.settings) - already, 0)
        return set(sorted(months, key=lambda month: month * GOLDEN_RATIO % 1)[:count])

    def second_hop_months(self, held_out: Collection[Month]) -> list[int]:
        """Those in which EH and CH links can train: as few as give each output its share."""
        months: set[int] = set()
        labelled = [
            {ordinal(month) for month in self.cube.months(name) if month not in held_out}
            for name in self.outputs
        ]
        for own in [*sorted(labelled, key=len), set(self.setup.months)]:
            months |= self.sample_months(own - months, already=len(own & months))
        return sorted(months)

    def hypergraph(
        self,
        baselines: Artifacts,
        held_out: Collection[Month],
        iteration: int,
        pseudolabels: Artifacts | None = None,
        earlier: Artifacts | None = None,
        kinds: Collection[str] = LINK_KINDS,
    ) -> Artifacts:
        """Train the links of these kinds, first hop first; take the others from `earlier`."""
        artifacts = dict(baselines)

        def add(*hop: str) -> None:
            for link in (
                link for links in self.links.values() for link in links if link.kind in hop
            ):
                if earlier is None or link.kind in kinds:
                    artifacts.update(self.train(link, artifacts, iteration, pseudolabels, earlier))
                else:
                    artifacts[link.name] = earlier[link.name]

        add("E", "AH")
        months = self.second_hop_months(held_out)
        for name in self.outputs if self.inputs else []:
            *first_hop, aggregate, _ = self.links[name]
            needs_median = len(self.outputs) > 1 and (earlier is None or "EH" in kinds)
            medians = [link for link in first_hop if link.kind == "E"] * needs_median
            for node, links in ((f"median.{name}", medians), (aggregate.name, [aggregate])):
                if links:
                    needs = self.dependencies_of_links(links, artifacts)
                    artifacts[f"cache.{node}"] = self.step_cache.submit(
                        steps.cache_node, needs, node=node, months=months
                    )
            if self.settings.anomalies:
                trees = replace(aggregate, name=f"trees.{name}")
                artifacts[trees.name] = self.step_cache.submit(
                    steps.grow_trees,
                    self.needs_of(trees, artifacts),
                    link=trees,
                    seed=self.seed(trees.name),
                )
        add("EH", "CH")
        return artifacts

    def dependencies_of_links(self, links: Iterable[Link], artifacts: Artifacts) -> Artifacts:
        """These links, and what they need in order to predict."""
        needs: Artifacts = {}
        for link in links:
            needs |= self.needs_of(link, artifacts) | {link.name: artifacts[link.name]}
            for node in link.nodes:  # for the months that its cache lacks
                kind = "E" if kind_of(node) == "median" else "AH"
                needs |= self.dependencies_of_links(
                    (first for first in self.links[output_of(node)] if first.kind == kind),
                    artifacts,
                )
        return needs

    def candidates(self, layer: str, pool: Collection[str] | None = None) -> list[str]:
        """The layer's nodes of the kinds in `pool`: by default, all that the preset has."""
        cheap = [f"{kind}.{layer}" for kind in CHEAP_KINDS] * self.settings.anomalies
        nodes = [*(link.name for link in self.links[layer]), *cheap]
        return [node for node in nodes if pool is None or kind_of(node) in pool]

    def dependencies_of_layer(self, layer: str, artifacts: Artifacts) -> Artifacts:
        """What any of the layer's nodes needs."""
        own = {name: folder for name, folder in artifacts.items() if output_of(name) == layer}
        return own | self.dependencies_of_links(self.links[layer], artifacts)

    def teachers(
        self,
        artifacts: Artifacts,
        months: Collection[Month] | None = None,
        kind: EnsembleKind | None = None,
        pool: Collection[str] | None = None,
    ) -> Artifacts:
        """An ensemble for each output, fitted on `months`: by default, as the preset has it."""
        teachers = {}
        for name in self.outputs:
            labels = artifacts[f"output.{name}"]
            if self.settings.ensemble_on_held_out:
                labels = self.labels(artifacts, name, months or self.split.tuning)
            needs = self.dependencies_of_layer(name, artifacts) | {"labels": labels}
            needs.pop(f"teacher.{name}", None)
            teachers[f"teacher.{name}"] = self.step_cache.submit(
                steps.fit_teacher,
                needs,
                candidates=self.candidates(name, pool),
                kind=kind or self.settings.ensemble,
                seed=self.seed("teacher", name),
            )
        return teachers

    def pseudolabels(
        self, artifacts: Artifacts, held_out: Collection[Month], by: str = "teacher"
    ) -> Artifacts:
        """By output, the teacher's maps for months that have an input and few or no labels."""
        with_input = {month for name in self.inputs for month in self.cube.months(name)}
        # Check months get none, so that they show how a link does on months that come later.
        open_months = with_input - self.unseen - self.split.check.intersection(held_out)
        labels = {}
        for name in self.outputs:
            meta = Artifact(artifacts[f"output.{name}"]).meta
            labelled = set(meta["months"]).difference(meta["sparse_months"])
            if months := sorted(self.sample_months(set(map(ordinal, open_months)) - labelled)):
                needs = (
                    self.dependencies_of_layer(name, artifacts) if by == "teacher" else artifacts
                )
                labels[name] = self.step_cache.submit(
                    steps.teach, needs, node=f"{by}.{name}", months=months
                )
        return labels

    def score(self, layer: str, nodes: Sequence[str], needs: Artifacts) -> Path:
        labels = self.labels(needs, layer, self.split.check)
        return self.step_cache.submit(
            steps.score_nodes, needs | {"labels": labels}, nodes=list(nodes)
        )

    def score_paths(self, artifacts: Artifacts) -> Artifacts:
        return {
            name: self.score(
                name,
                [*self.candidates(name), f"teacher.{name}"],
                self.dependencies_of_layer(name, artifacts),
            )
            for name in self.outputs
        }

    def shortlist(self, layer: str, errors: dict[str, float], with_aggregate: bool) -> list[Link]:
        edges = sorted(
            (link for link in self.links[layer] if link.kind == "E"),
            key=lambda link: errors[link.name],
        )
        aggregate = [link for link in self.links[layer] if link.kind == "AH"] * with_aggregate
        return [*aggregate, *edges[: self.settings.shortlist]]
