"""Layers with seeded weights, and Adam's steps on them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_WARMING_STEPS = 20
_SETTINGS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.0}
_SETTINGS |= {"amsgrad": False, "maximize": False, "fused": True}


def seeded_layer(fan_in: int, fan_out: int, random: torch.Generator) -> nn.Linear:
    """As `nn.Linear` makes it, without a draw from torch's global generator."""
    layer = nn.utils.skip_init(nn.Linear, fan_in, fan_out, dtype=torch.float32, device="cpu")
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -(fan_in**-0.5), fan_in**-0.5, generator=random)
    return layer


def descend(
    parameters: Iterable[Tensor], loss: Callable[[int], Tensor], steps: int, rate: float
) -> None:
    """Lower `loss(step)`. The rate warms up, holds for half of the steps, and falls to 0.

    This is Adam's functional form, since the class imports the compiler, which takes seconds.
    """
    moving = [each for each in parameters if each.requires_grad]
    means, squares = ([torch.zeros_like(each) for each in moving] for _ in range(2))
    counts = [each.new_zeros((), dtype=torch.float32) for each in moving]
    for step in range(steps):
        with torch.enable_grad():
            slopes = torch.autograd.grad(loss(step), moving, materialize_grads=True)
        share = min(1, (step + 1) / _WARMING_STEPS, 2 * (1 - step / steps))
        slopes = tuple(each.contiguous() for each in slopes)
        with torch.no_grad():
            adam(moving, [*slopes], means, squares, [], counts, lr=rate * share, **_SETTINGS)
