"""A trained link as a predictor."""

from contextlib import nullcontext
from dataclasses import dataclass

from torch import Tensor

from eo_fill.config.settings import Network
from eo_fill.model.data.patches import Patch
from eo_fill.model.hypergraph import Hypergraph, Predictor
from eo_fill.model.networks import devices
from eo_fill.model.networks.unet import UNet
from eo_fill.model.topology import Link, Node


@dataclass(frozen=True)
class LinkDescription:
    link: Link
    network: Network
    channels: int


def load(graph: Hypergraph, node: Node) -> Predictor:
    described = graph.artifacts[node].description(LinkDescription)
    link, output = described.link, graph.output(node.layer)
    if node in graph.skipped:
        return lambda patch: graph.linear_path(link, node.layer, patch)
    with devices.seeded(0):
        network = UNet(described.channels, len(link.targets), described.network)
    devices.load_weights(graph.artifacts[node], network)
    devices.place(network).eval()

    def added(channels: Tensor, patch: Patch) -> Tensor:
        with devices.mixed_precision() if graph.uses_caches else nullcontext():
            return network(channels.to(devices.device()))[:, link.targets.index(node.layer)].cpu()

    def predict(patch: Patch) -> Tensor:
        linear = graph.linear_path(link, node.layer, patch)
        total = linear + graph.applied(added, link, patch, network.reach)
        return graph.encoding.decode(output, patch, total)

    return predict
