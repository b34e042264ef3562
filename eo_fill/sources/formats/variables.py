"""A file of named arrays, whatever its format, and the choice of one of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from eo_fill.core.errors import EoFillError
from eo_fill.sources.formats.attributes import Attributes

Index = tuple[slice, ...]

_QUALITY = re.compile(
    r"(^|[_ .-])(qa|qc|qual|quality\w*|flags?|reliability|nobs|n_?obs|num_?obs\w*|numobs|"
    r"pixel_counts?|uncertainty|cell_?area|areacell\w?)($|[_ .-])|(?-i:[a-z](QA|QC)$)|"
    r"^(counts?|n|weights?|area|num)$|number of (valid )?(obs|pixels|samples|retrievals)",
    re.IGNORECASE,
)
_COMPANION = re.compile(r"(.+)_(counts?|ct|n|num|std|stdev|stddev|sdev|sd|err|error|unc)", re.I)


@dataclass(eq=False)
class Variable:
    path: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    describe: Callable[[], Mapping[Any, Any]]
    load: Callable[[Index], np.ndarray]
    chunks: Mapping[Any, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=object))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @cached_property
    def attrs(self) -> Attributes:
        return Attributes(self.describe())

    @cached_property
    def values(self) -> np.ndarray:
        return np.asarray(self.load((slice(None),) * len(self.shape)))

    def is_called(self, name: str) -> bool:
        """By its name, or by the end of its path. Tools write spaces as underscores."""
        own, wanted = (
            f"/{text.strip('/')}".lower().replace(" ", "_") for text in (self.path, name)
        )
        return own.endswith(wanted)


@dataclass(frozen=True)
class Container:
    variables: Sequence[Variable]
    attrs: Attributes
    is_hdf4: bool = False

    def beside(self, variable: Variable, name: str) -> Variable | None:
        """The one of that name, from the variable's own group if that has it."""
        found = [other for other in self.variables if name and other.is_called(name)]
        group = variable.path.removesuffix(variable.name)
        return min(found, key=lambda other: other.path != group + name, default=None)

    def named(self, names: Sequence[str]) -> Variable | None:
        for name in names:
            found = [variable for variable in self.variables if variable.is_called(name)]
            found = [variable for variable in found if variable.path == name.strip("/")] or found
            if len(found) > 1:
                paths = ", ".join(variable.path for variable in found[:10])
                raise EoFillError(f"it has several {name!r}. Set `variable` to one of: {paths}.")
            if found:
                return found[0]
        return None

    def labels(self, variables: Sequence[Variable]) -> list[str]:
        """The shortest that `variable` takes for each."""
        names = [variable.name for variable in self.variables]
        return [own.name if names.count(own.name) == 1 else own.path for own in variables]


def sized_dims(dims: Sequence[str], shape: Sequence[int]) -> tuple[str, ...]:
    """HDF's libraries make names up for dimensions that have none. Those match by size alone."""
    named: list[str] = []
    for dim, size in zip(dims, shape, strict=True):
        own = f"unnamed {size}" if re.search(r"phony_dim_\d+$|^fakeDim\d+$", dim) else dim
        while own in named:
            own += "'"
        named.append(own)
    return tuple(named)


def is_about_others(name: str, long_name: str, siblings: Sequence[str]) -> bool:
    """Whether it gives the quality, count or error of data, and is none itself."""
    companion = _COMPANION.fullmatch(name)
    is_count = re.search("^number of", long_name, re.IGNORECASE) and _QUALITY.search(long_name)
    return bool(_QUALITY.search(name) or is_count or (companion and companion[1] in siblings))
