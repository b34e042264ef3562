"""Laying out the part of the hypergraph that leads to one layer, for the report to draw as SVG."""

from dataclasses import dataclass

from eo_fill.model.manifest import LayerModel, PathWeight

_ROW = 22
_TOP = 36


@dataclass(frozen=True)
class PlacedPath:
    path: PathWeight
    y: float
    strength: float
    """Its weight's size, from 0 to 1 for the greatest."""


@dataclass(frozen=True)
class Diagram:
    """Three columns: the layers that are read, the paths, and the layer that they predict."""

    height: int
    sources: dict[str, float]
    paths: list[PlacedPath]
    target_y: float


def draw_graph(model: LayerModel) -> Diagram:
    sources = list(dict.fromkeys(source for path in model.paths for source in path.sources))
    body = _ROW * max(len(model.paths), len(sources), 2)
    greatest = max((abs(path.weight) for path in model.paths), default=0) or 1

    def spread(count: int) -> list[float]:
        return [round(_TOP + body * (row + 0.5) / count, 1) for row in range(count)]

    return Diagram(
        height=_TOP + body,
        sources=dict(zip(sources, spread(len(sources)), strict=True)),
        paths=[
            PlacedPath(path, y, round(abs(path.weight) / greatest, 3))
            for path, y in zip(model.paths, spread(len(model.paths)), strict=True)
        ],
        target_y=_TOP + body / 2,
    )
