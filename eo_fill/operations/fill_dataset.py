"""Training and filling in one call, in the caller's own process."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from pydantic import ValidationError

from eo_fill.compute.executor import LocalExecutor, Task, local_executor
from eo_fill.config.settings import Settings
from eo_fill.config.tables import ModelConfig
from eo_fill.core.display import show_progress
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import ALWAYS, Month, ordinal, span
from eo_fill.core.progress import Progress, no_progress
from eo_fill.model.fill.filled_month import Flag
from eo_fill.model.manifest import ErrorModel, LayerModel, Manifest, Roles
from eo_fill.model.members.drawing import Intervals, MemberDrawer, check_members
from eo_fill.operations.dataset_cube import DatasetCube, DatasetLayer
from eo_fill.operations.items import runs_of_months, work_of
from eo_fill.product.read.lazy_arrays import lazy_array
from eo_fill.product.spec import cf
from eo_fill.sources.formats.arrays_of_maps import data_variables, map_variables
from eo_fill.sources.formats.coordinates import Coordinates
from eo_fill.sources.formats.netcdf import from_dataset
from eo_fill.training.splits import FEWEST_LABELLED, FEWEST_SHARED

_PACKING_ATTRS = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def fill(
    dataset: xr.Dataset | xr.DataArray,
    outputs: Sequence[str] | str | None = None,
    *,
    predictors: Mapping[str, Sequence[str]] | None = None,
    members: int = 0,
    workers: int | None = None,
    progress: bool = True,
    **model: Any,
) -> xr.Dataset:
    """Fill the gaps in monthly maps, by the same method as `eo-fill run`.

    It trains a model on `dataset` in this process, and keeps no file. While it runs it needs
    room in the temporary folder for a few times the data.

    Args:
        dataset: Monthly maps on one latitude-longitude grid, in memory or lazy, with NaN for
            gaps. Coordinates may have any usual names, order and calendar, and months may be
            absent from the time axis. A cell that never has a value stays empty, and so does
            one that never has a value in that season. Maps without a time, such as elevation,
            and series without a grid, such as a climate index, help to fill the others.
        outputs: The variables to fill. Each needs 24 observed months, and is filled with the help
            of all the others. By default, every variable with gaps.
        predictors: For an output that may use only some of the others, their names. With none,
            as in `{"lai": []}`, its fill is independent of them.
        members: Adds `NAME_members`, with a leading dimension `member`: this many plausible
            complete records, drawn lazily as a Dask array. `seed` chooses them too.
        workers: How many cores to use. By default, all.
        progress: Whether to show progress, in a terminal or a notebook.
        **model: Keys of the project file's [model] table, such as `seed=1`.

    Returns:
        A Dataset on the caller's own coordinates and dimension order. For each output it has
        `NAME`, with observed values and attributes kept; `NAME_flag`, which says how each value
        was made; and `NAME_lower` and `NAME_upper`, the ends of a 90% interval. The attributes
        of `NAME` that start with `eo_fill_validation_` give its error on withheld months.

    Raises:
        EoFillError: For input that cannot be filled. The message says why, and what to do.

    Example:
        >>> filled = eo_fill.fill(xr.open_dataset("layers.nc"), outputs=["lai"])
        >>> filled.lai.attrs["eo_fill_validation_relative_mse"]  # below 1 beats climatology
    """
    check_members(members)
    settings, dataset = _settings(model), _as_dataset(dataset)
    if members and "member" in {*dataset.dims, *dataset.variables}:
        raise EoFillError("The data already has a `member`. Rename it, or choose one and drop it.")
    wanted = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="eo-fill-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        report = stack.enter_context(show_progress()) if progress else no_progress
        cube = DatasetCube(dataset, _layer_names(dataset, wanted or []), folder)
        cube.add_helpers(dataset)
        roles, executor = _roles(cube, wanted, predictors or {}), local_executor(workers)
        executor.check_libraries()
        from eo_fill.training.train import train_model

        trained = train_model(cube, roles, settings, folder, executor, report)
        fields = _fill(trained, cube, roles.outputs, executor, report)
        manifest, variables = Manifest.load(trained), dict[str, xr.Variable]()
        for note in manifest.notes:
            warnings.warn(note, stacklevel=2)
        for key in roles.outputs:
            used = [cube.layers[own].name for own in manifest.layers[key].predictors]
            variables |= _described(cube.layers[key], fields[key], manifest.layers[key], used)
    bounds = [(axis.encoding | axis.attrs).get("bounds") for axis in dataset.coords.values()]
    variables |= {name: dataset.variables[name] for name in bounds if name in dataset.data_vars}
    filled = xr.Dataset(variables, dataset.coords, dataset.attrs)
    for key in roles.outputs if members else ():
        layer, errors = cube.layers[key], manifest.layers[key].error_model or ErrorModel.cautious()
        observed = sorted(map(ordinal, layer.digests))
        drawer = MemberDrawer(errors, cube.grid, observed, layer.name, settings.seed)
        drawn = _members(layer, filled, drawer, members)
        filled = cf.with_members(filled, layer.name, drawn, settings.seed)
    return filled


def _settings(keys: dict[str, Any]) -> Settings:
    try:
        return ModelConfig(**keys).settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise EoFillError(
            f"fill() cannot take {fault['loc'][0]}={fault['input']!r}: {fault['msg'].lower()}. "
            f"Its settings are {', '.join(ModelConfig.model_fields)}."
        ) from None


def _as_dataset(data: object) -> xr.Dataset:
    if isinstance(data, xr.DataArray):
        return data.to_dataset(name="layer" if data.name is None else str(data.name))
    if not isinstance(data, xr.Dataset):
        raise EoFillError(
            f"fill() takes an xarray Dataset or DataArray, not a {type(data).__name__}. "
            "Open a file with xarray.open_dataset first."
        )
    return data


def _layer_names(dataset: xr.Dataset, outputs: list[str]) -> list[str]:
    found = [own for own in map_variables(Coordinates(from_dataset(dataset))) if len(own.dims) > 2]
    kept = data_variables(found)
    maps = [own.path for own in found if own in kept or own.path in outputs]
    if not maps:
        raise EoFillError(
            "No variable has a time, a latitude and a longitude. Give the data one-dimensional "
            "coordinates named time, lat and lon, the last two in degrees."
        )
    for name in set(outputs).difference(maps):
        raise EoFillError(f"There is no series of maps {name!r}. Choose from: {', '.join(maps)}.")
    usable = [n for n in maps if n in outputs or dataset[n].squeeze().ndim <= 3] or maps
    for name in sorted(set(maps).difference(usable)):
        warnings.warn(f"{name} has more than one map a month, and is left out.", stacklevel=3)
    return usable


def _roles(
    cube: DatasetCube, wanted: list[str] | None, predictors: Mapping[str, Sequence[str]]
) -> Roles:
    layers = {key: layer for key, layer in cube.layers.items() if key not in cube.helpers}
    outputs = [k for k, v in layers.items() if (v.lacking if wanted is None else v.name in wanted)]
    if not outputs:
        months = [month for layer in layers.values() for month in layer.steps]
        advice = "To fill the months that its time axis lacks, add them with .reindex() first."
        lacks_months = len(span(months)) > len(set(months))
        raise EoFillError(f"The data has no gap to fill. {advice if lacks_months else ''}".strip())
    for layer in (layers[key] for key in outputs):
        if len(layer.digests) < FEWEST_LABELLED:
            raise EoFillError(
                f"{layer.name} has {len(layer.digests)} observed months, and filling it needs "
                f"{FEWEST_LABELLED}. Give a longer record, or name other `outputs`."
            )
    keys = {layer.name: key for key, layer in cube.layers.items()}
    named = {name: [own] if isinstance(own, str) else own for name, own in predictors.items()}
    for name, own in named.items():
        if keys.get(name) not in outputs or name in own or not keys.keys() >= set(own):
            raise EoFillError(
                f"`predictors` cannot give {name!r} the layers {list(own)}. Name an output, and "
                f"for it others from: {', '.join(keys)}."
            )
    labelled = {month for key in outputs for month in layers[key].digests}
    statics = [key for key in cube.helpers if ALWAYS in cube.layers[key].digests]
    series = [
        key
        for key in cube.helpers
        if len(labelled & cube.layers[key].digests.keys()) >= FEWEST_SHARED
    ]
    return Roles(
        inputs=sorted([*layers.keys() - outputs, *series]),
        outputs=sorted(outputs),
        valid_ranges={key: layers[key].valid_range for key in sorted(layers)},
        statics=sorted(statics),
        predictors={
            keys[name]: sorted(keys[other] for other in own) for name, own in named.items()
        },
    )


def _fill(
    model: Path, cube: DatasetCube, outputs: list[str], executor: LocalExecutor, report: Progress
) -> dict[str, list[np.ndarray]]:
    """By output, a (step, lat, lon) array for each of the product's fields."""
    from eo_fill.model.fill.filler import Filler

    fields = {
        key: [np.empty(cube.layers[key].maps.shape, kind) for kind in cf.FIELDS.values()]
        for key in outputs
    }

    def fill_months(months: list[Month]) -> None:
        filler = Filler(model, cube)
        for month in months:
            for key in (key for key in outputs if month in cube.layers[key].steps):
                filled, _ = filler.layer(key).fill(ordinal(month))
                for field, values in zip(fields[key], filled, strict=True):
                    field[cube.layers[key].steps[month]] = values

    months = sorted({month for key in outputs for month in cube.layers[key].steps})
    lacking = [cube.layers[key].lacking for key in outputs]
    work = [sum(work_of(own[m]) for own in lacking if m in own) for m in months]
    tasks = [Task.of(fill_months, months[run]) for run in runs_of_months(work, executor.workers)]
    report("Filling", 0, len(tasks))
    for done, _ in enumerate(executor.run(tasks), start=1):
        report("Filling", done, len(tasks))
    return fields


