"""The collections of NASA Earthdata that carry the 19 layers on: as a table of data.

Scales, marks for no data and grids are read from each file, and are not kept here.
"""

from dataclasses import dataclass, field
from typing import Any

from eo_fill.config.layers import MaskConfig, SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import Month

ADDRESS = "https://cmr.earthdata.nasa.gov"
REQUEST_INTERVAL = 0.2


@dataclass(frozen=True, eq=False)
class Collection:
    layer: str
    """The name of NEO's layer of the same quantity."""
    name: str
    version: str | None
    """None where it is not known for certain: the latest file of any is taken."""
    variables: tuple[str, ...]
    """The likeliest name first."""
    usual_units: str
    """For a file that gives none, or none that can be understood."""
    first: Month
    megabytes: float
    """Roughly, for one month of the globe."""
    keys: dict[str, Any] = field(default_factory=dict)
    last: Month | None = None
    has_tiles: bool = False
    caveat: str | None = None


def _mask(variable: str, keep: list[int], bits: list[int] | None = None) -> dict[str, Any]:
    return {"mask": MaskConfig(variable=variable, keep=tuple(keep), bits=tuple(bits or ()))}


_FIRE = {
    "classes": (7, 8, 9),
    "nodata": (0, 1, 2, 3, 4, 6),  # unseen, water and cloud
    "scale": 1000 / 0.926625**2,  # pixels in 1000 km2
}
_SNOW = {"nodata": tuple(range(101, 256))}
_CRIS = {
    "select": {"orbit_pass": 13.5},
    # To ppbv. NASA warns that it was worked out with the molar mass of carbon dioxide.
    "scale": 28.97 / 44.01 * 1e9,
}
_REANALYSIS = "a reanalysis, not an observation"
_AFTERNOON = "it passes at 13:30, where Terra passed at 10:30"


def _clouds(layer: str, quantity: str, units: str) -> list[Collection]:
    return [
        Collection(layer, "MOD08_M3", "6.1", (f"{quantity}_Mean_Mean",), units, "2000-02", 400),
        Collection(
            layer, "CLDPROP_M3_VIIRS_NOAA20", "1.1", (f"{quantity}/Mean",), units, "2018-03", 640
        ),
    ]


def _temperatures(layer: str, time: str) -> list[Collection]:
    return [
        Collection(layer, "MOD11C3", "061", (f"LST_{time}_CMG",), "K", "2000-02", 75),
        Collection(
            layer, "VJ121C3", "002", (f"LST_{time}",), "K", "2018-01", 75, caveat=_AFTERNOON
        ),
    ]


