"""Environments with vector states for the studies of networks, simulated many runs at a time.

They follow Gymnasium's equations, and a test holds them to its steps.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

import torchup as tu

Policy = Callable[[Tensor], Any]
Step = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class World:
    """`step` gives the next states, the rewards and the terminations. Both draw from torch."""

    start: Callable[[int], Tensor]
    step: Callable[[Tensor, Tensor], Step]
    n_actions: int | None
    gamma: float = 0.95

    def runs(self, policy: Policy, state: Tensor, steps: int) -> Iterator[tuple[Tensor, ...]]:
        run = torch.arange(len(state))
        for _ in range(steps):
            action = self._draw(policy(state))
            next_state, reward, ended = self.step(state, action)
            yield state, action, reward, next_state, ended, run
            state, run = next_state[~ended], run[~ended]
            if not len(run):
                return

    def log(self, policy: Policy, episodes: int, steps: int, seed: int) -> tu.Transitions:
        torch.manual_seed(seed)
        columns = list(
            map(torch.cat, zip(*self.runs(policy, self.start(episodes), steps), strict=True))
        )
        order = columns[-1].argsort(stable=True)
        *required, ended, episode = (column[order] for column in columns)
        kind = {"n_actions": self.n_actions} if self.n_actions else {"continuous_actions": True}
        return tu.Transitions(*required, terminated=ended, episode=episode, **kind)

    def truth(self, policy: Policy, starts: Tensor, repeats: int) -> tu.Estimate:
        """The mean return from these start states, each played so many times."""
        torch.manual_seed(2**31)
        returns = [self._returns(policy, x) for x in starts.repeat(repeats, 1).split(20_000)]
        each = torch.cat(returns).view(repeats, len(starts))
        return tu.Estimate(each.mean(), (each.var(0).mean() / each.numel()).sqrt())

    def q(self, policy: Policy, states: Tensor, actions: Tensor, repeats: int) -> Tensor:
        """(N,) the mean return of each state and action, played so many times."""
        torch.manual_seed(2**31)
        after, total, ended = self.step(states.repeat(repeats, 1), actions.repeat(repeats))
        total = total + self.gamma * ~ended * self._returns(policy, after)
        return total.view(repeats, -1).mean(0)

    def _returns(self, policy: Policy, starts: Tensor) -> Tensor:
        total, steps = starts.new_zeros(len(starts)), round(10 / (1 - self.gamma))
        for time, (_, _, reward, _, _, run) in enumerate(self.runs(policy, starts, steps)):
            total[run] += self.gamma**time * reward
        return total

    def with_noise(self, dimensions: int) -> "World":
        """The state gets further entries that are drawn afresh at each step, and mean nothing."""

        def noisy(state: Tensor) -> Tensor:
            return torch.cat([state, normal(len(state), dimensions)], 1)

        def step(state: Tensor, action: Tensor) -> Step:
            next_state, reward, ended = self.step(state[:, :-dimensions], action)
            return noisy(next_state), reward, ended

        return replace(self, start=lambda n: noisy(self.start(n)), step=step)

    def _draw(self, answer: Any) -> Tensor:
        if self.n_actions:
            edges = answer.cumsum(1)[:, :-1]
            return (torch.rand(len(answer), 1) >= edges).sum(1)
        return answer if isinstance(answer, Tensor) else answer.sample()


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).double()


def between(n: int, *limits: float) -> Tensor:
    """(n, k) uniform numbers within ± each of the k limits."""
    return (2 * torch.rand(n, len(limits), dtype=torch.float64) - 1) * torch.tensor(limits)


def never(state: Tensor) -> Tensor:
    return torch.zeros(len(state), dtype=torch.bool)


def obeying(controller: Callable[[Tensor], Tensor], chance: float, n_actions: int) -> Policy:
    """Follows a controller with this chance, and otherwise acts uniformly."""
    table = chance * torch.eye(n_actions, dtype=torch.float64) + (1 - chance) / n_actions
    return lambda states: table[controller(states).long()]


class Standardise(nn.Module):
    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", states.mean(0).float())
        self.register_buffer("spread", states.std(0).float())

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.spread


class Critic(nn.Sequential):
    def forward(self, state: Tensor, action: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(torch.cat([state, action], 1))


def network(
    log: tu.Transitions, seed: int, *widths: int, activation: type[nn.Module] = nn.Tanh
) -> nn.Module:
    """Layers on standardised inputs."""
    torch.manual_seed(seed)
    continuous = log.action.ndim > 1
    inputs = torch.cat([log.state, log.action], 1) if continuous else log.state
    layers: list[nn.Module] = [Standardise(inputs)]
    sizes = (inputs.shape[1], *widths)
    for fan_in, width in zip(sizes, widths, strict=False):
        layers += [nn.Linear(fan_in, width), activation()]
    layers.append(nn.Linear(sizes[-1], 1 if continuous else log.n_actions))
    return (Critic if continuous else nn.Sequential)(*layers)


def _cart_pole(state: Tensor, action: Tensor) -> Step:
    _, speed, angle, turn = state.unbind(1)
    sin, cos = angle.sin(), angle.cos()
    push = (20.0 * action - 10 + 0.05 * turn**2 * sin) / 1.1
    turning = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos**2 / 11))
    change = torch.stack([speed, push - 0.05 * turning * cos / 1.1, turn, turning], 1)
    after = state + 0.02 * change
    fallen = (after[:, 0].abs() > 2.4) | (after[:, 2].abs() > math.radians(12))
    return after, torch.ones_like(speed), fallen


def balancing(right_share: float) -> Policy:
    """Pushes towards the side that the pole falls to, but only that share of the time."""
    return obeying(lambda s: s[:, 2] + 0.5 * s[:, 3] > 0, 2 * right_share - 1, 2)


def _on_circle(angle: Tensor, speed: Tensor) -> Tensor:
    return torch.stack([angle.cos(), angle.sin(), speed], 1)


def _pendulum(state: Tensor, torque: Tensor) -> Step:
    cos, sin, speed = state.unbind(1)
    angle, torque = torch.atan2(sin, cos), torque.flatten().clamp(-2, 2)
    cost = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.05 * (15 * sin + 3 * torque)).clamp(-8, 8)
    return _on_circle(angle + 0.05 * speed, speed), -cost, never(state)


def swing_up(states: Tensor) -> Tensor:
    """Whether to turn the pendulum forwards."""
    cos, sin, speed = states[:, :3].unbind(1)
    pumping = speed * (15 - 0.5 * speed**2 - 15 * cos)
    return torch.where(cos > 0.85, -(5 * sin + speed), pumping) > 0


def swinging(chance: float) -> Policy:
    return obeying(lambda states: 2 * swing_up(states), chance, 3)


def swinging_smoothly(torque: float, spread: float) -> Policy:
    """A Gaussian torque around the controller's. The pendulum cuts it at ±2."""
    return lambda states: torch.distributions.Normal(
        torque * (2 * swing_up(states).double()[:, None] - 1), spread, validate_args=False
    )


