"""The order of training: links, teachers, pseudolabels, students, and what depends on what."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from eo_fill.config.presets import EnsembleKind, Network, Settings
from eo_fill.core.cube import Record
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, ordinal
from eo_fill.model.artifacts import Part
from eo_fill.model.data.patches import Layout
from eo_fill.model.manifest import Roles
from eo_fill.model.topology import CHEAP_KINDS, LINK_KINDS, Link, kind_of, links_into, output_of
from eo_fill.training import steps
from eo_fill.training.link_training import train_link
from eo_fill.training.splits import Split
from eo_fill.training.step_cache import Parts, Reading, Step, Workshop

FEWEST_CACHED_MONTHS = 12
GOLDEN_RATIO = (1 + 5**0.5) / 2


def layout_of(record: Record, roles: Roles, settings: Settings) -> Layout:
    months = [month for layer in [*roles.inputs, *roles.outputs] for month in record.months(layer)]
    return Layout(
        inputs=roles.inputs,
        outputs=roles.outputs,
        lat=record.lat.tolist(),
        lon=record.lon.tolist(),
        first=ordinal(min(months)),
        last=ordinal(max(months)),
        anomalies=settings.anomalies,
    )


def affordable_count(layout: Layout, settings: Settings) -> int:
    """How many months of a node's predictions are cached."""
    if settings.cached_cells is None:
        return len(layout.months)
    return max(settings.cached_cells // layout.size, FEWEST_CACHED_MONTHS)


@dataclass
class Curriculum:
    """Each method submits work and returns its folders; `workshop.finish` waits for it."""

    workshop: Workshop
    record: Record
    settings: Settings
    split: Split
    unseen: Set[Month] = frozenset()
    """Months that get no pseudolabels."""

    def __post_init__(self) -> None:
        self.layout = self.workshop.layout
        self.inputs, self.outputs = self.layout.inputs, self.layout.outputs
        self.links = {name: links_into(name, self.inputs, self.outputs) for name in self.outputs}

    def seed(self, *purpose: object) -> int:
        return int(digest_of(self.settings.seed, *purpose)[:7], 16)

    def _read(self, step: Step, needs: Parts, layer: str, months: Iterable[Month]) -> Path:
        ordered = sorted(months)
        reading = Reading(self.record, [self.record.digest(layer, month) for month in ordered])
        numbers = [ordinal(month) for month in ordered]
        return self.workshop.make(step, needs, record=reading, layer=layer, months=numbers)

    def labels(self, parts: Parts, layer: str, months: Collection[Month]) -> Path:
        """Those of the layer's observations, for scoring or fitting on."""
        own = set(self.record.months(layer))
        # A short record beside others may have no room for tuning months of its own.
        chosen = own.intersection(months) or own & self.split.check
        needs = {f"output.{layer}": parts[f"output.{layer}"]}
        return self._read(steps.cache_labels, needs, layer, chosen)

    def normals(self, held_out: Collection[Month]) -> Parts:
        """Every layer's normals; the outputs' from all but the held-out months."""
        parts = {
            f"input.{name}": self._read(steps.prepare_input, {}, name, self.record.months(name))
            for name in self.inputs
        }
        for name in self.outputs:
            months = set(self.record.months(name)).difference(held_out)
            parts[f"output.{name}"] = self._read(steps.prepare_output, {}, name, months)
        return parts

    def foundation(self, held_out: Collection[Month]) -> Parts:
        """Those normals, and the regressions that links build on."""
        parts = self.normals(held_out)
        inputs = {f"input.{name}": parts[f"input.{name}"] for name in self.inputs}
        for name in self.outputs:
            own = {f"output.{name}": parts[f"output.{name}"]}
            own |= self._regress(f"seasonal.{name}", own)
            parts |= own
            if self.inputs and self.settings.anomalies:
                parts |= self._regress(f"regression.{name}", own | inputs)
        return parts

    def _regress(self, node: str, needs: Parts) -> Parts:
        return {node: self.workshop.make(steps.regress, needs, node=node, seed=self.seed(node))}

    def needs_of(self, link: Link, parts: Parts) -> Parts:
        names = [f"input.{name}" for name in link.inputs]
        for node in link.nodes:
            names += [
                f"output.{output_of(node)}",
                *([f"cache.{node}"] * (f"cache.{node}" in parts)),
            ]
        for target in link.targets:
            names += [f"output.{target}", *([f"{link.skip}.{target}"] * self.settings.anomalies)]
        return {name: parts[name] for name in names}

    def train(
        self,
        link: Link,
        parts: Parts,
        iteration: int,
        pseudolabels: Parts | None = None,
        start: Parts | None = None,
        network: Network | None = None,
    ) -> Parts:
        """One link. `start` holds its earlier weights, which a warm start takes up."""
        needs = self.needs_of(link, parts)
        for target in link.targets:
            if pseudolabels and target in pseudolabels:
                needs[f"pseudolabels.{target}"] = pseudolabels[target]
            if self.settings.schedule.plateau:
                needs[f"tuning.{target}"] = self.labels(parts, target, self.split.tuning)
        if start and self.settings.warm_start:
            needs["start"] = start[link.name]
        folder = self.workshop.make(
            train_link,
            needs,
            link=link,
            network=network or self.settings.network,
            schedule=self.settings.schedule,
            seed=self.seed(link.name, iteration),
        )
        return {link.name: folder}

    def affordable(self, months: Iterable[int], already: int = 0) -> set[int]:
        """As many of these as the grid's size allows, spread over the years and the seasons."""
        count = max(affordable_count(self.layout, self.settings) - already, 0)
        return set(sorted(months, key=lambda month: month * GOLDEN_RATIO % 1)[:count])

    def second_hop_months(self, held_out: Collection[Month]) -> list[int]:
        """Those in which EH and CH links can train: as few as give each output its share."""
        months: set[int] = set()
        labelled = [
            {ordinal(month) for month in self.record.months(name) if month not in held_out}
            for name in self.outputs
        ]
        for own in [*sorted(labelled, key=len), set(self.layout.months)]:
            months |= self.affordable(own - months, already=len(own & months))
        return sorted(months)

    def hypergraph(
        self,
        foundation: Parts,
        held_out: Collection[Month],
        iteration: int,
        pseudolabels: Parts | None = None,
        earlier: Parts | None = None,
        kinds: Collection[str] = LINK_KINDS,
    ) -> Parts:
        """Train the links of these kinds, first hop first; take the others from `earlier`."""
        parts = dict(foundation)

        def add(*hop: str) -> None:
            for link in (
                link for links in self.links.values() for link in links if link.kind in hop
            ):
                if earlier is None or link.kind in kinds:
                    parts.update(self.train(link, parts, iteration, pseudolabels, earlier))
                else:
                    parts[link.name] = earlier[link.name]

        add("E", "AH")
        months = self.second_hop_months(held_out)
        for name in self.outputs if self.inputs else []:
            *first_hop, aggregate, _ = self.links[name]
            needs_median = len(self.outputs) > 1 and (earlier is None or "EH" in kinds)
            medians = [link for link in first_hop if link.kind == "E"] * needs_median
            for node, links in ((f"median.{name}", medians), (aggregate.name, [aggregate])):
                if links:
                    needs = self.closure(links, parts)
                    parts[f"cache.{node}"] = self.workshop.make(
                        steps.cache_node, needs, node=node, months=months
                    )
            if self.settings.anomalies:
                trees = replace(aggregate, name=f"trees.{name}")
                parts[trees.name] = self.workshop.make(
                    steps.grow_trees,
                    self.needs_of(trees, parts),
                    link=trees,
                    seed=self.seed(trees.name),
                )
        add("EH", "CH")
        return parts

    def closure(self, links: Iterable[Link], parts: Parts) -> Parts:
        """These links, and what they need in order to predict."""
        needs: Parts = {}
        for link in links:
            needs |= self.needs_of(link, parts) | {link.name: parts[link.name]}
            for node in link.nodes:  # for the months that its cache lacks
                kind = "E" if kind_of(node) == "median" else "AH"
                needs |= self.closure(
                    (first for first in self.links[output_of(node)] if first.kind == kind), parts
                )
        return needs

    def candidates(self, layer: str, pool: Collection[str] | None = None) -> list[str]:
        """The layer's nodes of the kinds in `pool`: by default, all that the preset has."""
        cheap = [f"{kind}.{layer}" for kind in CHEAP_KINDS] * self.settings.anomalies
        nodes = [*(link.name for link in self.links[layer]), *cheap]
        return [node for node in nodes if pool is None or kind_of(node) in pool]

    def bearing_on(self, layer: str, parts: Parts) -> Parts:
        """What any of the layer's nodes needs."""
        own = {name: folder for name, folder in parts.items() if output_of(name) == layer}
        return own | self.closure(self.links[layer], parts)

    def teachers(
        self,
        parts: Parts,
        months: Collection[Month] | None = None,
        kind: EnsembleKind | None = None,
        pool: Collection[str] | None = None,
    ) -> Parts:
        """An ensemble for each output, fitted on `months`: by default, as the preset has it."""
        teachers = {}
        for name in self.outputs:
            labels = parts[f"output.{name}"]
            if self.settings.ensemble_on_held_out:
                labels = self.labels(parts, name, months or self.split.tuning)
            needs = self.bearing_on(name, parts) | {"labels": labels}
            needs.pop(f"teacher.{name}", None)
            teachers[f"teacher.{name}"] = self.workshop.make(
                steps.fit_teacher,
                needs,
                candidates=self.candidates(name, pool),
                kind=kind or self.settings.ensemble,
                seed=self.seed("teacher", name),
            )
        return teachers

    def pseudolabels(self, parts: Parts, held_out: Collection[Month], by: str = "teacher") -> Parts:
        """By output, the teacher's maps for months that have an input and few or no labels."""
        with_input = {month for name in self.inputs for month in self.record.months(name)}
        # Check months get none, so that they show how a link does on months that come later.
        open_months = with_input - self.unseen - self.split.check.intersection(held_out)
        labels = {}
        for name in self.outputs:
            meta = Part(parts[f"output.{name}"]).meta
            labelled = set(meta["months"]).difference(meta["sparse_months"])
            if months := sorted(self.affordable(set(map(ordinal, open_months)) - labelled)):
                needs = self.bearing_on(name, parts) if by == "teacher" else parts
                labels[name] = self.workshop.make(
                    steps.teach, needs, node=f"{by}.{name}", months=months
                )
        return labels

    def score(self, layer: str, nodes: Sequence[str], needs: Parts) -> Path:
        labels = self.labels(needs, layer, self.split.check)
        return self.workshop.make(steps.score_nodes, needs | {"labels": labels}, nodes=list(nodes))

    def score_paths(self, parts: Parts) -> Parts:
        return {
            name: self.score(
                name, [*self.candidates(name), f"teacher.{name}"], self.bearing_on(name, parts)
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
