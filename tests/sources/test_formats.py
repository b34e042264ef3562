"""HDF, GRIB, bands, packed files and sidecars."""

import gzip
import sys
import zipfile
from datetime import date

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr

from eo_fill.sources import unpacking
from tests.sources import stand_ins
from tests.sources.provider_files import SOUTH_FIRST, leaf_area, write_hdf4, write_hdf5
from tests.sources.support import cube, ingested, refusal, write_tiff

FIELD = cube()
MAP = FIELD.values[0]
GRID = {"size": "12x6"}


def test_hdf_eos5_is_placed_by_its_own_corners(tmp_path):
    attrs = {"Units": "DU", "MissingValue": np.float32(-1.2676506e30)}
    stored = np.where(MAP > 290, attrs["MissingValue"], MAP)[::-1]
    write_hdf5(tmp_path / "o3_2001-01.he5", {"ColumnAmountO3": (stored, attrs)}, SOUTH_FIRST)
    outcome = ingested(tmp_path, ".", GRID)
    np.testing.assert_array_equal(outcome.read("2001-01"), np.where(MAP > 290, np.nan, MAP))
    assert outcome.archive.info("x").units == "DU"


def test_a_level_is_chosen_by_its_value_and_a_mismatch_lists_what_there_is(tmp_path):
    fields = {"CO": (FIELD.values.T, {}), "Pressure": (np.float32([900, 800, 700]), {})}
    fields |= {"Latitude": (FIELD.lat.values, {}), "Longitude": (FIELD.lon.values, {})}
    write_hdf5(tmp_path / "co_2001-01.he5", fields, dims={"CO": ["XDim", "YDim", "Prs"]})
    assert 'select = { "Pressure" = 900.0 }' in refusal(tmp_path, ".")
    assert "one of: 900.0, 800.0, 700.0" in refusal(tmp_path, ".", select={"Prs": 650})
    assert "It has: Pressure" in refusal(tmp_path, ".", select={"level": 700})
    np.testing.assert_array_equal(ingested(tmp_path, ".", select={"Prs": 700}).cube(), FIELD[2:])


def test_a_variable_is_found_in_its_group(tmp_path):
    groups = {"/": FIELD.coords.to_dataset()}
    groups |= {own: (FIELD + at).to_dataset(name="Mean") for at, own in enumerate(["Ice", "Water"])}
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "t.HDF5", engine="netcdf4")
    assert "one of: Ice/Mean, Water/Mean" in refusal(tmp_path, ".", variable="Mean")
    np.testing.assert_array_equal(ingested(tmp_path, ".", variable="water/mean").cube(), FIELD + 1)


def test_hdf4_without_coordinates_is_read_only_if_it_says_where_it_is(tmp_path):
    fields = {"fire": (MAP, {})}
    write_hdf4(tmp_path / "a_200101.hdf", fields, place=None)
    assert "It has: fire" in refusal(tmp_path, "a_200101.hdf")
    corner = {"UL corner": [-180.0, 90.0], "resolution": "30 degree"}
    write_hdf4(tmp_path / "b_200101.hdf", fields, place=None, **corner)
    np.testing.assert_array_equal(ingested(tmp_path, "b_200101.hdf").cube(), FIELD[:1])


def test_hdf4_that_is_cut_off_or_lacks_its_library_says_so(tmp_path, monkeypatch):
    path = write_hdf4(tmp_path / "t.hdf", leaf_area(MAP % 9), period=(date(2001, 1, 1), 31))
    path.write_bytes(path.read_bytes()[:2000])
    assert "cut off" in refusal(tmp_path, ".")
    monkeypatch.setitem(sys.modules, "pyhdf.SD", None)
    assert "needs the package pyhdf" in refusal(tmp_path, ".")


