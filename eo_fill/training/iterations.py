"""The semi-supervised loop, on all but the held-out months."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from eo_fill.config.settings import EnsembleKind
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.topology import AH, TEACHER, E, Link, Node
from eo_fill.training.plan import ByLayer, TrainingPlan
from eo_fill.training.steps import Scores


@dataclass(frozen=True)
class Errors:
    """Nodes' errors on the check months.

    Asking for one waits for all that has been submitted, so nothing asks without a choice to make.
    """

    plan: TrainingPlan
    scores: list[Artifact]
    number: int

    def __getitem__(self, node: Node) -> float:
        self.plan.wait(f"Training networks, round {self.number}")
        return ChainMap(*(own.description(Scores).errors for own in self.scores))[node]


@dataclass(frozen=True)
class Student:
    link: Link
    artifact: Artifact
    errors: Errors

    @property
    def error(self) -> float:
        return self.errors[self.link.name]


@dataclass(frozen=True)
class Iteration:
    number: int
    artifacts: Artifacts
    """The latest whole hypergraph, with its teachers."""
    errors: Errors
    students: dict[str, list[Student]]
    """By output, this iteration's publishable links, the best first."""

    def error(self, of_teachers: bool) -> float:
        errors = [
            self.errors[Node(TEACHER, name)] if of_teachers else students[0].error
            for name, students in self.students.items()
        ]
        return float(np.exp(np.log(np.maximum(errors, 1e-12)).mean()))


def iterate(plan: TrainingPlan, ensemble: EnsembleKind | None = None) -> Iterator[Iteration]:
    """Each iteration in turn. The whole hypergraph is retrained only when a later one needs it."""
    settings, held_out = plan.settings, plan.trial
    baselines = plan.baselines(held_out)

    def ranked(links: list[Link], trained: Artifacts, errors: Errors) -> list[Student]:
        students = [Student(link, trained[link.name], errors) for link in links]
        if len(students) == 1:
            return students
        handicaps = {E: settings.edge_handicap, AH: 1}
        return sorted(students, key=lambda one: one.error * handicaps[one.link.kind])

    def whole(number: int, pseudolabels: ByLayer | None, earlier: Artifacts | None) -> Iteration:
        artifacts = plan.hypergraph(baselines, held_out, number, pseudolabels, earlier)
        artifacts |= plan.teachers(artifacts, kind=ensemble)
        scores = [
            plan.score(
                [*plan.candidates(name), Node(TEACHER, name)],
                plan.dependencies_of_layer(name, artifacts),
            )
            for name in plan.outputs
        ]
        errors, students = Errors(plan, scores, number), {}
        for name in plan.outputs:
            edges = sorted(plan.links_of(name, E), key=lambda link: errors[link.name])
            aggregate = [] if settings.publish == "edge" else plan.links_of(name, AH)
            students[name] = ranked([*aggregate, *edges[: settings.shortlist]], artifacts, errors)
        return Iteration(number, artifacts, errors, students)

    def distilled(last: Iteration, pseudolabels: ByLayer) -> Iteration:
        number, trained, scores = last.number + 1, dict(baselines), []
        links = {name: [one.link for one in own] for name, own in last.students.items()}
        for link in (link for own in links.values() for link in own):
            start = last.artifacts[link.name]
            trained[link.name] = plan.train(link, baselines, number, pseudolabels, start)
            scores.append(plan.score([link.name], plan.dependencies_of_links([link], trained)))
        errors = Errors(plan, scores, number)
        students = {name: ranked(own, trained, errors) for name, own in links.items()}
        return replace(last, number=number, students=students)

    current = whole(1, None, None)
    yield current
    for number in range(2, settings.iterations + 1):
        pseudolabels = plan.pseudolabels(current.artifacts, held_out)
        if number < settings.iterations or settings.publish == "teacher":
            current = whole(number, pseudolabels, current.artifacts)
        else:
            current = distilled(current, pseudolabels)
        yield current


def converge(plan: TrainingPlan) -> Iteration:
    """The last iteration that improved on the one before. The first distillation always counts."""
    of_teachers, share = plan.settings.publish == "teacher", plan.settings.converged
    iterations = iterate(plan)
    best = next(iterations)
    for current in iterations:
        if current.number > 2 and current.error(of_teachers) > share * best.error(of_teachers):
            break
        best = current
    return best
