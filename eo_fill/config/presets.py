"""Every setting and constant of the method, and the two presets.

All of them are stored with a model and are part of its id, so a change here trains a new model and
leaves old ones as they were. Raise METHOD_REVISION for a change to the code that alters results.
"""

from dataclasses import dataclass, field
from typing import Literal

METHOD_REVISION = 1

EnsembleKind = Literal[
    "NGC", "CShift", "XGB-L", "XGB-T", "S-Mean", "S-LR_FW", "S-NN_DW", "S-NN_DPW", "S-NN_D"
]
Published = Literal["link", "edge", "teacher"]
Numbers = dict[str, float]

_TERM_PRIORS = {
    **{"constant": 10, "trend": 0.05, "drift": 0.03},
    **{f"harmonic {order}": 4 / order**4 for order in range(1, 7)},
    **{"leading patterns": 0.1, "finer patterns": 0.1, "patterns before": 0.03},
    **{"patterns after": 0.02, "patterns remembered": 0.01, "patterns by season": 0.02},
    **{"here": 0.03, "around": 0.03, "slope": 0.01, "before": 0.01, "after": 0.01},
    **{"remembered": 0.003, "by season": 0.005},
}
_TREES = {"max_depth": 5, "eta": 0.08, "subsample": 0.6, "colsample_bytree": 0.6}
_TREES |= {"min_child_weight": 50, "max_bin": 64}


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
    step_limits: tuple[int, int] | None
    """The fewest and most steps that those epochs may come to."""
    crop: int | None
    """The side of a training window; None trains on whole maps."""
    plateau: bool
    """Halve the rate when validation stalls and keep the best epoch, in place of one cycle."""
    input_dropout: float = 0
    edge_effort: float = 1  # on the steps of E and EH links, which the teacher leans on least
    student_effort: float = 1  # on the steps of links that have pseudolabels
    damping_months: int = 0
    """What the regression leaves is mostly noise, which a network would learn by heart. With this
    many labelled months it is asked to reproduce half of that remainder; with more, more."""
    most_repeats: int = 1  # of pseudolabelled months, so that a few of them still count
    batch_cells: int = 8192
    batch_maps: int = 4
    steady_epochs: int = 10
    patience: int = 5
    validation_cells: int = 400_000


@dataclass(frozen=True)
class InputSettings:
    memory: int = 6  # inputs are read from this many months before to one month after
    smoothing: float = 1.5
    patterns: int = 32
    pattern_cells: int = 8192
    log_like_spread: float = 1.5
    halo: int = 16  # columns by which a global map overlaps itself


@dataclass(frozen=True)
class RegressionSettings:
    priors: Numbers = field(default_factory=_TERM_PRIORS.copy)
    """For each group of terms, a first guess at a coefficient's variance over the noise's."""
    largest_prior: float = 100.0
    block: int = 6  # months that are left out together
    most_terms: int = 128
    field_terms: int = 64
    joint_terms: int = 8
    drift_months: int = 24
    most_knots: int = 32
    trend_horizon: int = 120
    sure_of_seasons: int = 120  # months, from which seasonal variances are followed in full
    pooling_radius: float = 1.2
    pooling_reach: float = 4  # in radii
    tuning_cells: int = 1024
    tuning_batch: int = 48
    tuning_steps: int = 30


@dataclass(frozen=True)
class TreeSettings:
    parameters: dict[str, int | float] = field(default_factory=_TREES.copy)
    rounds: int = 100
    cells: int = 500_000
    most_rows: int = 100_000


@dataclass(frozen=True)
class TeacherSettings:
    prior_shares: Numbers = field(default_factory=dict)
    """By kind of predictor, the weight that it starts with and is held near. Naming a kind that
    is no link makes it a candidate. With none named, the links start equal."""
    penalty: float = 0  # on leaving those shares, for one month of labels
    # The sum of the weights is held hardest: one unusual held-out year would otherwise set it.
    fixed_penalty: float = 100
    network_penalty: float = 4
    least_share: float = 0  # a link with less of the weight is not run for pseudolabels
    cells: int = 200_000
    batch_cells: int = 20_000
    steps: int = 150
    hidden: int = 16
    cshift_threshold: float = 0.25


@dataclass(frozen=True)
class ShrinkageSettings:
    held_out_weight: float = 2
    regions_across: int = 12
    cross_validated_gain: float = 0.1
    significance: float = 2.5
    plain_gain: float = 0.15


