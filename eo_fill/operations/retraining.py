"""When a monthly run trains a new model, and whether that model may replace the old one.

Once the outputs have been observed in enough months that their model never saw, the model is
reviewed. If it is too old, its inputs have drifted, its error has grown or it lacks cells that are
now observed, a challenger is trained without the latest of those months. It takes over each layer
that it predicts at least as well on them, in a new version.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from eo_fill.archive import Archive
from eo_fill.config.tables import RetrainConfig
from eo_fill.core.cube import LayerCube, MaskedCube
from eo_fill.core.months import Month, describe_months, ordinal
from eo_fill.core.progress import count
from eo_fill.model.manifest import Manifest
from eo_fill.model.topology import OUTPUT, Node
from eo_fill.operations import releasing, stages
from eo_fill.operations.health import RECENT_MONTHS, STEADY_MONTHS, recent_drift
from eo_fill.operations.job import Job
from eo_fill.operations.run_state import RunState
from eo_fill.operations.versions import Assignment, Scope, Version, load_versions, save_version
from eo_fill.product.read.releases import current_release
from eo_fill.product.spec.records import Item

MIN_TRIAL_MONTHS = 3
NEW_CELLS_SHARE = 0.001
ERROR_FOR_NEW_CELLS = 1.25
"""A model that fills more cells takes over even if its error elsewhere is this much greater."""


@dataclass(frozen=True)
class Incumbent:
    """The model that fills one layer's latest month."""

    layer: str
    folder: Path
    manifest: Manifest
    unseen: list[Month]
    """The layer's observed months that the model did not learn from."""


def review(job: Job, state: RunState) -> None:
    """Apply the project's retraining policy to the version that was just published."""
    policy, notes = state.project.retrain, job.summary.notes
    assert state.version is not None
    if not policy.enabled or job.summary.failure:
        return
    archive = Archive(state.archive_path)
    last_month = archive.span(list(state.project.layers))[-1]
    incumbents = _incumbents(state, archive, last_month)
    reviewed = set(state.version.reviewed)
    unseen = {month for incumbent in incumbents for month in incumbent.unseen}
    is_due = len(unseen - reviewed) >= policy.review_months and len(unseen) >= 2 * MIN_TRIAL_MONTHS
    if not is_due and not job.summary.ingested:
        return
    items = releasing.published_items(job, current_release(job.store))
    reasons = [
        reason
        for incumbent in incumbents
        for reason in retraining_reasons(
            incumbent.manifest, list(items[incumbent.layer].values()), policy
        )
    ]
    if not is_due:
        if reasons:
            notes.append(
                f"The model is due for retraining ({reasons[0]}), which waits for "
                f"{policy.review_months} newly observed months to test a successor on. "
                "`eo-fill reprocess` retrains without that test."
            )
        return
    if campaigns := [v.name for v in load_versions(job.project).values() if v.is_open_campaign]:
        notes.append(f"The model's review waits for the campaign for version {campaigns[0]}.")
        return
    version = state.version.model_copy(update={"reviewed": sorted(reviewed | unseen)})
    reasons += [
        f"{old.layer} is now observed in {count(cells, 'cell')} that the model does not fill"
        for old in incumbents
        if (cells := _new_cells(archive, old))
    ]
    if reasons := reasons or _grown_errors(job, archive, incumbents, policy):
        notes.append(f"Retraining, because {reasons[0]}.")
        _hold_trial(job, replace(state, version=version), archive, incumbents, trial_months(unseen))
    else:
        notes.append(f"The model passed its review on {describe_months(unseen - reviewed)}.")
    # Noted even if a successor was published, so that a rollback is not undone by the next run.
    save_version(state.project, version.model_copy(update={"state": "published"}))


def _incumbents(state: RunState, archive: Archive, last_month: Month) -> list[Incumbent]:
    assert state.version is not None
    folders = {model: state.project.models_folder / model for model in state.version.models}
    manifests = {model: Manifest.load(folder) for model, folder in folders.items()}
    incumbents = []
    for layer in state.project.outputs:
        model = state.version.assignment(layer, last_month).model
        unseen = [m for m in archive.months(layer) if m not in manifests[model].data[layer]]
        incumbents.append(Incumbent(layer, folders[model], manifests[model], unseen))
    return incumbents


