"""One step of gradient descent on a network. It can be timed on a host with only torch."""

from torch import Tensor

from eo_fill.config.settings import Schedule
from eo_fill.model.networks import devices
from eo_fill.model.networks.adam import Adam
from eo_fill.model.networks.unet import UNet


def masked_loss(predicted: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    return ((predicted - wanted).square() * weights).sum() / weights.sum().clamp(min=1e-6)


class Learner:
    def __init__(self, model: UNet, schedule: Schedule) -> None:
        self.model = devices.place(model)
        group = model.parameters(), schedule.learning_rate
        self._optimiser = Adam(group, weight_decay=schedule.weight_decay)

    def step(self, seen: Tensor, wanted: Tensor, weights: Tensor, pace: float = 1) -> Tensor:
        """Returns the loss. On a GPU, the step has finished only once that is read."""
        with devices.mixed_precision():
            predicted = self.model(seen)
        self._optimiser.step(loss := masked_loss(predicted, wanted, weights), pace)
        return loss.detach()
