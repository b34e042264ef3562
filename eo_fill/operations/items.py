"""Finding the items that a version lacks, and making them on the cluster."""

import math
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from eo_fill.archive import Archive, LayerInfo, Origin
from eo_fill.config.project import Project
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.months import Month, is_over, ordinal, span
from eo_fill.model.fill.filled_month import FilledMonth, Flag
from eo_fill.model.keys import fill_key
from eo_fill.model.manifest import Bounds, Manifest
from eo_fill.operations.job import Job
from eo_fill.operations.versions import Version
from eo_fill.product.read.releases import is_intact
from eo_fill.product.read.store import Store
from eo_fill.product.spec.records import Item, LayerSpec, describe_layer, item_key
from eo_fill.product.write.publishing import DraftLayer

# A task also works through the months either side of its own, but a lost worker costs all of it.
MIN_MONTHS_PER_TASK, MAX_MONTHS_PER_TASK = 8, 36
HOLE_WORK = 8
"""Kriging a map that is all holes takes about this many times the rest of an item's work."""

Items = dict[str, dict[Month, Item]]
"""By layer and month."""

_BATCH = TypeAdapter(list[tuple[str, Item]])


@dataclass(frozen=True)
class Order:
    """One item to make."""

    spec: LayerSpec
    month: Month
    key: str
    origin: Origin | None
    previous: Item | None
    bounds: Bounds | None = None
    """The layer's valid range, where that is narrower than its model knew."""

    @property
    def work(self) -> float:
        """Going by the holes that were filled before."""
        return work_of(self.previous.quality.filled_share if self.previous else 0)


@dataclass
class FillPlan:
    items: Items = field(default_factory=dict)
    """Those that exist and are up to date, or that stand in for a failed download."""
    orders: list[Order] = field(default_factory=list)
    pending: dict[str, list[Month]] = field(default_factory=dict)
    specs: dict[str, LayerSpec] = field(default_factory=dict)


def journal_folder(project: Project, version_name: str) -> Path:
    return project.state_folder / "journal" / version_name


def read_journal(folder: Path) -> list[tuple[str, Item]]:
    """The layer and item of all that was written for a release that is not yet published."""
    batches = sorted(folder.glob("[!.]*.json"))
    return [entry for batch in batches for entry in _BATCH.validate_json(batch.read_bytes())]


def clear_journal(project: Project, version_name: str) -> None:
    shutil.rmtree(journal_folder(project, version_name), ignore_errors=True)


def covered_months(project: Project, archive: Archive, published: Items) -> list[Month]:
    """From the first to the last month that any layer has, failed to get, or has published."""
    observed = archive.span(list(project.layers))
    failed = [
        month for layer in (*project.inputs, *project.outputs) for month in archive.failed(layer)
    ]
    standing = [
        month
        for layer in project.outputs
        for month in published.get(layer, {}).keys() - project.layers[layer].skipped
    ]
    return span([*observed, *failed, *filter(is_over, standing)])


def plan_items(
    job: Job, project: Project, version: Version, archive: Archive, published: Items
) -> FillPlan:
    """Reads the ledger and the manifests, and no map."""
    months = covered_months(project, archive, published)
    failed = {layer: archive.failed(layer, months) for layer in project.layers}
    manifests = {model: Manifest.load(project.models_folder / model) for model in version.models}
    journal = _intact_journal(job, version)
    plan = FillPlan()
    for layer in project.outputs:
        specs = {
            model: describe_layer(layer, archive.info(layer), archive.grid, m, project.product)
            for model, m in manifests.items()
        }
        plan.specs[layer] = specs[version.assignment(layer, months[-1]).model]
        items, pending = plan.items.setdefault(layer, {}), plan.pending.setdefault(layer, [])
        for month in months:
            previous = published.get(layer, {}).get(month)
            # Filling now would publish an outage as a gap, or as a month with fewer inputs.
            assignment = version.assignment(layer, month)
            needed = [layer, *project.inputs]
            if archive.digest(layer, month) is None:
                needed += manifests[assignment.model].reads(layer)
            if any(month in failed.get(name, ()) for name in needed):
                if previous:
                    items[month] = previous
                else:
                    pending.append(month)
                continue
            spec, origin = specs[assignment.model], archive.origin(layer, month)
            fill = fill_key(manifests[assignment.model], archive, layer, month)
            bounds = _narrower_bounds(archive.info(layer), manifests[assignment.model], layer)
            key = item_key(spec, digest_of(fill, assignment.since_version, *bounds or ()), origin)
            if previous and previous.key == key and "preview" in previous.assets:
                items[month] = previous
            elif unpublished := journal.get((layer, month, key)):
                items[month] = unpublished
            else:
                plan.orders.append(Order(spec, month, key, origin, previous, bounds))
    return plan


