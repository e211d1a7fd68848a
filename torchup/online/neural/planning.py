"""Corrects a network's Q, and propagates σQ, over the cells.

docs/reference/neural-agent.md derives the formulas. A pair is a cell and an action, and all
values are in units of the prior's σ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_PRIOR_WEIGHT = 0.05
_POLICY_ROUNDS, _SWEEPS = 3, 30


class Plan(NamedTuple):
    """(K + 1, A) tables. The last row, all zeros, is for observations in no planned cell.

    Attributes:
        tried: 1 for a pair that had been tried, and 0 for one that has the prior's Q of 0.
        level: The mean of Q over the pair's rows.
        correction: What is added to the network's values.
        spread: The part of σQ that comes from noise and from later steps.
    """

    tried: np.ndarray
    level: np.ndarray
    correction: np.ndarray
    spread: np.ndarray

    @classmethod
    def empty(cls, n_actions: int) -> "Plan":
        return cls(*np.zeros((len(cls._fields), 1, n_actions)))

    def at(self, cell: np.ndarray) -> "Plan":
        """The rows of these cells."""
        row = np.minimum(cell, len(self.tried) - 1)
        return Plan(*(table[row] for table in self))

    def q(self, network_values: np.ndarray) -> np.ndarray:
        return self.tried * network_values + self.correction

    def q_std(self, visits: np.ndarray) -> np.ndarray:
        return np.hypot(prior_share(visits), self.spread)


class Rows(NamedTuple):
    """N transitions, with the network's values.

    Attributes:
        pair: cell · A + action.
        value: The network's, for the action taken.
        discount: γ, or 0 after a termination.
        next_values: (N, A) the network's.
        next_available: (N, A).
    """

    pair: np.ndarray
    value: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_cell: np.ndarray
    next_values: np.ndarray
    next_available: np.ndarray


def prior_share(visits: np.ndarray) -> np.ndarray:
    """How much of the prior's σ is left after this many visits.

    It falls as slowly as a standard error, so that the edge of the known stays worth a visit.
    """
    return _PRIOR_WEIGHT / (_PRIOR_WEIGHT + np.sqrt(visits))


def return_bounds(rewards: np.ndarray, gamma: float) -> tuple[float, float]:
    """The smallest and largest return that these rewards allow."""
    return min(rewards.min(), 0) / (1 - gamma), max(rewards.max(), 0) / (1 - gamma)


def replan(
    rows: Rows, visits: np.ndarray, last: Plan, *, xi: float, gamma: float
) -> tuple[Plan, np.ndarray]:
    """Policy iteration on Q − ξσQ, from the last plan. Also gives each row's r + γQ'.

    `visits` is (K + 1, A), like the tables.
    """
    n_actions, size = visits.shape[1], visits.size
    count, tried = np.maximum(visits.ravel(), 1), visits > 0
    share, each = 1 / count[rows.pair], np.arange(len(rows.pair))

    def mean(terms: np.ndarray) -> np.ndarray:
        return np.bincount(rows.pair, share * terms, size)

    low, high = return_bounds(rows.reward, gamma)
    fitted, known = mean(rows.value), last.at(np.arange(len(visits)))
    least, most = low - fitted, high - fitted
    # The network has moved since the last plan, so its level is the better start.
    correction = known.tried.ravel() * (known.level.ravel() - fitted)
    prior, std = prior_share(visits.ravel()) ** 2, known.q_std(visits).ravel()
    next_cell = rows.next_cell % len(visits)
    next_values = rows.next_values * tried[next_cell]
    next_scores = np.where(rows.next_available, next_values, -np.inf)
    for _ in range(_POLICY_ROUNDS):
        bonus = (correction - xi * std).reshape(visits.shape)
        action = (next_scores + bonus[next_cell]).argmax(1)
        next_pair = next_cell * n_actions + action
        moves = csr_array((share * rows.discount, (rows.pair, next_pair)), (size, size))
        backup = rows.reward + rows.discount * next_values[each, action]
        residual = mean(backup) - fitted
        for _ in range(_SWEEPS):
            correction = np.minimum(np.maximum(residual + moves @ correction, least), most)
        targets = backup + rows.discount * correction[next_pair]
        squares = (targets - rows.value - correction[rows.pair]) ** 2
        # A few equal outcomes do not show that a pair has no noise, so it borrows from the others.
        borrowed = tried.ravel() * squares.mean() * math.log(len(squares)) / count
        noise = (mean(squares) + borrowed) / count
        for _ in range(_SWEEPS):
            variance = noise + (moves @ std) ** 2
            std = np.sqrt(prior + variance)
    tables = tried * 1.0, fitted + correction, correction, np.sqrt(variance)
    return Plan(*(table.reshape(visits.shape) for table in tables)), targets.clip(low, high)
