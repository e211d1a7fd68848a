"""All that one trial of the neural agent has observed."""

import numpy as np

from torchup.numerics.memory import check_fits

NO_ACTION = -1
_FIRST_CAPACITY = 256


class Memory:
    """Observations in order of time. Where an action was taken, the next one is its outcome.

    `memory[name]` is a view of one column:
        observation: (N, D).
        available: (N, A) its action mask.
        cell: `NO_CELL` for the observation after a termination.
        action: `NO_ACTION` for the last observation of an episode, and for the newest.
        reward: What the action paid.
        target: What the last plan wants the network to give for the action.
    """

    def __init__(self, size: int, n_actions: int) -> None:
        self.size = 0
        self._columns = {
            "observation": np.zeros((0, size)),
            "available": np.zeros((0, n_actions), bool),
            "cell": np.zeros(0, np.int64),
            "action": np.zeros(0, np.int64),
            "reward": np.zeros(0),
            "target": np.zeros(0),
        }

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self.size]

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def rows(self) -> np.ndarray:
        """The positions at which an action was taken."""
        return np.flatnonzero(self["action"] != NO_ACTION)

    def append(self, observation: np.ndarray, cell: int, available: np.ndarray) -> None:
        self.resize(self.size + 1)
        self["observation"][-1], self["available"][-1] = observation, available
        self["cell"][-1], self["action"][-1] = cell, NO_ACTION
        self["reward"][-1] = self["target"][-1] = 0

    def resize(self, size: int) -> None:
        if size > len(self._columns["cell"]):
            capacity = max(2 * size, _FIRST_CAPACITY)
            # Regrouping takes two copies of the observations.
            needed = 2 * 8 * capacity * self["observation"].shape[1]
            remedy = "Take fewer steps, or make the observations smaller."
            check_fits(needed, f"Remembering {size:,} observations", remedy)
            for name, column in self._columns.items():
                self._columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
                self[name][:] = column[: self.size]
        self.size = size
