"""States and actions as the numbers that a model takes, and a model's numbers as valid states."""

import numpy as np

from torchup.data.features import features_of
from torchup.learners.encoding import Array
from torchup.learners.task import Task

# The rarer levels of a category share the input 0.
_MOST_LEVELS = 200
# How far past the log's range a simulated number may run, as a share of that range.
_OVERSHOOT = 0.5


class Space:
    """A code has the standardised numbers, then indicators of empty cells and of categories.

    Attributes:
        numbers: the features that are numbers, which take the first places of a code.
        low, high: their range in the log.
        bounded: (2, numbers) true for the ends of a range that the log reaches again and again.
        is_binary: true for those that take two values.
        moving: (P,) true for the places of features that some step changes.
    """

    def __init__(self, task: Task) -> None:
        log = self._log = task.log
        self._horizon = task.horizon or 1
        here, goes_on = log.state.flatten(1).numpy(), ~log.terminated.numpy()
        there = log.next_state.flatten(1).numpy()[goes_on]
        states = np.vstack([here, there])
        self._still = np.isclose(here[goes_on], there, 0, 0, equal_nan=True).all(0)
        is_number = np.array([labels is None for labels in features_of(log).values()])
        self.numbers = np.flatnonzero(is_number & ~np.isnan(states).all(0))
        values = states[:, self.numbers]
        self.low, self.high = np.nanmin(values, 0), np.nanmax(values, 0)
        self._mean = np.nanmean(values, 0)
        self.unit = np.where(self.high > self.low, np.nanstd(values, 0), 1)
        self._gappy = self.numbers[np.isnan(values).any(0)]
        self._levels = {i: _frequent(states[:, i]) for i in np.flatnonzero(~is_number)}
        distinct = {
            i: np.unique(x[~np.isnan(x)]) for i, x in zip(self.numbers, values.T, strict=True)
        }
        self._grids = {i: x for i, x in distinct.items() if len(x) ** 2 <= len(here)}
        ends = np.stack([self.low, self.high])
        self.bounded = (there[:, None, self.numbers] == ends).sum(0) > 1
        self.bounded |= np.isin(self.numbers, list(self._grids))
        self.is_binary = np.array([len(values) == 2 for values in distinct.values()], bool)
        self._limits = ends + ~self.bounded * _OVERSHOOT * (ends - ends[::-1])
        blocks = (np.full(len(levels), i) for i, levels in self._levels.items())
        self.moving = ~self._still[np.concatenate([self.numbers, self._gappy, *blocks])]
        if self._horizon > 1:
            self.moving = np.append(self.moving, False)
        taken = log.action.numpy()
        self._action_mean = taken.mean(0)
        self._action_unit = np.where(np.ptp(taken, 0) > 0, taken.std(0), 1)

    def code(self, states: Array, step: Array) -> Array:
        """(N, P) for (N, D) states. Under a horizon, the last place is the step."""
        parts = [self.standard(states[:, self.numbers])]
        if len(self._gappy):
            parts = [np.nan_to_num(parts[0]), np.isnan(states[:, self._gappy])]
        parts += [np.nan_to_num(states[:, i, None], nan=-1) == x for i, x in self._levels.items()]
        if self._horizon > 1:
            parts.append((step[:, None] / self._horizon - 0.5) * 12**0.5)
        return np.concatenate(parts, 1, dtype=np.float32)

    def standard(self, numbers: Array) -> Array:
        return (numbers - self._mean) / self.unit

    def states(self, code: Array, before: Array) -> Array:
        """(N, D) the valid states nearest to codes. What no step changes stays as it was `before`.

        A number that takes few values, at most the square root of the rows, takes one of those.
        """
        found, place = before.copy(), len(self.numbers)
        found[:, self.numbers] = (code[:, :place] * self.unit + self._mean).clip(*self._limits)
        for i, grid in self._grids.items():
            found[:, i] = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, found[:, i])]
        for i in self._gappy:
            found[code[:, place] > 0.5, i] = np.nan
            place += 1
        for i, levels in self._levels.items():
            level = levels[code[:, place : place + len(levels)].argmax(1)]
            found[:, i] = np.where(level < 0, np.nan, level)
            place += len(levels)
        return np.where(self._still, before, found)

    def action_code(self, actions: Array) -> Array:
        """(..., K) indicators of discrete actions, or standardised continuous ones."""
        if not self._log.continuous_actions:
            return np.eye(self._log.n_actions, dtype=np.float32)[actions]
        return ((actions - self._action_mean) / self._action_unit).astype(np.float32)


def _frequent(column: Array) -> Array:
    levels, counts = np.unique(np.nan_to_num(column, nan=-1), return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
