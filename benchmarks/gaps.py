"""Taking observations out of real layers."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

HOLE_SHARE = 0.3


def with_holes(layer: xr.DataArray, months: int, lost_months: float = 0) -> xr.DataArray:
    """Its last observed months lose cloud-like patches, and this share of them their whole map."""
    random, hidden = np.random.default_rng(0), np.zeros(layer.shape, bool)
    last = np.flatnonzero(layer.notnull().any(["lat", "lon"]))[-months:]
    radius = layer.sizes["lat"] / 12
    noise = gaussian_filter(
        random.normal(size=hidden[last].shape), (0, radius, radius), mode="wrap"
    )
    hidden[last] = noise < np.quantile(noise, HOLE_SHARE, axis=(1, 2), keepdims=True)
    hidden[last[random.random(len(last)) < lost_months]] = True
    return layer.where(~hidden)
