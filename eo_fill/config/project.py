"""The project file: reading it, and saying what is wrong with it."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ValidationError, model_validator
from pydantic_core import ErrorDetails

from eo_fill.config.layers import GridConfig, Layers
from eo_fill.config.tables import (
    ComputeConfig,
    ModelConfig,
    ProductConfig,
    RetrainConfig,
    ScheduleConfig,
    Table,
)
from eo_fill.core.errors import EoFillError

MAX_BYTES = 1_000_000
MAX_PROBLEMS_SHOWN = 5
STATE_FOLDER = ".eo-fill"


class Tables(Table):
    grid: GridConfig = GridConfig()
    model: ModelConfig = ModelConfig()
    compute: ComputeConfig = ComputeConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    retrain: RetrainConfig = RetrainConfig()
    product: ProductConfig = ProductConfig()
    layers: Layers

    @model_validator(mode="after")
    def _has_an_output(self) -> Self:
        if not self.outputs:
            raise ValueError('there is nothing to fill. Give at least one layer role = "output"')
        return self

    @property
    def inputs(self) -> list[str]:
        return sorted(name for name, layer in self.layers.items() if layer.role == "input")

    @property
    def outputs(self) -> list[str]:
        return sorted(name for name, layer in self.layers.items() if layer.role == "output")

    @property
    def statics(self) -> list[str]:
        return sorted(name for name, layer in self.layers.items() if layer.role == "static")


class Project(Tables):
    """A project file's tables, and the places beside it."""

    file: Path

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def archive_path(self) -> Path:
        """The first archive. A version on another grid has its own."""
        return self.folder / "archive.zarr"

    @property
    def archive_paths(self) -> list[Path]:
        """The archives of all versions, as far as they exist."""
        paths = [self.archive_path, *sorted(self.folder.glob("archives/[!.]*.zarr"))]
        return [path for path in paths if path.is_dir()]

    @property
    def models_folder(self) -> Path:
        return self.folder / "models"

    @property
    def state_folder(self) -> Path:
        """Locks and the journals of unfinished work."""
        return self.folder / STATE_FOLDER

    @property
    def product_location(self) -> str:
        return self.product.resolve(self.folder)


def project_file_at(path: Path | str) -> Path:
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        file /= "project.toml"
    return file.parent.resolve() / file.name


def load_project(path: Path | str) -> Project:
    """Read a project file, or a folder's project.toml. Raises one message for all its faults."""
    file = project_file_at(path)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise EoFillError(f"{file} is over 1 MB, so it is no project file. Check the path.")
        text = file.read_text(encoding="utf-8-sig")
        tables = Tables.model_validate(tomllib.loads(text))
    except FileNotFoundError as error:
        raise EoFillError(
            f"{file} does not exist. Check the path, or write one with `eo-fill init FOLDER`."
        ) from error
    except OSError as error:
        raise EoFillError(f"{file} cannot be read: {error.strerror}. Check its owner.") from error
    except UnicodeDecodeError as error:
        raise EoFillError(f"{file} is not UTF-8 text. Save it as UTF-8 TOML.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EoFillError(f"{file} is not valid TOML: {error}. Correct it.") from error
    except ValidationError as error:
        # Not chained: pydantic quotes the values, and a source's URL may hold a password.
        raise EoFillError(_explain(file, error.errors())) from None
    return Project.model_construct(file=file, **dict(tables))


def _explain(file: Path, errors: list[ErrorDetails]) -> str:
    # A mistyped key also leaves the right one missing, which is no second fault.
    unknown = [error for error in errors if error["type"] == "extra_forbidden"]
    problems = [_describe(error) for error in (unknown or errors)[:MAX_PROBLEMS_SHOWN]]
    return f"{file}: " + "\n  Also, ".join(problems)


def _describe(error: ErrorDetails) -> str:
    path = [part for part in error["loc"] if part != "[key]"]
    key = ".".join(map(str, path))
    if error["type"] == "extra_forbidden":
        known = _keys_at(Tables, path[:-1])
        close = difflib.get_close_matches(str(path[-1]).lower(), known, n=1)
        advice = f"Did you mean `{close[0]}`?" if close else f"The keys are {', '.join(known)}."
        return f"`{key}` is not a key that eo-fill knows. {advice}"
    if error["type"] == "missing":
        return f"`{key}` is missing. Add it."
    if error["type"] in ("model_type", "dict_type"):
        return f"`{key}` must be a table. Write it as [{key}]."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{key}`: {cause.rstrip('.')}." if key else f"{cause.rstrip('.')}."


def _keys_at(annotation: Any, path: Sequence[str | int]) -> list[str]:
    """The keys of the table that `path` leads to from a value of this type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is dict:
        return _keys_at(arguments[1], path[1:])
    if origin in (list, tuple):
        return _keys_at(arguments[0], path[1:])
    if origin is not None:  # optional, or annotated
        return _keys_at(arguments[0], path)
    assert issubclass(annotation, BaseModel)
    fields = annotation.model_fields
    return _keys_at(fields[path[0]].annotation, path[1:]) if path else list(fields)
