"""Links from any state and action to the logged rows that stand in for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.networks.choices import Choices
from torchup.networks.metric import Metric

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TIES, _TIED = 3, 1e-9
_AT_ONCE = 2**16
# The last option of a policy that leaves states to the log: whichever action was taken.
_ANY = -1


@dataclass(frozen=True, eq=False)
class Links:
    """For N states.

    Attributes:
        shares: (N, G) the chance of going on from each group of rows.
        distance: (N,) the mean distance to those rows.
        exact: (N,) the chance of going on from rows with this very state.
        gap: (N, M) the distance to the nearest row of each option; infinite where it has none.
        chances: (N, M) of the options.
    """

    shares: "csr_array"
    distance: np.ndarray
    exact: np.ndarray
    gap: np.ndarray
    chances: np.ndarray

    def beyond(self, distance: float) -> np.ndarray:
        """(N,) the chance of an option that has no row within this distance."""
        return (self.chances * (self.gap >= distance)).sum(1)


def row_bytes(points: Tensor) -> np.ndarray:
    """(N,) keys that are equal where the rows are, and that NumPy can sort."""
    rows = np.ascontiguousarray(points.flatten(1).cpu().numpy() + 0.0)
    return rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]


class _Groups:
    """Rows with equal points, numbered from `first`."""

    def __init__(self, points: Tensor, rows: np.ndarray, count: np.ndarray, first: int) -> None:
        self.keys, one, group = np.unique(
            row_bytes(points[rows]), return_index=True, return_inverse=True
        )
        self._points, self.rows, self.first = points[rows[one]], rows, first
        self.group, self.size = first + group, np.bincount(group, count[rows])

    def find(self, points: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The group at each point, and its number of rows, which is 0 where there is none."""
        keys = row_bytes(points)
        place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.first + place, self.size[place] * (self.keys[place] == keys)

    def nearest(self, places: Tensor, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each (N, K): the nearest groups, which hold `most` rows, their sizes and distances."""
        asked = list(range(1, min(most + _TIES, len(self.keys)) + 1))
        roughly = 0.0 if places.shape[1] < 6 else 1.0
        distance, place = self._tree.query(places.numpy(), asked, eps=roughly)
        return self.first + place, self.size[place], distance

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._points.numpy())


class Neighbours:
    """The rows of a log, found by state and action; by state alone where `taken` is logged.

    Where the log repeats a state and action often enough, those rows alone stand for it, as in a
    table. Rows count in inverse proportion to their propensity, if it was logged.
    """

    def __init__(self, log: Transitions, taken: Choices, metric: Metric | None) -> None:
        from scipy.sparse import csr_array

        any_action = np.zeros(len(log), bool) if taken.logged is None else taken.logged.numpy()
        self._metric, self._paired = metric, log.continuous_actions and not any_action.any()
        points = self.points(taken.states, taken.actions)
        count = log.repeats.numpy()
        action = np.where(any_action, _ANY, 0 if log.continuous_actions else log.action.numpy())
        spaces = [points] if metric is None else [points, metric(points)]
        self._groups: dict[int, list[_Groups]] = {}
        self._n_groups = 0
        for each in np.unique(action[count > 0]):
            rows = np.flatnonzero((action == each) & (count > 0))
            for space in spaces:
                found = _Groups(space, rows, count, self._n_groups)
                self._groups.setdefault(int(each), []).append(found)
                self._n_groups += len(found.keys)
        every = [groups for both in self._groups.values() for groups in both]
        group, row = (np.concatenate([getattr(g, k) for g in every]) for k in ("group", "rows"))
        mass = count.astype(float)
        if log.propensity is not None and not log.continuous_actions:
            mass /= np.where(any_action, 1, log.propensity.numpy())
        total = np.bincount(group, mass[row])
        self._mass_a_row = total / np.bincount(group, count[row])
        self.members = csr_array(
            (mass[row] / total[group], (group, row)), shape=(self._n_groups, len(log))
        )

    def points(self, states: Tensor, actions: Tensor | None) -> Tensor:
        """(N, D) what the metric takes."""
        parts = [states, actions] if self._paired and actions is not None else [states]
        return torch.cat([part.flatten(1).cpu().double() for part in parts], 1)

    def links(self, choices: Choices, *ks: int) -> list[Links]:
        """From each state to the k nearest rows of each of its options, for each k.

        The first k also says how often a state must repeat to be matched exactly.
        """
        from scipy.sparse import csr_array

        chances = choices.chances.cpu().double().numpy()
        if choices.logged is not None:
            logged = choices.logged.numpy()[:, None]
            chances = np.concatenate([chances * ~logged, logged], 1)
        shape = len(chances), self._n_groups
        shares, spreads = [csr_array(shape) for _ in ks], np.zeros((len(ks), len(chances)))
        gap = np.where(chances > 0, np.inf, 0)
        exact = np.zeros(len(chances))
        for asking, options, groups in self._questions(chances):
            actions = choices.actions if self._paired else None
            actions = None if actions is None else actions[asking, options]
            points = self.points(choices.states[asking], actions)
            for who, same, (group, size, distance) in self._stand_ins(groups, points, ks):
                rows, chance = asking[who], chances[asking[who], options[who]]
                gap[rows, options[who]] = distance[:, 0]
                np.add.at(exact, rows, same * chance)
                for index, k in enumerate(ks):
                    share = _first_rows(size, distance, k) * self._mass_a_row[group]
                    share *= (chance / share.sum(1))[:, None]
                    np.add.at(spreads[index], rows, (share * distance).sum(1))
                    used = share.nonzero()
                    shares[index] += csr_array((share[used], (rows[used[0]], group[used])), shape)
        return [Links(*each, exact, gap, chances) for each in zip(shares, spreads, strict=True)]

    def _questions(self, chances: np.ndarray) -> Iterator[tuple[Any, Any, list[_Groups]]]:
        """Some states, an option of each, and the groups in which to look for them."""
        for action, groups in self._groups.items():
            if self._paired:
                states, options = chances.nonzero()
            else:
                states = np.flatnonzero(chances[:, action])
                options = np.full_like(states, action)
            for begin in range(0, len(states), _AT_ONCE):
                yield states[begin : begin + _AT_ONCE], options[begin : begin + _AT_ONCE], groups

    def _stand_ins(
        self, groups: list[_Groups], points: Tensor, ks: tuple[int, ...]
    ) -> Iterator[tuple[np.ndarray, bool, tuple[np.ndarray, ...]]]:
        """Which points, whether they are matched exactly, and what `nearest` gives for them."""
        group, size = groups[0].find(points)
        same = size >= (1 if self._metric is None else ks[0])
        yield same, True, (group[same, None], size[same, None], 0.0 * size[same, None])
        if self._metric is not None and not same.all():
            yield (
                ~same,
                False,
                groups[1].nearest(self._metric(points[torch.from_numpy(~same)]), max(ks)),
            )


def _first_rows(size: np.ndarray, distance: np.ndarray, k: int) -> np.ndarray:
    """(N, K) how many of the k nearest rows lie in each group. Ties are drawn on alike."""
    last = (size.cumsum(1) < k).sum(1, keepdims=True).clip(max=size.shape[1] - 1)
    edge = np.take_along_axis(distance, last, 1)
    inside, tied = size * (distance < edge - _TIED), size * (abs(distance - edge) <= _TIED)
    wanted = k - inside.sum(1, keepdims=True)
    return inside + tied * (wanted / tied.sum(1, keepdims=True)).clip(max=1)
