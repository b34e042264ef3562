"""Adam, without the compiler that torch's optimiser classes take seconds to import."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], float],
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
    ) -> None:
        """Each group is some parameters, and their learning rate."""
        self._groups = [(list(parameters), rate) for parameters, rate in groups]
        self._states = {
            own: (torch.zeros_like(own), torch.zeros_like(own), torch.zeros((), device=own.device))
            for parameters, _ in self._groups
            for own in parameters
        }
        self._betas, self._weight_decay = betas, weight_decay

    def step(self, loss: Tensor, pace: float = 1) -> None:
        """`pace` is a factor on the learning rates."""
        for parameter in self._states:
            parameter.grad = None
        loss.backward()
        for parameters, rate in self._groups:
            rows = [(p, p.grad, *self._states[p]) for p in parameters if p.grad is not None]
            used, gradients, means, squares, steps = ([row[at] for row in rows] for at in range(5))
            with torch.no_grad():
                adamw(
                    *(used, gradients, means, squares, [], steps),
                    fused=True,
                    amsgrad=False,
                    beta1=self._betas[0],
                    beta2=self._betas[1],
                    lr=rate * pace,
                    weight_decay=self._weight_decay,
                    eps=1e-8,
                    maximize=False,
                )
