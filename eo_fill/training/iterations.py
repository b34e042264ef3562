"""The semi-supervised loop, on all but the held-out months."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eo_fill.config.presets import EnsembleKind, Settings
from eo_fill.model.artifacts import Artifact
from eo_fill.model.topology import Link
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.step_cache import Artifacts

CONVERGED = 0.995
"""An iteration must bring the published error below this share of the last one's."""
EDGE_HANDICAP = 1.2
"""An edge can win a few check months by luck, while AH's linear path was tested on all months."""


@dataclass(frozen=True)
class Student:
    link: Link
    folder: Path
    error: float


@dataclass(frozen=True)
class Iteration:
    number: int
    artifacts: Artifacts
    """The latest whole hypergraph, with its teachers."""
    errors: dict[str, dict[str, float]]
    """By output, each of those nodes' error on the check months."""
    students: dict[str, list[Student]]
    """By output, this iteration's publishable links, the best first."""

    def error(self, of_teachers: bool) -> float:
        errors = [
            self.errors[name][f"teacher.{name}"] if of_teachers else students[0].error
            for name, students in self.students.items()
        ]
        return float(np.exp(np.log(np.maximum(errors, 1e-12)).mean()))


def iterate(plan: TrainingPlan, ensemble: EnsembleKind | None = None) -> Iterator[Iteration]:
    """Each iteration in turn. The whole hypergraph is retrained only when a later one needs it."""
    settings, step_cache = plan.settings, plan.step_cache
    held_out = plan.split.held_out
    baselines = plan.baselines(held_out)
    with_aggregate = settings.publish != "edge"

    def whole(number: int, pseudolabels: Artifacts | None, earlier: Artifacts | None) -> Iteration:
        artifacts = plan.hypergraph(baselines, held_out, number, pseudolabels, earlier)
        artifacts |= plan.teachers(artifacts, kind=ensemble)
        scores = plan.score_paths(artifacts)
        step_cache.wait(f"Training links, iteration {number}")
        errors = {name: Artifact(folder).meta["errors"] for name, folder in scores.items()}
        students = {
            name: _ranked(
                [
                    Student(link, artifacts[link.name], errors[name][link.name])
                    for link in plan.shortlist(name, errors[name], with_aggregate)
                ],
                settings,
            )
            for name in plan.outputs
        }
        return Iteration(number, artifacts, errors, students)

    def distilled(last: Iteration, pseudolabels: Artifacts) -> Iteration:
        number, submitted = last.number + 1, []
        for name, students in last.students.items():
            for link in (student.link for student in students):
                trained = plan.train(link, baselines, number, pseudolabels, last.artifacts)
                score = plan.score(
                    name, [link.name], plan.dependencies_of_links([link], baselines | trained)
                )
                submitted.append((name, link, trained[link.name], score))
        step_cache.wait(f"Training students, iteration {number}")
        ranked = {
            name: _ranked(
                [
                    Student(link, folder, Artifact(score).meta["errors"][link.name])
                    for layer, link, folder, score in submitted
                    if layer == name
                ],
                settings,
            )
            for name in last.students
        }
        return Iteration(number, last.artifacts, last.errors, ranked)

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
    of_teachers = plan.settings.publish == "teacher"
    iterations = iterate(plan)
    best = next(iterations)
    for current in iterations:
        if current.number > 2 and current.error(of_teachers) > CONVERGED * best.error(of_teachers):
            break
        best = current
    return best


def _ranked(students: list[Student], settings: Settings) -> list[Student]:
    handicap = EDGE_HANDICAP if settings.anomalies else 1
    return sorted(students, key=lambda one: one.error * (handicap if one.link.kind == "E" else 1))
