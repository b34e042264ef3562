"""The steps of an evaluation. Links are keyed by their inputs, so each is trained once."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from eo_fill.compute.executor import Executor
from eo_fill.config.presets import PAPER
from eo_fill.config.settings import EnsembleKind, Network, Settings
from eo_fill.config.tables import ModelConfig
from eo_fill.core.cube import LayerCube, MaskedCube
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.months import ordinal
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.evaluation.baselines import BASELINES
from eo_fill.evaluation.gap_kinds import score_gap_kinds
from eo_fill.evaluation.measuring import fill_months, measure
from eo_fill.evaluation.options import Options, Periods, parameter_count, periods_to_compare
from eo_fill.evaluation.report import render_report
from eo_fill.evaluation.results import FORMAT_VERSION, Json, Measured, Method, Scoreboard
from eo_fill.model.artifacts import Artifacts
from eo_fill.model.data.patches import Setup
from eo_fill.model.keys import data_digests, model_id
from eo_fill.model.manifest import Roles
from eo_fill.model.networks.links import LinkDescription
from eo_fill.model.networks.unet import UNet
from eo_fill.model.topology import AH, EH, LINK_KINDS, MTE, OUTPUT, TEACHER, E, Kind, Link, Node
from eo_fill.training.iterations import Iteration, iterate
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.preparation import Preparation
from eo_fill.training.splits import check_trainable
from eo_fill.training.step_cache import KeyedCube, Step, StepCache
from eo_fill.training.train import build_model

RESULTS_NAME, REPORT_NAME = "results.json", "report.html"


def evaluate(
    cube: LayerCube,
    roles: Roles,
    config: ModelConfig,
    options: Options,
    folder: Path,
    executor: Executor,
    progress: Progress = no_progress,
    phase: PhaseRunner = run_directly,
) -> Json:
    """Write the results and their report into `folder`, and return the results."""
    config = config.model_copy(update={"iterations": options.iterations or config.iterations})
    settings = config.settings()
    check_trainable(cube, roles, settings)
    work = folder / ".work" / digest_of(data_digests(cube, roles))
    for other in set(work.parent.glob("*")) - {work}:
        shutil.rmtree(other)
    uses_gpu = settings.network.gains_from_gpu or "mte" in options.only
    setup = Setup.of(cube, roles, settings.method)
    step_cache = StepCache(work, setup, executor, progress, phase, uses_gpu)
    results = {
        "format_version": FORMAT_VERSION,
        "preset": config.preset,
        "settings": asdict(settings),
        "inputs": roles.inputs,
        "outputs": roles.outputs,
    }
    if periods := periods_to_compare(cube, roles, options):
        results["periods"] = asdict(periods)
        results |= Evaluation(step_cache, cube, roles, settings, periods).run(options)
    if "gaps" in options.only:
        results["gaps"] = score_gap_kinds(step_cache, cube, roles, settings)
    texts = {RESULTS_NAME: json.dumps(results, indent=1), REPORT_NAME: render_report(results)}
    for name, text in texts.items():
        with replacing(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")
    return results


class Evaluation:
    """The paper's comparisons, on its hypergraph: every link, from the inputs alone."""

    def __init__(
        self,
        step_cache: StepCache,
        truth: LayerCube,
        roles: Roles,
        settings: Settings,
        periods: Periods,
    ) -> None:
        withheld = {name: set(truth.months(name)) - set(periods.labelled) for name in roles.outputs}
        self.visible = MaskedCube(truth, withheld)
        check_trainable(self.visible, roles, settings)
        with_input = {month for name in roles.inputs for month in truth.months(name)}
        # Every iteration is to distil the aggregation hyperedge as well as the edges.
        whole = replace(settings, selection=None, folds=None, edges=None, second_hop=True)
        whole = replace(
            whole, publish="link", shortlist=1 if whole.shortlist == 0 else whole.shortlist
        )
        prepared = Preparation(step_cache, self.visible, roles, whole)
        self.plan = TrainingPlan(
            prepared, whole, with_input - {*periods.labelled, *periods.unlabelled}
        )
        self.truth, self.roles, self.settings = truth, roles, settings
        self.step_cache, self.outputs = step_cache, self.plan.outputs
        self.test = [ordinal(month) for month in periods.test]
        self.withheld = [*self.test, *map(ordinal, periods.unlabelled)]
        self.reference = prepared.layers | prepared.outputs({})

    def run(self, options: Options) -> Json:
        baselines = {name: self._predicted_by(step) for name, step in BASELINES.items()}
        first = next(iterate(self.plan))
        best_edges = self._best(first, (E,))
        board = Scoreboard(best_edges, baselines, self.test)
        links = {
            name: self._measure(
                self.plan.dependencies_of_layer(name, first.artifacts),
                name,
                self.plan.candidates(name, LINK_KINDS),
            )
            for name in self.outputs
        }
        results: Json = {
            "best_edge": self._score(board, best_edges),
            "best_link": self._score(board, self._best(first, (E, AH))),
            "teacher": self._score(board, self._teachers(first.artifacts)),
            "baselines": {name: board.method(method) for name, method in baselines.items()},
            "links": {
                str(own.node): board.layer(name, own) for name in links for own in links[name]
            },
            "drift": {"teacher": None, "l2": {"1": board.drift(best_edges, self.withheld)}},
        }
        if "ensembles" in options.only:
            results["ensembles"] = self._ensembles(board, first, options.ensembles)
        if "mte" in options.only:
            sizes = {size: self._mte(board, first.artifacts, size) for size in options.mte}
            best = max(sizes.values(), key=lambda own: own["supervised"]["arpi"])
            results["MTE"] = {"arpi": best["supervised"]["arpi"], "sizes": sizes}
        if "iterations" in options.only:
            results["iterations"] = {}
            own = self.plan.settings.ensemble
            followed = own if own in options.teachers else options.teachers[-1]
            for kind in options.teachers:
                results["iterations"][kind], drift = self._iterations(board, kind)
                if kind == followed:
                    results["drift"] = {"teacher": kind, "l2": drift}
        if "published" in options.only:
            results["published"] = self._score(board, self._published())
        return results

    def _score(self, board: Scoreboard, method: Method) -> Json:
        self.step_cache.wait("Scoring")
        return board.method(method)

    def _measure(
        self, needs: Artifacts, layer: str, nodes: Sequence[Node], months: Sequence[int] = ()
    ) -> list[Measured]:
        measured = self.step_cache.submit(
            measure,
            needs,
            climatology=self.reference[Node(OUTPUT, layer)],
            truth=KeyedCube(self.truth),
            nodes=list(nodes),
            months=list(months or self.test),
        )
        return [Measured(measured, node) for node in nodes]

    def _predicted_by(self, step: Step, **arguments: object) -> Method:
        method = {}
        for name in self.outputs:
            node = Node(Kind(step.__name__), name)
            maps = self.step_cache.submit(
                step, self.reference, layer=name, months=self.test, **arguments
            )
            (method[name],) = self._measure(self.reference | {node.cache: maps}, name, [node])
        return method

    def _best(self, iteration: Iteration, kinds: Sequence[Kind]) -> Method:
        """Each output's best link of these kinds, as chosen on the labelled check months."""
        method = {}
        for name, students in iteration.students.items():
            best = next(student for student in students if student.link.kind in kinds)
            needs = self.plan.dependencies_of_links(
                [best.link], iteration.artifacts | {best.link.name: best.artifact}
            )
            (method[name],) = self._measure(needs, name, [best.link.name], self.withheld)
        return method

    def _teachers(self, artifacts: Artifacts) -> Method:
        return {
            name: self._measure(
                self.plan.dependencies_of_layer(name, artifacts), name, [Node(TEACHER, name)]
            )[0]
            for name in self.outputs
        }

    def _ensembles(
        self, board: Scoreboard, first: Iteration, kinds: Sequence[EnsembleKind]
    ) -> Json:
        def fitted(kind: EnsembleKind, pool: Sequence[Kind] | None) -> Method:
            return self._teachers(
                first.artifacts | self.plan.teachers(first.artifacts, kind=kind, pool=pool)
            )

        methods = {
            kind: [fitted(kind, pool) for pool in (None, (E, EH), LINK_KINDS)] for kind in kinds
        }
        self.step_cache.wait("Fitting ensembles")
        return {
            kind: board.method(whole)
            | {"edges_only": board.method(edges), "with_hyperedges": board.method(links)}
            for kind, (whole, edges, links) in methods.items()
        }

    def _iterations(self, board: Scoreboard, kind: EnsembleKind) -> tuple[list[Json], Json]:
        chain, drift, artifacts = [], {}, None
        for iteration in iterate(self.plan, kind):
            methods = {
                "edge": self._best(iteration, (E,)),
                "link": self._best(iteration, (E, AH)),
            }
            # The last iteration trains students, and no teacher.
            if iteration.artifacts is not artifacts:
                artifacts = iteration.artifacts
                methods["teacher"] = self._teachers(artifacts)
            scores = {name: self._score(board, method) for name, method in methods.items()}
            chain.append({"iteration": iteration.number, **scores})
            drift[str(iteration.number)] = board.drift(methods["edge"], self.withheld)
        return chain, drift

    def _mte(self, board: Scoreboard, artifacts: Artifacts, size: str) -> Json:
        """One U-Net from all inputs to all outputs, then again with its own pseudolabels."""
        plan = self.plan
        link = Link(Node(MTE, ""), tuple(self.outputs), tuple(self.roles.inputs))
        network = network_of_size(parameter_count(size), len(link.inputs), len(link.targets))
        results: Json = {}
        pseudolabels = None
        for number, stage in enumerate(("supervised", "semi_supervised"), start=1):
            trained = plan.train(link, artifacts, number, pseudolabels, network=network)
            needs = plan.needs_of(link, artifacts) | {
                Node(MTE, name): trained for name in self.outputs
            }
            method = {
                name: self._measure(needs, name, [Node(MTE, name)])[0] for name in self.outputs
            }
            if pseudolabels is None:
                pseudolabels = plan.pseudolabels(needs, plan.trial, by=MTE)
            self.step_cache.wait(f"Training MTE-{size}")
            results[stage] = board.method(method)
        weights = _parameters(
            network, trained.description(LinkDescription).channels, len(link.targets)
        )
        return {"parameters": weights, **results}

    def _published(self) -> Method:
        cube, roles, settings, unseen = self.visible, self.roles, self.settings, self.plan.unseen
        model = (
            self.step_cache.folder
            / f"model-{digest_of(model_id(cube, roles, settings), sorted(unseen))}"
        )
        if not model.exists():
            prepared = Preparation(self.step_cache, cube, roles, settings)
            build_model(TrainingPlan(prepared, settings, unseen), model)
        return self._predicted_by(fill_months, cube=KeyedCube(cube), model=str(model))


def _parameters(network: Network, channels: int, outputs: int) -> int:
    with torch.device("meta"):
        return sum(weights.numel() for weights in UNet(channels, outputs, network).parameters())


def network_of_size(parameters: int, channels: int, outputs: int) -> Network:
    """The paper's U-Net, as wide as comes nearest to this many parameters."""
    per_squared_width = _parameters(PAPER.network, channels, outputs) / PAPER.network.width**2
    guess = round((parameters / per_squared_width) ** 0.5)
    near = [replace(PAPER.network, width=width) for width in range(max(guess - 1, 1), guess + 3)]
    return min(near, key=lambda network: abs(_parameters(network, channels, outputs) - parameters))
