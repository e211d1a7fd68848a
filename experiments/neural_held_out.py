"""Two tasks that were first run after the method for many steps was fixed."""

import torch
from torch import Tensor

from experiments.neural_worlds import Policy, Step, World, between, never, normal, obeying

_TANKS = 12


def _tanks(level: Tensor, action: Tensor) -> Step:
    """A pump fills the first of a row of tanks, and each drains into the next. Rain fills all."""
    outflow = torch.minimum(level, 0.5 * level.sqrt() * (0.2 * normal(*level.shape)).exp())
    inflow = torch.cat([0.35 * action[:, None], outflow[:, :-1]], 1)
    after = level - outflow + inflow + 0.05 * normal(*level.shape).relu()
    spilt = (after - 2).relu().sum(1)
    reward = after[:, 2:6].sum(1).clamp(max=4) - 0.4 * action**2 - 5 * spilt
    return after.clamp(max=2), reward, never(level)


def filling(chance: float) -> Policy:
    """Pumps the harder, the lower the first two tanks stand."""
    return obeying(lambda s: (s[:, :2].sum(1) < 1.6).long() + (s[:, 0] < 0.3), chance, 3)


def _fishery(state: Tensor, effort: Tensor) -> Step:
    """Fish and their predators, under a wandering price. It ends if the fish collapse."""
    fish, predators, price = state.unbind(1)
    effort = effort.flatten().clamp(0, 1)
    catch = 0.35 * effort * fish
    growth = 0.5 * (1 - fish) - 0.4 * predators + 0.08 * normal(len(state))
    after = [
        (fish - catch) * growth.exp(),
        predators * (0.3 * fish - 0.5 * predators + 0.05 * normal(len(state))).exp(),
        1 + 0.8 * (price - 1) + 0.15 * normal(len(state)),
    ]
    return torch.stack(after, 1), 10 * price * catch - 0.5 * effort**2, after[0] < 0.15


def fishing(slope: float, spread: float) -> Policy:
    """An effort that rises with the stock and the price."""
    return lambda s: torch.distributions.Normal(
        0.5 + slope * (s[:, :1] - 0.45 + 0.3 * (s[:, 2:] - 1)), spread, validate_args=False
    )


TANKS = World(lambda n: 0.8 + between(n, *[0.5] * _TANKS), _tanks, 3)
FISHERY = World(lambda n: between(n, 0.2, 0.1, 0.2) + torch.tensor([0.6, 0.3, 1]), _fishery, None)
