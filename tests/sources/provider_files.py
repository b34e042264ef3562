"""Small synthetic files in the layouts of NASA's HDF products."""

from datetime import timedelta

import h5py
import numpy as np
import pytest

RADIUS = 6371007.181
TILE = np.radians(10) * RADIUS
GLOBE = "UpperLeftPointMtrs=(-180000000.0,90000000.0) LowerRightMtrs=(180000000.0,-90000000.0)"
GLOBE += " Projection=GCTP_GEO"
SOUTH_FIRST = GLOBE.replace(",-9", ",+9").replace(",9", ",-9")


def tile(horizontal, vertical):
    left, top = (horizontal - 18) * TILE, (9 - vertical) * TILE
    return (
        f"UpperLeftPointMtrs=({left},{top}) LowerRightMtrs=({left + TILE},{top - TILE}) "
        f"Projection=GCTP_SNSOID ProjParams=({RADIUS},0,0,0,0,0,0,0,0,0,0,0,0)"
    )


def structure(place, fields):
    """`fields` has each one's dimensions."""
    listed = "".join(
        f'OBJECT=DataField_{at}\nDataFieldName="{name}"\nDataType=X\nDimList=({quoted})\n'
        for at, (name, dims) in enumerate(fields.items())
        for quoted in [",".join(f'"{dim}"' for dim in dims)]
    )
    keys = place.replace(" ", "\n")
    return f'GROUP=GRID_1\nGridName="grid"\n{keys}\nGROUP=DataField\n{listed}END_GROUP=GRID_1\n'


def inventory(first, days):
    last = first + timedelta(days - 1)
    items = {"BEGINNINGDATE": f"{first:%F}", "ENDINGDATE": f"{last:%F}", "ENDINGTIME": "23:59:59"}
    return "".join(
        f'OBJECT = RANGE{key}\n NUM_VAL = 1\n VALUE = "{own}"\n' for key, own in items.items()
    )


def _dims(values):
    return ["Number of Days", "YDim", "XDim"][-values.ndim :]


def write_hdf4(path, fields, place=GLOBE, period=None, compress=False, **attrs):
    """`fields` has each one's numbers and attributes, and `period` is a first day and a count."""
    sd = pytest.importorskip("pyhdf.SD", reason="pyhdf has no wheel for this platform")
    file = sd.SD(str(path), sd.SDC.WRITE | sd.SDC.CREATE | sd.SDC.TRUNC)
    for name, (values, own) in fields.items():
        data = file.create(name, getattr(sd.SDC, values.dtype.name.upper()), values.shape)
        for at, dim in enumerate(_dims(values)):
            data.dim(at).setname(f"{dim}:grid")
        for key, value in own.items():
            data.setfillvalue(value) if key == "_FillValue" else setattr(data, key, value)
        if compress:
            data.setcompress(sd.SDC.COMP_DEFLATE, 1)
        data[:] = values
        data.endaccess()
    dims = {name: _dims(values) for name, (values, _) in fields.items()}
    attrs |= {"StructMetadata.0": structure(place, dims)} if place else {}
    attrs |= {"CoreMetadata.0": inventory(*period)} if period else {}
    for key, value in attrs.items():
        setattr(file, key, value)
    file.end()
    return path


def write_hdf5(path, fields, place=GLOBE, dims=None, **attrs):
    """As HDF-EOS5, whose arrays have no dimensions of their own."""
    with h5py.File(path, "w") as file:
        for name, (values, own) in fields.items():
            data = file.create_dataset(f"HDFEOS/GRIDS/grid/Data Fields/{name}", data=values)
            data.attrs.update(
                {k: np.bytes_(v) if isinstance(v, str) else v for k, v in own.items()}
            )
        dims = {name: ["YDim", "XDim"] for name in fields} | (dims or {})
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(structure(place, dims))
        file.create_group("HDFEOS/ADDITIONAL/FILE_ATTRIBUTES").attrs.update(attrs)
    return path


def leaf_area(numbers, quality=0, name="Lai_500m"):
    numbers = np.asarray(numbers, np.uint8)
    attrs = {"scale_factor": 0.1, "add_offset": 0.0, "valid_range": [0, 100], "_FillValue": 255}
    return {
        name: (numbers, attrs | {"units": "m^2/m^2"}),
        "FparLai_QC": (np.zeros_like(numbers) + np.uint8(quality), {"units": "class-flag"}),
    }