def _acrobot_change(state: Tensor, torque: Tensor) -> Tensor:
    first, second, turn, bend = state.unbind(1)
    sin, cos = second.sin(), second.cos()
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower = 4.9 * (first + second).sin()
    upper = -0.5 * bend**2 * sin - bend * turn * sin + 14.7 * first.sin() + lower
    bending = torque + coupling / inertia * upper - 0.5 * turn**2 * sin - lower
    bending = bending / (1.25 - coupling**2 / inertia)
    return torch.stack([turn, bend, -(coupling * bending + upper) / inertia, bending], 1)


def _two_links(angles: Tensor) -> Tensor:
    first, second, turn, bend = angles.unbind(1)
    speeds = turn.clamp(-4 * math.pi, 4 * math.pi), bend.clamp(-9 * math.pi, 9 * math.pi)
    return torch.stack([first.cos(), first.sin(), second.cos(), second.sin(), *speeds], 1)


def _acrobot(state: Tensor, action: Tensor) -> Step:
    """It pays the height of the tip. Gymnasium's −1 a step would give −20 under any policy."""
    x = torch.cat([torch.atan2(state[:, [1, 3]], state[:, [0, 2]]), state[:, 4:]], 1)
    slopes = [_acrobot_change(x, action - 1.0)]
    for time in (0.1, 0.1, 0.2):
        slopes.append(_acrobot_change(x + time * slopes[-1], action - 1.0))
    x = x + 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    height = -x[:, 0].cos() - (x[:, 0] + x[:, 1]).cos()
    return _two_links(x), height, height > 1


