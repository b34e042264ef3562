"""A training step of the paper's U-Net at 1080x540, against plain float32 PyTorch.

`python -m benchmarks.training_step` needs only torch, NumPy and SciPy, and uses a GPU if it can.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from eo_fill.compute.gpu import gpu_allowed
from eo_fill.config.presets import PAPER
from eo_fill.model.networks import devices
from eo_fill.model.networks.learner import Learner, masked_loss
from eo_fill.model.networks.unet import UNet

BATCH = 4, 1, 540, 1080
ROUNDS = 5


@gpu_allowed()
def main() -> None:
    device = devices.device()
    seen, wanted, weights = torch.rand(3, *BATCH, device=device)
    learner = Learner(UNet(1, 1, PAPER.network), PAPER.schedule)
    plain = UNet(1, 1, PAPER.network).to(device)
    optimiser = torch.optim.Adam(plain.parameters(), PAPER.schedule.learning_rate)

    def plain_step() -> Tensor:
        optimiser.zero_grad()
        loss = masked_loss(plain(seen), wanted, weights)
        loss.backward()
        optimiser.step()
        return loss.detach()

    def timed(step: Callable[[], Tensor]) -> float:
        start = time.perf_counter()
        float(step())
        return time.perf_counter() - start

    # In turns, so that both meet the same load. The first round only warms up.
    steps = lambda: learner.step(seen, wanted, weights), plain_step
    rounds = [[timed(step) for step in steps] for _ in range(1 + ROUNDS)][1:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    where = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(
        f"| A step of the paper's U-Net, {where}, {devices.training_precision()} | {ours:.3g} s "
        f"| plain float32: {theirs:.3g} s | {theirs / ours:.1f}x as fast |"
    )


if __name__ == "__main__":
    main()
