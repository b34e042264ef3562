"""From a cube to a finished model: trials without what the folds withhold, then a refit on all."""

import shutil
from pathlib import Path

from eo_fill.compute.executor import Executor
from eo_fill.config.settings import Settings
from eo_fill.core.cube import LayerCube
from eo_fill.core.files import replacing
from eo_fill.core.months import from_ordinal
from eo_fill.core.progress import PhaseRunner, Progress, no_progress, run_directly
from eo_fill.model.artifacts import CACHE_PREFIX, Artifact, Artifacts
from eo_fill.model.data.patches import Setup
from eo_fill.model.fill.formula import CalibratedLink, Calibration
from eo_fill.model.fill.layer_filler import ValidationDescription
from eo_fill.model.keys import data_digests, model_id
from eo_fill.model.manifest import MANIFEST_NAME, LayerModel, Manifest, PathWeight, Roles
from eo_fill.model.networks.ensembles import TeacherDescription
from eo_fill.model.topology import (
    AH,
    CALIBRATION,
    CH,
    CLIMATOLOGY,
    EH,
    OUTPUT,
    REGRESSION,
    SEASONAL,
    STUDENT,
    TEACHER,
    VALIDATION,
    E,
    Node,
)
from eo_fill.training.calibration import calibrate
from eo_fill.training.holdout import Fold
from eo_fill.training.iterations import Iteration, converge
from eo_fill.training.plan import TrainingPlan
from eo_fill.training.preparation import Preparation
from eo_fill.training.splits import check_trainable
from eo_fill.training.step_cache import KeyedCube, StepCache
from eo_fill.training.trial_fills import submit_trial_fills
from eo_fill.training.validation import validate
from eo_fill.training.weighing import weigh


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
        setup, uses_gpu = Setup.of(cube, roles, settings.method), settings.network.gains_from_gpu
        steps = StepCache(work, setup, executor, progress, phase, uses_gpu)
        plan = TrainingPlan(Preparation(steps, cube, roles, settings), settings)
        build_model(plan, folder, frees_caches=True)
    shutil.rmtree(work, ignore_errors=True)
    return folder


