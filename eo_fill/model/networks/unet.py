"""The network of a link."""

from itertools import islice

import torch
from torch import Tensor, nn

from eo_fill.config.settings import Network


class UNet(nn.Module):
    """Takes (batch, channel, lat, lon) of any size to the same size."""

    def __init__(self, channels: int, outputs: int, shape: Network) -> None:
        super().__init__()
        width, light = shape.width, shape.light
        self.is_light = light

        def activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
            if light:
                return nn.Sequential(layer, nn.SiLU())
            return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))

        def convolution(before: int, after: int, stride: int = 1, dilation: int = 1) -> nn.Module:
            return activated(nn.Conv2d(before, after, 3, stride, dilation, dilation))

        self.stem = nn.Conv2d(channels, 2 * width, 1) if light else None
        self.linear = nn.Conv2d(channels, outputs, 1) if light else None
        self.entries, self.descents = nn.ModuleList(), nn.ModuleList()
        widths = [width * 2**level for level in range(shape.depth)]
        current = 2 * width if light else channels
        for size in widths:
            self.entries.append(convolution(current, size))
            extra = [] if light else [convolution(size, size)]
            self.descents.append(nn.Sequential(*extra, convolution(size, size, stride=2)))
            current = size
        self.middle = nn.ModuleList()
        for layer in range(shape.middle_layers):
            self.middle.append(convolution(current, 2 * widths[-1], dilation=2**layer))
            current = 2 * widths[-1]
        self.ascents, self.joins = nn.ModuleList(), nn.ModuleList()
        for size in reversed(widths):
            self.ascents.append(activated(nn.ConvTranspose2d(current, size, 3, 2, 1, 1)))
            current = size if size == widths[-1] else width
            self.joins.append(convolution(2 * size, current))
        self.head = nn.Conv2d(current, outputs, 1)
        if self.linear is not None:
            for parameter in [*self.head.parameters(), *self.linear.parameters()]:
                nn.init.zeros_(parameter)

    @property
    def reach(self) -> int:
        """In cells, more than any input bears on an output, and a multiple of its strides."""
        return 2 ** len(self.entries) * (2 ** len(self.middle) + 5)

    def forward(self, inputs: Tensor) -> Tensor:
        maps, skips = inputs, []
        if self.stem is not None:
            maps = _pointwise(self.stem, inputs).contiguous(memory_format=torch.channels_last)
            maps = nn.functional.silu(maps)
        for entry, descent in zip(self.entries, self.descents, strict=True):
            skips.append(entry(maps))
            maps = descent(skips[-1])
        total = maps = self.middle[0](maps)
        for layer in islice(self.middle, 1, None):
            maps = layer(maps)
            total = total + maps
        maps = total
        for ascent, join, skip in zip(self.ascents, self.joins, reversed(skips), strict=True):
            upsampled = ascent(maps)[..., : skip.shape[-2], : skip.shape[-1]]
            maps = join(torch.cat([upsampled, skip], dim=1))
        # Half precision has under three digits: too few for the value that is published.
        values = _pointwise(self.head, maps)
        return values if self.linear is None else values + _pointwise(self.linear, inputs)


def _pointwise(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    """In single precision, and in the layout of `maps`: converting them would cost more."""
    weight = layer.weight.flatten(1)[..., None, None]
    with torch.autocast(maps.device.type, enabled=False):
        return nn.functional.conv2d(maps.float(), weight, layer.bias)
