"""The order of training: links, teachers, pseudolabels, students, and what depends on what."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from eo_fill.config.settings import EnsembleKind, Network, Settings
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.patches import Setup, spread_out
from eo_fill.model.data.scaled_layers import OutputDescription
from eo_fill.model.predictors import PREDICTORS
from eo_fill.model.regression import fitting
from eo_fill.model.topology import (
    AH,
    CH,
    EH,
    LINK_KINDS,
    MEDIAN,
    OUTPUT,
    REGRESSION,
    SEASONAL,
    STATIC,
    TEACHER,
    E,
    Kind,
    Link,
    Node,
    links_into,
)
from eo_fill.training import steps
from eo_fill.training.holdout import WHOLE, Fold
from eo_fill.training.link_training import train_link
from eo_fill.training.preparation import Preparation

ByLayer = dict[str, Artifact]


def sample_size(setup: Setup, settings: Settings) -> int:
    """How many months of a node's predictions are cached."""
    if settings.cached_cells is None:
        return len(setup.months)
    return max(settings.cached_cells // setup.size, settings.fewest_cached_months)


@dataclass
class TrainingPlan:
    """Each method submits steps and returns their artifacts, which exist after a `wait`."""

    prepared: Preparation
    settings: Settings
    unseen: Set[Month] = frozenset()
    """Months that get no pseudolabels."""

    def __post_init__(self) -> None:
        prepared, settings = self.prepared, self.settings
        self.setup, self.method, self.seed = prepared.setup, settings.method, prepared.seed
        self.submit, self.wait = prepared.step_cache.submit, prepared.step_cache.wait
        self.trial = prepared.folds[0]
        """The fold that networks are tried on. The others have only the regressions."""
        second_hop = self.setup.outputs if settings.second_hop else ()
        self.links = {
            name: links_into(name, sets[0], prepared.statics[name], settings.edges, second_hop)
            for name, sets in prepared.predictors.items()
            if sets
        }
        self.outputs = list(self.links)
        """Those that have links."""
        shares = self.method.teacher.prior_shares
        self.other_kinds = [kind for kind in PREDICTORS if kind in shares.keys() - LINK_KINDS]
        """The teacher's candidates that are no links."""

    def tuning_labels(self, artifacts: Artifacts, layer: str) -> Artifact:
        return self.prepared.labels(artifacts, layer, self.trial, self.trial[layer].tuning)

    def regressions(self, layer: str) -> dict[Node, tuple[str, ...]]:
        """One for each set of predictors. Links build on the first."""
        sets = self.prepared.predictors[layer] if self.method.linear_path else []
        return {Node(REGRESSION, layer, f"{n + 1}" if n else ""): own for n, own in enumerate(sets)}

    def baselines(self, fold: Fold) -> Artifacts:
        """The layers as they are scaled, and the regressions, from all that the fold leaves."""
        artifacts = self.prepared.layers | self.prepared.outputs(fold)
        for name in self.setup.outputs:
            own = {Node(OUTPUT, name): artifacts[Node(OUTPUT, name)]}
            own |= self._regress(Node(SEASONAL, name), (), dict(own))
            artifacts |= own
            for node, inputs in self.regressions(name).items():
                artifacts |= self._regress(node, inputs, own | self.prepared.needs_of(inputs))
        return artifacts

    def _regress(self, node: Node, inputs: tuple[str, ...], needs: Artifacts) -> Artifacts:
        # Only links learn what is left without the drift.
        links = self.links.get(node.layer, [])
        is_built_on = any(Node(link.skip, node.layer) == node for link in links)
        keeps_drift = is_built_on and not self.method.regression.predicts_drift
        submit = partial(self.submit, layer=node.layer)
        tuned = submit(fitting.tune_regression, needs, inputs=inputs, seed=self.seed(str(node)))
        submit = partial(submit, tuned=tuned, keeps_drift=keeps_drift)
        count = fitting.tile_count(self.setup)
        tiles = [submit(fitting.fit_tile, needs, tile=tile) for tile in range(count)]
        self.prepared.step_cache.release(tiles)
        return {node: submit(fitting.join_tiles, needs, tiles=tiles)}

    def needs_of(self, link: Link, artifacts: Artifacts) -> Artifacts:
        nodes = [Node(STATIC, name) for name in link.statics]
        nodes += [Node(OUTPUT, node.layer) for node in link.nodes]
        nodes += [node.cache for node in link.nodes if node.cache in artifacts]
        nodes += [Node(OUTPUT, target) for target in link.targets]
        if self.method.linear_path:
            nodes += [Node(link.skip, target) for target in link.targets]
        return self.prepared.needs_of(link.inputs) | {node: artifacts[node] for node in nodes}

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
            tuning={name: self.tuning_labels(artifacts, name) for name in tuned},
            start=start if self.settings.warm_start else None,
            network=network or self.settings.network,
            schedule=self.settings.schedule,
            seed=self.seed(str(link.name), iteration),
        )

    def sample_months(self, months: Iterable[int], already: int = 0) -> set[int]:
        """As many of these as the grid's size allows, spread over the years and the seasons."""
        return set(spread_out(months, max(sample_size(self.setup, self.settings) - already, 0)))

    def second_hop_months(self, fold: Fold) -> list[int]:
        """Those in which EH and CH links can train: as few as give each output its share."""
        months: set[int] = set()
        labelled = [set(map(ordinal, self.prepared.seen(fold).months(n))) for n in self.outputs]
        for own in [*sorted(labelled, key=len), set(self.setup.months)]:
            months |= self.sample_months(own - months, already=len(own & months))
        return sorted(months)

    def links_of(self, layer: str, *kinds: Kind) -> list[Link]:
        return [link for link in self.links[layer] if link.kind in kinds]

    def hypergraph(
        self,
        baselines: Artifacts,
        fold: Fold,
        iteration: int,
        pseudolabels: ByLayer | None = None,
        earlier: Artifacts | None = None,
        kinds: Collection[Kind] = LINK_KINDS,
    ) -> Artifacts:
        """Train the links of these kinds, first hop first; take the others from `earlier`."""
        artifacts = dict(baselines)

        def add(*hop: Kind) -> None:
            for link in (link for name in self.outputs for link in self.links_of(name, *hop)):
                trained = (earlier or {}).get(link.name)
                if trained is None or link.kind in kinds:
                    trained = self.train(link, artifacts, iteration, pseudolabels, trained)
                artifacts[link.name] = trained

        add(E, AH)
        if self.settings.second_hop:
            artifacts |= self._first_hop_caches(artifacts, fold, with_edges=EH in kinds)
        for name in self.outputs:
            (aggregate,) = self.links_of(name, AH)
            for kind in self.other_kinds:
                if fit := PREDICTORS[kind].fit:
                    link = replace(aggregate, name=Node(kind, name))
                    needs, seed = self.needs_of(link, artifacts), self.seed(str(link.name))
                    artifacts[link.name] = self.submit(fit, needs, link=link, seed=seed)
        add(EH, CH)
        return artifacts

    def _first_hop_caches(self, artifacts: Artifacts, fold: Fold, with_edges: bool) -> Artifacts:
        """The predictions that EH and CH links read."""
        caches, months = {}, self.second_hop_months(fold)
        for name in self.outputs:
            cached = {Node(AH, name): self.links_of(name, AH)}
            if with_edges and self.links_of(name, EH):
                cached[Node(MEDIAN, name)] = self.links_of(name, E)
            for node, links in cached.items():
                needs = self.dependencies_of_links(links, artifacts)
                caches[node.cache] = self.submit(steps.cache_node, needs, node=node, months=months)
        return caches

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
        read = self.prepared.needs_of(
            name for own in self.prepared.predictors[layer] for name in own
        )
        trained = (link for link in self.links.get(layer, []) if link.name in artifacts)
        statics = {node: artifact for node, artifact in artifacts.items() if node.kind == STATIC}
        return own | read | statics | self.dependencies_of_links(trained, artifacts)

    def candidates(self, layer: str, pool: Collection[Kind] | None = None) -> list[Node]:
        """The layer's nodes of the kinds in `pool`: by default, all that the preset has."""
        nodes = [link.name for link in self.links[layer]]
        nodes += [Node(kind, layer) for kind in self.other_kinds]
        return [node for node in nodes if pool is None or node.kind in pool]

    def teachers(
        self,
        artifacts: Artifacts,
        kind: EnsembleKind | None = None,
        pool: Collection[Kind] | None = None,
    ) -> Artifacts:
        """An ensemble for each output, of the preset's kind unless another is given."""
        teachers, others = {}, {k: v for k, v in artifacts.items() if k.kind != TEACHER}
        for name in self.outputs:
            labels = artifacts[Node(OUTPUT, name)]
            if self.settings.ensemble_on_held_out:
                labels = self.tuning_labels(artifacts, name)
            teachers[Node(TEACHER, name)] = self.submit(
                steps.fit_teacher,
                self.dependencies_of_layer(name, others),
                labels=labels,
                candidates=self.candidates(name, pool),
                kind=kind or self.settings.ensemble,
                seed=self.seed("teacher", name),
            )
        return teachers

    def pseudolabels(self, artifacts: Artifacts, fold: Fold, by: Kind = TEACHER) -> ByLayer:
        """The teacher's maps for months that have a predictor and few or no labels."""
        labels, cube = {}, self.prepared.cube
        for name in self.outputs:
            read = self.prepared.predictors[name][0]
            open_months = {month for other in read for month in cube.months(other)} - self.unseen
            # Check months get none, so that they show how a link does on months that come later.
            check = [m for m in fold[name].check if fold[name].cuts[m] == WHOLE] if fold else []
            output = artifacts[Node(OUTPUT, name)].description(OutputDescription)
            labelled = set(output.months).difference(output.sparse_months).union(check)
            if months := sorted(self.sample_months(set(map(ordinal, open_months)) - labelled)):
                needs = self.dependencies_of_layer(name, artifacts) if by == TEACHER else artifacts
                labels[name] = self.submit(
                    steps.cache_node, needs, node=Node(by, name), months=months
                )
        return labels

    def score(self, nodes: Sequence[Node], needs: Artifacts) -> Artifact:
        """On the check months."""
        layer = nodes[0].layer
        labels = self.prepared.labels(needs, layer, self.trial, self.trial[layer].check)
        return self.submit(steps.score_nodes, needs, labels=labels, nodes=list(nodes))
