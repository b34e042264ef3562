"""The monthly layers of NASA's Global Imagery Browse Services (GIBS) that bear on NEO's."""

from dataclasses import dataclass, replace

from eo_fill.core.months import Month
from eo_fill.sources.providers import neo_layers

ADDRESS = "https://gibs.earthdata.nasa.gov"
CREDIT = "NASA Global Imagery Browse Services (GIBS)"


@dataclass(frozen=True)
class GibsLayer:
    id: str
    name: str
    long_name: str
    """Two layers of these tables are the same quantity exactly when their long names are."""
    units: str
    standard_name: str | None
    valid_range: tuple[float, float]
    caveat: str | None = None
    scale: float = 1
    """From the colour map's units to `units`, where they are of another kind."""
    ended: Month | None = None


def _successor(id: str, neo_id: str, caveat: str | None = None, scale: float = 1) -> GibsLayer:
    (neo,) = (layer for layer in neo_layers.LAYERS if layer.id == neo_id)
    return GibsLayer(
        id, neo.name, neo.long_name, neo.units, neo.standard_name, neo.valid_range, caveat, scale
    )


_CO = "mole_fraction_of_carbon_monoxide_in_air"
_REANALYSIS = "a reanalysis, not an observation"

# fmt: off
SURFACE_CO = GibsLayer("MOPITT_CO_Monthly_Surface_Mixing_Ratio_Day", "surface_co",
                       "Carbon monoxide at the surface", "ppbv", _CO, (0, 10_000), ended="2024-11")
LAYERS = (
    _successor("MODIS_Terra_L3_NDVI_Monthly", "MOD_NDVI_M", "it shows no values at or below 0"),
    _successor("MODIS_Terra_L3_Snow_Cover_Monthly_Average_Pct", "MOD10C1_M_SNOW",
               "it shows snow-free ground as missing"),
    _successor("MODIS_Terra_L3_Land_Surface_Temp_Monthly_Day", "MOD_LSTD_M"),
    _successor("MODIS_Terra_L3_Land_Surface_Temp_Monthly_Night", "MOD_LSTN_M"),
    replace(_successor("MODIS_Aqua_L3_SST_Thermal_9km_Day_Monthly", "MYD28M"), ended="2026-04"),
    _successor("MERRA2_Total_Aerosol_Optical_Thickness_550nm_Extinction_Monthly",
               "MODAL2_M_AER_OD", _REANALYSIS),
    _successor("MERRA2_Total_Precipitable_Water_Vapor_Monthly", "MODAL2_M_SKY_WV", _REANALYSIS,
               scale=0.1),
    GibsLayer("AIRS_L3_Carbon_Monoxide_500hPa_Volume_Mixing_Ratio_Monthly_Day", "co_500hpa",
              "Carbon monoxide at 500 hPa", "ppbv", _CO, (0, 10_000)),
    SURFACE_CO,
)
# fmt: on
LIVING = tuple(layer for layer in LAYERS if not layer.ended)


def find(layer_id: str) -> GibsLayer | None:
    return next((layer for layer in LAYERS if layer.id == layer_id), None)


def same_quantity(neo: neo_layers.NeoLayer) -> GibsLayer | None:
    return next((layer for layer in LAYERS if layer.long_name == neo.long_name), None)
