"""One step of gradient descent on a network. It can be timed on a host with only torch."""

import torch
from torch import Tensor, nn

from eo_fill.config.settings import Schedule
from eo_fill.model.networks import devices


def masked_loss(predicted: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    return ((predicted - wanted).square() * weights).sum() / weights.sum().clamp(min=1e-6)


class Learner:
    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self.model = devices.place(model)
        self.optimiser = torch.optim.AdamW(
            model.parameters(),
            schedule.learning_rate,
            weight_decay=schedule.weight_decay,
            fused=True,
        )
        self._scaler = torch.amp.GradScaler(enabled=devices.training_precision() == torch.float16)

    def step(self, seen: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
        """Returns the loss. On a GPU, the step has finished only once that is read."""
        with devices.mixed_precision():
            predicted = self.model(seen)
        self.optimiser.zero_grad()
        loss = masked_loss(predicted, wanted, weights)
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss.detach()
