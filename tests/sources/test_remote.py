"""Remote sources, against loopback servers that behave and misbehave."""

import base64
import logging
import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import boto3
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from benchmarks.synthetic_neo import truth, write_map
from eo_fill.core.months import month_range
from eo_fill.ingest import read_plan
from eo_fill.sources import protocol
from eo_fill.sources.providers import wayback
from eo_fill.sources.providers.wayback import INDEX_INTERVAL, THROTTLED_SECONDS
from eo_fill.sources.transports import http
from tests.sources import stand_ins
from tests.sources.stand_ins import serving
from tests.sources.support import attempt, cube, ingested, refusal, snapshot

MONTHS = ["2020-01", "2020-02", "2020-04"]
QUICK = {"request_interval": 0}
GRID = {"size": "12x6"}
DOMAIN = "2020-01-01/2020-02-01/P1M,2020-04-01/2020-04-01/P1M"
AIRS = "AIRS_L3_Carbon_Monoxide_500hPa_Volume_Mixing_Ratio_Monthly_Day"


def true_map(month):
    values = truth("co", month, 12, 6)
    values[0] = np.nan
    return values


@pytest.fixture(autouse=True)
def hasty_archive(monkeypatch):
    monkeypatch.setattr(wayback, "INDEX_INTERVAL", 0)
    monkeypatch.setattr(wayback, "THROTTLED_SECONDS", 0)


@pytest.fixture
def clock(monkeypatch):
    """Waits are noted, and take no time."""
    clock = SimpleNamespace(now=0.0, waits=[])

    def sleep(seconds):
        clock.now += seconds
        clock.waits.append(seconds)

    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    return clock


@pytest.fixture
def site(tmp_path):
    for month in MONTHS:
        write_map(tmp_path / "site" / "csv" / "MOP_CO_M", "co", month, true_map(month), "CSV.gz")
    write_map(tmp_path / "site" / "csv" / "AURA_NO2_M", "no2", MONTHS[0], true_map(MONTHS[0]))
    return tmp_path / "site"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture(scope="module")
def s3_endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def s3_keys(endpoint):
    options = {"endpoint_url": endpoint, "key": "testing", "secret": "not-to-be-shown"}
    return {"storage_options": options, **QUICK}


def s3_over(root):
    """As much of S3's protocol as listing and fetching takes, for the faults that moto lacks."""

    def answer(path, query):
        if "list-type" not in query:
            file = root / path.removeprefix("/bucket/")
            return file.read_bytes() if file.is_file() else None
        files = {str(file.relative_to(root)): file for file in root.glob("*/*/*")}
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>{file.stat().st_size}</Size></Contents>"
            for key, file in files.items()
            if key.startswith(query["prefix"])
        )
        return f"<ListBucketResult>{contents}</ListBucketResult>".encode()

    return answer


@contextmanager
def remote(kind, site):
    """A service, the keys of a layer that reads it, and text that marks a request for its list."""
    answer, listing = {
        "mirror": (stand_ins.mirror(site), "/csv/"),
        "wayback": (stand_ins.wayback(site), "/cdx/"),
        "gibs": (
            stand_ins.gibs({AIRS: ({m: true_map(m) for m in MONTHS}, DOMAIN, "ppbv", 0, 1.2)}),
            "DescribeDomains",
        ),
        "s3": (s3_over(site), "list-type"),
    }[kind]
    with serving(answer) as service:
        keys = {
            "mirror": {"neo": "MOP_CO_M"},
            "wayback": {"neo": "MOP_CO_M", "wayback": True},
            "gibs": {"gibs": AIRS, "picture_size": "24x12"},
            "s3": {"neo": "MOP_CO_M", "source": "s3://bucket/csv", **s3_keys(service.url)},
        }[kind]
        keys = {"source": service.url, "grid": GRID, **QUICK, **keys}
        yield SimpleNamespace(service=service, keys=keys, listing=listing)


every_kind = pytest.mark.parametrize("kind", ["mirror", "wayback", "gibs", "s3"])
http_kinds = pytest.mark.parametrize("kind", ["mirror", "wayback", "gibs"])


