"""Running Gymnasium environments that advance together, one for each trial."""

import math
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_seed, check_whole
from torchup.domains.environment import Step
from torchup.domains.spaces import Numbering
from torchup.errors import InputError, TooLargeError
from torchup.models.arguments import as_device
from torchup.numerics.memory import check_fits

# Each is made and stepped in Python, so this many take about a second for ten steps.
MAX_ENVIRONMENTS = 10_000
_WORTH_WEIGHING = 100
_FEWER = (
    "Run fewer trials, or explore the environment's table, from torchup.domains.make, which "
    "needs no copies."
)
_NOT_SAVED = (
    "The inner state of a Gymnasium environment cannot be saved. To resume a run, explore the "
    "environment's table, from torchup.domains.make."
)

# An encoded observation, and its action mask if there is one.
_Sighting = tuple[Any, np.ndarray | None]


class GymnasiumTrials:
    """Resets by hand, since a vector environment's automatic reset passes for a transition.

    `encode` turns an observation into a state: an index, or a new array of numbers.
    """

    def __init__(
        self,
        make_env: Callable[[], Any],
        encode: Callable[[Any], Any],
        actions: Numbering,
        trials: int,
        seed: int,
        device: torch.device | str | None,
    ) -> None:
        trials, self._device = check_whole("trials", trials), as_device(device or "cpu")
        _check_affordable(make_env, trials)
        self._envs, self._encode = [make_env() for _ in range(trials)], encode
        if len({id(env.unwrapped) for env in self._envs}) < trials:
            raise InputError(
                "The function gave the same environment twice, so the trials would disturb each "
                "other. Let it make a new one on every call."
            )
        self._actions, self._elements = actions, list(map(actions.element, range(actions.size)))
        seeds = np.random.SeedSequence(check_seed(seed)).generate_state(trials, np.uint64).tolist()
        first = (env.reset(seed=own) for env, own in zip(self._envs, seeds, strict=True))
        self.state, self.available = self._stack([self._read(*answer) for answer in first])

    def _read(self, observation: Any, info: dict[str, Any]) -> _Sighting:
        # Copied at once, because an environment may overwrite its arrays when it is reset.
        mask = info.get("action_mask")
        return self._encode(observation), None if mask is None else self._actions.allowed(mask)

    def _stack(self, seen: list[_Sighting]) -> tuple[Tensor, Tensor | None]:
        states, masks = zip(*seen, strict=True)
        state = torch.as_tensor(np.array(states), device=self._device)
        if all(mask is None for mask in masks):
            return state, None
        everything = np.ones(self._actions.size, dtype=bool)
        stacked = np.stack([everything if mask is None else mask for mask in masks])
        return state, torch.as_tensor(stacked, device=self._device)

    def step(self, action: Tensor) -> Step:
        arrived, current, outcomes = [], [], []
        for env, chosen in zip(self._envs, action.tolist(), strict=True):
            observation, reward, terminated, truncated, info = env.step(self._elements[chosen])
            if not math.isfinite(reward):
                raise InputError(f"The environment returned the reward {reward}.")
            outcomes.append((float(reward), bool(terminated), bool(truncated)))
            arrived.append(self._read(observation, info))
            current.append(self._read(*env.reset()) if terminated or truncated else arrived[-1])
        next_state, next_available = self._stack(arrived)
        self.state, self.available = self._stack(current)
        table = torch.tensor(outcomes, dtype=torch.float64, device=self._device)
        return Step(next_state, table[:, 0], table[:, 1] > 0, table[:, 2] > 0, next_available)

    def state_dict(self) -> dict[str, Tensor]:
        raise InputError(_NOT_SAVED)

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        raise InputError(_NOT_SAVED)


def _check_affordable(make_env: Callable[[], Any], trials: int) -> None:
    job = f"Running {trials:,} Gymnasium environments"
    if trials > MAX_ENVIRONMENTS:
        raise TooLargeError(f"{job} is past the limit of {MAX_ENVIRONMENTS:,}. {_FEWER}")
    if trials >= _WORTH_WEIGHING and not tracemalloc.is_tracing():
        tracemalloc.start()
        try:
            env = make_env()
            weight = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        env.close()
        check_fits(trials * weight, job, _FEWER)
