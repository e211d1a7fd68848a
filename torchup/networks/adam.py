"""Minibatch temporal-difference learning, which shapes the features of a large network."""

import copy
import math

import torch

from torchup.networks.equation import Equation, Iterate
from torchup.networks.function import QFunction
from torchup.networks.training import Monitor, Training

_TARGET_RATE = 0.2
_STEPS_A_RECORD = 50


def descend(
    equation: Equation,
    function: QFunction,
    steps: int,
    training: Training,
    generator: torch.Generator,
    monitor: Monitor,
) -> None:
    """Move the module by `steps` Adam steps towards the targets of a slowly following copy."""
    lagging = copy.deepcopy(function.module)
    moving = list(function.parameters.values())
    following = [lagging.get_parameter(name) for name in function.parameters]
    device = equation.reward.device
    optimiser = torch.optim.Adam(moving, fused=device.type in ("cpu", "cuda"))
    for step in range(1, steps + 1):
        size = (training.batch_size,)
        batch = equation[torch.randint(len(equation), size, generator=generator, device=device)]
        targets = batch.targets(lagging(batch.next_state).reshape(len(batch), -1))
        with torch.enable_grad():
            values = function.module(batch.state).reshape(len(batch), -1)
            errors = (values * batch.taken).sum(-1) - targets
            (errors / equation.returns.scale).square().mean().backward()
        decay = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        optimiser.param_groups[0]["lr"] = training.learning_rate * decay
        optimiser.step()
        optimiser.zero_grad()
        for old, new in zip(following, moving, strict=True):
            old.lerp_(new, _TARGET_RATE)
        if step % _STEPS_A_RECORD == 0 or step == steps:
            monitor.record("adam", step, Iterate(batch, function, function.read()))
            monitor.advance((step - 1) % _STEPS_A_RECORD + 1)
