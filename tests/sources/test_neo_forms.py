"""NEO's names and formats, on synthetic files."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from eo_fill.config.layers import SourceConfig
from eo_fill.sources.decode import decode
from eo_fill.sources.formats.contents import ReadRequest
from eo_fill.sources.names import neo_name
from eo_fill.sources.providers import neo_layers
from tests.sources.support import attempt, ingested, refusal, write_tiff

INDICES = np.array([[0, 1, 127, 255], [254, 60, 255, 200]], np.uint8)
SST = np.where(INDICES == 255, np.nan, -2 + 37 * (INDICES / 254))
CSV = "99999.0,-1.5,0.25,99999.0\n1234.5,3.0,99999.0,17.125\n"
VALUES = np.array([[np.nan, -1.5, 0.25, np.nan], [1234.5, 3, np.nan, 17.125]])
LABELLED = "lat/lon,-135.0,-45.0,45.0,135.0\n" + "".join(
    f"{lat},{row}\n" for lat, row in zip((45.0, -45.0), CSV.split(), strict=True)
)


def write_png(path, indices=INDICES, palette=True):
    picture = Image.fromarray(indices)
    if palette:
        picture.putpalette(np.random.default_rng(0).integers(0, 255, 768).tolist())
    picture.save(path, "PNG")
    return path


def write_float(path, values=SST):
    return write_tiff(path, np.nan_to_num(values, nan=99999).astype("f4"), endianness="big")


def test_the_table_has_the_papers_layers():
    roles = [layer.role for layer in neo_layers.LAYERS]
    assert (roles.count("input"), roles.count("output")) == (12, 7)
    for layer in neo_layers.LAYERS:
        low, high = layer.valid_range
        assert low <= layer.colour_bar.low < layer.colour_bar.high <= high


@pytest.mark.parametrize(
    ("name", "dataset", "month", "monthly"),
    [
        ("MOD_LSTD_M_2026-07.FLOAT.TIFF", "MOD_LSTD_M", "2026-07", True),
        ("mod11c1_m_lstda_2005-03.csv.gz", "MOD_LSTD_M", "2005-03", True),
        ("MYD28M_2002-07-04_gs_720x360.tiff", "MYD28M", "2002-07", True),
        ("MOP_CO_M_2024-09-01_rgb_250x125.SS (1).CSV", "MOP_CO_M", "2024-09", True),
        ("MYDAL2_M_CLD_FR_2010-01.PNG", "MYDAL2_M_CLD_FR", "2010-01", True),
        ("MOD13C2.A2024061.061.2024096075101.tif", "MOD_NDVI_M", "2024-03", True),
        ("MOD10C1_202001_month.tif", "MOD10C1_M_SNOW", "2020-01", True),
        ("MOD10C1.A2020001.061.2020003000000.tif", "MOD10C1_M_SNOW", "2020-01", False),
        ("MOD_LSTD_D_2020-01-01.FLOAT.TIFF", "MOD_LSTD_D", "2020-01", False),
        ("MOD_LSTD_E_2020-01-01.PNG", "MOD_LSTD_E", "2020-01", False),
        ("MOD_NDVI_16_2020-01-01.CSV.gz", "MOD_NDVI_16", "2020-01", False),
        ("MODAL2_D_AER_OD_2020-01-01.TIFF", "MODAL2_D_AER_OD", "2020-01", False),
        ("MYD28W_2020-01-01.TIFF", "MYD28W", "2020-01", False),
    ],
)
def test_names(name, dataset, month, monthly):
    parsed = neo_name(name)
    assert (parsed.id, parsed.month, parsed.monthly) == (dataset, month, monthly)


@pytest.mark.parametrize("name", ["sst_2020-01.tif", "model_m_2020-01.tif", "README.txt"])
def test_users_own_names_are_not_taken_for_neos(name):
    assert neo_name(name) is None


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.from_regex(r"MO(D13C2\.A|P_CO_M_)\d{4}-?\d{2,3}\.(0\.tif|PNG)", fullmatch=True))
def test_any_name_gives_a_real_month_or_none(name):
    parsed = neo_name(name)
    assert parsed is None or 1 <= int(parsed.month[5:]) <= 12


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("MYD28M_2020-05.FLOAT.TIFF", write_float),
        ("MYD28M_2020-05.TIFF", lambda path: write_tiff(path, INDICES, nodata=0)),
        ("MYD28M_2020-05.PNG", write_png),
        ("myd28m_2020-05-01_gs_4x2.png", lambda path: write_png(path, palette=False)),
        ("renamed 2020-05.tif", lambda path: write_tiff(path, INDICES, nodata=0)),
    ],
)
def test_each_form_gives_values(tmp_path, name, write):
    write(tmp_path / name)
    np.testing.assert_allclose(ingested(tmp_path, ".", neo="MYD28M").read("2020-05"), SST, 1e-6)


def test_a_palette_range_may_be_given_and_may_be_log(tmp_path):
    write_png(tmp_path / "AURA_OZONE_M_2020-05.PNG")
    assert "unconfirmed [100, 500]" in refusal(tmp_path, ".")
    values = ingested(tmp_path, ".", palette_range=[1, 100], palette_scale="log").read("2020-05")
    assert values[0, :3] == pytest.approx([1, 100 ** (1 / 254), 10])


def test_an_assumed_scale_is_announced(tmp_path):
    write_png(tmp_path / "MOD15A2_M_LAI_2020-05.PNG")
    assert "linear is assumed" in ingested(tmp_path, ".").report.notes[0]


def test_an_unconfirmed_range_refuses_no_values(tmp_path):
    write_float(tmp_path / "MODAL2_M_AER_OD_2020-05.FLOAT.TIFF", np.abs(SST) / 7)
    assert np.nanmax(ingested(tmp_path, ".").read("2020-05")) == 5


def test_indices_saved_as_floats_are_refused(tmp_path):
    write_float(tmp_path / "MOP_CO_M_2020-05.FLOAT.TIFF", INDICES)
    assert "255 in it looks like a mark" in refusal(tmp_path, ".")


def test_upstream_files_are_values_and_are_checked(tmp_path):
    name = "MOD13C2.A2024032.061.2024066075101.tif"
    write_tiff(tmp_path / name, (INDICES * np.int16(30)).astype("i2"))
    assert "`scale`" in refusal(tmp_path, ".")
    assert ingested(tmp_path, ".", scale=1e-4).read("2024-02")[1, 0] == pytest.approx(0.762)


@pytest.mark.parametrize(
    ("mode", "cause"), [("RGB", "colour picture"), ("quantised", "palette has been rewritten")]
)
def test_pictures_that_lost_their_indices_are_refused(tmp_path, mode, cause):
    path = write_png(tmp_path / "MYD28M_2020-05.PNG")
    picture = Image.open(path).convert("RGB")
    (picture if mode == "RGB" else picture.quantize(8)).save(path)
    assert cause in refusal(tmp_path, ".")


def test_the_most_faithful_file_is_taken_recorded_and_kept(tmp_path):
    write_png(tmp_path / "MYD28M_2020-05.PNG")
    write_float(tmp_path / "MYD28M_2020-05-01_rgb_4x2.FLOAT.TIFF", SST + 1)
    assert ingested(tmp_path, ".").archive.origin("x", "2020-05").location == "MYD28M_2020-05.PNG"
    best = write_float(tmp_path / "MYD28M_2020-05.FLOAT.TIFF", SST + 2)
    assert ingested(tmp_path, ".").archive.origin("x", "2020-05").location == best.name
    ledger = (tmp_path / "archive.zarr" / "_ledger" / "ledger.json").read_text()
    assert '"passed_over":["MYD28M_2020-05.PNG","MYD28M_2020-05-01_rgb_4x2.FLOAT.TIFF"]' in ledger
    best.unlink()
    np.testing.assert_allclose(ingested(tmp_path, ".").read("2020-05"), SST + 2, 1e-6)


def test_other_datasets_twins_and_daily_files_stay_out(tmp_path):
    for name in (
        "MODAL2_M_SKY_WV_2020-01",
        "MYDAL2_M_SKY_WV_2020-02",
        "MODAL2_D_SKY_WV_2020-03-01",
    ):
        write_float(tmp_path / f"{name}.FLOAT.TIFF", np.abs(SST) / 7)
    assert "Set `neo`: MODAL2_M_SKY_WV, MYDAL2_M_SKY_WV" in refusal(tmp_path, ".")
    assert "no monthly file of MODAL2_M_SKY_VW" in refusal(tmp_path, ".", neo="MODAL2_M_SKY_VW")
    terra = ingested(tmp_path, ".", neo="MODAL2_M_SKY_WV")
    assert terra.months == ["2020-01"]
    assert "not monthly" in terra.report.notes[0]


@pytest.mark.parametrize(
    ("ending", "content", "cause"),
    [
        ("FLOAT.TIFF", b"\n<!DOCTYPE html><html>NEO has closed</html>", "web page"),
        ("FLOAT.TIFF", b"MM\x00*\x00\x00", "corrupt or cut off"),
        ("CSV.gz", gzip.compress(CSV.encode())[:-12], "corrupt or cut off"),
        ("CSV", CSV.encode()[:26], "cut off"),
        ("CSV", CSV.encode()[:-14], "cut off"),
        ("CSV", CSV.replace("17.125\n", "999").encode(), "cut off"),
        ("CSV", CSV.replace("3.0", "03. Jan").encode(), "line 2 holds '03. Jan'"),
        ("CSV", b"99999,99999,99999,99999\n" * 2, "blank"),
        ("CSV", b"", "no grid of numbers"),
        ("CSV", b"1,234;2,500;1;2\n3;4;5;6\n", "unclear whether '1,234'"),
    ],
)
def test_a_bad_file_is_a_failed_month_and_the_rest_is_done(tmp_path, ending, content, cause):
    for month in ("01", "04"):
        write_float(tmp_path / f"MYD28M_2020-{month}.FLOAT.TIFF")
    (tmp_path / f"MYD28M_2020-02.{ending}").write_bytes(content)
    held = attempt(tmp_path, ".").archive.inventory("x")
    assert (held.observed, held.absent) == (["2020-01", "2020-04"], ["2020-03"])
    assert cause in held.failed["2020-02"]
    skipping = ingested(tmp_path, ".", skip="2020-02").archive.inventory("x")
    assert (skipping.absent, skipping.failed) == (["2020-02", "2020-03"], {})


def read_csv(folder, text):
    path = folder / "MCD43C3_M_BSA_2020-05.CSV"
    path.write_bytes(text.encode())
    (one,) = decode(path, ReadRequest(path.name, "x", SourceConfig(source="."), "MCD43C3_M_BSA"))
    return one.values


def each_cell(text, change, delimiter=","):
    return "".join(delimiter.join(map(change, row.split(","))) + "\n" for row in text.split())


def grouped(cell):
    return cell if "/" in cell else f"{float(cell):,}"


SPREADSHEETS = {
    "as downloaded": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "whole numbers": lambda text: text.replace(".0", ""),
    "tabs": lambda text: text.replace(",", "\t"),
    "German": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: each_cell(text, lambda c: f'"{c.replace(".", ",")}"'),
    "thousands": lambda text: each_cell(text, lambda cell: f'"{grouped(cell)}"'),
    "German thousands": lambda text: each_cell(text, grouped, ";").translate({44: 46, 46: 44}),
    "marks mixed": lambda text: (
        text.replace(",", ";").replace("1.5", "1,5").replace(".125", ".1250")
    ),
    "scientific": lambda text: text.replace("99999.0", "1.00E+05"),
    "emptied cells": lambda text: text.replace("99999.0", ""),
    "padding": lambda text: text.replace("\n", ",,\n") + ",,,,,\n\n",
    "title and note": lambda text: f"Albedo,2020,,\n\n{text}\nSource: NEO,,,\n",
    "no corner label": lambda text: text.replace("lat/lon", ""),
}


@pytest.mark.parametrize("text", [CSV, LABELLED], ids=["bare", "labelled"])
@pytest.mark.parametrize("saved", SPREADSHEETS)
def test_csv_saved_again_by_a_spreadsheet_reads_the_same(tmp_path, text, saved):
    np.testing.assert_array_equal(read_csv(tmp_path, SPREADSHEETS[saved](text)), VALUES)


def test_a_row_whose_marks_for_no_data_were_cleared_is_still_a_row(tmp_path):
    np.testing.assert_array_equal(
        read_csv(tmp_path, ",,,\n,1,2,\n"), [[np.nan] * 4, [np.nan, 1, 2, np.nan]]
    )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers(-9000, 9000), min_size=8, max_size=8),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
)
def test_any_grid_survives_any_locale(tmp_path_factory, hundredths, marks):
    values = np.reshape(hundredths, (2, 4)) / 100
    cells = [[f"{value:.2f}".replace(".", marks[1]) for value in row] for row in values]
    text = "".join(marks[0].join(row) + "\r\n" for row in cells)
    np.testing.assert_array_equal(
        read_csv(tmp_path_factory.mktemp("csv"), text), np.float32(values)
    )


def test_a_small_gzip_that_expands_past_the_limit_is_refused(tmp_path):
    megabyte = gzip.compress(b"0," * 500_000)
    path = tmp_path / "MYD28M_2020-05.CSV.gz"
    path.write_bytes(megabyte * 2000)
    assert path.stat().st_size < 3_000_000
    assert "expands past the limit" in refusal(tmp_path, ".")