@every_kind
def test_months_are_fetched_once_and_a_gap_is_absent(site, project, kind):
    with remote(kind, site) as at:
        outcome = ingested(project, **at.keys)
        before, asked = snapshot(project / "archive.zarr"), at.service.asked("2020-02")
        assert not ingested(project, **at.keys).report.changed
        # GIBS alone lists no sign of a change, so its pictures are fetched and compared.
        assert at.service.asked("2020-02") == asked + (kind == "gibs")
    differing = {
        path.name for path, _ in snapshot(project / "archive.zarr").items() ^ before.items()
    }
    assert differing == ({"ledger.json"} if kind == "gibs" else set())
    assert (outcome.months, outcome.archive.inventory("x").absent) == (MONTHS, ["2020-03"])
    assert outcome.archive.info("x").units == "ppbv"
    for month in MONTHS:
        half_step = 0.6001 if kind == "gibs" else 0
        np.testing.assert_allclose(outcome.read(month), true_map(month), atol=half_step)


@every_kind
@pytest.mark.parametrize("fault", [stand_ins.NOTICE, 404, 429, 500, "cut", "cut at the source"])
def test_a_failure_leaves_the_month_pending_until_the_next_run(site, project, kind, fault):
    with remote(kind, site) as at:
        at.service.faults["2020-02"] = [fault] * 99
        held = attempt(project, **at.keys).archive.inventory("x")
        assert (held.observed, held.absent) == (["2020-01", "2020-04"], ["2020-03"])
        assert list(held.failed) == ["2020-02"]
        at.service.faults.clear()
        assert ingested(project, **at.keys).report.changed == {"x": ["2020-02"]}


@http_kinds
@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [
        ("redirect", "web page", 1),
        (403, "403 Forbidden", 1),
        ("huge", "over the limit", 1),
        (503, "503", http.ATTEMPTS),
        ("cut", "cut off", http.ATTEMPTS),
    ],
)
def test_only_passing_faults_are_retried(site, project, kind, fault, cause, attempts):
    with remote(kind, site) as at:
        at.service.faults["2020-02"] = [fault] * 99
        assert cause in attempt(project, **at.keys).archive.failed("x")["2020-02"]
        assert at.service.asked("2020-02") == attempts


@every_kind
def test_passing_faults_are_outlasted(site, project, kind):
    with remote(kind, site) as at:
        at.service.faults["2020-02"] = [500, "stall", 429]
        assert ingested(project, **at.keys, timeout=0.5).months == MONTHS


@pytest.mark.parametrize("fault", ["stall", "drip"])
def test_a_server_that_never_finishes_is_left(site, project, fault, monkeypatch):
    monkeypatch.setattr(http, "ATTEMPTS", 1)
    with remote("mirror", site) as at:
        at.service.faults["2020-02"] = [fault]
        assert "stalled" in attempt(project, **at.keys, timeout=0.5).archive.failed("x")["2020-02"]


@every_kind
@pytest.mark.parametrize("fault", [stand_ins.NOTICE, 500, "cut"])
def test_a_failed_listing_is_no_gap_and_loses_nothing(site, project, kind, fault):
    with remote(kind, site) as at:
        ingested(project, **at.keys)
        shutil.rmtree(project / ".eo-fill", ignore_errors=True)
        at.service.faults[at.listing if kind != "mirror" else "/"] = [fault] * 99
        outcome = attempt(project, **at.keys)
    assert outcome.months == MONTHS
    assert list(outcome.archive.failed("x", month_range("2020-04", "2020-05"))) == ["2020-05"]
    assert len(outcome.report.failure_message().splitlines()) == 1


def test_a_listing_that_redirects_to_a_notice_is_named(site, project):
    with serving(stand_ins.mirror(site)) as service:
        service.faults["MOP_CO_M"] = ["redirect"]
        assert "redirects to" in refusal(project, f"{service.url}/csv/MOP_CO_M", **QUICK)


