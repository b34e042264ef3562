"""Inputs that have stopped, drifted or broken, which makes fills worse than validation found."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import fmean

from pydantic import BaseModel

from eo_fill.archive import Archive
from eo_fill.config.project import Project
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import digest_of, replacing
from eo_fill.core.months import Month, describe_months
from eo_fill.model.manifest import MANIFEST_NAME, Manifest
from eo_fill.operations.run_state import RunState
from eo_fill.product.spec.records import Item

RECENT_MONTHS = 12
NOTABLE_SHARE = 0.01
STEADY_MONTHS = 3
"""Fewer odd months than this are weather, unless they are twice as odd as the limit."""


def recent_drift(manifest: Manifest, items: Sequence[Item]) -> dict[str, list[float]]:
    """Each input's drift in the latest months that the model never saw, oldest first."""
    later = [item for item in items if item.month > manifest.last_month][-RECENT_MONTHS:]
    return {
        name: [item.quality.input_drift[name] for item in later if name in item.quality.input_drift]
        for name in manifest.roles.layers
    }


def input_warnings(
    project: Project, archive: Archive, items: Mapping[str, Sequence[Item]]
) -> list[str]:
    """`items` are each output's, in order."""
    latest = {own[-1].quality.model for own in items.values() if own}
    folders = (project.models_folder / model for model in latest)
    models = {own.name: Manifest.load(own) for own in folders if (own / MANIFEST_NAME).exists()}
    stopped = _stopped(project, archive, items, models)
    return [*stopped, *_drifted(project, items, models), *_distrusted(items)]


def _distrusted(items: Mapping[str, Sequence[Item]]) -> list[str]:
    shares: dict[str, dict[Month, float]] = defaultdict(dict)
    for item in (item for own in items.values() for item in own if item.quality.filled_share):
        for name, share in item.quality.inputs_distrusted.items():
            if share >= NOTABLE_SHARE:
                shares[name][item.month] = share
    return [
        f"the input {name} is distrusted in {describe_months(months)}: up to "
        f"{max(months.values()):.0%} of its map is far outside its range, constant or nearly "
        "empty. Fills there are made without that, and have wider intervals. Check its source."
        for name, months in sorted(shares.items())
    ]


def _stopped(
    project: Project,
    archive: Archive,
    items: Mapping[str, Sequence[Item]],
    models: Mapping[str, Manifest],
) -> list[str]:
    published = sorted({item.month for own in items.values() for item in own})
    warnings = []
    # An output that ends is no news, unless the model was counting on it.
    counted_on = {
        name
        for own in filter(None, items.values())
        for name in own[-1].quality.inputs_missing
        if name in project.outputs
        and own[-1].quality.filled_share
        and (model := models.get(own[-1].quality.model))
        and max(archive.months(name), default="") >= model.last_month
    }
    for name in (*project.inputs, *sorted(counted_on)):
        last, failed = max(archive.months(name), default=""), archive.failed(name, published)
        later = [month for month in published if month > last and month not in failed]
        if last and later:
            verb = "stopped" if len(later) >= STEADY_MONTHS else "so far ends"
            warnings.append(
                f"the input {name} {verb} in {last}. Fills of {describe_months(later)} are made "
                "without it, so their error may be above the validation error."
            )
    return warnings


def _drifted(
    project: Project, items: Mapping[str, Sequence[Item]], models: Mapping[str, Manifest]
) -> list[str]:
    limit, worst = project.retrain.max_drift, dict[str, float]()
    for own in filter(None, items.values()):
        model = models.get(own[-1].quality.model)
        for name, drifts in recent_drift(model, own).items() if model else ():
            for months in range(1, len(drifts) + 1):
                drift = fmean(drifts[-months:])
                if drift > limit * (1 if months >= STEADY_MONTHS else 2):
                    worst[name] = max(drift, worst.get(name, 0))
    return [
        f"the input {name} has drifted: its latest anomalies are {drift:.1f} times those that the "
        "model learned from. Check its source before trusting the latest fills."
        for name, drift in sorted(worst.items())
    ]


class Receipt(BaseModel):
    """Since when the archive has held what it holds."""

    content: str
    since: datetime


def note_receipt(state: RunState) -> datetime:
    """Return when the archive was first seen as it is now."""
    archive, path = Archive(state.archive_path), state.project.state_folder / "received.json"
    layers = sorted(state.project.layers)
    content = digest_of(
        [[archive.digest(layer, month) for month in archive.months(layer)] for layer in layers]
    )
    receipt = Receipt.model_validate_json(path.read_bytes()) if path.exists() else None
    if receipt is None or receipt.content != content:
        receipt = Receipt(content=content, since=datetime.now(UTC))
        with replacing(path) as partial:
            partial.write_text(receipt.model_dump_json())
    return receipt.since


def check_deliveries(state: RunState, since: datetime) -> None:
    days = (datetime.now(UTC) - since).days
    if days >= state.project.schedule.max_silent_days:
        raise EoFillError(
            f"{state.project.file}: no source has delivered anything for {days} days, since "
            f"{since:%Y-%m-%d}. The product is intact, but is not growing. See where each layer "
            "ends with `eo-fill status`; then mend or chain its source, or raise "
            "schedule.max_silent_days."
        )