def retraining_reasons(manifest: Manifest, items: list[Item], policy: RetrainConfig) -> list[str]:
    """The limits on age and drift that a model has passed, going by the items that it filled."""
    later = [item for item in items if item.month > manifest.last_month]
    reasons = []
    age = ordinal(later[-1].month) - ordinal(manifest.last_month) if later else 0
    if age > policy.max_age_months:
        reasons.append(f"the model is {age} months old")
    for layer, drifts in recent_drift(manifest, items).items():
        if len(drifts) >= STEADY_MONTHS and (drift := np.mean(drifts)) > policy.max_drift:
            reasons.append(f"{layer} has drifted to {drift:.2f} times its usual anomaly")
    return reasons


def _new_cells(archive: Archive, old: Incumbent) -> int:
    """How many it would leave empty that have been observed again and again, if that is many."""
    known = np.isfinite(old.manifest.artifact(old.folder, Node(OUTPUT, old.layer))["mean"][0])
    seen = np.zeros(known.shape, int)
    for month in old.unseen[-2 * RECENT_MONTHS :]:
        seen += np.isfinite(archive.read(old.layer, month))
    cells = int(((seen >= MIN_TRIAL_MONTHS) & ~known).sum())
    return cells if cells > NEW_CELLS_SHARE * known.sum() else 0


def _grown_errors(
    job: Job, archive: Archive, incumbents: list[Incumbent], policy: RetrainConfig
) -> list[str]:
    tested = {old.layer: old for old in incumbents if len(old.unseen) >= MIN_TRIAL_MONTHS}
    calls = [
        (archive, layer, old.unseen[-RECENT_MONTHS:], [old.folder]) for layer, old in tested.items()
    ]
    reasons = []
    for layer, (error,) in _errors(job, "Review the model", calls):
        expected = tested[layer].manifest.layers[layer].validation.rmse
        if error > policy.max_error_growth * expected:
            reasons.append(
                f"the RMS error on new {layer} is {error:.3g}, against {expected:.3g} in validation"
            )
    return reasons


def trial_months(unseen: set[Month]) -> list[Month]:
    """The later half, up to a year. The challenger learns from the rest."""
    return sorted(unseen)[-min(len(unseen) // 2, RECENT_MONTHS) :]


def _hold_trial(
    job: Job, state: RunState, archive: Archive, incumbents: list[Incumbent], months: list[Month]
) -> None:
    assert state.version is not None
    project = state.project
    # The inputs are withheld too, or the challenger would train on pseudolabels of these months.
    cube = MaskedCube(archive, dict.fromkeys(project.layers, months))
    model = stages.train(job, project, cube, stages.roles_of(project, archive))
    calls = [
        (archive, old.layer, tested, [old.folder, project.models_folder / model])
        for old in incumbents
        if len(tested := sorted(set(old.unseen) & set(months))) >= MIN_TRIAL_MONTHS
    ]
    won, growing = [], {old.layer for old in incumbents if _new_cells(archive, old)}
    for layer, (old_error, new_error) in _errors(job, "Compare the models", calls):
        if new_error <= old_error * (ERROR_FOR_NEW_CELLS if layer in growing else 1):
            won.append(layer)
        verdict = "the new one takes over" if layer in won else "the old one stays"
        job.summary.notes.append(
            f"  {layer}: RMS error {new_error:.4g} against the old model's {old_error:.4g} on "
            f"{describe_months(months)}, so {verdict}."
        )
    if not won:
        return
    name = stages.retrained_name(project, current_release(job.store), archive, state.version.name)
    if won == project.outputs:
        assignments = [Assignment(model=model, since_version=name)]
    else:
        winner = Assignment(model=model, since_version=name, scope=Scope(layers=tuple(won)))
        assignments = [*state.version.assignments, winner]
    version = Version(
        name=name, archive=state.archive, assignments=assignments, reviewed=state.version.reviewed
    )
    save_version(project, version)
    releasing.publish(job, replace(state, version=version))


def _errors(job: Job, phase: str, calls: list[Any]) -> list[tuple[str, list[float]]]:
    return job.phase(phase, lambda: sorted(job.compute(root_mean_square_errors, calls)))


def root_mean_square_errors(
    cube: LayerCube, layer: str, months: list[Month], model_folders: list[Path]
) -> tuple[str, list[float]]:
    """Each model's area-weighted error, over the observed cells that all of them predict."""
    from eo_fill.model.fill.filler import Filler

    fillers = [Filler(folder, cube) for folder in model_folders]
    squares, area = np.zeros(len(fillers)), 0.0
    for month in months:
        predictions = np.stack([filler.predict(layer, month) for filler in fillers])
        errors = predictions.astype(float) - cube.read(layer, month)
        weights = cube.grid.areas * np.isfinite(errors).all(axis=0)
        squares += (np.nan_to_num(errors) ** 2 * weights).sum(axis=(1, 2))
        area += weights.sum()
    return layer, np.sqrt(squares / area).tolist()
