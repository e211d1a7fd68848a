"""Small logs with vector states, and their answers from tables."""

from itertools import pairwise

import torch
from torch import nn

import torchup as tu

GAMMA = 0.9


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build()


def mlp(*widths, activation=nn.Tanh):
    def build():
        layers = []
        for fan_in, fan_out in pairwise(widths):
            layers += [nn.Linear(fan_in, fan_out), activation()]
        return nn.Sequential(*layers[:-1])

    return seeded(build)


class OneHotProblem:
    """A random MDP with terminations and noisy rewards, logged with one-hot states."""

    def __init__(self, states=5, actions=2, rows=600, seed=0, offset=0.0):
        random = torch.Generator().manual_seed(seed)
        like = {"generator": random, "dtype": torch.float64}
        self.states, self.actions = states, actions
        self.eye = torch.eye(states, dtype=torch.float64)
        pair = torch.randint(states * actions, (rows,), generator=random)
        self.state, self.action = pair // actions, pair % actions
        self.next_state = self.state + self.action + torch.randint(3, (rows,), generator=random)
        self.next_state %= states
        self.reward = offset + (pair % 3) + torch.randn(rows, **like)
        self.terminated = torch.rand(rows, **like) < 0.05
        self.table = torch.randn(states, actions, **like).softmax(-1)

    def log(self, **changes):
        columns = {
            "state": self.eye[self.state],
            "action": self.action,
            "reward": self.reward,
            "next_state": self.eye[self.next_state],
            "terminated": self.terminated,
            "n_actions": self.actions,
        }
        return tu.Transitions(**columns | changes)

    def policy(self, states):
        return self.table[states.argmax(1)]

    def tabular(self, table=None, gamma=GAMMA):
        """Q and the matrix F with Cov(Q) = F Fᵀ = M diag(SS of g / n²) Mᵀ."""
        table = self.table if table is None else table
        size = self.states * self.actions
        pair = self.state * self.actions + self.action
        here = nn.functional.one_hot(pair, size).double()
        mean = here.T / here.sum(0)[:, None]
        there = (self.eye[self.next_state][:, :, None] * table).flatten(1)
        there = gamma * there * ~self.terminated[:, None]
        m = torch.linalg.inv(torch.eye(size, dtype=torch.float64) - mean @ there)
        q = m @ mean @ self.reward
        centred = self.reward + there @ q - q[pair]
        return q.view(self.states, self.actions), m @ (mean * centred)

    def tabular_std(self, gamma=GAMMA):
        return self.tabular(gamma=gamma)[1].norm(dim=1).view(self.states, self.actions)

    def tabular_return(self, table=None):
        """J from all states equally, and each row's part in its error."""
        q, factor = self.tabular(table)
        weights = (self.table if table is None else table).flatten() / self.states
        return weights @ q.flatten(), weights @ factor


def drifting_log(rows=400, seed=0):
    """A point on a line that two actions push left and right. It pays to stay near 0."""
    random = torch.Generator().manual_seed(seed)
    state = 2 * torch.rand(rows, 1, generator=random) - 1
    action = torch.randint(2, (rows,), generator=random)
    push = 0.6 * action[:, None] - 0.3 + 0.2 * torch.randn(rows, 1, generator=random)
    next_state = (state + push).clamp(-1, 1)
    return tu.Transitions(state, action, 1 - next_state[:, 0].abs(), next_state, n_actions=2)


def uniform(states):
    return torch.full((len(states), 2), 0.5)
