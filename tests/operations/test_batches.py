from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core.months import shift
from eo_fill.operations.items import MAX_MONTHS_PER_TASK, Order, plan_batches, runs_of_months


def orders(months, holes):
    """`holes` is, by layer, the share of each map that was filled before."""
    return [
        Order(
            SimpleNamespace(name=layer, model_id="model"),
            shift("2000-01", month),
            f"{layer} {month}",
            None,
            SimpleNamespace(quality=SimpleNamespace(filled_share=share)),
        )
        for layer, share in holes.items()
        for month in range(months)
    ]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1, 320), st.integers(1, 40))
def test_every_order_is_in_one_batch_of_bounded_length(months, workers):
    wanted = orders(months, {"a": 0, "b": 0.3, "c": 1})
    batches = list(plan_batches(wanted, workers))
    assert sorted(o.key for batch in batches for o in batch) == sorted(o.key for o in wanted)
    assert all(0 < len({o.month for o in batch}) <= MAX_MONTHS_PER_TASK for batch in batches)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 3.4]), min_size=1, max_size=100), st.integers(1, 8))
def test_runs_hold_every_month_once_also_those_without_work(work, workers):
    months = list(range(len(work)))
    assert [month for run in runs_of_months(work, workers) for month in months[run]] == months


def test_a_batch_is_no_longer_for_months_that_had_no_holes():
    wanted = orders(72, {"a": 0})[:36] + orders(72, {"a": 0.9})[36:]
    assert [len(batch) for batch in plan_batches(wanted, workers=2)] == [MAX_MONTHS_PER_TASK] * 2


def test_runs_have_equal_work():
    assert runs_of_months([1] * 18 + [3] * 6, workers=2) == [slice(0, 18), slice(18, 24)]


def test_a_monthly_run_is_shared_out_by_layer_with_the_holes_apart():
    batches = plan_batches(orders(5, {"a": 0, "b": 0.3, "c": 1, "d": 0.3}), workers=2)
    layers = sorted(sorted({order.spec.name for order in batch}) for batch in batches)
    assert layers == [["a", "b"], ["c", "d"]]
