"""A partition of vector states, within whose cells the logging policy is about the same."""

import numpy as np
import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.networks.neighbours import row_bytes

_ROWS_A_STATE, _LEAST_ROWS, _DEPTH = 20, 100, 7
_MOST_ENTRIES = 64
# In the variance of one row, what a split must explain. Chance alone rarely gives this much.
_LEAST_GAIN = 15


def cells(log: Transitions, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The cells of the log's states and of further states, as numbers from 0.

    States that repeat often are their own cells. Others are sorted by a tree that predicts the
    action.
    """
    states = torch.cat([each.flatten(1).cpu().to(starts.dtype) for each in (log.state, starts)])
    distinct, cell = np.unique(row_bytes(states), return_inverse=True)
    if _ROWS_A_STATE * len(distinct) > len(log):
        taken = log.action
        if not log.continuous_actions:
            taken = torch.nn.functional.one_hot(taken, log.n_actions)
        entries = states[:, :: 1 + (states.shape[1] - 1) // _MOST_ENTRIES].numpy()
        cell = _leaves(entries, taken.double().numpy())
    return torch.from_numpy(cell[: len(log)]), torch.from_numpy(cell[len(log) :])


def _leaves(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Of a regression tree. The first states are those of the actions."""
    node = np.zeros(len(states), np.int64)
    for _ in range(_DEPTH):
        right = np.zeros(len(states), bool)
        for each in np.unique(node):
            rows = np.flatnonzero(node == each)
            logged = rows[rows < len(actions)]
            if split := _best_split(states[logged], actions[logged]):
                right[rows] = states[rows, split[0]] > split[1]
        node = 2 * node + right
    return np.unique(node, return_inverse=True)[1]


def _best_split(states: np.ndarray, actions: np.ndarray) -> tuple[int, float] | None:
    n, centred = len(actions), actions - actions.mean(0)
    left = np.arange(1, n)
    best, split = _LEAST_GAIN * centred.var(0).sum(), None
    for entry, column in enumerate(states.T if n >= 2 * _LEAST_ROWS else ()):
        order = column.argsort()
        gain = (centred[order].cumsum(0)[:-1] ** 2).sum(1) * n / (left * (n - left))
        gain *= (np.diff(column[order]) > 0) & (np.minimum(left, n - left) >= _LEAST_ROWS)
        if gain.max() > best:
            best, split = gain.max(), (entry, column[order[gain.argmax()]])
    return split
