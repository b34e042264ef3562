"""Every setting and constant of the method.

All of them are stored with a model and are part of its id, so a change here trains a new model and
leaves old ones as they were. Raise METHOD_REVISION for a change to the code that alters results.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

METHOD_REVISION = 6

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
    **{"remembered": 0.003, "by season": 0.005, "fine slope": 0.003, "further": 0.003},
    **{"lately": 0.003, "finest patterns": 0.03, "own patterns before": 0.02},
    **{"own patterns by season": 0.01},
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

    @property
    def gains_from_gpu(self) -> bool:
        """A small one mostly waits for its batches, and would queue while CPU workers are idle."""
        return not self.light or self.width >= 16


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
    patterns: int = 64
    pattern_cells: int = 8192
    log_like_spread: float = 1.5
    further: int = 4  # cells to each side at which an input is read as well
    halo: int = 16  # columns by which a global map overlaps itself
    estimate_from: tuple[int, ...] = ()
    """A hole is estimated from the cells around it and from the maps this many months away.
    With none, it counts as no anomaly."""
    estimated_loss: float = 0.5  # of what is lost with a predictor, where it can be estimated
    least_coverage: float = 0.05  # a map with less of its cells counts as absent
    coverage_radius: float = 1.5
    whole_field_share: float = 0.05  # beyond its own cells, a layer acts through its whole field
    scale_floor: float = 0.1
    """Of the mean scale. Without it, a rare event in a steady cell would swamp everything else."""


@dataclass(frozen=True)
class InpaintingSettings:
    """Each scale leans on a coarser one where it has little, and the coarsest on 0."""

    radius: float = 1
    leanings: tuple[float, ...] = (0.02, 0.02, 0.02, 0.1)  # from the finest scale
    most_trust: float = 0.5  # in an estimate, beside 1 in an observation


@dataclass(frozen=True)
class ScreeningSettings:
    """Distances are in robust standard deviations of a cell's anomalies."""

    years: int = 7  # that the medians are taken over
    far: float = 6
    wild: float = 20
    wild_over_furthest: float = 6  # times the distance that a tenth of the months reach
    wild_over_usual: float = 200  # times that of nearly all cells, should many months have one
    margin: float = 1  # beyond the layer's usual extremes, in widths of their range
    absurd_margin: float = 10
    region_radius: float = 2
    region_share: float = 0.4
    whole_map_share: float = 0.25
    usual_flat_share: float = 0.02  # in a layer with more flat cells, a flat region is no fault
    least_contrast: float = 0.2  # of that of the layer's flatter months
    season_years: int = 5  # a season that was missed fewer times may have been missed by chance
    season_chance: float = 3e-3


@dataclass(frozen=True)
class RegressionSettings:
    priors: Numbers = field(default_factory=_TERM_PRIORS.copy)
    """For each group of terms, a first guess at a coefficient's variance over the noise's."""
    largest_prior: float = 100.0
    predicts_drift: bool = True
    """Otherwise drift is only fitted, so that no other term takes it for its own effect."""
    block: int = 6  # months that are left out together
    most_terms: int = 160
    least_influence: float = 0  # the terms that add up to this share of all are left out
    field_terms: int = 128
    joint_terms: int = 8
    drift_months: int = 24
    most_knots: int = 32
    trend_horizon: int = 120
    sure_of_seasons: int = 120  # months, from which seasonal variances are followed in full
    pooling_radius: float = 1.2
    pooling_reach: float = 4  # in radii
    departure_penalties: tuple[float, float] = (0.05, 0.05)
    """On leaving those guesses, for one month of labels: the least and the most. Between them it
    is 1 where the record has this many independent values, and falls as it has more."""
    few_values: int = 48
    plain_departure: float = 100  # beyond this, in logarithms, the penalty grows only linearly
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
    plain_gain: float = 0.12
    """A link has its full weight from either of these, and none below two thirds of both."""
    least_kept: tuple[float, float] = (0.15, 0.4)
    """The share of its gain that a link must keep to be used in a month that lacks predictors: as
    a rule, and if losing those that are left would grow its variance by under `spare_growth`."""
    spare_growth: float = 0.01


@dataclass(frozen=True)
class MemorySettings:
    longest_lag: int = 30  # that correlations are measured at
    longest_reach: int = 60
    least_correlation: float = 0.015
    counts: tuple[int, ...] = (3, 6, 13, 25)
    """How many observed months on each side may bear on a gap. The fewest that do are taken."""
    tolerances: tuple[float, float] = (0.01, 0.0003)
    """On the variance left: for a layer that lacks mostly holes, and for one that lacks months."""
    later_months: int = 2  # of those that arrive after training, so that each rewrites few items
    most_classes: int = 24
    cells_a_class: int = 100
    class_radius: float = 0.8
    kriged_from: float = 1
    """The correlation between months from which their holes are kriged, and not just smoothed."""
    thinning: int = 2  # of the neighbours that they are kriged from
    news_slope: float = 2  # how fast the responses' news counts, as other months explain more
    gain_deviation: float = 0.15  # the prior on how far validation moves the weights