def _narrower_bounds(info: LayerInfo, manifest: Manifest, layer: str) -> Bounds | None:
    low, high = manifest.roles.valid_ranges.get(layer, (None, None))
    raises_floor = info.valid_min is not None and (low is None or info.valid_min > low)
    lowers_top = info.valid_max is not None and (high is None or info.valid_max < high)
    return (info.valid_min, info.valid_max) if raises_floor or lowers_top else None


def _within(filled: FilledMonth, bounds: Bounds) -> FilledMonth:
    values, lower, upper = (
        np.where(filled.flag == Flag.OBSERVED, field, np.clip(field, bounds[0], bounds[1]))
        for field in (filled.values, filled.lower, filled.upper)
    )
    return replace(filled, values=values, lower=lower, upper=upper)


def _intact_journal(job: Job, version: Version) -> dict[tuple[str, Month, str], Item]:
    entries = read_journal(journal_folder(job.project, version.name))
    sizes = job.store.sizes("data") if entries else {}
    return {
        (layer, item.month, item.key): item for layer, item in entries if is_intact(item, sizes)
    }


def fill_items(
    job: Job, version: Version, archive: Archive, plan: FillPlan
) -> dict[str, DraftLayer]:
    """Carry out the plan's orders, and return all that the release will hold, by layer."""
    models = job.project.models_folder
    if plan.orders:
        label, done = "Filling", 0
        job.progress(label, done, len(plan.orders))
        journal = journal_folder(job.project, version.name)
        cache_folder = job.project.state_folder / "memo"
        calls = [
            (models / batch[0].spec.model_id, archive, job.store, batch, journal, cache_folder)
            for batch in plan_batches(plan.orders, job.executor().workers)
        ]
        for made in job.compute(_fill_batch, calls):
            for layer, item in made:
                plan.items[layer][item.month] = item
            done += len(made)
            job.progress(label, done, len(plan.orders))
    return {
        layer: DraftLayer(
            spec,
            [item for _, item in sorted(plan.items[layer].items())],
            plan.pending[layer],
            models / spec.model_id,
        )
        for layer, spec in plan.specs.items()
    }


def runs_of_months(work: Sequence[float], workers: int) -> list[slice]:
    """Cuts months, given the `work` of each, into runs of about equal work for every worker."""
    rounds = math.ceil(len(work) / (MAX_MONTHS_PER_TASK * workers))
    count = max(1, min(rounds * workers, len(work) // MIN_MONTHS_PER_TASK))
    middles = np.cumsum(work) - np.divide(work, 2)
    cuts = middles.searchsorted(sum(work) * np.arange(1, count) / count).tolist()
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts, len(work)}))]


def work_of(filled_share: float) -> float:
    return 1 + HOLE_WORK * filled_share * (filled_share < 1)


def plan_batches(orders: list[Order], workers: int) -> Iterator[list[Order]]:
    """Runs of months for one model, cut so that every worker gets one."""
    ordered = sorted(orders, key=lambda order: (order.spec.model_id, order.month))
    for _, of_model in groupby(ordered, key=lambda order: order.spec.model_id):
        by_month = [list(group) for _, group in groupby(of_model, key=lambda order: order.month)]
        # Months count alike, or a run of light ones could pass MAX_MONTHS_PER_TASK.
        runs = runs_of_months([1] * len(by_month), workers)
        for run in runs:
            yield from _split_by_layer([*chain(*by_month[run])], max(1, workers // len(runs)))


def _split_by_layer(orders: list[Order], count: int) -> Iterator[list[Order]]:
    """Into at most `count` parts of about equal work."""
    work: dict[str, float] = defaultdict(float)
    for order in orders:
        work[order.spec.name] += order.work
    parts: list[set[str]] = [set() for _ in range(min(count, len(work)))]
    for layer in sorted(work, key=lambda name: -work[name]):
        min(parts, key=lambda layers: sum(work[name] for name in layers)).add(layer)
    for layers in parts:
        yield [order for order in orders if order.spec.name in layers]


def _fill_batch(
    model_folder: Path,
    archive: Archive,
    store: Store,
    orders: list[Order],
    journal: Path,
    cache_folder: Path,
) -> list[tuple[str, Item]]:
    import dask

    from eo_fill.model.fill.filler import Filler
    from eo_fill.product.write.assets import with_preview, write_item

    filler, made = Filler(model_folder, archive, cache_folder), []
    # On a worker, xarray would otherwise ask the scheduler for a lock at every NetCDF call.
    with dask.config.set(scheduler="synchronous"):
        for order in orders:
            spec, month, previous = order.spec, order.month, order.previous
            usual = filler.layer(spec.name).output.mean[ordinal(month) % 12]
            if previous and previous.key == order.key:
                item = with_preview(store, spec, previous, usual)
            else:
                filled = filler.fill(spec.name, month)
                filled = _within(filled, order.bounds) if order.bounds else filled
                item = write_item(
                    store, spec, month, filled, order.key, order.origin, usual, previous
                )
            made.append((spec.name, item))
    with replacing(journal / f"{uuid.uuid4().hex}.json") as partial:
        partial.write_bytes(_BATCH.dump_json(made))
    return made
