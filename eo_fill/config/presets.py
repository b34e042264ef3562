"""The two presets. Each is a set of values for the same code."""

from dataclasses import dataclass
from typing import Literal

EnsembleKind = Literal[
    "NGC", "CShift", "XGB-L", "XGB-T", "S-Mean", "S-LR_FW", "S-NN_DW", "S-NN_DPW", "S-NN_D"
]
Published = Literal["link", "edge", "teacher"]


@dataclass(frozen=True)
class Network:
    width: int
    depth: int
    middle_layers: int
    """Chained convolutions at the coarsest scale, dilated by 1, 2, 4 and so on."""
    light: bool
    """A pointwise stem, a linear skip and a head that starts at zero, in place of batch
    normalisation and each block's third convolution."""


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    weight_decay: float
    epochs: float
    """Passes over the labelled cells."""
    step_limits: tuple[int, int] | None
    """The fewest and most steps that those epochs may come to."""
    crop: int | None
    """The side of a training window; None trains on whole maps."""
    plateau: bool
    """Halve the rate when validation stalls and keep the best epoch, in place of one cycle."""
    input_dropout: float
    edge_effort: float = 1
    """A factor on the steps of supervised E and EH links, which the teacher leans on least."""
    student_effort: float = 1
    """A factor on the steps of links that have pseudolabels."""


@dataclass(frozen=True)
class Settings:
    network: Network
    schedule: Schedule
    anomalies: bool
    """Links work on anomalies, see context, and have cheap candidates beside them."""
    ensemble: EnsembleKind
    ensemble_on_held_out: bool
    iterations: int
    """The first is supervised; each later one adds the teacher's pseudolabels."""
    warm_start: bool
    shortlist: int | None
    """How many of a layer's edges the last iteration distils; None for all."""
    publish: Published
    safeguards: bool
    """Refit on all months, shrink to climatology without skill, and correct by residuals."""
    cached_cells: int | None
    """The size of the sample of months that is pseudolabelled, and of the one that EH and CH
    links train on; None for all months."""
    seed: int = 0


STANDARD = Settings(
    network=Network(width=8, depth=1, middle_layers=2, light=True),
    schedule=Schedule(
        learning_rate=0.01,
        weight_decay=0.05,
        epochs=8,
        step_limits=(100, 500),
        crop=48,
        plateau=False,
        input_dropout=0.1,
        edge_effort=0.5,
        student_effort=3,
    ),
    anomalies=True,
    ensemble="S-LR_FW",
    ensemble_on_held_out=True,
    iterations=2,
    warm_start=True,
    shortlist=1,
    publish="link",
    safeguards=True,
    cached_cells=2_000_000,
)

PAPER = Settings(
    network=Network(width=16, depth=3, middle_layers=6, light=False),
    schedule=Schedule(
        learning_rate=0.01,
        weight_decay=0,
        epochs=100,
        step_limits=None,
        crop=None,
        plateau=True,
        input_dropout=0,
    ),
    anomalies=False,
    ensemble="S-NN_DW",
    ensemble_on_held_out=False,
    iterations=3,
    warm_start=False,
    shortlist=None,
    publish="edge",
    safeguards=False,
    cached_cells=None,
)

PRESETS = {"standard": STANDARD, "paper": PAPER}
