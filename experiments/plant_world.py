"""The Industrial Benchmark of Hein and others (2017), simulated many runs at a time.

It imitates the noise, delays and partial view of a turbine. The equations are those of Siemens'
package `industrial-benchmark-python`, and a test holds them to its steps.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import torchup as tu
from experiments.neural_worlds import Policy, Step, World, never, normal, obeying

GAMMA = 0.97
STEERINGS = ("velocity", "gain", "shift")
VISIBLE = (*STEERINGS, "fatigue", "consumption")
FULL = (
    *STEERINGS,
    *(f"cost{age}" for age in range(9, -1, -1)),
    *("wear_velocity", "wear_gain", "side", "response", "turn"),
)
COLUMNS = (*FULL, "fatigue", "consumption")
ACTIONS = ("hold", *(f"{name} {way}" for name in STEERINGS for way in ("up", "down")))

_LEAST_RADIUS = math.sin(math.pi / 12)
_STRIDES = torch.tensor([1, 10, 20 * _LEAST_RADIUS / 0.9], dtype=torch.float64)
_MOVES = torch.cat([torch.zeros(1, 3), torch.eye(3).kron(torch.tensor([[1.0], [-1.0]]))]).double()
_DELAY = torch.tensor([0.11111, 0.22222, 0.33333, 0.22222, 0.11111], dtype=torch.float64)
_TILT = 8 * math.sqrt(2 / 27)


def _valley(radius: Tensor, tilt: Tensor) -> Tensor:
    return radius**4 - 2 * radius**2 - _TILT * tilt * radius


_TILTS = torch.sin(torch.arange(-6, 7, dtype=torch.float64) * math.pi / 12)
_RADII = torch.linspace(1, 1.4, 40_001, dtype=torch.float64)
_DEPTHS, _PLACES = _valley(_RADII, _TILTS.abs()[:, None]).min(1)


def _miscalibration(turn: Tensor, shift: Tensor) -> Tensor:
    """From −1 at the floor of a valley, which moves as the plant turns."""
    index = turn.long() + 6
    tilt, floor = _TILTS[index], _RADII[_PLACES[index]]
    best = tilt.abs().clamp(min=_LEAST_RADIUS)
    beyond = ((shift.abs() - best).relu() / (2 - best)) ** ((2 - best) / (2 - floor))
    radius = floor * (shift.abs() / best).clamp(max=1) + (2 - floor) * beyond
    return _valley(shift.sign() * radius, tilt) / -_DEPTHS[-1]


def _turned(side: Tensor, response: Tensor, turn: Tensor, shift: Tensor) -> list[Tensor]:
    safe = shift.abs() <= _LEAST_RADIUS / 2
    new_side = side.where(safe, shift.sign())
    response = response.where(new_side == side, 1)
    turn = turn + torch.where(safe, -turn.sign(), response * shift.sign() * (turn != -6 * new_side))
    response = response.where(turn.abs() < 6, -1)
    turn = turn.where(turn.abs() <= 6, 12 * turn.sign() - turn)
    calm = safe & (turn == 0)
    return [new_side.where(~calm, 1), response.where(~calm, 1), turn]


def _worn(wear: Tensor, velocity: Tensor, gain: Tensor, point: float) -> tuple[Tensor, Tensor]:
    """The two hidden wears, which run away once they pass 1.2, and the fatigue."""
    low, high = (point + 2) / (201 - point), (point + 102) / (101 - point)
    by_velocity = ((gain + point + 2) / (velocity + 101 - point) - low) / (high - low)
    by_gain = (point + 1) * (100 - gain) / (100 * (gain + point + 1))
    load = torch.stack([by_velocity, by_gain], 1)
    shock = (torch.empty_like(load).exponential_(10) / 2).tanh()
    struck = torch.rand_like(load) < load.clamp(0.001, 0.999)
    shock = shock + (1 - shock) * torch.rand_like(load) * struck * load
    wear = torch.where(wear >= 1.2, (1.1 * wear).clamp(max=5), 0.9 * wear + shock / 3)
    wear = wear.where(load > 0.05, load)
    excess = torch.where(
        wear.amax(1) == 5, (2.4 + 0.4 * normal(len(wear))).sigmoid(), shock.amax(1)
    )
    return wear, (30_000 / (5 * velocity + 100) - 0.01 * gain**2).relu() * (1 + 2 * excess) / 3


def _cost(steerings: Tensor, point: float) -> Tensor:
    return ((2 * point + 4 * steerings[:, :1] + 2.5 * steerings[:, 1:2]) / 100).exp()


def steer(state: Tensor, move: Tensor, point: float) -> Step:
    """`move` is from −1 to 1 for each steering. The reward is the simulator's, over 100."""
    steerings = (state[:, :3] + move.clamp(-1, 1) * _STRIDES).clamp(0, 100)
    costs = torch.cat([state[:, 4:13], _cost(steerings, point)], 1)
    wear, fatigue = _worn(state[:, 13:15], steerings[:, 0], steerings[:, 1], point)
    shift = (steerings[:, 2] / 20 - point / 50 - 1.5).clamp(-1.5, 1.5)
    turning = _turned(*state[:, 15:18].unbind(1), shift)
    used = costs[:, :5] @ _DELAY + 25 * (1 + _miscalibration(turning[2], shift))
    used = used + normal(len(state)) * (1 + 0.005 * used)
    after = torch.cat([steerings, costs, wear, torch.stack([*turning, fatigue, used], 1)], 1)
    return after, -(3 * fatigue + used) / 100, never(state)


