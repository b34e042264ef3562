"""From a cube to a finished model: a trial without the held-out months, then a refit on all."""

import shutil
from pathlib import Path

from eo_fill.compute.executor import Executor
from eo_fill.config.presets import Settings
from eo_fill.core.cube import LayerCube, MaskedCube
from eo_fill.core.files import replacing
from eo_fill.core.months import from_ordinal, ordinal
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import CACHE_PREFIX, Artifact, Artifacts
from eo_fill.model.data.patches import Setup
from eo_fill.model.fill.formula import Calibration
from eo_fill.model.fill.layer_filler import ValidationDescription
from eo_fill.model.keys import data_digests, model_id
from eo_fill.model.manifest import MANIFEST_NAME, LayerModel, Manifest, PathWeight, Roles
from eo_fill.model.networks.ensembles import TeacherDescription
from eo_fill.model.topology import (
    AH,
    CALIBRATION,
    CH,
    CLIMATOLOGY,
    SEASONAL,
    STUDENT,
    TEACHER,
    VALIDATION,
    Node,
)
from eo_fill.training.calibration import calibrate
from eo_fill.training.iterations import Iteration, converge
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.splits import check_trainable, plan_split
from eo_fill.training.step_cache import KeyedCube, StepCache
from eo_fill.training.validation import validate


def train_model(
    cube: LayerCube,
    roles: Roles,
    settings: Settings,
    models: Path,
    executor: Executor,
    progress: Progress = no_progress,
    phase: PhaseRunner = run_directly,
) -> Path:
    """Train a model into `models`, resuming from whatever an earlier attempt finished."""
    check_trainable(cube, roles, settings)
    folder = models / model_id(cube, roles, settings)
    work = models / ".work" / folder.name
    if not folder.exists():
        steps = StepCache(work, Setup.of(cube, roles, settings.method), executor, progress, phase)
        split = plan_split(cube, roles, settings)
        build_model(TrainingPlan(steps, cube, settings, split), roles, folder)
    shutil.rmtree(work, ignore_errors=True)
    return folder


def build_model(plan: TrainingPlan, roles: Roles, folder: Path) -> None:
    iteration = converge(plan) if plan.inputs else None
    final = trial = (
        _published(iteration, plan) if iteration else plan.baselines(plan.split.held_out)
    )
    if plan.settings.refit:
        final = _refit(iteration, plan) if iteration else plan.baselines(())
    artifacts = dict(final)
    for layer in plan.outputs:
        artifacts |= _calibrate(plan, roles, layer, trial, final)
    plan.wait("Validating and calibrating")

    manifest = Manifest(
        id=folder.name,
        settings=plan.settings,
        iterations_run=iteration.number if iteration else 0,
        roles=roles,
        last_month=from_ordinal(plan.setup.last),
        data=data_digests(plan.cube, roles),
        layers={name: _describe(plan, name, artifacts, iteration) for name in plan.outputs},
    )
    with replacing(folder) as unfinished:
        no_caches = shutil.ignore_patterns(f"{CACHE_PREFIX}*")
        for node, artifact in artifacts.items():
            if not node.is_cache:
                shutil.copytree(artifact.folder, unfinished / str(node), ignore=no_caches)
        Artifact(unfinished).describe(plan.setup)
        (unfinished / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1))


def _published(iteration: Iteration, plan: TrainingPlan) -> Artifacts:
    if plan.settings.publish == "teacher":
        return iteration.artifacts
    best = {Node(STUDENT, name): own[0].artifact for name, own in iteration.students.items()}
    return iteration.artifacts | best


def _refit(iteration: Iteration, plan: TrainingPlan) -> Artifacts:
    """Give the held-out months back. Edges, which the teachers lean on least, stay as they are."""
    settings, number, baselines = plan.settings, iteration.number + 1, plan.baselines(())
    artifacts = plan.hypergraph(baselines, (), number, earlier=iteration.artifacts, kinds=(AH, CH))
    artifacts |= plan.teachers(iteration.artifacts, plan.split.held_out)
    plan.wait("Training on all months")
    if settings.publish == "teacher":
        return artifacts
    pseudolabels = plan.pseudolabels(artifacts, ()) if settings.iterations > 1 else None
    for name, (best, *_) in iteration.students.items():
        student = plan.train(best.link, baselines, number, pseudolabels, best.artifact)
        artifacts[Node(STUDENT, name)] = student
    return artifacts


def _calibrate(
    plan: TrainingPlan, roles: Roles, layer: str, trial: Artifacts, final: Artifacts
) -> Artifacts:
    """Validate the trial as it would be published, and calibrate the final model."""
    split, cube = plan.split, plan.cube
    without_held_out = MaskedCube(cube, dict.fromkeys(plan.outputs, split.held_out))
    published = TEACHER if plan.settings.publish == "teacher" else STUDENT

    def needed(artifacts: Artifacts) -> Artifacts:
        return {k: v for k, v in artifacts.items() if k.layer == layer or k.kind != STUDENT}

    def calibration(
        artifacts: Artifacts, seen: LayerCube, months: frozenset[str], for_holes: bool
    ) -> Artifacts:
        calibrated = plan.submit(
            calibrate,
            needed(artifacts),
            cube=KeyedCube(seen),
            node=Node(published if plan.inputs else SEASONAL, layer),
            trial=needed(trial),
            labels=plan.labels(trial, layer, months),
            valid_range=roles.valid_ranges.get(layer, (None, None)),
            for_holes=for_holes,
            seed=plan.seed("calibration", layer),
        )
        return {Node(CALIBRATION, layer): calibrated}

    check = sorted(split.check.intersection(cube.months(layer)))
    validation = plan.submit(
        validate,
        needed(trial) | calibration(trial, without_held_out, split.tuning, for_holes=False),
        cube=KeyedCube(without_held_out),
        truth=KeyedCube(cube, [cube.digest(layer, month) for month in check]),
        layer=layer,
        months=[ordinal(month) for month in check],
    )
    return {Node(VALIDATION, layer): validation} | calibration(final, cube, split.held_out, True)


def _describe(
    plan: TrainingPlan, layer: str, artifacts: Artifacts, iteration: Iteration | None
) -> LayerModel:
    name, paths = "climatology", []
    if iteration:
        by_teacher = plan.settings.publish == "teacher"
        name = "teacher" if by_teacher else str(iteration.students[layer][0].link.name)
        teacher = artifacts[Node(TEACHER, layer)].description(TeacherDescription)
        links = {link.name: link for link in plan.links[layer]}
        for node, weight in zip(teacher.candidates, teacher.weights, strict=True):
            sources = [] if node.kind in (CLIMATOLOGY, SEASONAL) else list(plan.inputs)
            if link := links.get(node):
                sources = [*link.inputs, *(other.layer for other in link.nodes)]
            kind, error = link.kind if link else "cheap", iteration.errors[node]
            paths.append(
                PathWeight(
                    name=str(node), kind=kind, sources=sources, weight=weight, relative_mse=error
                )
            )
    return LayerModel(
        link=name,
        predictors=list(artifacts[Node(CALIBRATION, layer)].description(Calibration).predictors),
        validation=artifacts[Node(VALIDATION, layer)].description(ValidationDescription).summary,
        paths=paths,
    )
