"""The published product: NetCDF, STAC, the report and the reader. catalog/ specifies it."""
