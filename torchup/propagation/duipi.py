"""DUIPI, the papers' diagonal approximation: the limit of `formulas.duipi_sweep`, on any model.

It is uncentred, as printed, so it grows when a constant is added to all rewards.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchup.models.chain import Chain
from torchup.models.dynamics import Dynamics
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint


def carried(squared: Sequence[Dynamics], v_variance: Tensor, gamma: Tensor) -> Tensor:
    """Σ γ² P² σV², given `Dynamics.squared()`."""
    return gamma**2 * torch.stack([part.expect(v_variance) for part in squared]).sum(0)


def variances(point: FixedPoint) -> tuple[Tensor, Tensor]:
    """σQ² and σV² at the fixed point. The recursion is linear, so one solve finds it."""
    if point.criterion.horizon:
        return _backward(point)
    squared, weights = point.model.dynamics.squared(), point.policy**2
    local = point.model.noise.diagonal_variance(point.continuation, point.level)
    source = state_values(local, weights) + point.state_variance
    v_variance = Chain.of(squared, point.gamma**2 * weights).solve(source)
    return local + carried(squared, v_variance, point.gamma), v_variance


def _backward(point: FixedPoint) -> tuple[Tensor, Tensor]:
    """Under a horizon, one sweep for each step."""
    squared, of_q, of_v = point.model.dynamics.squared(), [], [torch.zeros_like(point.v[0])]
    for step in reversed(range(len(point.policy))):
        local = point.model.noise.diagonal_variance(point.continuation[step], point.level[step])
        of_q.append(local + carried(squared, of_v[-1], point.gamma))
        of_v.append(state_values(of_q[-1], point.policy[step] ** 2) + point.state_variance[step])
    return torch.stack(of_q[::-1]), torch.stack(of_v[:0:-1])