def build_model(plan: TrainingPlan, folder: Path, frees_caches: bool = False) -> None:
    """With `frees_caches`, no later step can build on the plan's."""
    prepared, outputs = plan.prepared, plan.setup.outputs
    # First, so that the longest chain of steps never waits for a worker.
    iteration = converge(plan) if plan.links else None
    trials = [plan.baselines(fold) for fold in prepared.folds]
    final = plan.baselines({}) if plan.settings.refit else trials[0]
    if iteration:
        trials[0] = _published(iteration, plan)
        final = _refit(iteration, plan) if plan.settings.refit else trials[0]
    artifacts = dict(final)
    for layer in outputs:
        artifacts |= _calibrate(plan, layer, _links(plan, layer, iteration), trials, final)
    if frees_caches:
        # Cubes read the surveys, in steps that do not name them.
        prepared.step_cache.release_all_but(own.artifact for own in prepared.surveys.values())
    plan.wait("Training and validating")

    calibrations = {n: artifacts[Node(CALIBRATION, n)].description(Calibration) for n in outputs}
    manifest = Manifest(
        id=folder.name,
        settings=plan.settings,
        iterations_run=iteration.number if iteration else 0,
        roles=prepared.roles,
        last_month=from_ordinal(plan.setup.last),
        data=data_digests(prepared.given, prepared.roles),
        layers={n: _describe(plan, n, calibrations[n], artifacts, iteration) for n in outputs},
        sights={name: calibration.sight for name, calibration in calibrations.items()},
        notes=prepared.notes,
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
    """Give back what was withheld. Edges, which the teachers lean on least, stay as they are.

    The others start afresh: trained on, they would learn more by heart than the validated ones.
    """
    settings, number, baselines = plan.settings, iteration.number + 1, plan.baselines({})
    edges = {node: own for node, own in iteration.artifacts.items() if node.kind in (E, EH)}
    artifacts = plan.hypergraph(baselines, {}, number, earlier=edges, kinds=(AH, CH))
    artifacts |= {node: own for node, own in iteration.artifacts.items() if node.kind == TEACHER}
    if settings.publish == "teacher":
        return artifacts
    pseudolabels = plan.pseudolabels(artifacts, {}) if settings.iterations > 1 else None
    for name, (best, *_) in iteration.students.items():
        student = artifacts[best.link.name]
        if pseudolabels is not None:
            student = plan.train(best.link, baselines, number + 1, pseudolabels, student)
        artifacts[Node(STUDENT, name)] = student
    return artifacts


def _links(plan: TrainingPlan, layer: str, iteration: Iteration | None) -> list[CalibratedLink]:
    """The published link, and the regressions for months that have other predictors."""
    if iteration is None or layer not in plan.links:
        return []
    by_teacher = plan.settings.publish == "teacher"
    link = plan.links_of(layer, AH)[0] if by_teacher else iteration.students[layer][0].link
    linear_path = Node(link.skip if plan.method.linear_path else SEASONAL, layer)
    node = Node(TEACHER if by_teacher else STUDENT, layer)
    others = [CalibratedLink(own, own, inputs) for own, inputs in plan.regressions(layer).items()]
    return [CalibratedLink(node, linear_path, link.inputs, link.statics), *others[1:]]


def _calibrate(
    plan: TrainingPlan,
    layer: str,
    links: list[CalibratedLink],
    trials: list[Artifacts],
    final: Artifacts,
) -> Artifacts:
    """Calibrate the final model, and validate each trial as if it were published."""
    prepared = plan.prepared
    folds = [fold for fold in prepared.folds if layer in fold]
    if links and links[0].linear_path.kind == SEASONAL:  # no regression can stand in for an edge
        folds = folds[:1]
    models = [plan.dependencies_of_layer(layer, own) for own in trials[: len(folds)]]
    labels = [
        prepared.labels(model, layer, fold, {*fold[layer].tuning, *fold[layer].check})
        for model, fold in zip(models, folds, strict=True)
    ]
    needs = plan.dependencies_of_layer(layer, final)
    # Without the networks, so that validation need not wait for them.
    regressions = {
        node: own for node, own in needs.items() if node.kind in (OUTPUT, SEASONAL, REGRESSION)
    }
    weights = plan.submit(
        weigh, regressions, layer=layer, links=links, trials=models, labels=labels
    )

    def calibration(model: Artifacts, fold: Fold) -> Artifacts:
        calibrated = plan.submit(
            calibrate,
            model,
            cube=KeyedCube(prepared.seen(fold)),
            layer=layer,
            weights=weights,
            valid_range=prepared.roles.valid_ranges.get(layer, (None, None)),
            seed=plan.seed("calibration", layer),
        )
        return {Node(CALIBRATION, layer): calibrated}

    tried = [model | calibration(model, fold) for model, fold in zip(models, folds, strict=True)]
    holdouts, deciding = [fold[layer] for fold in folds], tried[0][Node(CALIBRATION, layer)]
    worked = [
        submit_trial_fills(plan, layer, model, holdout, deciding)
        for model, holdout in zip(tried, holdouts, strict=True)
    ]
    seed = plan.seed("validation", layer)
    validation = plan.submit(
        validate,
        models[0],
        cube=KeyedCube(prepared.cube),
        layer=layer,
        trials=tried,
        holdouts=holdouts,
        worked=worked,
        seed=seed,
    )
    return {Node(VALIDATION, layer): validation} | calibration(
        needs, {} if plan.settings.refit else folds[0]
    )


def _describe(
    plan: TrainingPlan,
    layer: str,
    calibration: Calibration,
    artifacts: Artifacts,
    iteration: Iteration | None,
) -> LayerModel:
    name, paths = str(calibration.links[0].node) if calibration.links else CLIMATOLOGY, []
    if iteration and layer in plan.links:
        published = {str(Node(STUDENT, layer)): str(iteration.students[layer][0].link.name)}
        name = (published | {str(Node(TEACHER, layer)): TEACHER}).get(name, name)
        teacher = artifacts[Node(TEACHER, layer)].description(TeacherDescription)
        links, (aggregate,) = {own.name: own for own in plan.links[layer]}, plan.links_of(layer, AH)
        for node, weight in zip(teacher.candidates, teacher.weights, strict=True):
            link = links.get(node, aggregate)
            sources = [*link.inputs, *(other.layer for other in link.nodes)]
            paths.append(
                PathWeight(
                    name=str(node),
                    kind=node.kind if node in links else "cheap",
                    sources=[] if node.kind in (CLIMATOLOGY, SEASONAL) else sources,
                    weight=weight,
                    relative_mse=iteration.errors[node],
                )
            )
    validated = artifacts[Node(VALIDATION, layer)].description(ValidationDescription)
    errors, bounds = validated.error_model, (calibration.floor, calibration.ceiling)
    return LayerModel(
        link=name,
        predictors=sorted(
            {n for own in calibration.links for n in (*own.predictors, *own.statics)}
        ),
        validation=validated.summary,
        error_model=errors.model_copy(update={"bounds": bounds}) if errors else None,
        paths=paths,
    )
