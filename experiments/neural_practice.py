"""The problems on which the method for many steps was shaped."""

import torch
from torch import Tensor

from experiments.neural_worlds import Policy, Step, World, between, never, normal, obeying


def _ball_on_beam(state: Tensor, action: Tensor) -> Step:
    """No noise; each step pays 1 until the ball rolls off or the beam tips."""
    place, speed, tilt, turn = state.unbind(1)
    turning = 3.0 * (2 * action - 1) - 2 * place * tilt.cos() - 0.5 * turn
    after = state + 0.06 * torch.stack([speed, place * turn**2 - 7 * tilt.sin(), turn, turning], 1)
    return after, torch.ones_like(place), (after[:, 0].abs() > 1) | (after[:, 2].abs() > 0.45)


def levelling(chance: float) -> Policy:
    gains = torch.tensor([0.3, 0.45, -2.5, -0.8], dtype=torch.float64)
    return obeying(lambda s: s[:, :4].double() @ gains > 0, chance, 2)


def _two_wells(state: Tensor, force: Tensor) -> Step:
    """No noise; it costs to be away from the hump between two wells."""
    place, speed = state.unbind(1)
    speed = speed + 0.15 * (2 * place - 2 * place**3 - 0.1 * speed + force.flatten().clamp(-1, 1))
    return torch.stack([place + 0.15 * speed, speed], 1), -4 * place.abs(), never(state)


def _to_hump(states: Tensor) -> Tensor:
    return 1.5 * states[:, 0] + states[:, 1] < 0


def centring(chance: float) -> Policy:
    return obeying(lambda states: 2 * _to_hump(states), chance, 3)


def centring_smoothly(force: float, spread: float) -> Policy:
    return lambda states: torch.distributions.Normal(
        force * (2 * _to_hump(states).double()[:, None] - 1), spread, validate_args=False
    )


def _shop(state: Tensor, action: Tensor) -> Step:
    """Much noise; a stock meets a demand whose level drifts."""
    stock, level = state.unbind(1)
    stock = (stock + 2.0 * action).clamp(max=12)
    sold = torch.minimum(stock, (2 + level + normal(len(state))).clamp(min=0))
    after = torch.stack([stock - sold, 0.8 * level + 0.5 * normal(len(state))], 1)
    return after, 3 * sold - 2.0 * action - 0.05 * stock**2, never(state)


def restocking(chance: float) -> Policy:
    return obeying(lambda s: (s[:, 0] < 3).long() + (s[:, 0] < 1 + s[:, 1]), chance, 3)


def _springs(state: Tensor, action: Tensor) -> Step:
    """No noise; two masses swing fast, and pushing the first slowly builds up the swing."""
    first, second, speed, other = state.unbind(1)
    speed = speed + 0.4 * (second - 2 * first - 0.3 * first**3 - 0.02 * speed + 0.2 * (action - 1))
    other = other + 0.4 * (first - 1.5 * second - 0.02 * other)
    after = torch.stack([first + 0.4 * speed, second + 0.4 * other, speed, other], 1)
    return after, after[:, 1].abs(), never(state)


def pushing(chance: float) -> Policy:
    return obeying(lambda states: 2 * (states[:, 2] > 0), chance, 3)


SPRINGS = World(lambda n: between(n, 0.2, 0.2, 0.2, 0.2), _springs, 3)
BEAM = World(lambda n: between(n, 0.1, 0.1, 0.05, 0.05), _ball_on_beam, 2)
SMOOTH_WELLS = World(lambda n: between(n, 1.5, 1), _two_wells, None)
WELLS = World(SMOOTH_WELLS.start, lambda s, a: _two_wells(s, a - 1.0), 3)
SHOP = World(lambda n: between(n, 1, 1) + torch.tensor([3, 0]), _shop, 3)