def pumping(chance: float) -> Policy:
    """Turns the joint the way that it is moving."""
    return obeying(lambda states: 2 * (states[:, 5] > 0), chance, 3)


def _mountain_car(state: Tensor, push: Tensor, goal: float) -> Step:
    """It pays the car's height, for the same reason."""
    place, speed = state.unbind(1)
    speed = (speed + push - 0.0025 * (3 * place).cos()).clamp(-0.07, 0.07)
    place = (place + speed).clamp(-1.2, 0.6)
    speed = speed * ((place > -1.2) | (speed > 0))
    return torch.stack([place, speed], 1), (3 * place).sin(), (place >= goal) & (speed >= 0)


def rocking(chance: float) -> Policy:
    """Pushes the way that the car is moving."""
    return obeying(lambda states: 2 * (states[:, 1] > 0), chance, 3)


def rocking_smoothly(force: float, spread: float) -> Policy:
    """A Gaussian force in that direction. The car cuts it at ±1."""
    return lambda states: torch.distributions.Normal(
        force * (2 * (states[:, 1:] > 0).double() - 1), spread, validate_args=False
    )


def _valley(n: int) -> Tensor:
    return between(n, 0.1, 0) - torch.tensor([0.5, 0])


def uniform(n_actions: int) -> Policy:
    return lambda states: states.new_full((len(states), n_actions), 1 / n_actions)


def _wet_chicken(state: Tensor, action: Tensor) -> Step:
    noise = torch.rand(len(state), dtype=torch.float64)
    position = tu.domains.ContinuousWetChicken().step(state[:, 0], action, noise)
    return position[:, None], position, never(state)


def braking(position: float) -> Policy:
    """Drifts, holds from 3 before `position`, and paddles after it; 15% of actions are random."""
    return obeying(lambda s: (s[:, 0] > position - 3).long() + (s[:, 0] > position), 0.85, 3)


def _linear_system(state: Tensor, action: Tensor) -> Step:
    """Scenario A of Shi, Zhang, Lu and Song (2022)."""
    sign = 2.0 * action - 1
    after = 0.75 * torch.stack([sign, -sign], 1) * state + normal(len(state), 2) / 2
    return after, 2 * after[:, 0] + after[:, 1] - sign / 4, never(state)


in_the_first_quadrant = obeying(lambda states: (states > 0).all(1), 1, 2)

WET_CHICKEN = World(lambda n: torch.zeros(n, 1, dtype=torch.float64), _wet_chicken, 3)
LINEAR_SYSTEM = World(lambda n: normal(n, 2), _linear_system, 2, gamma=0.5)
MOUNTAIN_CAR = World(_valley, lambda s, a: _mountain_car(s, 0.001 * (a - 1), 0.5), 3)
SMOOTH_CAR = World(
    _valley, lambda s, a: _mountain_car(s, 0.0015 * a.flatten().clamp(-1, 1), 0.45), None
)
CART_POLE = World(lambda n: between(n, 0.05, 0.05, 0.05, 0.05), _cart_pole, 2)
SMOOTH_PENDULUM = World(lambda n: _on_circle(*between(n, math.pi, 1).T), _pendulum, None)
PENDULUM = World(SMOOTH_PENDULUM.start, lambda s, a: _pendulum(s, 2.0 * a - 2), 3)
ACROBOT = World(lambda n: _two_links(between(n, 0.1, 0.1, 0.1, 0.1)), _acrobot, 3)
