"""What eo-fill's tables of NEO, GIBS and Earthdata layers know of a source."""

from eo_fill.config.layers import SourceConfig
from eo_fill.sources.providers import earthdata_collections, gibs_layers, neo_layers

KnownLayer = neo_layers.NeoLayer | gibs_layers.GibsLayer


def known_layer(config: SourceConfig, neo: str | None = None) -> KnownLayer | None:
    """`neo` is the dataset that the source's files are named for, which `config` may not say."""
    if config.gibs:
        return gibs_layers.find(config.gibs)
    if collection := earthdata_collections.find(config):
        return neo_layers.named(collection.layer)
    return neo_layers.find(neo or config.neo or "")


def credit(config: SourceConfig, neo: str | None) -> str | None:
    if config.earthdata:
        return f"NASA Earthdata, {config.earthdata}"
    return gibs_layers.CREDIT if config.gibs else neo_layers.CREDIT if neo else None
