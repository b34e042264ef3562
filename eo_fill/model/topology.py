"""The hypergraph's nodes and links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NewType

from pydantic_core import core_schema

Kind = NewType("Kind", str)

E, EH, AH, CH = LINK_KINDS = Kind("E"), Kind("EH"), Kind("AH"), Kind("CH")
CLIMATOLOGY, SEASONAL, REGRESSION = Kind("climatology"), Kind("seasonal"), Kind("regression")
MEDIAN, TEACHER, STUDENT, MTE = Kind("median"), Kind("teacher"), Kind("student"), Kind("MTE")
# These name what is stored about a layer, and predict nothing.
INPUT, OUTPUT = Kind("input"), Kind("output")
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
    def cache(self) -> "Node":
        return replace(self, is_cache=True)

    def __str__(self) -> str:
        prefix = "cache" if self.is_cache else ""
        return ".".join(filter(None, (prefix, self.kind, self.source, self.layer)))

    @classmethod
    def parse(cls, text: object) -> "Node":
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
    """The input layers that it reads."""
    nodes: tuple[Node, ...] = ()
    """The other outputs' predictions that it reads."""
    skip: Kind = SEASONAL
    """Its linear path: the kind of node that it adds to."""

    @property
    def kind(self) -> Kind:
        return self.name.kind


def links_into(output: str, inputs: Sequence[str], outputs: Sequence[str]) -> list[Link]:
    if not inputs:
        return []
    targets, others = (output,), [other for other in outputs if other != output]
    aggregates = tuple(Node(AH, other) for other in outputs)
    return [
        *(Link(Node(E, output, name), targets, (name,)) for name in inputs),
        *(Link(Node(EH, output, other), targets, nodes=(Node(MEDIAN, other),)) for other in others),
        Link(Node(AH, output), targets, tuple(inputs), skip=REGRESSION),
        Link(Node(CH, output), targets, tuple(inputs), aggregates, skip=REGRESSION),
    ]
