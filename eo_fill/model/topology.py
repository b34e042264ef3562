"""The hypergraph's links, and the names of its nodes.

A node is named KIND.OUTPUT or KIND.SOURCE.OUTPUT, and gives a map of its output for any month.
"""

from collections.abc import Sequence
from dataclasses import dataclass

LINK_KINDS = ("E", "EH", "AH", "CH")
CHEAP_KINDS = ("climatology", "seasonal", "regression", "trees")


@dataclass(frozen=True)
class Link:
    name: str
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    """The input layers that it reads."""
    nodes: tuple[str, ...] = ()
    """The other outputs' predictions that it reads."""
    skip: str = "seasonal"
    """The kind of node that the network adds to, when it works on anomalies."""

    @property
    def kind(self) -> str:
        return kind_of(self.name)


def kind_of(node: str) -> str:
    return node.partition(".")[0]


def output_of(node: str) -> str:
    return node.rpartition(".")[2]


def edges(inputs: Sequence[str], output: str) -> list[Link]:
    return [Link(f"E.{name}.{output}", (output,), (name,)) for name in inputs]


def links_into(output: str, inputs: Sequence[str], outputs: Sequence[str]) -> list[Link]:
    if not inputs:
        return []
    others = [other for other in outputs if other != output]
    aggregates = tuple(f"AH.{other}" for other in outputs)
    return [
        *edges(inputs, output),
        *(Link(f"EH.{other}.{output}", (output,), nodes=(f"median.{other}",)) for other in others),
        Link(f"AH.{output}", (output,), tuple(inputs), skip="regression"),
        Link(f"CH.{output}", (output,), tuple(inputs), aggregates, skip="regression"),
    ]
