"""Running networks on the best device at hand, and keeping their weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from torch import nn

from eo_fill.model.artifacts import Artifact

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_may_use_gpu = ContextVar("may_use_gpu", default=False)
_is_gpu_allowed = ContextVar("is_gpu_allowed", default=True)


def accelerated(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks work that is mostly networks. It alone uses a GPU, and waits for a worker with one.

    The rest runs on the CPU of any worker, so its result does not depend on which took it.
    """

    @wraps(step)
    def on_gpu(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        token = _may_use_gpu.set(True)
        try:
            return step(*arguments, **named)
        finally:
            _may_use_gpu.reset(token)

    on_gpu.is_accelerated = True  # type: ignore[attr-defined]
    return on_gpu


@contextmanager
def gpu_allowed(is_allowed: bool) -> Iterator[None]:
    """A run that was given no GPU leaves alone any that its worker can see."""
    token = _is_gpu_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_gpu_allowed.reset(token)


@cache
def cuda_fault() -> str | None:
    """Why no kernel runs on the GPU. Torch calls it available even if card or driver is too old."""
    try:
        maps = torch.ones(1, 1, 3, 3, device="cuda", requires_grad=True)
        nn.functional.conv2d(maps, maps).sum().backward()
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        return str(error).strip().partition("\n")[0]
    return None


def device() -> torch.device:
    if not (_may_use_gpu.get() and _is_gpu_allowed.get() and cuda_fault() is None):
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda")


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


def save_weights(artifact: Artifact, network: nn.Module) -> None:
    flat = [tensor.detach().cpu().float().reshape(-1) for tensor in network.state_dict().values()]
    artifact.save(weights=torch.cat(flat).numpy())


def load_weights(artifact: Artifact, network: nn.Module) -> None:
    tensors = list(network.state_dict().values())
    pieces = torch.from_numpy(np.array(artifact["weights"])).split([t.numel() for t in tensors])
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.copy_(piece.reshape(tensor.shape))
