"""One trial of the neural agent: remembering, training the network, and planning."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from torchup.errors import ConvergenceError
from torchup.learners.descent import descend
from torchup.learners.network import BATCH_ROWS
from torchup.online.neural.cells import NO_CELL, Cells
from torchup.online.neural.memory import Memory
from torchup.online.neural.planning import Plan, replan, reward_range

if TYPE_CHECKING:
    from torchup.online.neural.agent import Neural

# Of the box that holds the network's inputs, so that more coordinates do not make it learn faster.
_DIAGONAL = 7.0
# Small outputs keep the optimiser's jitter below the differences between actions.
_OUTPUT_GAIN = 0.1
_BATCH, _LEAST_UPDATES, _STEPS_AN_UPDATE = 128, 16, 4
# A plan reads every row. Plans get rarer with time, so that a step's share of that stays bounded.
_ROWS_A_STEP = 256
_DIVERGED = 1000.0


class Trial:
    """
    Attributes:
        network: The trial's own copy.
        visits: (K + 1, A) the tries of each pair, with a last row of zeros for `NO_CELL`.
        origin, width: (D,) the network gets (observation − origin) / width · `input_range`.
        largest_return: The largest absolute discounted sum of rewards so far.
        scale: Its value at the last plan, which is the unit of the network's outputs.
        recent_return: The discounted sum of the episode's rewards, the newest first.
        unplanned: The steps since the last plan.
        ceiling: That of the last plan, as long as every step since has paid it. Else 0.
        ended: Whether the newest observation was the last of its episode.
    """

    def __init__(
        self, agent: "Neural", index: int, network: nn.Module, shape: tuple[int, ...]
    ) -> None:
        self._agent, self._index, self.network, self.shape = agent, index, network, shape
        size, n_actions = math.prod(shape), agent.n_actions
        self.memory, self.cells = Memory(size, n_actions), Cells.empty(size)
        self.plan, self.visits = Plan.empty(n_actions), np.zeros((1, n_actions), np.int64)
        self.origin, self.width = np.zeros(size), np.ones(size)
        self.input_range = _DIAGONAL / math.sqrt(size)
        self.largest_return, self.scale, self.recent_return = 0.0, 1.0, 0.0
        self.unplanned, self.ceiling, self.ended = 0, 0.0, True

    def estimate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, A) Q and σQ of (N, D) points."""
        cell = self.cells.find(points)
        plan = self.plan.at(cell)
        return plan.q(self._values(points)), plan.q_std(self.visits[cell])

    def preferences(self, points: np.ndarray) -> np.ndarray:
        """(N, A) Q of the tried actions, which come first; where there is none, the network's."""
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
        self.recent_return = self._agent.gamma * self.recent_return + reward
        self.largest_return = max(self.largest_return, abs(self.recent_return))
        if terminated or reward != self.ceiling:
            self.ceiling = 0.0
        self.unplanned, self.ended = self.unplanned + 1, terminated
        self._learn_after(1 if terminated else self._agent.replan_every)

    def end_episode(self) -> None:
        self.ended = True
        self._learn_after(1)

    def _place(self, point: np.ndarray) -> int:
        cell = self.cells.place(point)
        if len(self.cells) == len(self.visits):
            self.visits = np.vstack([self.visits, self.visits[NO_CELL]])
        return cell

    def _outputs(self, points: np.ndarray) -> Tensor:
        """(N, A) in units of `scale`."""
        inputs = torch.from_numpy((points - self.origin) * (self.input_range / self.width))
        inputs = inputs.to(self._agent.device, self._agent.dtype).view(-1, *self.shape)
        return _OUTPUT_GAIN * self.network(inputs)

    @torch.no_grad()
    def _values(self, points: np.ndarray) -> np.ndarray:
        blocks = (points[first : first + BATCH_ROWS] for first in range(0, len(points), BATCH_ROWS))
        outputs = [self._outputs(each).cpu().numpy() for each in blocks]
        return self.scale * np.concatenate(outputs, dtype=np.float64)

    def _learn_after(self, steps: int) -> None:
        # A policy that has earned the ceiling at every step can only get worse.
        if self.unplanned < max(steps, self.memory.size // _ROWS_A_STEP) or self.ceiling > 0:
            return
        cells, rows = self.cells, self.memory.rows()
        rng = np.random.default_rng([self._agent.seed, self._index, self.memory.size])
        if stretched := (cells.width != self.width).any():
            cells.warn_of_outliers(self.memory["observation"][rows])
        if (cells.widen(self._agent.cells) or stretched) and cells.crowded():
            self._regroup(rows)
        self.origin, self.width = cells.centres.mean(0), cells.width
        if len(with_targets := rows[: -self.unplanned]):
            self._train(with_targets, rng)
        self._replan(rows, rng)
        self.unplanned = 0

    def _regroup(self, rows: np.ndarray) -> None:
        cell, action = self.memory["cell"], self.memory["action"]
        points = self.memory["observation"][live := cell != NO_CELL]
        self.cells.cover(points)
        cell[live] = self.cells.find(points)
        self.plan = Plan.empty(self._agent.n_actions)
        self.visits = np.zeros((len(self.cells) + 1, self._agent.n_actions), np.int64)
        np.add.at(self.visits, (cell[rows], action[rows]), 1)

    def _train(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        memory, device = self.memory, self._agent.device
        updates = max(self.unplanned // _STEPS_AN_UPDATE, _LEAST_UPDATES)
        drawn = rng.choice(rows, (updates, _BATCH))
        actions = torch.from_numpy(memory["action"][drawn, None]).to(device)
        targets = torch.from_numpy(memory["target"][drawn, None] / self.scale)
        targets = targets.to(device, self._agent.dtype)

        def loss(step: int) -> Tensor:
            values = self._outputs(memory["observation"][drawn[step]]).gather(1, actions[step])
            return nn.functional.mse_loss(values, targets[step], reduction="sum")

        descend(self.network.parameters(), loss, updates, self._agent.learning_rate)

    def _replan(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        memory, agent = self.memory, self._agent
        self.scale = self.largest_return or 1.0
        live = memory["cell"] != NO_CELL
        values = np.where(live[:, None], self._values(memory["observation"]), 0)
        low, self.ceiling = reward_range(memory, agent.gamma)
        reach = max(-low, self.ceiling) / (1 - agent.gamma)
        if not (size := np.abs(values).max()) <= _DIVERGED * max(reach, self.scale):
            raise ConvergenceError(
                f"The network diverged by step {len(rows):,}: it gives {size:.3g}, where returns "
                f"stay within ±{reach:.3g}. Lower learning_rate, which is {agent.learning_rate:g}, "
                "or check that the network gives finite values of moderate size."
            )
        self.plan, memory["target"][rows] = replan(
            memory, values, self.visits, self.plan, xi=agent.xi, gamma=agent.gamma, rng=rng
        )
