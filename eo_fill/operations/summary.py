"""What a run did, for the terminal and for Prefect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING

from eo_fill.core.months import ALWAYS, Month, describe_months
from eo_fill.core.progress import count

if TYPE_CHECKING:
    from eo_fill.model.manifest import LayerModel
    from eo_fill.product.read.comparison import LayerChange
    from eo_fill.product.spec.records import Item, Release

RELEASES_SHOWN = 3


@dataclass(frozen=True)
class LayerOutcome:
    written: list[Month]
    """The months whose items are new or differ from the last release's."""
    filled: list[Month]
    """The published months that have no observation."""
    pending: list[Month]
    filled_share: float
    """Of all the layer's published cells."""
    model: LayerModel

    @property
    def relative_mse(self) -> float:
        return self.model.validation.relative_mse


@dataclass
class Summary:
    ingested: dict[str, list[Month]] = field(default_factory=dict)
    trained: str | None = None
    """The folder of the model that this run trained."""
    layers: dict[str, LayerOutcome] = field(default_factory=dict)
    version: str | None = None
    catalog: str | None = None
    released: bool = False
    releases: list[str] = field(default_factory=list)
    """The latest ones, described, with the current one first."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """About inputs that have stopped or drifted."""
    failure: str | None = None
    """What the run carried on past, and must still fail for."""

    def lines(self) -> list[str]:
        lines = [_describe_ingest(layer, months) for layer, months in self.ingested.items()]
        if self.trained:
            lines.append(f"Trained the model in {self.trained}")
        lines += [_describe_layer(layer, outcome) for layer, outcome in self.layers.items()]
        lines += [*self.notes, *(f"Warning: {warning}" for warning in self.warnings)]
        if self.releases:
            lines.append(f"Latest releases: {', '.join(self.releases)}")
        if self.catalog:
            action = "Published" if self.released else "Nothing new to publish in"
            lines.append(f"{action} version {self.version}: {self.catalog}")
        return lines


def filled_share(items: Sequence[Item]) -> float:
    return fmean(item.quality.filled_share for item in items) if items else 0.0


def describe_share(share: float) -> str:
    """A few filled cells never read as none."""
    return f"{share:.1%} of cells filled" if not 0 < share < 0.001 else "under 0.1% of cells filled"


def describe_release(release: Release) -> str:
    return f"{release.id} (version {release.current.version})"


def _describe_ingest(layer: str, months: list[Month]) -> str:
    amount = count(len(months), "map" if ALWAYS in months else "month")
    return f"Ingested {layer}: {amount} ({describe_months(months)})"


def _describe_layer(layer: str, outcome: LayerOutcome) -> str:
    filled = f" ({describe_months(outcome.filled)})" if outcome.filled else ""
    pending = f"; pending: {describe_months(outcome.pending)}" if outcome.pending else ""
    return (
        f"{layer}: {describe_share(outcome.filled_share)}; "
        f"{count(len(outcome.filled), 'whole month')} filled{filled}; "
        f"{count(len(outcome.written), 'item')} written{pending}; "
        f"validation error {outcome.relative_mse:.2f} of climatology's"
    )


def describe_change(change: LayerChange) -> str:
    parts = [f"{count(len(change.changed), 'month')} changed and {change.unchanged} did not"]
    if change.added or change.removed:
        parts.append(f"{len(change.added)} added and {len(change.removed)} removed")
    if change.grid_changed:
        parts.append("on a new grid")
    if change.rms_difference is not None:
        units = "" if change.units in (None, "1") else f" {change.units}"
        parts.append(f"fills differ by {change.rms_difference:.3g}{units} RMS")
    if change.observations_changed:
        parts.append(f"{count(change.observations_changed, 'observed cell')} changed")
    if change.old_relative_mse is not None and change.new_relative_mse is not None:
        old, new = change.old_relative_mse, change.new_relative_mse
        parts.append(f"validation error {old:.2f} to {new:.2f} of climatology's")
    return f"{change.layer}: {'; '.join(parts)}"
