"""The best long-run reward a step of a known domain, which regret is measured against."""

import torch
from torch import Tensor

from torchup.domains.domain import Domain
from torchup.domains.environment import allowing_some

# Regret is a by-product of a run, so it may not cost more than about a second.
_MOST_ENTRIES_SWEPT = 200_000_000
_MOST_SWEEPS = 20_000
_TOLERANCE = 1e-9
_CHECK_EVERY = 20


def best_rate(domain: Domain) -> float | None:
    """The highest mean reward a step, restarts included; None if finding it would take long."""
    domain = domain.to("cpu")
    sweeps = min(_MOST_ENTRIES_SWEPT // domain.reward.numel(), _MOST_SWEEPS)
    tolerance = _TOLERANCE * max(map(abs, domain.reward_bounds))
    reward = (domain.probability * domain.reward).sum(-1)
    if domain.available is not None:
        allowed = allowing_some(domain.available)
        reward = reward.where(allowed, -torch.inf)
    if domain.horizon is None:
        return _unlimited_rate(domain, reward, sweeps, tolerance)
    return _limited_rate(domain, reward, domain.horizon, sweeps, tolerance)


def _next(domain: Domain, values: Tensor, at_end: Tensor | float) -> Tensor:
    following = torch.where(domain.terminated, at_end, values.take(domain.successor))
    return (domain.probability * following).sum(-1)


def _unlimited_rate(domain: Domain, reward: Tensor, sweeps: int, tolerance: float) -> float | None:
    """Undiscounted value iteration, whose steps tend to the rate. Half steps damp cycles."""
    values = before = torch.zeros_like(domain.start)
    for sweep in range(1, sweeps + 1):
        gain = (reward + _next(domain, values, domain.start @ values)).amax(-1) - values
        if sweep % _CHECK_EVERY == 0:
            if (gain - before).abs().max() <= tolerance:
                return float(domain.start @ gain)
            before = gain
        values = values + gain / 2
    return None


def _limited_rate(
    domain: Domain, reward: Tensor, horizon: int, sweeps: int, tolerance: float
) -> float | None:
    """Dinkelbach's method: charge the rate for each step, and take the best policy's own rate."""
    rate = domain.reward_bounds[0]
    for _ in range(sweeps // (2 * horizon)):
        values = length = torch.zeros_like(domain.start)
        for _ in range(horizon):
            values, action = (reward - rate + _next(domain, values, 0.0)).max(-1)
            length = 1 + _next(domain, length, 0.0).gather(-1, action[:, None])[:, 0]
        excess = float(domain.start @ values / (domain.start @ length))
        rate += excess
        if excess <= tolerance:
            return rate
    return None
