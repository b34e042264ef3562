"""Running networks on the best device at hand, and keeping their weights."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import nn

from eo_fill.compute.gpu import uses_gpu
from eo_fill.model.networks.unet import UNet

if TYPE_CHECKING:
    from eo_fill.model.artifacts import Artifact

_RANDOM_LOCK = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build every network in this: torch draws its first weights from the process's generator."""
    with _RANDOM_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def device() -> torch.device:
    if not uses_gpu():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda")


def training_precision() -> torch.dtype:
    if device().type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def mixed_precision() -> torch.autocast:
    precision = training_precision()
    if precision == torch.float32:
        return torch.autocast(device().type, enabled=False)
    return torch.autocast(device().type, precision)


def place(network: UNet) -> UNet:
    # Channels-last slows the paper's network in float32.
    if network.is_light or training_precision() != torch.float32:
        network.to(memory_format=torch.channels_last)
    return network.to(device())


def save_weights(artifact: Artifact, network: nn.Module) -> None:
    state = network.state_dict().items()
    artifact.save_tensors({name: tensor.cpu().contiguous().numpy() for name, tensor in state})


def load_weights(artifact: Artifact, network: nn.Module) -> None:
    stored = artifact.tensors({name: tensor.shape for name, tensor in network.state_dict().items()})
    network.load_state_dict({name: torch.tensor(values) for name, values in stored.items()})
