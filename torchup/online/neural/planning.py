"""Corrects a network's Q, and propagates σQ, over the cells.

docs/reference/neural-agent.md has the formulas. A pair is a cell and an action.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from torchup.online.bonus import squared_noise, unseen_chance, untried_bonus
from torchup.online.neural.cells import NO_CELL
from torchup.online.neural.memory import Memory

_POLICY_ROUNDS, _SWEEPS = 3, 30
# The next action is chosen with noise of this many times the network's error.
_BLUR = 2.0


class Plan(NamedTuple):
    """(K + 1, A) tables. The last row is for observations in no planned cell.

    Attributes:
        tried: 1 for a pair that had been tried, and 0 for one whose Q is its `correction` alone.
        level: The mean of Q over the pair's rows.
        correction: What is added to the network's values.
        std: σQ.
    """

    tried: np.ndarray
    level: np.ndarray
    correction: np.ndarray
    std: np.ndarray

    @classmethod
    def empty(cls, n_actions: int) -> "Plan":
        zeros = np.zeros((1, n_actions))
        return cls(zeros, zeros.copy(), zeros.copy(), zeros + 1)

    def at(self, cell: np.ndarray) -> "Plan":
        """The rows of these cells."""
        row = np.minimum(cell, len(self.tried) - 1)
        return Plan(*(table[row] for table in self))

    def q(self, network_values: np.ndarray) -> np.ndarray:
        return self.tried * network_values + self.correction

    def q_std(self, visits: np.ndarray) -> np.ndarray:
        """Until the next plan, the untried actions take turns."""
        return np.where(self.tried, self.std, self.std / (1 + visits))


def reward_range(memory: Memory, gamma: float) -> tuple[float, float]:
    """The lowest reward, and the *ceiling*: as far above the highest as the lowest is below it."""
    reward = memory["reward"][memory.rows()]
    low, ceiling = reward.min(), 2 * reward.max() - reward.min()
    if (memory["cell"] == NO_CELL).any():
        low, ceiling = min(low, 0.0), max(ceiling, 0.0)
    # Where nothing has differed yet, nothing can be lost by searching.
    return float(low), float(ceiling if ceiling > low else low + (abs(low) or 1 - gamma))


def replan(
    memory: Memory,
    values: np.ndarray,
    visits: np.ndarray,
    last: Plan,
    *,
    xi: float,
    gamma: float,
    rng: np.random.Generator,
) -> tuple[Plan, np.ndarray]:
    """Policy iteration on Q − ξσQ, from the last plan. Also gives each row's target.

    `values` are the network's for each observation in `memory`. `visits` is (K + 1, A), like the
    tables.
    """
    n_actions, size, tried = visits.shape[1], visits.size, visits.ravel() > 0
    rows, cell = memory.rows(), memory["cell"]
    taken, reward = memory["action"][rows], memory["reward"][rows]
    pair, value = cell[rows] * n_actions + taken, values[rows, taken]
    n, each = np.maximum(visits.ravel(), 1), np.arange(len(rows))
    share, discount = 1 / n[pair], gamma * (cell[rows + 1] != NO_CELL)
    next_cell, (low, ceiling) = cell[rows + 1] % len(visits), reward_range(memory, gamma)

    def mean(terms: np.ndarray) -> np.ndarray:
        return np.bincount(pair, share * terms, size)

    def centred(terms: np.ndarray) -> np.ndarray:
        return terms - mean(terms)[pair]

    neglect, retried = np.log1p(len(each) / size / n), np.count_nonzero(n > 1)
    squares = n * mean(centred(reward) ** 2)
    pooled = (squares / np.maximum(n - 1, 1)).sum() / max(retried, 1)
    noise = tried * squared_noise(squares, pooled, neglect, n)
    varied = np.count_nonzero(_varies(pair, next_cell, reward, size))
    chance = unseen_chance(neglect, n, varied, retried)
    untried = untried_bonus(neglect, ceiling - reward.mean(), ceiling - low, gamma)

    fitted, known = mean(value), last.at(np.arange(len(visits)))
    least, most = (x / (1 - gamma) for x in (min(low, 0), max(reward.max(), 0)))
    # The network has moved since the last plan, so its level is the better start.
    level = np.where(known.tried.ravel(), known.level.ravel(), fitted)
    std = np.where(known.tried.ravel(), known.std.ravel(), ~tried * untried)
    next_values = values[rows + 1] * (visits > 0)[next_cell]
    next_scores, blur = np.where(memory["available"][rows + 1], next_values, -np.inf), 0.0
    jitter = _BLUR * rng.standard_normal(next_values.shape)
    for _ in range(_POLICY_ROUNDS):
        level[~tried] = level[tried].mean()
        bonus = (level - fitted - xi * std).reshape(visits.shape)
        action = (next_scores + bonus[next_cell] + blur * jitter).argmax(1)
        next_pair = next_cell * n_actions + action
        moves = csr_array((share * discount, (pair, next_pair)), (size, size))
        backup = reward + discount * (next_values[each, action] - fitted[next_pair])
        source = np.where(tried, mean(backup), level)
        for _ in range(_SWEEPS):
            level = np.minimum(np.maximum(source + moves @ level, least), most)
        room = np.maximum(ceiling - (1 - gamma) * level, 0)
        unseen = np.where(tried, chance * room, untried)
        for _ in range(_SWEEPS):
            std = unseen + np.sqrt(noise + (moves @ std) ** 2)
        onward_std = centred(discount * std[next_pair])
        targets = backup + discount * level[next_pair] - xi * (std[pair] + onward_std)
        # A plain maximum would pick the network's errors. They are as large as what it misses, but
        # no larger than what it adds to the cells.
        blur = min(centred(targets - value).std(), centred(value).std())
    tables = tried * 1.0, level, level - fitted, std
    return Plan(*(table.reshape(visits.shape) for table in tables)), targets


def _varies(pair: np.ndarray, next_cell: np.ndarray, reward: np.ndarray, size: int) -> np.ndarray:
    """For each pair, how many of its rows differ from one of them."""
    example = np.zeros(size, np.int64)
    example[pair] = np.arange(len(pair))
    other = example[pair]
    return np.bincount(pair, (next_cell != next_cell[other]) | (reward != reward[other]), size)
