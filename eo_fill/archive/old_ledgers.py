"""Reading a ledger of format 1 as one of format 2. The next ingest stores it as that."""

from typing import Any

from eo_fill.sources.file_formats import format_of

_NO2, _MISLABELLED, _TRUE_UNITS = "AURA_NO2_M", "1e9 molecules mm-2", "1e13 molecules cm-2"


def from_format_1(ledger: dict[str, Any]) -> None:
    ledger["format"] = 2
    for layer in ledger.get("layers", {}).values():
        for entry in filter(_is_mislabelled, layer.get("entries", {}).values()):
            entry["units"] = layer["info"]["units"] = _TRUE_UNITS
        # These files may declare a valid range, which was not recorded. So they are read again.
        for files in layer.get("files", {}).values():
            for location in [name for name in files if format_of(name) in ("netcdf", "zarr")]:
                del files[location]


def _is_mislabelled(entry: dict[str, Any]) -> bool:
    """Whether it has NEO's own label for nitrogen dioxide, which is 100 times too small."""
    chosen = entry.get("file_units") or "units" in entry.get("settings", {})
    return (entry.get("neo"), entry.get("units")) == (_NO2, _MISLABELLED) and not chosen
