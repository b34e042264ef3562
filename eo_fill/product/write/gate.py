"""The check before every release: nothing that is published may vanish unless it was asked to."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from eo_fill.core.errors import EoFillError, TransientError
from eo_fill.core.months import Month, as_key, describe_months, is_over
from eo_fill.product.read.releases import read_index, surviving_indexes
from eo_fill.product.read.store import Store
from eo_fill.product.spec import flags
from eo_fill.product.spec.records import Index, Item, Release

_LEAST_OBSERVED_SHARE = 0.5
_LOSSES_SHOWN = 6

Kind = Literal["layer", "month", "observations", "cells"]


@dataclass(frozen=True)
class Consent:
    """What the user has asked to give up."""

    months: Mapping[str, Collection[Month]] = field(default_factory=dict)
    """By layer, those under `skip` or `accept`."""
    redefined: Collection[str] = ()
    """Layers with a new source or new settings, which may rightly find other cells valid."""
    fewer_layers: bool = False


@dataclass(frozen=True)
class Loss:
    layer: str
    kind: Kind
    months: list[Month]

    def __str__(self) -> str:
        when = describe_months(self.months)
        return {
            "layer": f"the whole layer {self.layer}",
            "month": f"the items of {self.layer} for {when}",
            "observations": f"the observations of {self.layer} for {when}",
            "cells": f"observed cells of {self.layer} in {when}",
        }[self.kind]

    @property
    def how_to_ask(self) -> str:
        if self.kind == "layer":
            return "make a version without it, with `eo-fill reprocess`"
        line = as_key("accept" if self.kind == "cells" else "skip", self.months)
        return f"put {line} under [layers.{self.layer}]"


def refuse(store: Store, losses: list[Loss]) -> None:
    if not losses:
        return
    lines = [f"  {loss}. To give that up, {loss.how_to_ask}." for loss in losses[:_LOSSES_SHOWN]]
    if len(losses) > _LOSSES_SHOWN:
        lines.append(f"  and {len(losses) - _LOSSES_SHOWN} more.")
    advice = "Otherwise restore the archive or those files, and run the command again."
    raise EoFillError(
        "\n".join([f"Nothing was published, because {store.location} would lose:", *lines, advice])
    )


def find_losses(store: Store, old: Release, new: Release, consent: Consent) -> list[Loss]:
    """What the old release's current version has, and the new one's lacks without consent."""
    dropped = [] if consent.fewer_layers else sorted(old.current.layers.keys() - new.current.layers)
    lost: dict[tuple[str, Kind], set[Month]] = defaultdict(set)
    for layer, before in surviving_indexes(store, old.current).items():
        if layer not in new.current.layers:
            continue
        after = read_index(store, new.current, layer)
        successors = {item.month: item for item in after.items}
        for item in before.items:
            successor = successors.get(item.month)
            if not is_over(item.month) or (successor and successor.content == item.content):
                continue
            for name in successor.quality.inputs_missing if successor else ():
                # One that is distrusted is still in the archive.
                is_asked = item.month in consent.months.get(name, ()) or (
                    successor and name in successor.quality.inputs_distrusted
                )
                if name in item.quality.inputs_present and not is_asked:
                    lost[name, "observations"].add(item.month)
            if item.month in consent.months.get(layer, ()):
                continue
            if successor is None:
                lost[layer, "month"].add(item.month)
            elif item.quality.source and not successor.quality.source:
                lost[layer, "observations"].add(item.month)
            elif _loses_cells(store, (before, item), (after, successor), consent):
                lost[layer, "cells"].add(item.month)
    return [
        *(Loss(layer, "layer", []) for layer in dropped),
        *(Loss(layer, kind, sorted(months)) for (layer, kind), months in lost.items()),
    ]


def _loses_cells(
    store: Store, old: tuple[Index, Item], new: tuple[Index, Item], consent: Consent
) -> bool:
    """Cell by cell where the cells are the same ones, and otherwise by the share observed."""
    (before, item), (after, successor) = old, new
    if not item.quality.source:
        return False
    # An adjusted month only stands in until the layer's preferred source delivers.
    are_same_cells = not (
        before.spec.cells != after.spec.cells
        or before.spec.name in consent.redefined
        or item.quality.adjusted
    )
    if are_same_cells:
        # Imported here, so that `status` and a run with nothing new do not wait for xarray.
        from eo_fill.product.read.tiles import TiledField

        try:
            was, now = (
                flags.is_observed(TiledField(store, index.spec.cells, [one], "flag").whole_map(0))
                for index, one in (old, new)
            )
            return bool((was & ~now).any())
        except TransientError:
            raise
        except EoFillError:
            pass  # the old file is lost or damaged, which is why it is being made again
    share_before, share_after = (1 - one.quality.filled_share for one in (item, successor))
    return share_after < _LEAST_OBSERVED_SHARE * share_before
