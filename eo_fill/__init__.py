"""Fill the gaps in monthly Earth-observation layers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eo_fill.product.read.reader import open_layer

__all__ = ["open_layer"]


def __getattr__(name: str) -> Any:
    # The reader imports xarray, which every command would otherwise wait for.
    if name == "open_layer":
        from eo_fill.product.read.reader import open_layer

        return open_layer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
