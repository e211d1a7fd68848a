"""The rows of a log in order of time, as the arrays that the checks and corrections share."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from torchup.assessment.clusters import Clustering
from torchup.assessment.order import Order
from torchup.data.evaluated import Approximation, RowValues

Array = np.ndarray

# With fewer episodes, their beginnings are too few to stand for the start.
LEAST_EPISODES = 20
BINS = 8
# A test needs two clusters in each of its three folds, and gains nothing from many hundreds.
_LEAST_GROUPS, _MOST_GROUPS, _BLOCKS = 6, 300, 30
_ACTION_BINS = 4


def combined(first: Array, second: Array) -> Array:
    """Numbers from 0 for the distinct combinations of two such arrays."""
    key = first * (int(second.max(initial=0)) + 1) + second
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
    return combined(np.searchsorted(np.union1d(cuts, below), values), np.zeros(len(values), int))


@dataclass(frozen=True, eq=False, kw_only=True)
class Values:
    """The `RowValues` of one member of a batch, as (N,) arrays."""

    td_error: Array
    q: Array
    v: Array
    policy: Array
    weight: Array
    occupancy: Array
    start: Array
    logged: Array
    total: float
    approximation: Approximation

    @staticmethod
    def of(given: RowValues, member: tuple[int, ...] = ()) -> "Values":
        def own(array: Array, rank: int = 1) -> Any:
            sizes = array.shape[: array.ndim - rank]
            index = zip(member[len(member) - len(sizes) :], sizes, strict=True)
            return array[tuple(place % size for place, size in index)]

        names = [each.name for each in fields(Values)[:-1]]
        arrays = {name: own(getattr(given, name).numpy(), name != "total") for name in names}
        found = given.approximation or Approximation(0.0, arrays["td_error"], 0.0)
        return Values(**arrays, approximation=found._replace(surprise=own(found.surprise)))

    @cached_property
    def error(self) -> Array:
        """What a correction weighs: δ, plus Q − V where the action is left to the logged policy."""
        return self.td_error + self.logged * (self.q - self.v)


class Steps:
    """Attributes are (N,) arrays.

    Attributes:
        cell: the rows whose values and logging policy count as alike.
        pair: the rows that the model takes to be alike, whatever their step.
        follows: true where the row before leads to this one, and does not end what counts.
    """

    def __init__(self, order: Order, values: RowValues) -> None:
        self.log = log = order.log
        self.discount = values.discount
        self.step, self.episode = order.step.numpy(), order.episode.numpy()
        self.action, self.ends = log.action.numpy(), values.ends.numpy()
        if log.continuous_actions:
            self.action = quantile_bins(self.action[:, 0], _ACTION_BINS)
        self.cell = combined(values.cell.numpy(), np.zeros_like(self.step))
        self.state = self.cell if log.has_vector_states else log.state.numpy()
        self.pair = combined(self.state, self.action)
        self.first = self.step == 0
        # Under the long-run average, an episode's end leads on to the next one's beginning.
        restarts = np.append(False, log.terminated.numpy()[:-1]) & self.first
        self.follows = (order.follows.numpy() | restarts) & ~np.roll(self.ends, 1)
        self.n_episodes = int(self.first.sum())
        self.propensity = (
            None if log.propensity is None or log.continuous_actions else log.propensity.numpy()
        )
        rule = Clustering.of(log)
        self.has_owners = rule.units.kind in ("unit", "episode")
        self.cluster = combined(rule.clusters(log).numpy(), np.zeros_like(self.step))

    def __len__(self) -> int:
        return len(self.step)

    @property
    def has_episodes(self) -> bool:
        return self.n_episodes >= LEAST_EPISODES

    def before(self, values: Array, missing: Any = 0) -> Array:
        """Each row's value in the row that leads to it."""
        return np.where(self.follows, np.roll(values, 1), missing)

    @cached_property
    def previous_action(self) -> Array:
        """One more than the index of the action before, or 0 where there is none."""
        return self.before(self.action + 1)

    @cached_property
    def cut(self) -> Array:
        """True where the episode went on, but the log does not show how."""
        return ~self.ends & ~np.roll(self.follows, -1)

    @cached_property
    def group(self) -> Array:
        """Independent groups of rows, for the tests."""
        if self.cluster.max() + 1 >= _LEAST_GROUPS:
            return self.cluster % _MOST_GROUPS
        return np.arange(len(self)) * _BLOCKS // len(self)

    @cached_property
    def age(self) -> Array:
        """When in the log a row was made: its time, or else its episode's place or its own."""
        if self.log.time is not None:
            time = self.log.time.numpy()
            if not self.has_episodes or np.ptp(time[self.first]) > 0:
                return time
        return self.episode if self.has_episodes else np.arange(len(self))