def test_the_internet_archives_limits_are_kept_and_it_is_searched_once(
    site, project, clock, monkeypatch
):
    monkeypatch.setattr(wayback, "INDEX_INTERVAL", INDEX_INTERVAL)
    monkeypatch.setattr(wayback, "THROTTLED_SECONDS", THROTTLED_SECONDS)
    with remote("wayback", site) as at:
        at.service.faults["/cdx/"] = [429]
        assert ingested(project, **at.keys).months == MONTHS
        _, after_429, *between_searches = clock.waits[: at.service.asked("/cdx/")]
        assert after_429 == pytest.approx(60)
        assert len(between_searches) == 3 and min(between_searches) >= 60 / 30
        at.service.requests.clear()
        assert ingested(project, **at.keys).months == MONTHS
        assert at.service.requests == []


def test_requests_are_spaced_and_back_off(site, project, clock):
    with serving(stand_ins.mirror(site)) as service:
        service.faults["2020-02"] = [500, 500, ("wait", 30)]
        ingested(project, f"{service.url}/csv/MOP_CO_M/*-02.*")
    assert clock.waits == [0, 1, 2, 4, 30]
    assert service.headers[0]["User-Agent"].startswith("eo-fill/")


def test_a_host_that_keeps_failing_is_left_alone(site, project):
    for month in month_range("2021-01", "2022-12"):
        write_map(site / "csv" / "MOP_CO_M", "co", month, true_map(month), "CSV.gz")
    with remote("mirror", site) as at:
        at.service.faults[".CSV.gz"] = [500] * 999
        assert len(attempt(project, **at.keys).archive.failed("x")) == 27
        assert at.service.asked(".CSV.gz") == 8 * http.ATTEMPTS
        at.service.faults[".CSV.gz"], at.service.requests = [("wait", 86400)], []
        assert len(attempt(project, **at.keys).archive.failed("x")) == 27
        assert at.service.asked(".CSV.gz") == 1


@every_kind
def test_the_size_cap(site, project, kind, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_DOWNLOAD_BYTES", 50)
    with remote(kind, site) as at:
        assert "over the limit of 50 bytes" in refusal(project, **at.keys)


def test_a_skipped_month_is_not_asked_for(site, project):
    with remote("mirror", site) as at:
        assert ingested(project, **at.keys, skip=["2020-02..2020-03"]).months == MONTHS[::2]
        assert not at.service.asked("2020-02")


def test_corrected_files_are_noticed(site, project):
    with serving(stand_ins.mirror(site)) as service:
        ingested(project, service.url, neo="MOP_CO_M", **QUICK)
        path = write_map(site / "csv/MOP_CO_M", "co", "2020-02", true_map("2020-09"), "CSV.gz")
        os.utime(path, (2e9, 2e9))
        report = ingested(project, service.url, neo="MOP_CO_M", **QUICK).report
        assert report.changed == {"x": ["2020-02"]}
        for steps, changed in ((2, ["2001-01", "2001-02"]), (3, ["2001-03"])):
            cube(steps=steps).to_netcdf(site / "t.nc")
            assert ingested(site, f"{service.url}/t.nc", **QUICK).report.changed == {"x": changed}


def test_credentials_are_sent_but_never_recorded(site, project, caplog):
    caplog.set_level(logging.INFO)
    with serving(stand_ins.mirror(site)) as service:
        service.faults["2020-02"] = [404]
        url = service.url.replace("://", "://me:hunter2@") + "/csv/MOP_CO_M/?token=sesame"
        report = attempt(project, url, **QUICK).report
    assert service.headers[-1]["Authorization"].endswith(base64.b64encode(b"me:hunter2").decode())
    assert all(request.endswith("?token=sesame") for request in service.requests)
    assert report.changed and report.failures
    recorded = repr(report) + repr(snapshot(project)) + caplog.text
    assert "hunter2" not in recorded
    assert "sesame" not in recorded


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_real_s3_server(site, project, s3_endpoint):
    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
    s3 = boto3.client("s3", "us-east-1", endpoint_url=s3_endpoint, **keys)
    s3.create_bucket(Bucket="data")
    cube().to_zarr(site / "t.zarr")
    for file in (file for file in site.rglob("*") if file.is_file()):
        s3.put_object(Bucket="data", Key=str(file.relative_to(site)), Body=file.read_bytes())
    outcome = ingested(project, "s3://data/csv/MOP_CO_M/*.gz", **s3_keys(s3_endpoint))
    np.testing.assert_array_equal(outcome.read("2020-04"), true_map("2020-04"))
    location = outcome.archive.origin("x", "2020-04").location
    assert location == "s3://data/csv/MOP_CO_M/MOP_CO_M_2020-04.CSV.gz"
    assert "not-to-be-shown" not in repr(snapshot(project))
    assert "`source`" in refusal(project, "s3://none/csv", **s3_keys(s3_endpoint))
    zarr = ingested(site, "s3://data/t.zarr", **s3_keys(s3_endpoint))
    np.testing.assert_array_equal(zarr.cube(), cube())


def test_gibs_is_not_asked_for_months_outside_its_time_domain(site, project):
    with remote("gibs", site) as at:
        ingested(project, **at.keys)
    assert not at.service.asked("TIME=2020-03")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (stand_ins.png(np.zeros((12, 24, 4))), "blank"),
        (stand_ins.png(np.full((12, 24, 4), 255)), "not in its colour map"),
        (b"<?xml version='1.0'?><ServiceExceptionReport/>", "cannot be read"),
    ],
    ids=["transparent", "white", "exception"],
)
def test_a_gibs_reply_that_is_no_map_is_a_failure(site, project, fault, cause):
    with remote("gibs", site) as at:
        at.service.faults["TIME=2020-02"] = [fault]
        assert cause in attempt(project, **at.keys).archive.failed("x")["2020-02"]


