"""The choice among actions, and the range of rewards that random actions find."""

import warnings

import torch
from torch import Tensor

from torchup.domains.draws import ACTION
from torchup.domains.environment import Simulator, allowing_some
from torchup.errors import TorchupWarning
from torchup.online.draws import Draws
from torchup.planning.policies import best_actions

_PILOT_STEPS = 1000


def pick_best(scores: Tensor, available: Tensor, noise: Tensor) -> Tensor:
    """The best of (..., A) scores. Uniform (...) `noise` decides among ties."""
    ties = best_actions(scores[..., None, :], available[..., None, :])[..., 0, :].cumsum(-1)
    return (ties > noise[..., None] * ties[..., -1:]).byte().argmax(-1)


def pilot_bounds(simulator: Simulator, seed: int) -> tuple[float, float]:
    """The range of rewards under random actions, in an environment of its own."""
    cpu = torch.device("cpu")
    environment, draws = simulator.environment(trials=1, seed=seed, device=cpu), Draws(seed, 1, cpu)
    equal = torch.zeros((1, simulator.n_actions), dtype=torch.float64, device=cpu)
    rewards = []
    for step in range(_PILOT_STEPS):
        allowed = allowing_some(equal == 0 if (mask := environment.available) is None else mask)
        action = pick_best(equal, allowed, draws.at(step, ACTION))
        rewards.append(float(environment.step(action).reward))
    low, high = min(rewards), max(rewards)
    warnings.warn(
        f"{simulator.name} does not state its reward bounds, so they are taken from "
        f"{_PILOT_STEPS:,} random steps: {low:g} to {high:g}. If it can pay more, pass "
        "--reward-bounds LOW HIGH (reward_bounds= in Python).",
        TorchupWarning,
        stacklevel=5,
    )
    return low, high
