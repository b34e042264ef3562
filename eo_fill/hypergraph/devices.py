"""Running networks on the best device at hand, and keeping their weights."""

from functools import cache

import numpy as np
import torch
from torch import nn

from eo_fill.hypergraph.parts import Part


@cache
def device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda")


@cache
def training_precision() -> torch.dtype:
    if device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision() -> torch.autocast:
    precision = training_precision()
    if precision == torch.float32:
        return torch.autocast(device().type, enabled=False)
    return torch.autocast(device().type, precision)


def place(network: nn.Module) -> nn.Module:
    return network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def save_weights(part: Part, network: nn.Module) -> None:
    flat = [tensor.detach().cpu().float().reshape(-1) for tensor in network.state_dict().values()]
    part.save(weights=torch.cat(flat).numpy())


def load_weights(part: Part, network: nn.Module) -> None:
    tensors = list(network.state_dict().values())
    pieces = torch.from_numpy(np.array(part["weights"])).split([t.numel() for t in tensors])
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.copy_(piece.reshape(tensor.shape))