@dataclass(frozen=True)
class KrigingSettings:
    reach: int = 3  # months that residuals are carried into a gap
    broad_radius: float = 3
    block: int = 8
    margin: int = 20
    neighbours: int = 176
    first_guess: tuple[float, ...] = (16.0, 0.1, 4.0, 0.03, 4.0, 0.01)
    """The taper's length, the smooth and the rough part's share and length, and the nugget."""
    largest_residual: float = 8  # in spreads, so that a cell that never varied swamps nothing
    notable: float = 0.99  # a cell with less variance left is flagged as corrected
    residual_cells: int = 32_000_000
    fewest_maps: int = 48
    hole_radii: tuple[int, ...] = (1, 2, 4)
    hole_share: float = 0.3
    tuning_maps: int = 24
    tuning_steps: int = 40


@dataclass(frozen=True)
class IntervalSettings:
    headroom_edges: tuple[float, ...] = (0.25, 0.5, 1, 2, 4)
    """Classes of a fill's height above the layer's floor, in spreads. Low fills err upwards."""
    fewest_in_class: int = 200
    smallest_spread: float = 1e-3
    quantile_sample: int = 1_000_000
    small_sample_months: int = 3
    prior_months: int = 24  # as how many check months the cross-validated errors count
    factor: float = 0.97
    growth: float = 0.04
    months_without_input: int = 12
    cells_without_input: int = 150_000


@dataclass(frozen=True)
class Method:
    """What every step of training and filling shares."""

    encoding: Literal["anomalies", "unit range"]
    linear_path: bool
    """Each network adds to a per-cell regression."""
    teacher: TeacherSettings
    shrinkage: ShrinkageSettings | None
    """Towards the climatology, where validation finds no skill."""
    corrects_residuals: bool
    inputs: InputSettings = field(default_factory=InputSettings)
    regression: RegressionSettings = field(default_factory=RegressionSettings)
    trees: TreeSettings = field(default_factory=TreeSettings)
    kriging: KrigingSettings = field(default_factory=KrigingSettings)
    intervals: IntervalSettings = field(default_factory=IntervalSettings)
    agreement_cells: int = 8192
    revision: int = METHOD_REVISION


@dataclass(frozen=True)
class Settings:
    method: Method
    network: Network
    schedule: Schedule
    ensemble: EnsembleKind
    ensemble_on_held_out: bool
    iterations: int
    """The first is supervised; each later one adds the teacher's pseudolabels."""
    warm_start: bool
    shortlist: int | None
    """How many of a layer's edges the last iteration distils; None for all."""
    publish: Published
    refit: bool
    """The published model takes the held-out months back."""
    cached_cells: int | None
    """The size of the sample of months that is pseudolabelled, and of the one that EH and CH
    links train on; None for all months."""
    fewest_cached_months: int = 12
    edge_handicap: float = 1  # an edge can win a few check months by luck
    converged: float = 0.995  # an iteration must bring the error below this share of the last
    most_check_months: int = 36
    most_tuning_months: int = 24
    tuning_block: int = 3
    seed: int = 0


STANDARD = Settings(
    method=Method(
        encoding="anomalies",
        linear_path=True,
        # A few held-out months are too little to learn the weights from nothing.
        teacher=TeacherSettings(
            {"trees": 0.45, "regression": 0.15, "AH": 0.15, "CH": 0.1, "E": 0.1, "EH": 0.02}
            | {"seasonal": 0.02, "climatology": 0.01},
            penalty=0.15,
            least_share=0.009,
        ),
        shrinkage=ShrinkageSettings(),
        corrects_residuals=True,
    ),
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
        damping_months=32,
        most_repeats=4,
    ),
    ensemble="S-LR_FW",
    ensemble_on_held_out=True,
    iterations=2,
    warm_start=True,
    shortlist=1,
    publish="link",
    refit=True,
    cached_cells=2_000_000,
    edge_handicap=1.2,
)

PAPER = Settings(
    method=Method("unit range", False, TeacherSettings(), shrinkage=None, corrects_residuals=False),
    network=Network(width=16, depth=3, middle_layers=6, light=False),
    schedule=Schedule(0.01, weight_decay=0, epochs=100, step_limits=None, crop=None, plateau=True),
    ensemble="S-NN_DW",
    ensemble_on_held_out=False,
    iterations=3,
    warm_start=False,
    shortlist=None,
    publish="edge",
    refit=False,
    cached_cells=None,
)

PRESETS = {"standard": STANDARD, "paper": PAPER}
