import pytest

from eo_fill.core.errors import EoFillError
from eo_fill.core.months import parse_period


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("2019-01", ("2019-01", "2019-01")),
        ("2019", ("2019-01", "2019-12")),
        ("2019-01..2020-02", ("2019-01", "2020-02")),
        ("2019-01-15/2020", ("2019-01", "2020-12")),
        ("..2020-02", (None, "2020-02")),
        ("2020-02/..", ("2020-02", None)),
        ("..", (None, None)),
    ],
)
def test_a_period(text, ends):
    assert parse_period(text) == ends


@pytest.mark.parametrize("text", ["2019-13..", "2019-01..2019-02..", "2020..2019", "May", ""])
def test_what_is_no_period_is_refused(text):
    with pytest.raises(EoFillError, match="period"):
        parse_period(text)
