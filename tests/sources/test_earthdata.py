"""NASA Earthdata, against a loopback stand-in for its search, its login and its archives."""

import logging
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
import xarray as xr

from benchmarks import synthetic_neo
from eo_fill import open_layer
from eo_fill.config.layers import GridConfig, LayerConfig, SourceConfig
from eo_fill.config.project import load_project
from eo_fill.core.months import month_range
from eo_fill.ingest.earthdata_project import Extent
from eo_fill.ingest.ingestion import ingest
from eo_fill.ingest.init import init_project
from eo_fill.ingest.source_check import check_sources
from eo_fill.sources.providers import cmr, earthdata_collections
from eo_fill.sources.providers.earthdata_collections import ADDRESS, COLLECTIONS
from eo_fill.sources.providers.earthdata_login import Login
from tests.operating import direct
from tests.sources import earthdata_stand_in as stand_in
from tests.sources.earthdata_stand_in import PASSWORD, USER, granules_of, truth
from tests.sources.support import attempt, ingested, refusal

MONTHS = month_range("2020-01", "2020-03")
REGION = {"size": "144x72", "bounds": (0, 30, 10, 40)}
NAMES = list(dict.fromkeys(own.name for own in COLLECTIONS))


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(earthdata_collections, "REQUEST_INTERVAL", 0)
    monkeypatch.setenv("EARTHDATA_USERNAME", USER)
    monkeypatch.setenv("EARTHDATA_PASSWORD", PASSWORD)
    with stand_in.serving() as service:
        service.granules += (own for month in MONTHS for own in granules_of("MOP03JM", month))
        yield service


@pytest.fixture
def co(service, tmp_path):
    return {"folder": tmp_path, "source": service.url, "earthdata": "MOP03JM"}


def test_a_search_that_pages_throttles_and_times_out_finds_every_granule(service, co):
    service.page_size = 2
    service.faults["granules"] = [429, "CMR-Timed-Out", None, 504, "CMR-Time-Out"]
    outcome = ingested(**co)
    np.testing.assert_array_equal(outcome.cube(), [truth("co", month) for month in MONTHS])
    info = outcome.archive.info("x")
    assert (info.units, info.credit) == ("ppbv", "NASA Earthdata, MOP03JM")
    assert not ingested(**co).report.changed
    assert len(service.downloads()) == 3


def test_a_search_that_stays_partial_fails_and_leaves_no_gap(service, co):
    service.faults["granules"] = ["CMR-Timed-Out"] * 4
    assert "only part of its answer" in refusal(**co, grid=REGION)
    assert not service.downloads()


def test_a_granule_made_again_is_fetched_and_an_edited_record_is_not(service, co, monkeypatch):
    monkeypatch.setattr(cmr, "PAGE_SIZE", 2)
    ingested(**co)
    january, february, march = service.granules
    february.revised = "2999-01-01T00:00:00Z"
    name, now = january.name.replace("2025001", "2026001"), february.revised
    service.granules.append(
        replace(january, name=name, write=march.write, produced=now, revised=now)
    )
    outcome = ingested(**co)
    assert (outcome.report.changed, service.downloads()[3:]) == ({"x": ["2020-01"]}, [name])
    np.testing.assert_array_equal(outcome.read("2020-01"), truth("co", "2020-03"))
    assert "updated_since" in service.requests[-3][0]


def test_a_mismatch_lists_what_there_is(co):
    assert "Its versions are 9." in refusal(**co, version="10")
    assert "one of: RetrievedCOMixingRatioProfileDay" in refusal(**co, variable="CO")


@pytest.mark.parametrize("fault", ["expire", "page"])
def test_an_expired_token_is_renewed_with_a_password(service, co, monkeypatch, fault):
    monkeypatch.setenv("EARTHDATA_TOKEN", "token-0" if fault == "expire" else "old")
    service.faults["/data/"] = [fault]
    assert ingested(**co).months == MONTHS


