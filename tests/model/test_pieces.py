"""The hypergraph's pieces, against values worked out another way."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.config.presets import PAPER, STANDARD
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import ordinal
from eo_fill.evaluation.options import Options
from eo_fill.model.artifacts import Artifact
from eo_fill.model.manifest import Roles
from eo_fill.model.networks.ensembles import consensus_shift, fit_ensemble, load_ensemble, median
from eo_fill.model.networks.learner import masked_loss
from eo_fill.model.networks.unet import UNet
from eo_fill.model.topology import links_into
from eo_fill.training.link_training import Plateau
from eo_fill.training.splits import check_trainable, plan_split
from tests.synthetic_record import GLOBE, MONTHS, MemoryCube


def spans(**layers):
    steps = np.arange(len(MONTHS))[:, None, None]
    return MemoryCube(
        {name: np.where((a <= steps) & (steps < b), 1, np.nan) for name, (a, b) in layers.items()}
    )


def test_twelve_inputs_and_seven_outputs_make_the_papers_140_links():
    inputs, outputs = list("abcdefghijkl"), list("TUVWXYZ")
    kinds = Counter(
        link.kind for name in outputs for link in links_into(name, inputs, second_hop=outputs)
    )
    assert kinds == {"E": 84, "EH": 42, "AH": 7, "CH": 7}


@pytest.mark.parametrize(("channels", "count"), [(1, 1_116_929), (12, 1_118_513), (19, 1_119_521)])
def test_the_papers_network_has_the_authors_parameter_count(channels, count):
    assert sum(p.numel() for p in UNet(channels, 1, PAPER.network).parameters()) == count


@pytest.mark.parametrize("network", [STANDARD.network, PAPER.network])
@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (45, 22)])
def test_a_network_keeps_any_grid_size(network, shape):
    assert UNet(2, 3, network)(torch.rand(4, 2, *shape)).shape == (4, 3, *shape)


def test_the_loss_ignores_cells_without_weight():
    loss = masked_loss(
        torch.tensor([1.0, 5, 3]), torch.tensor([0.0, 0, 0]), torch.tensor([1.0, 0, 1])
    )
    assert loss == 5


def test_the_papers_rate_halves_after_five_stalled_epochs_past_the_tenth():
    plateau, rates = Plateau(PAPER.schedule), []
    for _ in range(20):
        plateau.improved(1.0)
        rates.append(0.01 * plateau.pace)
    assert rates == [0.01] * 14 + [0.005] * 5 + [0.0025]


def test_whole_maps_of_a_globe_overlap_themselves_and_come_back_whole():
    field = np.arange(GLOBE.size, dtype="f4").reshape(GLOBE.shape)
    (patch,) = GLOBE.whole_maps([0])
    values = patch.take(field)
    assert (values[0, :, patch.halo - 1].numpy() == field[:, -1]).all()
    assert (patch.without_halo(values)[0].numpy() == field).all()


def test_the_median_and_cshift_on_values_worked_by_hand():
    candidates = torch.tensor([0.0, 1, 2, 11.5]).reshape(1, 4, 1, 1)
    assert median(candidates) == 1.5
    # Distances over the largest are .15, .05, .05 and 1; the last is cut, and the median joins.
    expected = (0.85 * 0 + 0.95 * 1 + 0.95 * 2 + 1.5) / (0.85 + 0.95 + 0.95 + 1)
    assert consensus_shift(candidates, 0.25).item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", Options().ensembles)
def test_every_learned_ensemble_turns_from_a_bad_candidate(kind, tmp_path):
    torch.manual_seed(0)
    truth = torch.randn(8, 12, 12)
    noise = torch.randn(8, 3, 12, 12) * torch.tensor([0.2, 0.2, 3])[:, None, None]
    candidates, artifact = truth[:, None] + noise, Artifact(tmp_path)
    weights = fit_ensemble(
        artifact, kind, candidates, truth, torch.ones(8, 12, 12), [0.0] * 3, 0, STANDARD.method, 0
    )
    error = (load_ensemble(artifact, kind, 3, STANDARD.method)(candidates) - truth).square().mean()
    plain = (candidates.mean(1) - truth).square().mean()
    assert error == plain if kind == "NGC" else error < plain / 2
    assert kind in ("NGC", "CShift") or weights[2] < min(weights[:2])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 48), st.integers(24, 72)), min_size=1, max_size=4))
def test_every_output_is_checked_and_keeps_half_its_months(extents):
    record = spans(
        **{f"o{n}": (first, first + length) for n, (first, length) in enumerate(extents)}
    )
    for name, own in plan_split(record, Roles(inputs=[], outputs=list(record.maps)), PAPER).items():
        months = set(map(ordinal, record.months(name)))
        assert months.intersection(own.check) and not set(own.tuning).intersection(own.check)
        assert len(months - own.cuts.keys()) >= len(months) / 2


@pytest.mark.parametrize(("extent", "end"), [((0, 48), MONTHS[36:48]), ((24, 72), MONTHS[24:36])])
def test_the_check_block_lies_on_the_side_of_the_gap(extent, end):
    split = plan_split(spans(a=(0, 72), b=extent), Roles(inputs=["a"], outputs=["b"]), PAPER)
    assert list(split["b"].check) == list(map(ordinal, end))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((0, 72), (0, 23), "layers.b has 23 observed months"),
        ((40, 72), (0, 40), "overlaps no output"),
    ],
)
def test_a_project_that_cannot_be_learned_is_refused(a, b, message):
    with pytest.raises(EoFillError, match=message):
        check_trainable(spans(a=a, b=b), Roles(inputs=["a"], outputs=["b"]), STANDARD)
