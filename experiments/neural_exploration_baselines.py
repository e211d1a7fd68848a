"""The baselines of neural_exploration.py, with the `act` and `observe` of torchup's agents.

Two are double DQN with two hidden layers of 64 units, and take one gradient step for each
observation. ε-greedy DQN (Mnih et al., 2015) is an ensemble of one without a prior. Bootstrapped
DQN with priors (Osband, Aslanides and Cassirer, 2018) follows one random member for an episode.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import torchup as tu

HIDDEN, BATCH, GAMMA = (64, 64), 64, 0.99


class Ensemble:
    """K networks that run as one batched product: (K, N, D) or (N, D) to (K, N, A)."""

    def __init__(self, members: int, sizes: tuple[int, ...], generator: torch.Generator) -> None:
        self.tensors = []
        for inputs, outputs in pairwise(sizes):
            weight = torch.randn(members, inputs, outputs, generator=generator) / inputs**0.5
            self.tensors += [weight, torch.zeros(members, 1, outputs)]

    def __call__(self, x: Tensor, member: slice = slice(None)) -> Tensor:
        pairs = zip(self.tensors[::2], self.tensors[1::2], strict=True)
        for layer, (weight, bias) in enumerate(pairs):
            if member != slice(None):
                weight, bias = weight[member], bias[member]
            x = torch.baddbmm(bias, x.relu() if layer else x.expand(len(bias), -1, -1), weight)
        return x


@dataclass(kw_only=True)
class Dqn:
    """
    Args:
        space: The observations' Box. Where it is not one-hot, its bounds are mapped to ±2.5.
        capacity: The most steps that will be observed.
        prior_scale: The weight of each member's fixed random network.
        epsilon: The chance of a random action.
        target_every: The steps between two copies to the target network.
    """

    space: Any
    n_actions: int
    capacity: int
    seed: int
    members: int = 1
    prior_scale: float = 0.0
    epsilon: float = 0.0
    learning_rate: float = 1e-3
    target_every: int = 4

    def __post_init__(self) -> None:
        size, generator = self.space.shape[0], torch.Generator().manual_seed(self.seed)
        self.online, self.target, self.prior = (
            Ensemble(self.members, (size, *HIDDEN, self.n_actions), generator) for _ in range(3)
        )
        parameters = [tensor.requires_grad_() for tensor in self.online.tensors]
        self.optimiser = torch.optim.Adam(parameters, self.learning_rate, fused=True)
        self.rng, self.steps = np.random.default_rng(self.seed), 0
        self.states = torch.zeros(self.capacity, 2, size)
        # The priors never change, so their values are stored with the states.
        self.priors = torch.zeros(self.members, self.capacity, 2, self.n_actions)
        self.actions = torch.zeros(self.capacity, dtype=torch.int64)
        self.rewards, self.discounts = torch.zeros(2, self.capacity)
        # Each member learns from its own random half of the observations.
        share = 0.5 if self.members > 1 else 1.0
        self.masks = torch.rand(self.members, self.capacity, generator=generator) < share
        self.end_episode()

    def inputs(self, *states: np.ndarray) -> Tensor:
        low, high, x = self.space.low, self.space.high, np.stack(states)
        if np.issubdtype(self.space.dtype, np.floating):
            x = 5 * (x - (low + high) / 2) / (high - low)
        return torch.from_numpy(x).float()

    @torch.no_grad()
    def act(self, state: np.ndarray) -> int:
        if self.rng.random() < self.epsilon:
            return int(self.rng.integers(self.n_actions))
        x, member = self.inputs(state), slice(self.member, self.member + 1)
        q = self.online(x, member)
        return int(
            (q + self.prior_scale * self.prior(x, member) if self.prior_scale else q).argmax()
        )

    def end_episode(self) -> None:
        self.member = int(self.rng.integers(self.members))

    def observe(self, state: Any, action: int, reward: float, next_state: Any, ended: bool) -> None:
        row = self.steps
        self.states[row], self.actions[row] = self.inputs(state, next_state), action
        self.rewards[row], self.discounts[row] = reward, GAMMA * (not ended)
        if self.prior_scale:
            self.priors[:, row] = self.prior_scale * self.prior(self.states[row])
        if row % self.target_every == 0:
            self.target.tensors = [tensor.detach().clone() for tensor in self.online.tensors]
        self.steps += 1
        self.learn(torch.from_numpy(self.rng.integers(self.steps, size=BATCH)))

    def learn(self, rows: Tensor) -> None:
        states, priors = self.states[rows], self.priors[:, rows]
        with torch.no_grad():
            best = (self.online(states[:, 1]) + priors[:, :, 1]).argmax(-1, keepdim=True)
            ahead = (self.target(states[:, 1]) + priors[:, :, 1]).gather(-1, best)[..., 0]
        taken = self.actions[rows].expand(self.members, -1)[..., None]
        q = (self.online(states[:, 0]) + priors[:, :, 0]).gather(-1, taken)[..., 0]
        errors = q - self.rewards[rows] - self.discounts[rows] * ahead
        self.optimiser.zero_grad()
        (errors.square() * self.masks[:, rows]).mean().backward()
        self.optimiser.step()


@dataclass
class Refitting:
    """Acts on the Q + 2σQ of `tu.neural.solve`, which it fits anew after every fifth episode."""

    n_actions: int
    seed: int

    def __post_init__(self) -> None:
        self._rng, self._fit, self._episodes = np.random.default_rng(self.seed), None, 0
        self._rows: list[tuple[Any, ...]] = []

    def act(self, state: np.ndarray) -> int:
        if self._fit is None:
            return int(self._rng.integers(self.n_actions))
        return int((self._fit.q(state[None]) + 2 * self._fit.q_std(state[None])).argmax())

    def observe(self, *row: Any) -> None:
        self._rows.append((*row, self._episodes))

    def end_episode(self) -> None:
        self._episodes += 1
        if self._episodes % 5:
            return
        *columns, terminated, episode = map(np.array, zip(*self._rows, strict=True))
        log = tu.Transitions(
            *columns, terminated=terminated, episode=episode, n_actions=self.n_actions
        )
        torch.manual_seed(self.seed)
        sizes = pairwise((log.state.shape[1], *HIDDEN, self.n_actions))
        layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.Tanh())]
        # This standardises the states with the log's own mean and variance.
        scaling = nn.BatchNorm1d(log.state.shape[1], affine=False, momentum=1)
        scaling(log.state.float())
        network = nn.Sequential(scaling, *layers[:-1])
        self._fit = tu.neural.solve(network, log, gamma=GAMMA, seed=self.seed)