def _start(n: int, point: float) -> Tensor:
    state = torch.zeros(n, len(COLUMNS), dtype=torch.float64)
    state[:, :3], state[:, 15:17] = 50, 1
    state[:, 3:13] = _cost(state, point)
    return steer(state, _MOVES[:1], point)[0]


def plant(point: float = 50) -> World:
    """At a set point. Its states have all the `COLUMNS`, and a log keeps some of them."""
    return World(partial(_start, point=point), lambda s, a: steer(s, _MOVES[a], point), 7, GAMMA)


def toward(*target: float) -> Callable[[Tensor], Tensor]:
    """Moves the steering that is most strides from its target; within half a stride it holds."""

    def controller(states: Tensor) -> Tensor:
        gaps = (torch.tensor(target) - states[:, :3]) / _STRIDES
        size, which = gaps.abs().max(1, keepdim=True)
        return ((1 + 2 * which + (gaps.gather(1, which) < 0)) * (size > 0.5))[:, 0]

    return controller


def steering(target: tuple[float, float, float], epsilon: float) -> Policy:
    """It takes a uniform action with the chance epsilon."""
    return obeying(toward(*target), 1 - epsilon, len(ACTIONS))


LOGGING = steering((50, 50, 50), 0.8)


def log_of(world: World, columns: Sequence[str], seed: int, runs: int = 100) -> tu.Transitions:
    """Runs of 100 steps under `LOGGING`, with some of the `COLUMNS` as named features."""
    log = world.log(LOGGING, runs, 100, seed)
    here, there = (
        {name: states[:, COLUMNS.index(name)] for name in columns}
        for states in (log.state, log.next_state)
    )
    return tu.Transitions(here, log.action, log.reward, there, episode=log.episode, actions=ACTIONS)


def enveloped(policy: Policy, log: tu.Transitions) -> Policy:
    """Where a steering is outside the log's middle 98%, it steers back to the middle."""
    low, high = log.state[:, :3].quantile(torch.tensor([0.01, 0.99], dtype=torch.float64), 0)
    back = steering((50, 50, 50), 0)

    def choose(states: Tensor) -> Tensor:
        inside = ((low < states[:, :3]) & (states[:, :3] < high)).all(1, keepdim=True)
        return policy(states).where(inside, back(states))

    return choose
