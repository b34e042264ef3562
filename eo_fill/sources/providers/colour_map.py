"""GIBS colour maps, which turn the colours of its pictures back into values."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from eo_fill.core.errors import EoFillError

_CATCH_ALL = 5
"""An end bin this many times as wide as its neighbour stands for everything beyond the scale."""


@dataclass(frozen=True)
class ColourMap:
    colours: np.ndarray
    """0xRRGGBB, in order."""
    values: np.ndarray
    """NaN for the colours of no data and of classes such as cloud."""
    units: str | None

    def decode(self, rgba: np.ndarray) -> np.ndarray:
        """The values of a (rows, columns, 4) picture. NaN where it is transparent."""
        shown = rgba[..., 3] > 0
        colours = _packed(rgba[shown][:, :3])
        places = np.searchsorted(self.colours, colours).clip(max=len(self.colours) - 1)
        if strangers := np.count_nonzero(self.colours[places] != colours):
            raise EoFillError(
                f"{strangers:,} of its pixels have colours that are not in its colour map, so it "
                "is no picture of the data. Check `colormap`; the next run will try again."
            )
        values = np.full(shown.shape, np.nan, np.float32)
        values[shown] = self.values[places]
        return values


def parse(root: Element) -> ColourMap:
    try:
        return _parse(root)
    except (ValueError, KeyError, IndexError) as error:
        raise EoFillError("its colour map gives no scale of values. Check `colormap`.") from error


def _parse(root: Element) -> ColourMap:
    # Beside the scale, a file may have short maps for no data and for classes.
    scale = max(root.iter("ColorMap"), key=lambda part: len(_measured(part)))
    entries = _measured(scale)
    bins = np.array([_ends(entry.attrib["value"]) for entry in entries])
    order = np.argsort(bins[:, 0])
    lows, highs = bins[order].T
    middles = (np.nan_to_num(lows) + np.nan_to_num(highs)) / 2
    widths = highs - lows
    for end, beside, inner_edge in ((0, 1, highs), (-1, -2, lows)):
        if widths[end] > _CATCH_ALL * widths[beside]:
            middles[end] = inner_edge[end]
    values = dict.fromkeys(map(_colour, root.iter("ColorMapEntry")), np.nan)
    for index, middle in zip(order, middles, strict=True):
        if entries[index].get("transparent") != "true":
            values[_colour(entries[index])] = middle
    colours = sorted(values)
    return ColourMap(np.array(colours), np.array([values[c] for c in colours]), scale.get("units"))


def _measured(part: Element) -> list[Element]:
    entries = part.iter("ColorMapEntry")
    return [entry for entry in entries if entry.get("value") and entry.get("nodata") != "true"]


def _ends(value: str) -> tuple[float, float]:
    """Of 70, [70] or [259.4,260.0), or of a bin open at one end."""
    ends = re.sub(r"[\[\]()]", "", value).split(",")
    return float(ends[0] or "-inf"), float(ends[-1] or "inf")


def _colour(entry: Element) -> int:
    return int(_packed(np.array(entry.attrib["rgb"].split(","), int)))


def _packed(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
