"""What the log's own policy does, as a tree that answers quickly enough for simulated runs."""

import numpy as np
import torch
from sklearn.tree import DecisionTreeRegressor

from torchup.learners.dynamics import Leaves, Rows
from torchup.learners.encoding import Array
from torchup.learners.space import Space
from torchup.learners.task import Task
from torchup.policies.choices import Choices
from torchup.policies.functions import DRAWS

_LEAF_ROWS, _MOST_ROWS = 30, 30_000


class Habits:
    """A split's χ² must pay 2 for each parameter (Akaike), and 2 ln n as the best of n cuts."""

    def __init__(self, task: Task, space: Space, rows: Rows) -> None:
        self._actions, self._is_continuous = rows.action, task.log.continuous_actions
        code, taken = space.code(rows.state, rows.step), space.action_code(rows.action)
        some = np.random.default_rng(task.seed).permutation(len(code))[:_MOST_ROWS]
        freedom = taken.shape[1] if self._is_continuous else max(taken.shape[1] - 1, 1)
        price = 2 * taken.var(0).mean() * (1 + np.log(len(some)) / freedom) / len(some)
        tree = DecisionTreeRegressor(
            min_samples_leaf=_LEAF_ROWS, min_impurity_decrease=float(price), random_state=0
        )
        self.leaves = Leaves(tree.fit(code[some], taken[some]), code, task.mass)
        size, own = self.leaves.own.max() + 1, self.leaves.own
        if self._is_continuous:
            self._range = np.full((2, size, rows.action.shape[1]), np.nan)
            for leaf in np.unique(own):
                seen = rows.action[own == leaf]
                self._range[:, leaf] = seen.min(0) - seen.std(0), seen.max(0) + seen.std(0)
        else:
            self._counts = np.zeros((size, task.log.n_actions))
            np.add.at(self._counts, (own, rows.action), task.mass)

    def filled(self, own: Choices, code: Array, random: np.random.Generator) -> Choices:
        """A policy's choices, with the log's where it leaves them to the log."""
        if not own.logged.any():
            return own
        leaf = self.leaves.of(code)
        if not self._is_continuous:
            usual = torch.from_numpy(self._counts[leaf] / self._counts[leaf].sum(1, keepdims=True))
            return Choices(torch.where(own.logged[:, None], usual, own.chances), own.logged)
        givers = self.leaves.draw(np.tile(leaf[:, None], DRAWS), random)
        actions = torch.from_numpy(self._actions[givers])
        if own.actions is not None:
            actions = torch.where(own.logged[:, None, None], actions, own.actions)
        return Choices(actions.new_full(givers.shape, 1 / DRAWS), own.logged, actions)

    def taken(self) -> Array:
        """(N,) the chance of each logged row's own discrete action."""
        counts = self._counts[self.leaves.own]
        return counts[np.arange(len(counts)), self._actions] / counts.sum(1)

    def unseen(self, leaf: Array, action: Array) -> Array:
        """(N, A) true at an action that no row of its leaf took; or (N, K), far from theirs."""
        if self._is_continuous:
            low, high = self._range[:, leaf]
            return ~np.isclose(action, action.clip(low, high))
        return (self._counts[leaf] == 0) & (action[:, None] == np.arange(self._counts.shape[1]))
