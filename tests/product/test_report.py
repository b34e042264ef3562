import re
import warnings

import lxml.html
import pystac

from eo_fill.config.tables import ProductConfig
from tests.product.synthetic import MODEL, MONTHS, layer_spec


def report_of(publisher):
    catalog = pystac.Catalog.from_file(publisher.root / "catalog.json")
    return lxml.html.parse(catalog.get_single_link("describedby").absolute_href).getroot()


def test_it_is_self_contained(shared):
    addresses = [address for _, _, address, _ in report_of(shared).iterlinks()]
    assert sum(address.startswith("data:image/png") for address in addresses) == 5
    assert all(address.startswith(("data:", "#")) for address in addresses)


def test_it_shows_the_months_the_validation_and_the_weights(shared):
    report = report_of(shared)
    months = [title.text for title in report.iter("title") if re.match(r"\d{4}-", title.text)]
    assert months == [
        f"{m}: {share}% filled" for m, share in zip(MONTHS, (0, 49, 100, 100), strict=True)
    ]
    rows = {row[0].text_content(): row[1].text_content().strip() for row in report.iter("tr")}
    assert rows["Interval coverage (aim: 90%)"] == "89%"
    assert rows["Trend error, a year"] == "0.004"
    assert rows["Filled over observed anomaly spread (below 1: smoother than nature)"] == "0.80"
    assert rows["Temporal variance of the observations"] == "0.06"
    assert {"0.625", "0.375", "AH:lai", "snow"} <= {text.text for text in report.iter("text")}
    assert "circular" in report.text_content()


def test_a_users_text_stays_text(empty):
    text = '<script>alert("x")</script> $\\nonsense{ {{ 1 }}$'
    empty.config = ProductConfig(title=text)
    empty.publish(empty.draft(MONTHS[:1], layer_spec(long_name=text, units=text, credit=text)))
    report = report_of(empty)
    assert report.findall(".//script") == []
    assert text in report.find(".//h1").text
    assert text in report.find(".//h2").text


def test_a_bare_model_with_every_month_pending_is_reported(empty):
    validation = MODEL.validation.model_copy(update={"by_age": [], "trend_error": None})
    model = MODEL.model_copy(update={"predictors": [], "paths": [], "validation": validation})
    with warnings.catch_warnings(action="error"):
        empty.publish(empty.draft([], layer_spec(model=model), pending=MONTHS))
    assert "2016-11: pending" in report_of(empty).text_content()
