"""Training on synthetic layers and looking at their fills."""

from dataclasses import replace

import numpy as np

from eo_fill.config.presets import STANDARD
from eo_fill.config.tables import ModelConfig
from eo_fill.core.months import ordinal
from eo_fill.model.fill.filler import Filler
from tests.synthetic_record import MONTHS, MemoryCube


def thorough(steps=10):
    """For tests of skill: with enough of the tuning, which other tests turn down."""
    method = (quick := ModelConfig(steps=steps).settings()).method
    regression = replace(method.regression, tuning_steps=12, tuning_cells=256)
    kriging = replace(method.kriging, tuning_steps=12, tuning_blocks=48)
    method = replace(method, regression=regression, kriging=kriging)
    folds = replace(quick.folds, counts=(2, 2))
    return replace(quick, method=method, folds=folds, selection=STANDARD.selection)


def filled(model, layers, layer, months=np.s_[:]):
    """Values, flags, lower and upper ends, each (month, lat, lon)."""
    filler = Filler(model, MemoryCube(layers)).layer(layer)
    results = [filler.fill(ordinal(month))[0] for month in MONTHS[months]]
    return [np.stack(fields) for fields in zip(*results, strict=True)]


def relative_error(model, given, layer, truth, months=np.s_[:]):
    """In the gaps of these months, over the climatology's."""
    years = np.ma.masked_invalid(given[layer]).reshape(6, 12, *truth.shape[1:])
    usual = np.tile(years.mean(0).filled(np.nan), (6, 1, 1))[months]
    values, lacking = filled(model, given, layer, months)[0], np.isnan(given[layer][months])
    errors = (np.where(lacking, guess - truth[months], np.nan) ** 2 for guess in (values, usual))
    own, reference = map(np.nanmean, errors)
    return own / reference


def coverage(model, given, layer, truth, months):
    _, _, lower, upper = filled(model, given, layer, months)
    inside = (lower <= truth[months]) & (truth[months] <= upper)
    return inside[np.isnan(given[layer][months]) & np.isfinite(truth[months])].mean()
