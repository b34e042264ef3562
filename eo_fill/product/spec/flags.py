"""The flags of a published cell: the model's own, and one for what the archive adjusted."""

from typing import Any

import numpy as np

from eo_fill.model.fill.filled_month import Flag

ADJUSTED = np.uint8(100)
"""Observed by a later source of a chain, with that source's offset removed."""

_NAMED = {int(flag): flag.name.lower() for flag in Flag} | {int(ADJUSTED): "observed_adjusted"}
MEANINGS = dict(sorted(_NAMED.items()))
EXTRAPOLATED = MEANINGS[Flag.EXTRAPOLATED], MEANINGS[Flag.EXTRAPOLATED_CLIMATOLOGY]


def is_observed(flag: Any) -> Any:
    return (flag == int(Flag.OBSERVED)) | (flag == ADJUSTED)


def is_filled(flag: Any) -> Any:
    return ~is_observed(flag) & ~is_empty(flag)


def is_empty(flag: Any) -> Any:
    return (flag == int(Flag.OUTSIDE_DOMAIN)) | (flag == int(Flag.UNOBSERVED_SEASON))