def test_a_login_comes_from_netrc_and_its_faults_are_explained(service, co, tmp_path, monkeypatch):
    monkeypatch.setenv("EARTHDATA_PASSWORD", "wrong")
    assert "refused the user name and password" in refusal(**co, grid=REGION)
    assert sum("/api/" in path for path, _ in service.requests) == 1
    monkeypatch.delenv("EARTHDATA_PASSWORD")
    assert "needs an Earthdata login" in refusal(**co, grid=REGION)
    monkeypatch.setenv("EARTHDATA_TOKEN", "old")
    assert "A token lasts about two months" in refusal(**co, grid=REGION)
    (tmp_path / "netrc").write_text(
        f"machine urs.earthdata.nasa.gov login {USER} password {PASSWORD}"
    )
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert ingested(**co, grid=REGION).months == MONTHS


def test_the_token_follows_no_redirect_and_is_kept_nowhere(service, co, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with stand_in.serving() as signed:
        service.redirect_to, signed.granules = signed, service.granules
        assert ingested(**co).months == MONTHS
    assert [headers["Authorization"] for _, headers in signed.requests] == [None] * 3
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in (service.token, PASSWORD, "key=1"):
        assert secret not in kept.decode("latin-1")
        assert secret not in "".join(
            r.getMessage() for r in caplog.records if r.name != "httpcore.http11"
        )


def test_only_nasas_hosts_may_see_the_token():
    login = Login(httpx.URL(ADDRESS), SourceConfig(source=ADDRESS), hosts=None)
    header = login.authoriser("t")
    assert header(httpx.URL("https://data.lpdaac.earthdatacloud.nasa.gov/a")) == "Bearer t"
    for url in (
        "http://a.nasa.gov",
        "https://nasa.gov.invalid",
        "https://notnasa.gov",
        "http://127.0.0.1",
    ):
        assert header(httpx.URL(url)) is None


def test_a_download_is_checked(service, co):
    service.has_checksums = True
    service.faults = {"A2020001": ["spoil"], "A2020032": ["spoil"] * 4}
    outcome = attempt(**co, grid=REGION)
    assert outcome.months == ["2020-01", "2020-03"]
    assert "size and checksum" in outcome.archive.failed("x")["2020-02"]


def test_only_the_grids_tiles_are_fetched_and_a_broken_month_resumes(service, tmp_path):
    service.granules += granules_of("MOD15A2H", "2020-01")
    (tmp_path / "region").mkdir()
    ingested(tmp_path / "region", service.url, REGION, earthdata="MOD15A2H")
    assert ["h18v05" in name for name in service.downloads()] == [True, True]
    assert "bounding_box=0.0000%2C30.0000%2C10.0000%2C40.0000" in service.requests[0][0]
    keys = {"source": service.url, "grid": {"size": "144x72"}, "earthdata": "MOD15A2H"}
    service.faults["A2020017.h30"] = [404]
    assert "404" in attempt(tmp_path, **keys).report.failure_message()
    service.requests.clear()
    assert ingested(tmp_path, **keys).months == ["2020-01"]
    assert ["h30v05" in name for name in service.downloads()] == [True, True]
    assert not list(tmp_path.glob(".eo-fill/pieces/*/*"))


def test_every_known_collection_gives_its_layers_values_from_one_download(service, tmp_path):
    service.granules = [own for name in NAMES for own in granules_of(name, "2020-01")]
    layers = {
        f"{own.layer}_{at}": LayerConfig(
            role="input", source=service.url, earthdata=own.name, variable=own.variables[0]
        )
        for at, own in enumerate(COLLECTIONS)
    }
    report = ingest(GridConfig(**REGION), layers, tmp_path, tmp_path / "archive.zarr")
    assert not report.failures, report.failure_message()
    assert len(set(service.downloads())) == len(service.downloads())
    archive = xr.open_zarr(tmp_path / "archive.zarr").load()
    for name, own in zip(layers, COLLECTIONS, strict=True):
        found, expected = archive[name].values, truth(own.layer, "2020-01")[5, 18]
        expected = {"no2": expected / 1e13}.get(own.layer, expected - 273.15 * ("lst" in own.layer))
        if own.layer == "lai":
            assert 1.5 < found.min() < found.max() < 2.4
        elif (
            own.layer == "fire"
        ):  # the burning cells of MODIS's masks burn on every other clear day
            assert found.max() == pytest.approx(
                1164.6 * (11 / 21 if "MOD" in own.name else 1), 1e-3
            )
        else:
            np.testing.assert_allclose(found, expected, rtol=0.03 if own.layer == "snow" else 2e-3)


def test_init_chains_a_copy_of_neo_and_counts_only_what_that_lacks(tmp_path):
    def first_download(name, folder=None, extent=None):
        words = init_project(tmp_path / name, folder, "earthdata", extent)[0].split()
        return float(words[5]) * {"TB,": 1e12, "GB,": 1e9}[words[6]]

    whole = first_download("earthdata.toml")
    shipped = Path(__file__).parents[2] / "deploy" / "projects" / "earthdata.toml"
    assert (tmp_path / "earthdata.toml").read_text() == shipped.read_text()
    assert first_download("region.toml", extent=Extent("2020-01", (0, 30, 10, 40))) < whole / 8
    for month in month_range("2000-02", "2016-12"):
        synthetic_neo.write_map(tmp_path, "lai", month, synthetic_neo.truth("lai", month, 4, 2))
    assert first_download("neo.toml", tmp_path) < whole - 1e12
    layers = load_project(tmp_path / "neo.toml").layers
    assert [own.neo or own.earthdata for own in layers["lai"].chain] == [
        "MOD15A2_M_LAI",
        "MOD15A2H",
        "VJ115A2H",
    ]
    assert (len(layers), layers["lst_day_anomaly"].source) == (19, "lst_day")


def test_the_19_layers_run_from_init_to_a_catalog_and_outlive_terra(service, tmp_path):
    def deliver(names, first, last):
        months = month_range(first, last)
        service.granules += (own for name in names for m in months for own in granules_of(name, m))

    first = {next(c.name for c in COLLECTIONS if c.layer == own.layer) for own in COLLECTIONS}
    service.granules, service.page_size = [], 40
    deliver(first, "2020-01", "2021-12")
    deliver(set(NAMES) - first, "2021-12", "2021-12")
    file = tmp_path / "project.toml"
    init_project(file, None, "earthdata", Extent("2020-01", REGION["bounds"]))
    text = file.read_text().replace(ADDRESS, service.url).replace("1080x540", REGION["size"])
    file.write_text(f"{text}\n[model]\nsteps = 1\niterations = 1\n")
    checked = list(check_sources(load_project(file)))
    assert len(checked) == 36 and all(own.is_sound for own in checked), checked
    assert not (tmp_path / "archive.zarr").exists()

    service.faults = {"search": [429, "CMR-Timed-Out"], "A2021001": ["expire"]}
    assert direct.run(file).released
    anomaly = open_layer(tmp_path / "product", "lst_day_anomaly").lst_day_anomaly
    change = (truth("lst_day", "2021-03") - truth("lst_day", "2020-03"))[5, 18]
    np.testing.assert_allclose(anomaly.sel(time="2021-03"), change / 2, atol=0.02)

    deliver(["VJ121C3"], "2021-01", "2021-11")
    deliver(["VJ121C3", *(first - {"MOD11C3", "MOP03JM"})], "2022-01", "2022-01")
    service.requests.clear()
    summary = direct.run(file)
    assert len(summary.ingested) == 18 and not summary.trained
    assert all("A2022" in name or "VJ121C3" in name for name in service.downloads())
    co = open_layer(tmp_path / "product", "co").sel(time="2022-01")
    assert (co.co_flag > 0).all() and co.co.notnull().all()
