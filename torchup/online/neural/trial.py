"""One trial of the neural agent: remembering, training the network, and planning."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from torchup.errors import ConvergenceError
from torchup.online.neural.cells import NO_CELL, Cells
from torchup.online.neural.memory import Memory
from torchup.online.neural.network import Regressor
from torchup.online.neural.planning import Plan, Rows, replan, return_bounds

_INPUT_RANGE = 5.0
_BATCH, _LEAST_UPDATES, _STEPS_AN_UPDATE = 128, 16, 4
# A plan reads every row. Plans get rarer with time, so that a step's share of that stays bounded.
_ROWS_A_STEP = 256
_ENTRIES_AT_ONCE = 1 << 18
_DIVERGED = 1000.0


@dataclass(frozen=True)
class Rules:
    """The settings of `Neural` that a trial needs. `key` seeds its random numbers."""

    gamma: float
    xi: float
    learning_rate: float
    cells: int
    replan_every: int
    key: tuple[int, int]


class Trial:
    """
    Attributes:
        visits: (K + 1, A) the tries of each pair, with a last row of zeros for `NO_CELL`.
        origin, width: (D,) what the network's inputs are measured from, and in.
        largest_return: The largest absolute discounted sum of rewards so far.
        scale: Its value at the last plan, which is the unit of the plan and the prior's σ.
        recent_return: The discounted sum of the episode's rewards, the newest first.
        unplanned: The steps since the last plan.
        ended: Whether the newest observation was the last of its episode.
    """

    def __init__(self, regressor: Regressor, size: int, n_actions: int, rules: Rules) -> None:
        self.regressor, self._rules = regressor, rules
        self.memory, self.cells = Memory(size, n_actions), Cells.empty(size)
        self.plan, self.visits = Plan.empty(n_actions), np.zeros((1, n_actions), np.int64)
        self.origin, self.width = np.zeros(size), np.ones(size)
        self.largest_return, self.scale, self.recent_return = 0.0, 1.0, 0.0
        self.unplanned, self.ended = 0, True

    def estimate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, A) Q and σQ of (N, D) points, in units of `scale`."""
        cell = self.cells.find(points)
        plan = self.plan.at(cell)
        return plan.q(self._values(points)), plan.q_std(self.visits[cell])

    def preferences(self, points: np.ndarray) -> np.ndarray:
        """(N, A) Q without the prior, whose 0 says nothing of an action: tried ones come first."""
        plan, values = self.plan.at(self.cells.find(points)), self._values(points)
        tried = np.where(plan.tried, plan.q(values), -np.inf)
        return np.where(plan.tried.any(1, keepdims=True), tried, values)

    def observe(
        self,
        state: np.ndarray,
        action: int,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        next_available: np.ndarray,
    ) -> None:
        memory = self.memory
        if self.ended or (state != memory["observation"][-1]).any():
            memory.append(state, self._place(state), np.ones_like(next_available))
            self.recent_return = 0.0
        memory.append(
            next_state, NO_CELL if terminated else self._place(next_state), next_available
        )
        memory["action"][-2], memory["reward"][-2] = action, reward
        self.visits[memory["cell"][-2], action] += 1
        self.recent_return = self._rules.gamma * self.recent_return + reward
        self.largest_return = max(self.largest_return, abs(self.recent_return))
        self.unplanned, self.ended = self.unplanned + 1, terminated
        self._learn_after(1 if terminated else self._rules.replan_every)

    def end_episode(self) -> None:
        self.ended = True
        self._learn_after(1)

    def _place(self, point: np.ndarray) -> int:
        cell = self.cells.place(point)
        if len(self.cells) == len(self.visits):
            self.visits = np.vstack([self.visits, self.visits[NO_CELL]])
        return cell

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) * (_INPUT_RANGE / self.width)

    def _values(self, points: np.ndarray) -> np.ndarray:
        block = max(_ENTRIES_AT_ONCE // max(points.shape[1], _BATCH), 1)
        blocks = (points[first : first + block] for first in range(0, len(points), block))
        return np.concatenate([self.regressor(self._inputs(each)) for each in blocks])

    def _learn_after(self, steps: int) -> None:
        if self.unplanned < max(steps, self.memory.size // _ROWS_A_STEP):
            return
        cells, rows = self.cells, self.memory.rows()
        if stretched := (cells.width != self.width).any():
            cells.warn_of_outliers(self.memory["observation"][rows])
        if (cells.widen(self._rules.cells) or stretched) and cells.crowded():
            self._regroup(rows)
        self.origin, self.width = cells.centres.mean(0), cells.width
        if len(with_targets := rows[: -self.unplanned]):
            self.regressor.fit(self._batches(with_targets))
        self._replan(rows)
        self.unplanned = 0

    def _regroup(self, rows: np.ndarray) -> None:
        cell, action = self.memory["cell"], self.memory["action"]
        points = self.memory["observation"][live := cell != NO_CELL]
        self.cells.cover(points)
        cell[live] = self.cells.find(points)
        n_actions = self.visits.shape[1]
        self.plan = Plan.empty(n_actions)
        self.visits = np.zeros((len(self.cells) + 1, n_actions), np.int64)
        np.add.at(self.visits, (cell[rows], action[rows]), 1)

    def _batches(
        self, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
        """Half of the draws are even over the rows, and half even over the pairs."""
        memory, rules = self.memory, self._rules
        rarity = 1 / self.visits[memory["cell"][rows], memory["action"][rows]]
        chance = (rarity / rarity.sum() + 1 / len(rows)) / 2
        updates = max(self.unplanned // _STEPS_AN_UPDATE, _LEAST_UPDATES)
        rng = np.random.default_rng([*rules.key, memory.size])
        for done, drawn in enumerate(rng.choice(rows, (updates, _BATCH), p=chance)):
            # The rate falls to nothing, so that the plan does not see the last step's jitter.
            rate = rules.learning_rate * (1 - done / updates)
            inputs = self._inputs(memory["observation"][drawn])
            yield inputs, memory["action"][drawn], memory["target"][drawn], rate

    def _replan(self, rows: np.ndarray) -> None:
        memory, rules = self.memory, self._rules
        self.scale = self.largest_return or 1.0
        cell, action = memory["cell"], memory["action"][rows]
        reward, live = memory["reward"][rows] / self.scale, cell != NO_CELL
        values = np.where(live[:, None], self._values(memory["observation"]), 0)
        low, high = return_bounds(reward, rules.gamma)
        if not (size := np.abs(values).max()) <= _DIVERGED * max(high - low, 1):
            raise ConvergenceError(
                f"The network diverged by step {len(rows):,}: it gives {size * self.scale:.3g}, "
                f"where returns lie between {low * self.scale:.3g} and {high * self.scale:.3g}. "
                f"Lower learning_rate, which is {rules.learning_rate:g}, or check that the network "
                "gives finite values of moderate size."
            )
        table = Rows(
            pair=cell[rows] * values.shape[1] + action,
            value=values[rows, action],
            reward=reward,
            discount=rules.gamma * live[rows + 1],
            next_cell=cell[rows + 1],
            next_values=values[rows + 1],
            next_available=memory["available"][rows + 1],
        )
        self.plan, memory["target"][rows] = replan(
            table, self.visits, self.plan, xi=rules.xi, gamma=rules.gamma
        )
