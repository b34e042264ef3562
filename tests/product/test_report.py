import io
import re
import shutil
import warnings

import lxml.html
import numpy as np
import pystac
import pytest
from matplotlib import colormaps
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from eo_fill import open_layer
from eo_fill.config.tables import ProductConfig
from eo_fill.product.report.coastlines import coastlines
from tests.product.synthetic import MODEL, MONTHS, layer_spec


def report_of(publisher):
    catalog = pystac.Catalog.from_file(publisher.root / "catalog.json")
    return lxml.html.parse(catalog.get_single_link("describedby").absolute_href).getroot()


def test_it_is_self_contained(shared):
    addresses = [address for _, _, address, _ in report_of(shared).iterlinks()]
    assert sum(address.startswith("data:image/png") for address in addresses) == 3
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
    assert not [script for script in report.iter("script") if "alert" in script.text]
    assert text in report.find(".//h1").text
    assert text in report.find(".//h2").text


def test_a_bare_model_with_every_month_pending_is_reported(empty):
    validation = MODEL.validation.model_copy(update={"by_age": [], "trend_error": None})
    model = MODEL.model_copy(update={"predictors": [], "paths": [], "validation": validation})
    with warnings.catch_warnings(action="error"):
        empty.publish(empty.draft([], layer_spec(model=model), pending=MONTHS))
    assert "2016-11: pending" in report_of(empty).text_content()


def test_a_layer_opens_with_a_verdict_that_highlights_trouble(shared, empty):
    (_, verdict, *_) = report_of(shared).find(".//section")
    assert "The fill: good. 62% of the values are filled" in verdict.text_content()
    assert not verdict.find_class("trouble")

    poor = MODEL.validation.model_copy(update={"relative_mse": 0.99, "interval_coverage": 0.6})
    spec = layer_spec(model=MODEL.model_copy(update={"validation": poor}))
    empty.publish(empty.draft(["2018-12", "2019-01"], spec, pending=["2019-02"]))
    (_, verdict, *_) = report_of(empty).find(".//section")
    troubles = [own.text_content() for own in verdict.find_class("trouble")]
    expected = "no more than the usual", "only 60%", "2019-01 go beyond", "2019-02 are pending"
    assert all(words in own for words, own in zip(expected, troubles, strict=True))


@pytest.mark.parametrize(
    ("box", "on_a_coast"),
    [((-180, -90, 180, 90), (20, -34.8)), ((170, -20, 200, -10), (188, -13.9))],
)
def test_coastlines_pass_known_capes_and_not_along_the_date_line(box, on_a_coast):
    lines = coastlines(*box)
    assert np.hypot(*(np.concatenate(lines) - on_a_coast).T).min() < 0.6
    assert not any(((line[1:, 0] == 180) & (line[:-1, 0] == 180)).any() for line in lines)


@pytest.fixture
def phone():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")
    with sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = driver.chromium.launch(executable_path=program, args=offline)
        yield browser.new_page(viewport={"width": 375, "height": 700})
        browser.close()


def test_in_a_browser_the_slider_shows_each_month_on_one_scale(empty, phone):
    """The filled months are far above the observed ones."""
    release = empty.publish(empty.draft(offset=4))
    lai, complaints = open_layer(empty.root, "lai"), []
    phone.on("console", lambda message: complaints.append(message.text))
    phone.on("pageerror", complaints.append)

    def colour_in_the_south_pacific(panel):
        phone.get_by_label(panel, exact=True).check()
        expect(phone.locator(".explorer img")).to_have_attribute("alt", re.compile(panel.lower()))
        shot = Image.open(io.BytesIO(phone.locator(".explorer .window").screenshot()))
        return np.array(shot.convert("RGB").getpixel((shot.width * 3 // 24, shot.height * 9 // 12)))

    for name in "report.html", f"reports/report-{release.id}.html":
        phone.goto((empty.root / name).as_uri())
        expect(phone.locator("output")).to_have_text("2017-02, 100% filled")
    assert phone.evaluate("document.documentElement.scrollWidth") <= 375
    for at in 0, 2:
        phone.get_by_label("Month", exact=True).fill(str(at))
        expect(phone.locator("output")).to_contain_text(MONTHS[at])
        value = lai.lai[at].sel(lon=-135, lat=-45).item()
        for panel, colours, shown in (
            ("Values", "viridis", value),
            ("Anomalies", "RdBu_r", value - 3),
        ):
            found = colour_in_the_south_pacific(panel)
            low, _, high = phone.locator(".explorer .limits:visible span").all_inner_texts()
            share = (shown - float(low)) / (float(high) - float(low))
            assert abs(found - colormaps[colours](share, bytes=True)[:3]).max() < 12
        flag = [0xE0, 0x7B, 0] if at else [0x27, 0x49, 0x6D]
        assert abs(colour_in_the_south_pacific("Flags") - flag).max() <= 1
    assert not complaints