@dataclass(frozen=True)
class KrigingSettings:
    block: int = 8
    margin: int = 20
    neighbours: int = 176
    first_guess: tuple[float, ...] = (4.0, 0.2, 4.0, 0.1, 2.0, 0.03, 0.8, 0.8)
    """The taper's length, the smooth and the rough part's share and length, the nugget, and how
    much a step east counts beside one north in those two parts and in the taper."""
    covariate_variance: float = 0.02
    largest_residual: float = 8  # in spreads, so that a cell that never varied swamps nothing
    notable: float = 0.99  # a cell with less variance left is flagged as corrected
    residual_cells: int = 32_000_000
    fewest_maps: int = 48
    tuning_blocks: int = 288
    tuning_steps: int = 60
    spare_effort: float = 0.25  # on those steps, for a layer that has no holes yet


@dataclass(frozen=True)
class IntervalSettings:
    headroom_edges: tuple[float, ...] = (0.25, 0.5, 1, 2, 4)
    """Classes of a fill's height above the layer's floor, in spreads. Low fills err upwards."""
    fewest_in_class: int = 200
    smallest_spread: float = 1e-3
    quantile_sample: int = 1_000_000
    small_sample_months: int = 3
    prior_months: int = 16  # as how many withheld months the cross-validated errors count
    factor: float = 0.97
    growth: float = 0.04
    months_without_input: int = 12
    cells_without_input: int = 150_000


@dataclass(frozen=True)
class FoldSettings:
    """Validation on copies of a layer's own gaps. Shares are of its observed months."""

    counts: tuple[int, int] = (2, 3)  # for a record of middle size, and for a small one
    small_cells: int = 1_000_000
    end: tuple[float, int] = (1 / 4, 36)
    gaps: tuple[float, int] = (1 / 8, 24)
    holes: tuple[float, int] = (1 / 3, 24)
    """The share that a fold withholds for each kind, and the most months."""
    spare: float = 0.4  # of that, for a kind that the layer does not have yet
    hole_run: int = 6
    few_holes: float = 0.1
    hole_share: float = 0.3  # of a map, in holes that are made up
    hole_radii: tuple[int, ...] = (1, 2, 4)
    scored_cells: int = 1_000_000
    fewest_scored: int = 6

    def count(self, cell_months: int, method: Method) -> int:
        return min(self.counts[cell_months <= self.small_cells], method.most_folds)


@dataclass(frozen=True)
class SelectionSettings:
    """Each output's predictors, from all the other layers."""

    twin_correlation: float = 0.95
    least_presence: float = 0.25  # in the gaps, of a layer that goes on around them
    most_sets: int = 4
    least_share: float = 0.05  # of the gaps, for a set of layers to get its own regression
    most_predictors: int = 8
    least_gain: float = 0.001
    least_set_gain: float = 0.02  # over an earlier set whose layers the same gaps have
    least_influence: float = 0.04  # a layer with more of it is kept even without that gain
    cells: int = 384


@dataclass(frozen=True)
class LargeRecord:
    """What a record makes do with once it has this many cells times months."""

    cell_months: int = 4_000_000
    most_folds: int = 1
    most_terms: int = 112
    tuning_cells: int = 512
    tuning_steps: int = 20
    neighbours: int = 96
    residual_cells: int = 4_000_000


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
    screening: ScreeningSettings | None = None
    """Hides values that cannot be right, and finds the seasons in which a cell is never seen."""
    inputs: InputSettings = field(default_factory=InputSettings)
    inpainting: InpaintingSettings = field(default_factory=InpaintingSettings)
    regression: RegressionSettings = field(default_factory=RegressionSettings)
    trees: TreeSettings = field(default_factory=TreeSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    kriging: KrigingSettings = field(default_factory=KrigingSettings)
    intervals: IntervalSettings = field(default_factory=IntervalSettings)
    agreement_cells: int = 8192
    statistic_sample: tuple[int, int] = (10_000_000, 48)  # cells, and the fewest months
    most_folds: int = 3
    large: LargeRecord | None = None
    revision: int = METHOD_REVISION

    def for_size(self, cell_months: int) -> Method:
        if not (large := self.large) or cell_months < large.cell_months:
            return self
        regression = replace(
            self.regression,
            most_terms=large.most_terms,
            tuning_cells=large.tuning_cells,
            tuning_steps=large.tuning_steps,
        )
        kriging = replace(
            self.kriging, neighbours=large.neighbours, residual_cells=large.residual_cells
        )
        return replace(self, regression=regression, kriging=kriging, most_folds=large.most_folds)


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
    selection: SelectionSettings | None = None
    """Without it, each output is predicted from all inputs and from no other output."""
    folds: FoldSettings | None = None
    """Without them, all outputs share one calendar of held-out months."""
    edges: int | None = None
    """How many of a layer's predictors get an edge of their own; None for all."""
    second_hop: bool = True
    """EH and CH links. Where outputs read each other, these would hand a layer back to itself."""
    fewest_cached_months: int = 12
    edge_handicap: float = 1  # an edge can win a few check months by luck
    converged: float = 0.995  # an iteration must bring the error below this share of the last
    most_check_months: int = 36
    most_tuning_months: int = 24
    tuning_block: int = 3
    seed: int = 0
