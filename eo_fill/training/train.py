"""From a record to a finished model: a trial without the held-out months, then a refit on all."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from distributed import Client

from eo_fill.config.tables import ModelConfig
from eo_fill.core.cube import LayerCube, MaskedCube
from eo_fill.core.files import flush
from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import CACHE_PREFIX, Artifact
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
from eo_fill.training.plan import TrainingPlan, setup_of
from eo_fill.training.splits import check_trainable, plan_split
from eo_fill.training.step_cache import Artifacts, Reading, StepCache
from eo_fill.training.validation import validate


def train_model(
    cube: LayerCube,
    roles: Roles,
    config: ModelConfig,
    models: Path,
    client: Client,
    resources: Mapping[str, float] | None = None,
    progress: Progress = no_progress,
    phase: PhaseRunner = run_directly,
) -> Path:
    """Train a model into `models`, resuming from whatever an earlier attempt finished."""
    check_trainable(cube, roles, config)
    folder = models / model_id(cube, roles, config)
    work = models / ".work" / folder.name
    if not folder.exists():
        settings = config.settings()
        setup = setup_of(cube, roles, settings)
        step_cache = StepCache(work, setup, client, resources, progress, phase)
        build_model(
            TrainingPlan(step_cache, cube, settings, plan_split(cube, roles)), roles, folder
        )
    shutil.rmtree(work, ignore_errors=True)
    return folder


def build_model(plan: TrainingPlan, roles: Roles, folder: Path) -> None:
    settings, step_cache, split = plan.settings, plan.step_cache, plan.split
    iteration = converge(plan) if plan.inputs else None
    trial = _published(iteration, plan) if iteration else plan.baselines(split.held_out)
    final = trial
    if settings.safeguards:
        final = _refit(iteration, plan) if iteration else plan.baselines(())

    finishing: Artifacts = {}
    for layer in plan.outputs:
        finishing |= _calibrate(plan, roles, layer, trial, final)
    step_cache.wait("Training: calibrating")

    artifacts = final | finishing
    manifest = Manifest(
        id=folder.name,
        settings=asdict(settings) | {"iterations_run": iteration.number if iteration else 0},
        roles=roles,
        shape=plan.setup.shape,
        last_month=from_ordinal(plan.setup.last),
        data=data_digests(plan.cube, roles),
        layers={name: _describe(plan, name, artifacts, iteration) for name in plan.outputs},
    )
    _assemble(folder, step_cache, artifacts, manifest)


def _published_node(plan: TrainingPlan, layer: str) -> str:
    if not plan.inputs:
        return f"seasonal.{layer}"
    return f"{'teacher' if curriculum.settings.publish == 'teacher' else 'student'}.{layer}"


def _published(iteration: Iteration, plan: TrainingPlan) -> Artifacts:
    if plan.settings.publish == "teacher":
        return iteration.artifacts
    best = {f"student.{name}": students[0].folder for name, students in iteration.students.items()}
    return iteration.artifacts | best


def _refit(iteration: Iteration, plan: TrainingPlan) -> Artifacts:
    """Give the held-out months back. Edges, which the teachers lean on least, stay as they are."""
    settings, number = plan.settings, iteration.number + 1
    baselines = plan.baselines(())
    artifacts = plan.hypergraph(
        baselines, (), number, earlier=iteration.artifacts, kinds=("AH", "CH")
    )
    artifacts |= plan.teachers(iteration.artifacts, plan.split.held_out)
    plan.step_cache.wait("Training on all months")
    if settings.publish == "teacher":
        return artifacts
    pseudolabels = plan.pseudolabels(artifacts, ()) if settings.iterations > 1 else None
    for name, (best, *_) in iteration.students.items():
        start = {best.link.name: best.folder}
        trained = plan.train(best.link, baselines, number, pseudolabels, start)
        artifacts[f"student.{name}"] = trained[best.link.name]
    return artifacts


def _calibrate(
    plan: TrainingPlan, roles: Roles, layer: str, trial: Artifacts, final: Artifacts
) -> Artifacts:
    """Validate the trial as it would be published, and calibrate the final model."""
    split, cube = plan.split, plan.cube
    without_held_out = MaskedCube(cube, dict.fromkeys(plan.outputs, split.held_out))

    def needed(artifacts: Artifacts) -> Artifacts:
        return {
            name: folder
            for name, folder in artifacts.items()
            if output_of(name) == layer or not name.startswith("student.")
        }

    def calibration(
        artifacts: Artifacts, seen: LayerCube, months: frozenset[str], for_holes: bool
    ) -> Artifacts:
        evidence = needed(trial) | {"labels": plan.labels(trial, layer, months)}
        folder = plan.step_cache.submit(
            calibrate,
            needed(artifacts) | {TRIAL_PREFIX + name: folder for name, folder in evidence.items()},
            cube=Reading(seen),
            layer=layer,
            node=_published_node(plan, layer),
            valid_range=roles.valid_ranges.get(layer, (None, None)),
            safeguards=plan.settings.safeguards,
            for_holes=for_holes,
            seed=plan.seed("calibration", layer),
        )
        return {f"calibration.{layer}": folder}

    check = sorted(split.check.intersection(cube.months(layer)))
    validation = plan.step_cache.submit(
        validate,
        needed(trial) | calibration(trial, without_held_out, split.tuning, for_holes=False),
        cube=Reading(without_held_out),
        truth=Reading(cube, [cube.digest(layer, month) for month in check]),
        layer=layer,
        months=[ordinal(month) for month in check],
    )
    return {f"validation.{layer}": validation} | calibration(
        final, cube, split.held_out, for_holes=True
    )


def _describe(
    plan: TrainingPlan, layer: str, artifacts: Artifacts, iteration: Iteration | None
) -> LayerModel:
    name, paths = "climatology", []
    if iteration:
        by_teacher = plan.settings.publish == "teacher"
        name = "teacher" if by_teacher else iteration.students[layer][0].link.name
        teacher = Artifact(artifacts[f"teacher.{layer}"]).meta
        links = {link.name: link for link in plan.links[layer]}
        for node, weight in zip(teacher["candidates"], teacher["weights"], strict=True):
            link = links.get(node)
            sources = [*link.inputs, *map(output_of, link.nodes)] if link else []
            paths.append(
                PathWeight(
                    name=node,
                    kind=link.kind if link else "cheap",
                    sources=list(plan.inputs)
                    if node.startswith(("regression", "trees"))
                    else sources,
                    weight=weight,
                    relative_mse=iteration.errors[layer][node],
                )
            )
    return LayerModel(
        link=name,
        predictors=Artifact(artifacts[f"calibration.{layer}"]).meta["predictors"],
        validation=Validation(**Artifact(artifacts[f"validation.{layer}"]).meta["summary"]),
        paths=paths,
    )


def _assemble(
    folder: Path, step_cache: StepCache, artifacts: Artifacts, manifest: Manifest
) -> None:
    """Copy the parts, less their caches, into a folder that appears whole or not at all."""
    partial = step_cache.folder / f".partial-{uuid.uuid4().hex}"
    for name, source in artifacts.items():
        if not name.startswith("cache."):
            shutil.copytree(
                source, partial / name, ignore=shutil.ignore_patterns(f"{CACHE_PREFIX}*")
            )
    Artifact(partial).describe(**asdict(step_cache.setup))
    (partial / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1))
    for path in partial.rglob("*"):
        if path.is_file():
            flush(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial.rename(folder)