# fmt: off
COLLECTIONS = (
    Collection("ndvi", "MOD13C2", "061", ("CMG 0.05 Deg Monthly NDVI",), "1", "2000-02", 100,
               _mask("CMG 0.05 Deg Monthly pixel reliability", [0, 1, 2, 3])),
    Collection("ndvi", "VJ113C2", "002", ("CMG 0.05 Deg monthly NDVI",), "1", "2018-01", 150),
    Collection("snow", "MOD10CM", "61", ("Snow_Cover_Monthly_CMG",), "percent", "2000-03", 2,
               _SNOW),
    Collection("snow", "VJ110C1", "2", ("Snow_Cover",), "percent", "2018-01", 200, _SNOW),
    *_temperatures("lst_day", "Day"),
    *_temperatures("lst_night", "Night"),
    *_clouds("cloud_optical_thickness", "Cloud_Optical_Thickness_Liquid", "1"),
    *_clouds("cloud_particle_radius", "Cloud_Effective_Radius_Liquid", "um"),
    *_clouds("cloud_fraction", "Cloud_Fraction", "1"),
    *_clouds("cloud_water", "Cloud_Water_Path_Liquid", "g m-2"),
    Collection("no2", "OMNO2d", "004", ("ColumnAmountNO2TropCloudScreened",), "molecules cm-2",
               "2004-10", 330),
    Collection("no2", "HAQ_TROPOMI_NO2_GLOBAL_M_L3", "2.4", ("Tropospheric_NO2",), "molecules cm-2",
               "2019-01", 50),
    Collection("ozone", "OMTO3e", "004", ("ColumnAmountO3",), "DU", "2004-10", 90),
    Collection("ozone", "M2TMNXSLV", "5.12.4", ("TO3",), "DU", "1980-01", 55, caveat=_REANALYSIS),
    Collection("chlorophyll", "MODISA_L3m_CHL", None, ("chlor_a",), "mg m-3", "2002-07", 15,
               {"granules": "*.L3m.MO.*9km.nc"}),
    Collection("chlorophyll", "PACE_OCI_L3M_BGC", "3.2", ("chlor_a",), "mg m-3", "2024-03", 200,
               {"granules": "*.L3m.MO.*4km.nc"}),
    Collection("sst", "MODIS_AQUA_L3_SST_THERMAL_MONTHLY_9KM_DAYTIME_V2019.0", None, ("sst",),
               "degC", "2002-07", 10, {"granules": "*.L3m.MO.*9km.nc"}),
    Collection("sst", "VIIRSJ1_L3m_SST", None, ("sst",), "degC", "2018-01", 40,
               {"granules": "*.L3m.MO.*4km.nc"}),
    Collection("aod", "MOD08_M3", "6.1", ("Aerosol_Optical_Depth_Land_Ocean_Mean_Mean",), "1",
               "2000-02", 400),
    Collection("aod", "AERDB_M3_VIIRS_NOAA20", "2",
               ("Aerosol_Optical_Thickness_550_Land_Ocean_Mean",), "1", "2018-03", 6),
    Collection("fire", "MOD14A1", "061", ("FireMask",), "1", "2000-02", 800, _FIRE, has_tiles=True),
    Collection("fire", "VJ114A1", "002", ("FireMask",), "1", "2018-01", 1500, _FIRE, has_tiles=True,
               caveat="it sees smaller fires"),
    Collection("water_vapour", "MOD08_M3", "6.1", ("Atmospheric_Water_Vapor_Mean_Mean",), "cm",
               "2000-02", 400),
    Collection("water_vapour", "M2TMNXSLV", "5.12.4", ("TQV",), "kg m-2", "1980-01", 55,
               caveat=_REANALYSIS),
    Collection("lai", "MOD15A2H", "061", ("Lai_500m",), "1", "2000-02", 6000,
               _mask("FparLai_QC", [0, 1], [5, 7]), has_tiles=True),
    Collection("lai", "VJ115A2H", "002", ("Lai", "Lai_500m"), "1", "2018-01", 6000,
               _mask("FparLai_QC", [0, 1], [0, 2]), has_tiles=True),
    Collection("co", "MOP03JM", "9", ("RetrievedCOMixingRatioProfileDay",), "ppbv", "2000-03", 140,
               {"select": {"Prs": 700}}, last="2025-01"),
    Collection("co", "SNDRJ1IML3CDCCP", "2", ("co_mmr_midtrop",), "1", "2018-03", 3000, _CRIS,
               caveat="it is for about 500 hPa, where MOPITT's is for 700"),
)
# fmt: on

_TWINS = {"MYD15A2H": "MOD15A2H", "MCD15A2H": "MOD15A2H", "VNP15A2H": "VJ115A2H"}
_TWINS |= {"VJ215A2H": "VJ115A2H", "MYD14A1": "MOD14A1", "VNP14A1": "VJ114A1"}
_TWINS |= {f"MYD{own}": f"MOD{own}" for own in ("13C2", "11C3", "10CM", "08_M3")}
"""The same product from another satellite."""


def _called(name: str | None) -> list[Collection]:
    wanted = _TWINS.get(upper := (name or "").upper(), upper)
    return [own for own in COLLECTIONS if own.name.upper() == wanted]


def find(keys: SourceConfig) -> Collection | None:
    """For keys that are `completed`."""
    wanted = {name.lower() for name in keys.variables}
    found = (own for own in _called(keys.earthdata) if wanted & {*map(str.lower, own.variables)})
    return next(found, None)


def completed(keys: SourceConfig, layer: str) -> SourceConfig:
    """With what a known collection brings, for each key that is not set."""
    if not keys.earthdata:
        return keys
    known, defaults = _called(keys.earthdata), dict[str, Any](request_interval=REQUEST_INTERVAL)
    if known:
        defaults |= {"version": known[0].version, "granules": known[0].keys.get("granules")}
    if known and not keys.variable:
        if len(own := [one for one in known if one.layer == layer.lower()] or known) > 1:
            choices = ", ".join(one.variables[0] for one in own)
            raise EoFillError(
                f"layers.{layer}: set `variable`, for {keys.earthdata} has {choices}."
            )
        keys = keys.model_copy(update={"variable": own[0].variables})
    defaults |= collection.keys if (collection := find(keys)) else {}
    given = keys.model_dump(exclude_defaults=True)
    return keys.model_copy(update={key: defaults[key] for key in defaults.keys() - given})
