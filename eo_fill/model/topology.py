"""The hypergraph's nodes and links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NewType

from pydantic_core import core_schema

Kind = NewType("Kind", str)

E, EH, AH, CH = LINK_KINDS = Kind("E"), Kind("EH"), Kind("AH"), Kind("CH")
CLIMATOLOGY, SEASONAL, REGRESSION = Kind("climatology"), Kind("seasonal"), Kind("regression")
MEDIAN, TEACHER, STUDENT, MTE = Kind("median"), Kind("teacher"), Kind("student"), Kind("MTE")
# These name what is stored about a layer, and predict nothing.
SURVEY, INPUT, OUTPUT, STATIC = Kind("survey"), Kind("input"), Kind("output"), Kind("static")
CALIBRATION, VALIDATION = Kind("calibration"), Kind("validation")


@dataclass(frozen=True)
class Node:
    """A predictor of `layer`, written KIND.LAYER or KIND.SOURCE.LAYER."""

    kind: Kind
    layer: str
    source: str = ""
    is_cache: bool = False
    """Stands for the predictor's stored maps."""

    @property
    def cache(self) -> Node:
        return replace(self, is_cache=True)

    def __str__(self) -> str:
        prefix = "cache" if self.is_cache else ""
        return ".".join(filter(None, (prefix, self.kind, self.source, self.layer)))

    @classmethod
    def parse(cls, text: object) -> Node:
        kind, _, rest = str(text).partition(".")
        source, _, layer = rest.rpartition(".")
        return cls(Kind(kind), layer, source)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        as_text = core_schema.to_string_ser_schema(when_used="always")
        return core_schema.no_info_plain_validator_function(cls.parse, serialization=as_text)


@dataclass(frozen=True)
class Link:
    name: Node
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    """The layers whose observations it reads."""
    nodes: tuple[Node, ...] = ()
    """The other outputs' predictions that it reads."""
    skip: Kind = SEASONAL
    """Its linear path: the kind of node that it adds to."""
    statics: tuple[str, ...] = ()

    @property
    def kind(self) -> Kind:
        return self.name.kind


def links_into(
    output: str,
    inputs: Sequence[str],
    statics: tuple[str, ...] = (),
    edges: int | None = None,
    second_hop: Sequence[str] = (),
) -> list[Link]:
    """Edges from the first of `inputs`, and hyperedges. `second_hop` names all the outputs."""
    if not inputs:
        return []
    link = partial(Link, targets=(output,), statics=statics)
    aggregate = partial(link, inputs=tuple(inputs), skip=REGRESSION)
    others = [other for other in second_hop if other != output]
    aggregates = tuple(Node(AH, other) for other in second_hop)
    return [
        *(link(Node(E, output, name), inputs=(name,)) for name in inputs[:edges]),
        *(link(Node(EH, output, other), nodes=(Node(MEDIAN, other),)) for other in others),
        aggregate(Node(AH, output)),
        *([aggregate(Node(CH, output), nodes=aggregates)] if second_hop else []),
    ]