def test_grib_keeps_its_kelvin_and_is_chosen_by_element_and_level(tmp_path):
    messages = b""
    for month, level in ((1, 85000), (1, 50000), (2, 85000), (2, 50000)):
        options = {
            "IDS": f"REF_TIME=2001-{month:02d}-01T00:00:00Z",
            "PDS_PDTN": 0,
            "PDS_TEMPLATE_ASSEMBLED_VALUES": f"0 0 0 0 0 0 0 1 0 100 0 {level} 255 0 0",
            "DATA_ENCODING": "IEEE_FLOATING_POINT",
            "INPUT_UNIT": "K",
        }
        values = FIELD[month - 1] - (level < 6e4) * 30
        tif = write_tiff(tmp_path / "t.tif", np.roll(values, 6, 1), (0, -90, 360, 90))
        rasterio.shutil.copy(tif, tmp_path / "one.grb2", driver="GRIB", **options)
        messages += (tmp_path / "one.grb2").read_bytes()
    (tmp_path / "t.grib").write_bytes(messages)
    assert "the levels 85000, 50000" in refusal(tmp_path, "t.grib")
    assert "one of: TMP (Temperature)" in refusal(tmp_path, "t.grib", variable="t2m")
    outcome = ingested(tmp_path, "t.grib", GRID, variable="temperature", select={"level": 85000})
    np.testing.assert_allclose(outcome.cube(), FIELD[:2], rtol=1e-6)
    assert (outcome.months, outcome.archive.info("x").units) == (["2001-01", "2001-02"], "K")


def test_bands_are_chosen_by_description_or_number_and_alpha_is_a_mask(tmp_path_factory):
    def read(name, bands, descriptions=None, profile=None, **keys):
        folder = tmp_path_factory.mktemp("bands")
        write_tiff(folder / name, bands, descriptions=descriptions, **profile or {})
        return ingested(folder, ".", **keys).cube()

    np.testing.assert_array_equal(
        read("t_200101.tif", FIELD, ["a", "b", "c"], variable="B"), FIELD[1:2]
    )
    np.testing.assert_array_equal(read("t_200101.tif", FIELD, variable=3), FIELD[2:])
    stacked = ["2001_01_01_NDVI", "2001_01_01_EVI", "2001_02_01_NDVI"]
    np.testing.assert_array_equal(read("t.tif", FIELD, stacked, variable="NDVI"), FIELD[::2])
    clipped = np.uint16([MAP * (MAP > 270), (MAP > 270) * 65535])
    found = read("t_200101.tif", clipped, profile={"alpha": "YES"})
    np.testing.assert_array_equal(found[0], np.where(MAP > 270, clipped[0], np.nan))


def test_gzip_and_zip_are_taken_off_whatever_the_name(tmp_path):
    (data := tmp_path / "data").mkdir()
    write_tiff(data / "t_2001-01.tif", FIELD[0])
    packed = gzip.compress(write_tiff(tmp_path / "t.tif", FIELD[1]).read_bytes())
    (data / "t_2001-02.tif.gz").write_bytes(packed)
    with zipfile.ZipFile(data / "download.nc", "w") as bundle:
        bundle.writestr("../escape/a.nc", bytes(FIELD[2:].to_netcdf()))
        bundle.writestr("b.nc", bytes(FIELD[2:].rename("other").to_netcdf()))
        bundle.writestr("README.txt", "Two variables.")
    (data / "t_2001-04.bil").touch()
    outcome = ingested(tmp_path, "data", variable="field")
    np.testing.assert_array_equal(outcome.cube(), FIELD)
    assert outcome.report.notes == [
        "1 file(s) such as data/t_2001-04.bil were not read: their format is not known."
    ]


def test_a_packed_file_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 1000)
    (tmp_path / "a.nc.gz").write_bytes(gzip.compress(bytes(2000)))
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("b.nc", bytes(2000))
    for name in ("a.nc.gz", "b.zip"):
        assert "expands past" in refusal(tmp_path, name)


@pytest.mark.parametrize("source", ["data", "data/*.tif", "{}/", "{}/*.tif", "{}/t_2001-01.tif"])
def test_a_sidecar_is_read_wherever_it_is_and_whenever_it_comes(tmp_path, source):
    (data := tmp_path / "data").mkdir()
    write_tiff(data / "t_2001-01.tif", MAP)
    with stand_ins.serving(stand_ins.mirror(data)) as service:
        keys = {"source": source.format(service.url), "request_interval": 0}
        ingested(tmp_path, **keys)
        band = '<PAMRasterBand band="1"><Offset>1</Offset></PAMRasterBand>'
        (data / "t_2001-01.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
        np.testing.assert_allclose(ingested(tmp_path, **keys).read("2001-01"), MAP + 1, rtol=1e-6)
