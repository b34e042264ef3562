"""The 19 NASA Earth Observations (NEO) layers of the paper: as a table of data."""

from dataclasses import dataclass, replace
from typing import Literal

CREDIT = "NASA Earth Observations (NEO)"


@dataclass(frozen=True)
class ColourBar:
    """What palette indices 0 and 254 stand for. NEO clipped its values to this; nature does not."""

    low: float
    high: float
    scale: Literal["linear", "log"] = "linear"
    confirmed: bool = True
    """False where no file or page bears the range out. It then converts nothing."""
    caveat: str | None = None


@dataclass(frozen=True)
class NeoLayer:
    id: str
    name: str
    role: Literal["input", "output"]
    long_name: str
    units: str
    standard_name: str | None
    colour_bar: ColourBar
    valid_range: tuple[float, float]
    """What is physically possible, with room to spare."""
    native_width: int = 3600
    old_id: str | None = None
    upstream: str | None = None
    """A pattern for the product name that NEO's later float files bear instead of the id."""
    zero_over_land: bool = False
    """Whether NEO's mark for no data also stands for zero."""


_ASSUMED_LINEAR = "its range is documented, but that it is linear is assumed"
_LAND_TEMPERATURES, _LAND_ANOMALIES = (-110, 100), (-60, 60)

# fmt: off
LAYERS = (
    NeoLayer("MOD_NDVI_M", "ndvi", "input", "Normalized difference vegetation index", "1",
             "normalized_difference_vegetation_index", ColourBar(-0.1, 0.9), (-1, 1),
             old_id="MOD13A2_M_NDVI", upstream="MOD13C2"),
    NeoLayer("MOD10C1_M_SNOW", "snow", "input", "Snow cover", "percent",
             "surface_snow_area_fraction", ColourBar(0, 100, confirmed=False), (0, 100),
             upstream="MOD10C[1M]"),
    NeoLayer("MOD_LSTD_M", "lst_day", "input", "Land surface temperature by day", "degC",
             "surface_temperature", ColourBar(-25, 45), _LAND_TEMPERATURES,
             old_id="MOD11C1_M_LSTDA"),
    NeoLayer("MOD_LSTN_M", "lst_night", "input", "Land surface temperature by night", "degC",
             "surface_temperature", ColourBar(-25, 45), _LAND_TEMPERATURES,
             old_id="MOD11C1_M_LSTNI"),
    NeoLayer("MODAL2_M_CLD_OT", "cloud_optical_thickness", "input", "Cloud optical thickness", "1",
             "atmosphere_optical_thickness_due_to_cloud", ColourBar(0, 50, confirmed=False),
             (0, 160)),
    NeoLayer("MODAL2_M_CLD_RD", "cloud_particle_radius", "input", "Cloud particle radius", "um",
             None, ColourBar(4, 40, confirmed=False), (0, 100)),
    NeoLayer("MODAL2_M_CLD_FR", "cloud_fraction", "input", "Cloud fraction", "1",
             "cloud_area_fraction", ColourBar(0, 1, confirmed=False), (0, 1)),
    NeoLayer("MODAL2_M_CLD_WP", "cloud_water", "input", "Cloud water content", "g m-2",
             None, ColourBar(0, 1000, caveat=_ASSUMED_LINEAR), (0, 10_000)),
    # NEO's own label, 1e9 molecules mm-2, is 100 times too small.
    NeoLayer("AURA_NO2_M", "no2", "input", "Nitrogen dioxide", "1e13 molecules cm-2",
             "troposphere_mole_content_of_nitrogen_dioxide", ColourBar(0, 1500), (0, 100_000),
             native_width=1440),
    NeoLayer("AURA_OZONE_M", "ozone", "input", "Total ozone", "DU",
             "atmosphere_mole_content_of_ozone", ColourBar(100, 500, confirmed=False), (0, 800),
             native_width=1440),
    NeoLayer("MY1DMM_CHLORA", "chlorophyll", "input", "Chlorophyll concentration", "mg m-3",
             "mass_concentration_of_chlorophyll_a_in_sea_water",
             ColourBar(0.01, 74.3, "log", caveat="that range is from NEO's 8-day product"),
             (0, 1000)),
    NeoLayer("MYD28M", "sst", "input", "Sea surface temperature", "degC",
             "sea_surface_temperature", ColourBar(-2, 35), (-3, 45)),
    NeoLayer("MODAL2_M_AER_OD", "aod", "output", "Aerosol optical thickness", "1",
             "atmosphere_optical_thickness_due_to_ambient_aerosol_particles",
             ColourBar(0, 1, confirmed=False), (0, 10)),
    NeoLayer("MOD14A1_M_FIRE", "fire", "output", "Active fire pixels per 1000 km2 per day",
             "1e-3 km-2 day-1", None, ColourBar(0.1, 30, "log"), (0, 1200), zero_over_land=True),
    NeoLayer("MODAL2_M_SKY_WV", "water_vapour", "output", "Water vapour", "cm",
             "lwe_thickness_of_atmosphere_mass_content_of_water_vapor", ColourBar(0, 6), (0, 12)),
    NeoLayer("MOD_LSTAD_M", "lst_day_anomaly", "output", "Land surface temperature anomaly by day",
             "K", "surface_temperature_anomaly", ColourBar(-12, 12, confirmed=False),
             _LAND_ANOMALIES),
    NeoLayer("MOD_LSTAN_M", "lst_night_anomaly", "output",
             "Land surface temperature anomaly by night",
             "K", "surface_temperature_anomaly", ColourBar(-12, 12, confirmed=False),
             _LAND_ANOMALIES),
    NeoLayer("MOD15A2_M_LAI", "lai", "output", "Leaf area index", "m2 m-2",
             "leaf_area_index", ColourBar(0, 7, caveat=_ASSUMED_LINEAR), (0, 10)),
    NeoLayer("MOP_CO_M", "co", "output", "Carbon monoxide at about 12,000 ft", "ppbv",
             "mole_fraction_of_carbon_monoxide_in_air", ColourBar(0, 300), (0, 10_000),
             native_width=360),
)
# fmt: on

_AQUA_TWINS = [
    replace(layer, id=layer.id.replace("MODAL2", "MYDAL2"), name=f"{layer.name}_aqua")
    for layer in LAYERS
    if layer.id.startswith("MODAL2")
]
_BY_ID = {key: layer for layer in (*LAYERS, *_AQUA_TWINS) for key in (layer.id, layer.old_id)}


def find(dataset_id: str) -> NeoLayer | None:
    """The layer with this id or older id, or the Aqua twin of one."""
    return _BY_ID.get(dataset_id.upper())


def named(name: str) -> NeoLayer:
    (layer,) = (layer for layer in LAYERS if layer.name == name)
    return layer


def canonical(dataset_id: str) -> str:
    layer = find(dataset_id)
    return layer.id if layer else dataset_id.upper()


def aqua_twin(layer: NeoLayer) -> NeoLayer | None:
    """The same quantity from the afternoon satellite: a series of its own, never mixed in."""
    return find(layer.id.replace("MODAL2", "MYDAL2")) if "MODAL2" in layer.id else None
