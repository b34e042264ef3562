"""From an archive and a version's models to a release. The caller holds the "run" lock."""

from collections import defaultdict
from functools import partial

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, is_over
from eo_fill.operations.definitions import changed_layers
from eo_fill.operations.health import input_warnings
from eo_fill.operations.items import Items, clear_journal, fill_items, plan_items
from eo_fill.operations.job import Job
from eo_fill.operations.publication import switch_to
from eo_fill.operations.run_state import RunState
from eo_fill.operations.stages import open_archive
from eo_fill.operations.summary import RELEASES_SHOWN, LayerOutcome, describe_release, filled_share
from eo_fill.operations.versions import Version, frozen_settings, load_versions, save_version
from eo_fill.product.read.releases import current_release, has_its_documents, history, intact_items
from eo_fill.product.spec import layout
from eo_fill.product.spec.records import Recipe, Release
from eo_fill.product.write import publishing
from eo_fill.product.write.current import refresh
from eo_fill.product.write.gate import Consent, Loss, refuse
from eo_fill.product.write.publishing import DraftLayer

_KEYS_THAT_KEEP_CELLS = ("scale", "offset", "units")


def publish(job: Job, state: RunState) -> None:
    """Bring the product up to date with the archive, as the version that `state` names."""
    project, version = state.project, state.version
    if version is None:
        raise EoFillError(
            f"{project.models_folder} has no model for {project.file.name}. "
            "Run `eo-fill train` first, or `eo-fill run` for every stage."
        )
    refresh(job.store)
    before = current_release(job.store)
    archive = open_archive(state)
    refuse_foreseen_losses(job, project, archive, published_items(job, before))
    drafts = draft(job, project, version, archive, before)
    recipe = _recipe(project, version, drafts)
    if not (before and before.current.recipe == recipe and has_its_documents(job.store, before)):
        commit(job, project, version, build_release(job, project, version, drafts))
    conclude(job, project, version)


def published_items(job: Job, release: Release | None) -> Items:
    return intact_items(job.store, release.current) if release else {}


def draft(
    job: Job, project: Project, version: Version, archive: Archive, current: Release | None
) -> list[DraftLayer]:
    """Fill and write the items that `version` lacks. Readers see none of them yet."""
    return job.phase("Fill", partial(_draft, job, project, version, archive, current))


def _draft(
    job: Job, project: Project, version: Version, archive: Archive, current: Release | None
) -> list[DraftLayer]:
    published = published_items(job, current)
    plan = plan_items(job, project, version, archive, published)
    drafts = fill_items(job, version, archive, plan)
    for layer, made in drafts.items():
        before, observed = published.get(layer, {}), set(archive.months(layer))
        job.summary.layers[layer] = LayerOutcome(
            written=[
                item.month
                for item in made.items
                if item.month not in before
                or before[item.month].assets["data"] != item.assets["data"]
            ],
            filled=[item.month for item in made.items if item.month not in observed],
            pending=plan.pending[layer],
            filled_share=filled_share(made.items),
            model=made.spec.model,
        )
    items = {layer: made.items for layer, made in drafts.items()}
    job.summary.warnings = input_warnings(project, archive, items)
    return list(drafts.values())


def refuse_foreseen_losses(job: Job, project: Project, archive: Archive, published: Items) -> None:
    """The release would be refused for these too, but only after hours of work."""
    if not archive.layers:
        return
    used: dict[str, set[Month]] = defaultdict(set)
    for layer in project.outputs:
        for month, item in published.get(layer, {}).items():
            for name in [*item.quality.inputs_present, *([layer] if item.quality.source else [])]:
                used[name].add(month)
    losses = []
    for name, keys in project.layers.items():
        months = set(filter(is_over, used[name])) - keys.skipped - keys.accepted
        if lost := months.difference(archive.months(name), archive.failed(name, months)):
            losses.append(Loss(name, "observations", sorted(lost)))
    refuse(job.store, losses)


def _recipe(project: Project, version: Version, drafts: list[DraftLayer]) -> Recipe:
    product = project.product.model_dump(exclude={"location"})
    layers = [
        (
            made.pending,
            [[item.key, *(file.path for file in item.assets.values())] for item in made.items],
        )
        for made in drafts
    ]
    contents = digest_of(version.name, product, layers)
    return Recipe(models=" ".join(version.models), archive=version.archive, contents=contents)


def build_release(
    job: Job, project: Project, version: Version, drafts: list[DraftLayer]
) -> Release:
    recipe = _recipe(project, version, drafts)
    build = partial(
        publishing.build_release, job.store, project.product, version.name, drafts, recipe
    )
    return job.step("Cataloguing", build)


def commit(job: Job, project: Project, version: Version, release: Release) -> None:
    consent, switch = _consent(job, project, version), partial(switch_to, job.project)
    job.step(
        "Verifying and publishing",
        lambda: publishing.commit(job.store, release, consent, switch, job.running_executor()),
    )
    job.summary.released = True


def _consent(job: Job, project: Project, version: Version) -> Consent:
    months = {name: layer.skipped | layer.accepted for name, layer in project.layers.items()}
    release = current_release(job.store)
    if not (release and version.campaign and release.current.version != version.name):
        return Consent(months)
    redefined = set(project.layers)
    if old := load_versions(job.project).get(release.current.version):
        old_settings = frozen_settings(job.project, old)
        redefined = changed_layers(old_settings, project, _KEYS_THAT_KEEP_CELLS)
    return Consent(months, redefined, fewer_layers=True)


def conclude(job: Job, project: Project, version: Version) -> None:
    """Note that `version` is in the catalog. Safe to repeat after a crash."""
    save_version(project, version.model_copy(update={"state": "published"}))
    clear_journal(project, version.name)
    job.summary.version, job.summary.catalog = version.name, job.store.url(layout.CATALOG)
    job.summary.releases = list(map(describe_release, history(job.store, RELEASES_SHOWN)))
