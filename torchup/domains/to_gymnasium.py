"""A domain as a Gymnasium environment. Importing this module needs Gymnasium."""

from typing import Any

import gymnasium
import numpy as np

from torchup.domains.domain import Domain
from torchup.errors import InputError


class DomainEnv(gymnasium.Env[Any, Any]):
    """Discrete observations and actions; truncates at the domain's horizon."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain = domain.to("cpu")
        self.observation_space = gymnasium.spaces.Discrete(domain.n_states)
        self.action_space = gymnasium.spaces.Discrete(domain.n_actions)
        self._first_state, self._follow = domain.start_draws.scalar(), domain.branch_draws.scalar()
        self._state: int | None = None
        self._age = 0

    def _info(self) -> dict[str, Any]:
        available = self._domain.available
        if available is None:
            return {}
        return {"action_mask": available[self._state].numpy().astype(np.int8)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._age = self._first_state(0, self.np_random.random()), 0
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        domain = self._domain
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not self.action_space.contains(action):
            raise InputError(f"action must be from 0 to {domain.n_actions - 1}, not {action!r}.")
        branch = self._follow(self._state * domain.n_actions + int(action), self.np_random.random())
        successor, reward, terminated = (
            table.numpy().item(branch)
            for table in (domain.successor, domain.reward, domain.terminated)
        )
        if domain.reward_std is not None:
            reward += domain.reward_std.numpy().item(branch) * self.np_random.standard_normal()
        self._state, self._age = successor, self._age + 1
        return successor, reward, terminated, self._age == domain.horizon, self._info()
