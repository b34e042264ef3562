from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.core.display import ProgressLines, show_progress
from eo_fill.core.months import describe_months, from_ordinal, month_range


def test_a_log_gets_a_few_lines_with_the_time_remaining():
    lines, seconds = [], iter(range(101))
    report = ProgressLines(lines.append, clock=lambda: next(seconds))
    for done in range(101):
        report("Training", done, 100)
    assert lines == [
        "Training ...",
        "Training: 30%, about 0:01:10 left",
        "Training: 60%, about 0:00:40 left",
        "Training: 90%, about 0:00:10 left",
        "Training: done in 0:01:40",
    ]


def test_a_stage_with_no_work_is_silent():
    lines = []
    ProgressLines(lines.append)("Ingesting", 0, 0)
    assert lines == []


def test_a_terminal_gets_bars_and_labels_stay_text(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as report:
        report("Filling [/bold]", 1, 4)
    shown = capsys.readouterr()
    assert shown.out == ""
    assert all(part in shown.err for part in ("Filling [/bold]", "━", "25%"))


@settings(derandomize=True)
@given(st.sets(st.integers(24000, 24040), min_size=1))
def test_spans_of_months_name_exactly_the_months(numbers):
    months = sorted(map(from_ordinal, numbers))
    spans = describe_months(months, limit=None).split(", ")
    assert [month for text in spans for month in month_range(text[:7], text[-7:])] == months
    assert len(spans) == sum(number - 1 not in numbers for number in numbers)
