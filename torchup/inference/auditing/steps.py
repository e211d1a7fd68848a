"""The rows of a log in order of time, as the arrays that the checks and corrections share."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from torchup.data.evaluated import RowValues
from torchup.data.order import Order
from torchup.data.units import Units

Array = np.ndarray

# With fewer episodes, their beginnings are too few to stand for the start.
LEAST_EPISODES = 20
BINS = 8
# A test needs two groups in each of its three folds, and gains nothing from many hundreds.
_LEAST_GROUPS, _MOST_GROUPS, _BLOCKS = 6, 300, 30


def combined(first: Array, second: Array | int = 0) -> Array:
    """Numbers from 0 for the distinct combinations of two such arrays."""
    key = first * (int(np.max(second, initial=0)) + 1) + second
    if key.max(initial=0) > 4 * len(key):
        return np.unique(key, return_inverse=True)[1]
    return (np.bincount(key) > 0).cumsum()[key] - 1


def mean_by(group: Array, values: Array) -> Array:
    """Each group's mean; 0 for one without rows."""
    return np.bincount(group, values) / np.bincount(group).clip(min=1)


def quantile_bins(values: Array, count: int) -> Array:
    """Numbers from 0 for up to `count` bins that are about equally full.

    A value that fills several bins gets one of its own.
    """
    few = values[:: 1 + len(values) // 20_000]
    cuts = np.quantile(few, np.arange(1, count) / count, method="lower")
    below = np.nextafter(cuts[1:][np.diff(cuts) == 0], -np.inf)
    return combined(np.searchsorted(np.union1d(cuts, below), values))


def signed(parts: Sequence[Any]) -> Any:
    """One policy's figure, or the first one's less the second one's."""
    return parts[0] - parts[1] if len(parts) > 1 else parts[0]


class Steps:
    """Attributes are (N,) arrays.

    Attributes:
        cell: the rows whose values and logging policy count as alike.
        pair: the rows that a table takes to be alike, whatever their step. With features, it is
            the action, and `unexplained` allows for the state.
        follows: true where the row before leads to this one, and does not end what counts.
    """

    def __init__(self, order: Order, lead: RowValues, units: Units, horizon: int | None) -> None:
        self.order = order
        self.log = log = order.log
        self.discount, self.horizon, self.in_time = lead.discount, horizon, order.in_time
        self.step, self.episode = order.step.numpy(), order.episode.numpy()
        self.action, self.ends, self._lead = log.action.numpy(), lead.ends, lead
        if log.continuous_actions:
            self.action = quantile_bins(self.action[:, 0], BINS // 2)
        self.cell = combined(lead.cell)
        self.state = np.zeros_like(self.step) if log.has_vector_states else log.state.numpy()
        self.pair = combined(self.state, self.action)
        self.first = self.step == 0
        # Under the long-run average, an episode's end leads on to the next one's beginning.
        restarts = np.append(False, log.terminated.numpy()[:-1]) & self.first & order.in_time
        self.follows = (order.follows.numpy() | restarts) & ~np.roll(self.ends, 1)
        self.has_episodes = order.in_time and self.first.sum() >= LEAST_EPISODES
        self.has_propensities = log.propensity is not None and not log.continuous_actions
        self.units, self.unit = units, combined(units.number(log).numpy())

    def __len__(self) -> int:
        return len(self.step)

    def before(self, values: Array, missing: Any = 0) -> Array:
        """Each row's value in the row that leads to it."""
        return np.where(self.follows, np.roll(values, 1), missing)

    @cached_property
    def previous_action(self) -> Array:
        """One more than the index of the action before, or 0 where there is none."""
        return self.before(self.action + 1)

    @cached_property
    def situation(self) -> Array:
        """The rows that have the same cell and the same previous action."""
        return combined(self.cell, self.previous_action)

    @cached_property
    def group(self) -> Array:
        """Independent groups of rows, for the tests."""
        if self.unit.max() + 1 >= _LEAST_GROUPS:
            return self.unit % _MOST_GROUPS
        return np.arange(len(self)) * _BLOCKS // len(self)

    @cached_property
    def age(self) -> Array | None:
        """When in the log a row was made: its time, or else its episode's place or its own.

        Single decisions often stand in some other order, so they need a time.
        """
        if self.log.time is not None:
            time = self.log.time.numpy()
            if not self.has_episodes or np.ptp(time[self.first]) > 0:
                return time
        if not self.follows.any():
            return None
        return self.episode if self.has_episodes else np.arange(len(self))

    @cached_property
    def basis(self) -> Array | None:
        """(N, P) with features, functions of the state by which rows are alike."""
        return None if self._lead.basis is None else self._lead.basis()

    def unexplained(self, values: Array) -> Array:
        """Less what the features predict, by fits that did not see the row's group."""
        if (basis := self.basis) is None:
            return values
        found = values.astype(np.float64)
        for held_out, inverse in self._lead.shared("projections", self._projections):
            found[held_out] -= (basis @ (inverse @ ((values * ~held_out) @ basis)))[held_out]
        return found

    def _projections(self) -> list[tuple[Array, Array]]:
        assert self.basis is not None
        folds = [self.group % _LEAST_GROUPS == k for k in range(_LEAST_GROUPS)]
        grams = [self.basis[rows].T @ self.basis[rows] for rows in folds]
        ridge = 1e-3 * np.eye(self.basis.shape[1])
        inverses = (np.linalg.inv(sum(grams) - own + ridge) for own in grams)
        return list(zip(folds, inverses, strict=True))
