"""Fill the gaps in monthly Earth-observation layers.

`fill` fills a Dataset in one call. `open_layer` opens a layer that `eo-fill run` has published.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from eo_fill.core.errors import EoFillError

if TYPE_CHECKING:
    from eo_fill.operations.fill_dataset import fill
    from eo_fill.product.read.reader import open_layer

__all__ = ["EoFillError", "fill", "open_layer"]

# These import xarray, which every command would otherwise wait for.
_ON_USE = {"fill": "operations.fill_dataset", "open_layer": "product.read.reader"}


def __getattr__(name: str) -> Any:
    if name not in _ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_ON_USE[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
