"""The temporal-difference equation Σ φᵢ δᵢ = 0 of a log, and its linearisation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.networks.choices import Choices, onward_states
from torchup.networks.function import QFunction, chunks, root_mean_square
from torchup.networks.policies import Chooser, greedy_probabilities

_ROWS_FOR_UNITS = 128
_OVERSHOOT = 0.1


@dataclass(frozen=True)
class Returns:
    """What the rewards alone say about the size of Q.

    Attributes:
        scale: the size of a typical return.
        low, high: every return lies between them, and so does 0.
    """

    scale: float
    low: float
    high: float

    def widened(self, share: float) -> tuple[float, float]:
        """The range, with a share of its width added at each end."""
        margin = share * ((self.high - self.low) or self.scale)
        return self.low - margin, self.high + margin

    @staticmethod
    def of(log: Transitions, gamma: float) -> "Returns":
        count = torch.ones_like(log.reward) if log.count is None else log.count.double()
        share = count / count.sum()
        ending = 1 - gamma + gamma * float(share[log.terminated].sum())
        if ending == 0:
            raise InputError(
                "At gamma = 1 episodes must end, but no row of the log is terminated. "
                "Pass terminated to the log, or lower gamma."
            )
        mean = float(share @ log.reward)
        variance = float(share @ (log.reward - mean) ** 2)
        scale = math.hypot(mean / ending, math.sqrt(variance / ending)) or 1.0
        longest = 1 / (1 - gamma) if gamma < 1 else float(count.sum())
        least, most = (float(end) * longest for end in log.reward.aminmax())
        return Returns(scale, min(least, 0.0), max(most, 0.0))


@dataclass(frozen=True)
class Equation:
    """A log on the network's device.

    A row that repeats n times is weighted by √n in `taken`, `reward` and `discount`, so that
    every sum of products over rows counts it n times.

    Attributes:
        state, next_state: the network's inputs; see `Choices`.
        taken: (N, A), the weight at the logged action and 0 elsewhere.
        discount: (N,), the weight times γ, or 0 where the episode terminates.
        next_policy: (N, A) probabilities at the next states, or None for the greedy policy.
    """

    state: Tensor
    next_state: Tensor
    weight: Tensor
    taken: Tensor
    reward: Tensor
    discount: Tensor
    next_policy: Tensor | None
    returns: Returns

    @staticmethod
    def of(log: Transitions, policy: Chooser | None, gamma: float, like: Tensor) -> "Equation":
        def moved(column: Tensor) -> Tensor:
            return column.to(like.device, like.dtype, copy=True)

        weight = torch.ones_like(log.reward) if log.count is None else log.count.double().sqrt()
        taken, next_state = Choices.taken(log, like), onward_states(log, like)
        onward = None if policy is None else policy(next_state)
        return Equation(
            state=taken.inputs,
            next_state=next_state if onward is None else onward.inputs,
            weight=moved(weight),
            taken=taken.chances * moved(weight[:, None]),
            reward=moved(weight * log.reward),
            discount=moved(weight * gamma * ~log.terminated),
            next_policy=None if onward is None else moved(onward.chances),
            returns=Returns.of(log, gamma),
        )

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: Tensor) -> "Equation":
        columns = {k: v[rows] for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **columns)  # type: ignore[arg-type]

    @cached_property
    def size(self) -> float:
        """The number of transitions, repetitions included."""
        return float(self.weight.double().square().sum())

    def policy(self, next_q: Tensor) -> Tensor:
        return greedy_probabilities(next_q) if self.next_policy is None else self.next_policy

    def next_values(self, next_q: Tensor) -> Tensor:
        return (self.policy(next_q) * next_q).sum(-1)

    def possible(self, values: Tensor) -> Tensor:
        """Values cut to the range of returns, lest a wild extrapolation feed on itself."""
        return values.clamp(*self.returns.widened(_OVERSHOOT))

    def targets(self, next_q: Tensor) -> Tensor:
        return self.reward + self.discount * self.possible(self.next_values(next_q))

    def typical(self, weighted: Tensor) -> float:
        """The root mean square of a quantity over the transitions, given its weighted rows."""
        return root_mean_square(weighted) * math.sqrt(len(self) / self.size)


class Iterate:
    """The equation at one θ: its residuals δ, and products with Φ and Ψ = Φ − γΦ'.

    Derivatives are taken in `units` that give each parameter tensor the same mean squared
    gradient, and ΦᵀΦ a trace of about 1. One damping then suits all layers and all logs.

    A next value that is cut to the range of returns has no gradient. With `uncut` it keeps it,
    because the cut hides how little is known there.
    """

    def __init__(
        self, equation: Equation, function: QFunction, theta: Tensor, *, uncut: bool = False
    ) -> None:
        self.equation, self.function, self.theta = equation, function, theta
        self.next_q = function.values(theta, equation.next_state)
        self.next_values = equation.next_values(self.next_q)
        moves = (equation.possible(self.next_values) == self.next_values) | uncut
        self.following = (equation.discount * moves)[:, None] * equation.policy(self.next_q)
        self.q = (function.values(theta, equation.state) * equation.taken).sum(-1).double()
        self.residual = equation.targets(self.next_q).double() - self.q

    @cached_property
    def units(self) -> Tensor:
        equation, function = self.equation, self.function
        stride = max(1, len(equation) // _ROWS_FOR_UNITS)
        states, taken = equation.state[::stride], equation.taken[::stride]
        squares = torch.zeros_like(self.theta, dtype=torch.float64)
        for rows in chunks(len(states), function.size):
            squares += function.jacobian(self.theta, states[rows], taken[rows]).square().sum(0)
        squares *= function.size * equation.size / taken.square().sum()
        means = torch.cat([part.mean().expand_as(part) for part in squares.split(function.sizes)])
        fallback = torch.where(means.max() > 0, means.max(), 1)
        return torch.where(means > 0, means, fallback).rsqrt()

    @cached_property
    def noise_to_signal(self) -> float:
        """The ridge of a prior under which each value is uncertain by one typical return."""
        noise = self.equation.typical(self.residual)
        return (noise / self.equation.returns.scale) ** 2 / self.equation.size

    def gradients(self, states: Tensor, weights: Tensor) -> Tensor:
        """(N, P) float64 gradients, one a row."""
        return self.function.jacobian(self.theta, states, weights) * self.units

    def push(self, tangents: Tensor, *, following: bool = False) -> Tensor:
        """Φ, or with `following` γΦ', times each of (K, P) tangents, as (K, N)."""
        return self.function.push(self.theta, *self._side(following), tangents * self.units)

    def pull(self, cotangents: Tensor, *, following: bool = False) -> Tensor:
        """Each of (K, N) cotangents times Φ, or with `following` γΦ', as (K, P)."""
        return self.function.pull(self.theta, *self._side(following), cotangents) * self.units

    def times_a(self, vectors: Tensor) -> Tensor:
        """A = ΦᵀΨ times each of (K, P) vectors."""
        return self.pull(self.push(vectors) - self.push(vectors, following=True))

    def times_a_transposed(self, vectors: Tensor) -> Tensor:
        pushed = self.push(vectors)
        return self.pull(pushed) - self.pull(pushed, following=True)

    def features(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Some rows of Φ and Ψ."""
        here, there = (
            self.gradients(*(side[rows] for side in self._side(following)))
            for following in (False, True)
        )
        return here, here - there

    def _side(self, following: bool) -> tuple[Tensor, Tensor]:
        if following:
            return self.equation.next_state, self.following
        return self.equation.state, self.equation.taken