def _described(
    layer: DatasetLayer, fields: list[np.ndarray], model: LayerModel, predictors: list[str]
) -> dict[str, xr.Variable]:
    given = layer.given
    variables = dict(zip(cf.FIELDS, map(layer.as_given, fields), strict=True))
    attrs = {key: value for key, value in given.attrs.items() if key not in _PACKING_ATTRS}
    if {"scale_factor", "add_offset"} & given.attrs.keys():  # its limits were packed too
        attrs = {key: value for key, value in attrs.items() if not key.startswith("valid_")}
    elif given.dtype == np.float64:  # the model works in single precision
        for field in ("values", "lower", "upper"):
            variables[field] = given.compute().where(
                variables["flag"] == Flag.OBSERVED, variables[field]
            )
    naming = attrs.get("long_name", layer.name), attrs.get("units"), attrs.get("standard_name")
    for field, own in cf.variable_attrs(layer.name, *naming).items():
        variables[field].attrs = {key: own[key] for key in own if key != "grid_mapping"}
        variables[field].encoding = {}
    figures = model.validation.model_dump(
        exclude={"by_age", "by_kind", "months"}, exclude_none=True
    )
    figures |= {f"relative_mse_in_{own.kind}": own.relative_mse for own in model.validation.by_kind}
    variables["values"].attrs = attrs | {
        "ancillary_variables": variables["values"].attrs["ancillary_variables"],
        "eo_fill_predictors": " ".join(predictors),
        **{f"eo_fill_validation_{name}": value for name, value in figures.items()},
    }
    return {cf.variable_name(layer.name, field): own for field, own in variables.items()}


def _members(
    layer: DatasetLayer, filled: xr.Dataset, drawer: MemberDrawer, count: int
) -> xr.Variable:
    fields = [
        filled.variables[cf.variable_name(layer.name, field)].transpose(..., *layer.dims)
        for field in Intervals._fields
    ]
    shape, (by_row, by_column) = fields[0].shape[-3:], layer.given_cells
    maps, months = [field.values.reshape(shape) for field in fields], np.zeros(shape[0], int)
    months[list(layer.steps.values())] = [ordinal(month) for month in layer.steps]

    def draw(
        which: np.ndarray, steps: np.ndarray, rows: np.ndarray, cols: np.ndarray
    ) -> np.ndarray:
        given = Intervals(*(own[np.ix_(steps, rows, cols)] for own in maps))
        return drawer.draw(which, months[steps], by_row[rows], by_column[cols], given)

    drawn = xr.Variable(("member", *layer.dims), lazy_array(draw, (count, *shape), maps[0].dtype))
    sizes = {"member": count, **layer.given.sizes}
    return drawn.chunk({"member": "auto", layer.dims[0]: "auto"}).set_dims(sizes).transpose(*sizes)
