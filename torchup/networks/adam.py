"""Minibatch temporal-difference learning, which shapes the features of a large network."""

import math

import torch
from torch import Tensor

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
) -> Tensor:
    """θ after `steps` Adam steps towards the targets of a slowly following copy."""
    theta = function.read()
    lagging = theta.clone()
    optimiser = torch.optim.Adam([theta])
    for step in range(1, steps + 1):
        rows = torch.randint(
            len(equation), (training.batch_size,), generator=generator, device=theta.device
        )
        batch = equation[rows]
        targets = batch.targets(function(lagging, batch.next_state))
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            errors = (function(leaf, batch.state) * batch.taken).sum(-1) - targets
            loss = (errors / equation.returns.scale).square().mean()
            (theta.grad,) = torch.autograd.grad(loss, leaf)
        decay = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        optimiser.param_groups[0]["lr"] = training.learning_rate * decay
        optimiser.step()
        lagging.lerp_(theta, _TARGET_RATE)
        if step % _STEPS_A_RECORD == 0 or step == steps:
            monitor.record("adam", step, Iterate(batch, function, theta))
            monitor.advance((step - 1) % _STEPS_A_RECORD + 1)
    return theta