def test_gibs_pictures_are_not_fetched_without_their_colour_map(site, project):
    with remote("gibs", site) as at:
        at.service.faults["colormaps"] = [404] * 9
        assert "colour map could not be read" in refusal(project, **at.keys)
        assert not at.service.asked("GetMap")


@pytest.mark.parametrize(
    ("layer", "cause"), [("Eight", "not monthly"), ("None", "no time domain"), ("Typo", "no layer")]
)
def test_gibs_layers_that_are_not_monthly_are_refused(project, layer, cause):
    layers = {"Eight": ({}, "2020-01-01/2020-12-26/P8D"), "None": ({}, "")}
    with serving(stand_ins.gibs(layers)) as service:
        assert cause in refusal(project, service.url, gibs=layer, **QUICK)


def test_a_file_that_grows_on_an_undated_listing_is_fetched_again(site, project):
    def undated(path, query):
        return b'<a href="t.nc">t.nc</a>' if path == "/" else (site / "t.nc").read_bytes()

    with serving(undated) as service:
        for steps, changed in ((2, ["2001-01", "2001-02"]), (3, ["2001-03"])):
            cube(steps=steps).to_netcdf(site / "t.nc")
            assert ingested(project, service.url, **QUICK).report.changed == {"x": changed}
        # Only the headers are read while they are as before, so this body is never missed.
        service.faults["t.nc"] = ["headers"]
        assert not ingested(project, service.url, **QUICK).report.changed
        assert not service.faults["t.nc"]


def test_gibs_pictures_are_checked_in_turn_with_the_partly_blank_first(project, monkeypatch):
    for budget in ("LATEST_CHECKED", "EMPTIEST_CHECKED", "OTHERS_CHECKED"):
        monkeypatch.setattr(read_plan, budget, 1 if budget != "OTHERS_CHECKED" else 6)
    maps = {month: true_map(month) for month in month_range("2020-01", "2021-02")}
    maps["2020-02"][:, :8] = np.nan
    answer = stand_ins.gibs({AIRS: (maps, "2020-01-01/2021-02-01/P1M", "ppbv", 0, 1.2)})
    with serving(answer) as service:
        keys = {"gibs": AIRS, "picture_size": "12x6", "grid": GRID, **QUICK}
        ingested(project, service.url, **keys)
        maps |= {month: true_map(month) + 2.4 for month in maps}
        service.requests.clear()
        first = ingested(project, service.url, **keys).report.changed["x"]
        assert service.asked("GetMap") == 8 and {"2020-02", "2021-02"} <= set(first)
        outcome = ingested(project, service.url, **keys)
    np.testing.assert_allclose(outcome.cube(), list(maps.values()), atol=0.6001)
