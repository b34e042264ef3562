"""The order of training: links, teachers, pseudolabels, students, and what depends on what."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace

from eo_fill.config.presets import EnsembleKind, Network, Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.patches import Setup
from eo_fill.model.data.scaled_layers import OutputDescription
from eo_fill.model.predictors import PREDICTORS
from eo_fill.model.regression.per_cell import fit_regression
from eo_fill.model.topology import (
    AH,
    CH,
    EH,
    INPUT,
    LINK_KINDS,
    MEDIAN,
    OUTPUT,
    REGRESSION,
    SEASONAL,
    TEACHER,
    E,
    Kind,
    Link,
    Node,
    links_into,
)
from eo_fill.training import steps
from eo_fill.training.link_training import train_link
from eo_fill.training.splits import Split
from eo_fill.training.step_cache import KeyedCube, Step, StepCache

GOLDEN_RATIO = (1 + 5**0.5) / 2

ByLayer = dict[str, Artifact]


def sample_size(setup: Setup, settings: Settings) -> int:
    """How many months of a node's predictions are cached."""
    if settings.cached_cells is None:
        return len(setup.months)
    return max(settings.cached_cells // setup.size, settings.fewest_cached_months)


@dataclass
class TrainingPlan:
    """Each method submits steps and returns their artifacts, which exist after a `wait`."""

    step_cache: StepCache
    cube: LayerCube
    settings: Settings
    split: Split
    unseen: Set[Month] = frozenset()
    """Months that get no pseudolabels."""

    def __post_init__(self) -> None:
        self.setup, self.method = self.step_cache.setup, self.settings.method
        self.inputs, self.outputs = self.setup.inputs, self.setup.outputs
        self.submit, self.wait = self.step_cache.submit, self.step_cache.wait
        self.links = {name: links_into(name, self.inputs, self.outputs) for name in self.outputs}
        shares = self.method.teacher.prior_shares
        self.other_kinds = [kind for kind in PREDICTORS if kind in shares.keys() - LINK_KINDS]
        """The teacher's candidates that are no links."""

    def seed(self, *purpose: object) -> int:
        return int(digest_of(self.settings.seed, *purpose)[:7], 16)

    def _read(self, step: Step, needs: Artifacts, layer: str, months: Iterable[Month]) -> Artifact:
        ordered = sorted(months)
        cube = KeyedCube(self.cube, [self.cube.digest(layer, month) for month in ordered])
        return self.submit(step, needs, cube=cube, layer=layer, months=list(map(ordinal, ordered)))

    def labels(self, artifacts: Artifacts, layer: str, months: Collection[Month]) -> Artifact:
        """Those of the layer's observations, for scoring or fitting on."""
        own, output = set(self.cube.months(layer)), Node(OUTPUT, layer)
        # A short record beside others may have no room for tuning months of its own.
        chosen = own.intersection(months) or own & self.split.check
        return self._read(steps.cache_labels, {output: artifacts[output]}, layer, chosen)

    def climatologies(self, held_out: Collection[Month]) -> Artifacts:
        """Every layer's; the outputs' from all but the held-out months."""
        months = {Node(INPUT, name): set(self.cube.months(name)) for name in self.inputs}
        months |= {
            Node(OUTPUT, name): {*self.cube.months(name)} - {*held_out} for name in self.outputs
        }
        return {
            node: self._read(steps.prepare_layer, {}, node.layer, months[node]) for node in months
        }

    def baselines(self, held_out: Collection[Month]) -> Artifacts:
        """Those climatologies, and the regressions that links build on."""
        artifacts = self.climatologies(held_out)
        inputs = {node: artifact for node, artifact in artifacts.items() if node.kind == INPUT}
        for name in self.outputs:
            own = {Node(OUTPUT, name): artifacts[Node(OUTPUT, name)]}
            own |= self._regress(Node(SEASONAL, name), own)
            artifacts |= own
            if self.inputs and self.method.linear_path:
                artifacts |= self._regress(Node(REGRESSION, name), own | inputs)
        return artifacts

    def _regress(self, node: Node, needs: Artifacts) -> Artifacts:
        return {node: self.submit(fit_regression, needs, node=node, seed=self.seed(str(node)))}

    def needs_of(self, link: Link, artifacts: Artifacts) -> Artifacts:
        nodes = [Node(INPUT, name) for name in link.inputs]
        nodes += [Node(OUTPUT, node.layer) for node in link.nodes]
        nodes += [node.cache for node in link.nodes if node.cache in artifacts]
        nodes += [Node(OUTPUT, target) for target in link.targets]
        if self.method.linear_path:
            nodes += [Node(link.skip, target) for target in link.targets]
        return {node: artifacts[node] for node in nodes}

    def train(
        self,
        link: Link,
        artifacts: Artifacts,
        iteration: int,
        pseudolabels: ByLayer | None = None,
        start: Artifact | None = None,
        network: Network | None = None,
    ) -> Artifact:
        """One link. `start` holds its earlier weights, which a warm start takes up."""
        tuned = link.targets if self.settings.schedule.plateau else ()
        return self.submit(
            train_link,
            self.needs_of(link, artifacts),
            link=link,
            pseudolabels={k: v for k, v in (pseudolabels or {}).items() if k in link.targets},
            tuning={name: self.labels(artifacts, name, self.split.tuning) for name in tuned},
            start=start if self.settings.warm_start else None,
            network=network or self.settings.network,
            schedule=self.settings.schedule,
            seed=self.seed(str(link.name), iteration),
        )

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

    def links_of(self, layer: str, *kinds: Kind) -> list[Link]:
        return [link for link in self.links[layer] if link.kind in kinds]

    def hypergraph(
        self,
        baselines: Artifacts,
        held_out: Collection[Month],
        iteration: int,
        pseudolabels: ByLayer | None = None,
        earlier: Artifacts | None = None,
        kinds: Collection[Kind] = LINK_KINDS,
    ) -> Artifacts:
        """Train the links of these kinds, first hop first; take the others from `earlier`."""
        artifacts = dict(baselines)

        def add(*hop: Kind) -> None:
            for link in (link for name in self.outputs for link in self.links_of(name, *hop)):
                trained = earlier[link.name] if earlier else None
                if trained is None or link.kind in kinds:
                    trained = self.train(link, artifacts, iteration, pseudolabels, trained)
                artifacts[link.name] = trained

        add(E, AH)
        months = self.second_hop_months(held_out)
        for name in self.outputs:
            (aggregate,) = self.links_of(name, AH)
            cached = {aggregate.name: [aggregate]}
            if len(self.outputs) > 1 and EH in kinds:
                cached[Node(MEDIAN, name)] = self.links_of(name, E)
            for node, links in cached.items():
                needs = self.dependencies_of_links(links, artifacts)
                artifacts[node.cache] = self.submit(
                    steps.cache_node, needs, node=node, months=months
                )
            for kind in self.other_kinds:
                if fit := PREDICTORS[kind].fit:
                    link = replace(aggregate, name=Node(kind, name))
                    needs, seed = self.needs_of(link, artifacts), self.seed(str(link.name))
                    artifacts[link.name] = self.submit(fit, needs, link=link, seed=seed)
        add(EH, CH)
        return artifacts

    def dependencies_of_links(self, links: Iterable[Link], artifacts: Artifacts) -> Artifacts:
        """These links, and what they need in order to predict."""
        needs: Artifacts = {}
        for link in links:
            needs |= self.needs_of(link, artifacts) | {link.name: artifacts[link.name]}
            for node in link.nodes:  # for the months that its cache lacks
                first_hop = self.links_of(node.layer, E if node.kind == MEDIAN else AH)
                needs |= self.dependencies_of_links(first_hop, artifacts)
        return needs

    def dependencies_of_layer(self, layer: str, artifacts: Artifacts) -> Artifacts:
        """What any of the layer's nodes needs."""
        own = {node: artifact for node, artifact in artifacts.items() if node.layer == layer}
        return own | self.dependencies_of_links(self.links[layer], artifacts)

    def candidates(self, layer: str, pool: Collection[Kind] | None = None) -> list[Node]:
        """The layer's nodes of the kinds in `pool`: by default, all that the preset has."""
        nodes = [link.name for link in self.links[layer]]
        nodes += [Node(kind, layer) for kind in self.other_kinds]
        return [node for node in nodes if pool is None or node.kind in pool]

    def teachers(
        self,
        artifacts: Artifacts,
        months: Collection[Month] | None = None,
        kind: EnsembleKind | None = None,
        pool: Collection[Kind] | None = None,
    ) -> Artifacts:
        """An ensemble for each output, fitted on `months`: by default, as the preset has it."""
        teachers, others = {}, {k: v for k, v in artifacts.items() if k.kind != TEACHER}
        for name in self.outputs:
            labels = artifacts[Node(OUTPUT, name)]
            if self.settings.ensemble_on_held_out:
                labels = self.labels(artifacts, name, months or self.split.tuning)
            teachers[Node(TEACHER, name)] = self.submit(
                steps.fit_teacher,
                self.dependencies_of_layer(name, others),
                labels=labels,
                candidates=self.candidates(name, pool),
                kind=kind or self.settings.ensemble,
                seed=self.seed("teacher", name),
            )
        return teachers

    def pseudolabels(
        self, artifacts: Artifacts, held_out: Collection[Month], by: Kind = TEACHER
    ) -> ByLayer:
        """The teacher's maps for months that have an input and few or no labels."""
        with_input = {month for name in self.inputs for month in self.cube.months(name)}
        # Check months get none, so that they show how a link does on months that come later.
        open_months = with_input - self.unseen - self.split.check.intersection(held_out)
        labels = {}
        for name in self.outputs:
            output = artifacts[Node(OUTPUT, name)].description(OutputDescription)
            labelled = set(output.months).difference(output.sparse_months)
            if months := sorted(self.sample_months(set(map(ordinal, open_months)) - labelled)):
                needs = self.dependencies_of_layer(name, artifacts) if by == TEACHER else artifacts
                labels[name] = self.submit(
                    steps.cache_node, needs, node=Node(by, name), months=months
                )
        return labels

    def score(self, nodes: Sequence[Node], needs: Artifacts) -> Artifact:
        """On the check months."""
        labels = self.labels(needs, nodes[0].layer, self.split.check)
        return self.submit(steps.score_nodes, needs, labels=labels, nodes=list(nodes))
