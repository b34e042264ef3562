"""Maps as PNG, one colour for each cell. Far quicker than drawing a figure."""

import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

EMPTY = 255


def colour_range(field: np.ndarray, clipped: float = 2) -> tuple[float, float]:
    """Limits that a few extreme cells cannot stretch: `clipped` per cent at each end."""
    valued = field[np.isfinite(field)]
    if not valued.size:
        return 0.0, 1.0
    low, high = np.percentile(valued, [clipped, 100 - clipped])
    if low == high:  # a layer that is nearly all zeros
        low, high = valued.min(), valued.max()
    return float(low), float(high) if high > low else float(low) + 1


def levels(field: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    low, high = limits
    scaled = ((field - low) / (high - low)).clip(0, 1) * (EMPTY - 1)
    return np.nan_to_num(scaled.round(), nan=EMPTY).astype(np.uint8)


def map_png(
    field: np.ndarray, limits: tuple[float, float], width: int, colours: str = "viridis"
) -> bytes:
    """A picture of `field`, `width` pixels along its longer side, and clear where it is NaN."""
    image = Image.fromarray(levels(field, limits))
    ramp = colormaps[colours](np.linspace(0, 1, EMPTY), bytes=True)[:, :3]
    image.putpalette(ramp.tobytes() + b"\xff\xff\xff")  # the clear colour needs an entry too
    scale = width / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    encoded = io.BytesIO()
    image.resize(size, Image.Resampling.NEAREST).save(encoded, "PNG", transparency=EMPTY)
    return encoded.getvalue()
