"""From a record to a finished model: a trial without the held-out months, then a refit on all."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from distributed import Client

from eo_fill.config.tables import ModelConfig
from eo_fill.core.cube import Record, Withholding
from eo_fill.core.files import flush
from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import CACHE_PREFIX, Part
from eo_fill.model.keys import data_digests, model_id
from eo_fill.model.manifest import (
    MANIFEST_NAME,
    LayerModel,
    Manifest,
    PathWeight,
    Roles,
    Validation,
)
from eo_fill.model.topology import output_of
from eo_fill.training.calibration import TRIAL_PREFIX, calibrate
from eo_fill.training.iterations import Iteration, converge
from eo_fill.training.plan import Curriculum, layout_of
from eo_fill.training.splits import check_trainable, plan_split
from eo_fill.training.step_cache import Parts, Reading, Workshop
from eo_fill.training.validation import validate


def train_model(
    record: Record,
    roles: Roles,
    config: ModelConfig,
    models: Path,
    client: Client,
    resources: Mapping[str, float] | None = None,
    progress: Progress = no_progress,
    phase: PhaseRunner = run_directly,
) -> Path:
    """Train a model into `models`, resuming from whatever an earlier attempt finished."""
    check_trainable(record, roles, config)
    folder = models / model_id(record, roles, config)
    work = models / ".work" / folder.name
    if not folder.exists():
        settings = config.settings()
        layout = layout_of(record, roles, settings)
        workshop = Workshop(work, layout, client, resources, progress, phase)
        build_model(
            Curriculum(workshop, record, settings, plan_split(record, roles)), roles, folder
        )
    shutil.rmtree(work, ignore_errors=True)
    return folder


def build_model(curriculum: Curriculum, roles: Roles, folder: Path) -> None:
    settings, workshop, split = curriculum.settings, curriculum.workshop, curriculum.split
    iteration = converge(curriculum) if curriculum.inputs else None
    trial = (
        _published(iteration, curriculum) if iteration else curriculum.foundation(split.held_out)
    )
    final = trial
    if settings.safeguards:
        final = _refit(iteration, curriculum) if iteration else curriculum.foundation(())

    finishing: Parts = {}
    for layer in curriculum.outputs:
        finishing |= _calibrate(curriculum, roles, layer, trial, final)
    workshop.finish("Training: calibrating")

    parts = final | finishing
    manifest = Manifest(
        id=folder.name,
        settings=asdict(settings) | {"iterations_run": iteration.number if iteration else 0},
        roles=roles,
        shape=curriculum.layout.shape,
        last_month=from_ordinal(curriculum.layout.last),
        data=data_digests(curriculum.record, roles),
        layers={name: _describe(curriculum, name, parts, iteration) for name in curriculum.outputs},
    )
    _assemble(folder, workshop, parts, manifest)


def _published_node(curriculum: Curriculum, layer: str) -> str:
    if not curriculum.inputs:
        return f"seasonal.{layer}"
    return f"{'teacher' if curriculum.settings.publish == 'teacher' else 'student'}.{layer}"


def _published(iteration: Iteration, curriculum: Curriculum) -> Parts:
    if curriculum.settings.publish == "teacher":
        return iteration.parts
    best = {f"student.{name}": students[0].folder for name, students in iteration.students.items()}
    return iteration.parts | best


def _refit(iteration: Iteration, curriculum: Curriculum) -> Parts:
    """Give the held-out months back. Edges, which the teachers lean on least, stay as they are."""
    settings, number = curriculum.settings, iteration.number + 1
    foundation = curriculum.foundation(())
    parts = curriculum.hypergraph(
        foundation, (), number, earlier=iteration.parts, kinds=("AH", "CH")
    )
    parts |= curriculum.teachers(iteration.parts, curriculum.split.held_out)
    curriculum.workshop.finish("Training on all months")
    if settings.publish == "teacher":
        return parts
    pseudolabels = curriculum.pseudolabels(parts, ()) if settings.iterations > 1 else None
    for name, (best, *_) in iteration.students.items():
        start = {best.link.name: best.folder}
        trained = curriculum.train(best.link, foundation, number, pseudolabels, start)
        parts[f"student.{name}"] = trained[best.link.name]
    return parts


def _calibrate(
    curriculum: Curriculum, roles: Roles, layer: str, trial: Parts, final: Parts
) -> Parts:
    """Validate the trial as it would be published, and calibrate the final model."""
    split, record = curriculum.split, curriculum.record
    without_held_out = Withholding(record, dict.fromkeys(curriculum.outputs, split.held_out))

    def needed(parts: Parts) -> Parts:
        return {
            name: folder
            for name, folder in parts.items()
            if output_of(name) == layer or not name.startswith("student.")
        }

    def calibration(parts: Parts, seen: Record, months: frozenset[str], for_holes: bool) -> Parts:
        evidence = needed(trial) | {"labels": curriculum.labels(trial, layer, months)}
        folder = curriculum.workshop.make(
            calibrate,
            needed(parts) | {TRIAL_PREFIX + name: folder for name, folder in evidence.items()},
            record=Reading(seen),
            layer=layer,
            node=_published_node(curriculum, layer),
            valid_range=roles.valid_ranges.get(layer, (None, None)),
            safeguards=curriculum.settings.safeguards,
            for_holes=for_holes,
            seed=curriculum.seed("calibration", layer),
        )
        return {f"calibration.{layer}": folder}

    check = sorted(split.check.intersection(record.months(layer)))
    validation = curriculum.workshop.make(
        validate,
        needed(trial) | calibration(trial, without_held_out, split.tuning, for_holes=False),
        record=Reading(without_held_out),
        truth=Reading(record, [record.digest(layer, month) for month in check]),
        layer=layer,
        months=[ordinal(month) for month in check],
    )
    return {f"validation.{layer}": validation} | calibration(
        final, record, split.held_out, for_holes=True
    )


def _describe(
    curriculum: Curriculum, layer: str, parts: Parts, iteration: Iteration | None
) -> LayerModel:
    name, paths = "climatology", []
    if iteration:
        by_teacher = curriculum.settings.publish == "teacher"
        name = "teacher" if by_teacher else iteration.students[layer][0].link.name
        teacher = Part(parts[f"teacher.{layer}"]).meta
        links = {link.name: link for link in curriculum.links[layer]}
        for node, weight in zip(teacher["candidates"], teacher["weights"], strict=True):
            link = links.get(node)
            sources = [*link.inputs, *map(output_of, link.nodes)] if link else []
            paths.append(
                PathWeight(
                    name=node,
                    kind=link.kind if link else "cheap",
                    sources=list(curriculum.inputs)
                    if node.startswith(("regression", "trees"))
                    else sources,
                    weight=weight,
                    relative_mse=iteration.errors[layer][node],
                )
            )
    return LayerModel(
        link=name,
        predictors=Part(parts[f"calibration.{layer}"]).meta["predictors"],
        validation=Validation(**Part(parts[f"validation.{layer}"]).meta["summary"]),
        paths=paths,
    )


def _assemble(folder: Path, workshop: Workshop, parts: Parts, manifest: Manifest) -> None:
    """Copy the parts, less their caches, into a folder that appears whole or not at all."""
    partial = workshop.folder / f".partial-{uuid.uuid4().hex}"
    for name, source in parts.items():
        if not name.startswith("cache."):
            shutil.copytree(
                source, partial / name, ignore=shutil.ignore_patterns(f"{CACHE_PREFIX}*")
            )
    Part(partial).describe(**asdict(workshop.layout))
    (partial / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1))
    for path in partial.rglob("*"):
        if path.is_file():
            flush(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial.rename(folder)
