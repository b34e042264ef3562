"""The semi-supervised loop, on all but the held-out months."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eo_fill.config.presets import EnsembleKind, Settings
from eo_fill.model.artifacts import Part
from eo_fill.model.topology import Link
from eo_fill.training.plan import Curriculum
from eo_fill.training.step_cache import Parts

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
    parts: Parts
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


def iterate(curriculum: Curriculum, ensemble: EnsembleKind | None = None) -> Iterator[Iteration]:
    """Each iteration in turn. The whole hypergraph is retrained only when a later one needs it."""
    settings, workshop = curriculum.settings, curriculum.workshop
    held_out = curriculum.split.held_out
    foundation = curriculum.foundation(held_out)
    with_aggregate = settings.publish != "edge"

    def whole(number: int, pseudolabels: Parts | None, earlier: Parts | None) -> Iteration:
        parts = curriculum.hypergraph(foundation, held_out, number, pseudolabels, earlier)
        parts |= curriculum.teachers(parts, kind=ensemble)
        scores = curriculum.score_paths(parts)
        workshop.finish(f"Training links, iteration {number}")
        errors = {name: Part(folder).meta["errors"] for name, folder in scores.items()}
        students = {
            name: _ranked(
                [
                    Student(link, parts[link.name], errors[name][link.name])
                    for link in curriculum.shortlist(name, errors[name], with_aggregate)
                ],
                settings,
            )
            for name in curriculum.outputs
        }
        return Iteration(number, parts, errors, students)

    def distilled(last: Iteration, pseudolabels: Parts) -> Iteration:
        number, submitted = last.number + 1, []
        for name, students in last.students.items():
            for link in (student.link for student in students):
                trained = curriculum.train(link, foundation, number, pseudolabels, last.parts)
                score = curriculum.score(
                    name, [link.name], curriculum.closure([link], foundation | trained)
                )
                submitted.append((name, link, trained[link.name], score))
        workshop.finish(f"Training students, iteration {number}")
        ranked = {
            name: _ranked(
                [
                    Student(link, folder, Part(score).meta["errors"][link.name])
                    for layer, link, folder, score in submitted
                    if layer == name
                ],
                settings,
            )
            for name in last.students
        }
        return Iteration(number, last.parts, last.errors, ranked)

    current = whole(1, None, None)
    yield current
    for number in range(2, settings.iterations + 1):
        pseudolabels = curriculum.pseudolabels(current.parts, held_out)
        if number < settings.iterations or settings.publish == "teacher":
            current = whole(number, pseudolabels, current.parts)
        else:
            current = distilled(current, pseudolabels)
        yield current


def converge(curriculum: Curriculum) -> Iteration:
    """The last iteration that improved on the one before. The first distillation always counts."""
    of_teachers = curriculum.settings.publish == "teacher"
    iterations = iterate(curriculum)
    best = next(iterations)
    for current in iterations:
        if current.number > 2 and current.error(of_teachers) > CONVERGED * best.error(of_teachers):
            break
        best = current
    return best


def _ranked(students: list[Student], settings: Settings) -> list[Student]:
    handicap = EDGE_HANDICAP if settings.anomalies else 1
    return sorted(students, key=lambda one: one.error * (handicap if one.link.kind == "E" else 1))
