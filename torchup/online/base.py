"""What the exploration loop asks of any agent, with a table or without."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torchup.data.scalars import check_between, check_int64, check_seed, check_whole
from torchup.domains.environment import allowing_some
from torchup.errors import InputError
from torchup.io.container import save_container
from torchup.io.files import PathLike
from torchup.models.arguments import as_device, check_dtype
from torchup.online import formats
from torchup.online.arguments import as_indices, as_numbers

# These say where and how an agent computes, not what.
_PLACEMENT = ("device", "dtype", "compiled")


@dataclass(kw_only=True, eq=False)
class BaseAgent:
    """N independent trials that advance together. Settings are dataclass fields."""

    n_actions: int
    gamma: float
    trials: int = 1
    seed: int = 0
    device: torch.device | str = "cpu"
    dtype: torch.dtype = torch.float64

    # The name in `BUILT_IN`. A subclass does not inherit it; see `built_in_name`.
    registered_as: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        self.n_actions = check_int64("n_actions", self.n_actions)
        self.trials = check_int64("trials", self.trials)
        self.gamma, self.seed = check_gamma(self.gamma), check_seed(self.seed)
        check_dtype(self.dtype)
        self.device = self._device = as_device(self.device)
        self.steps = 0
        self._checks = True

    @classmethod
    def for_task(cls, simulator: Any, **settings: Any) -> Self:
        """An agent with the sizes of a domain or simulator."""
        task = {"n_actions": simulator.n_actions} | cls._settings_from(simulator, settings)
        if fixed := sorted(task.keys() & settings.keys()):
            raise InputError(f"{fixed[0]} comes from the domain. Leave it out.")
        return cls(**task, **settings)

    def act(self, state: Any, available: Any = None) -> Any:
        """Each trial's action."""
        raise NotImplementedError

    def observe(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any = False,
        *,
        next_available: Any = None,
    ) -> None:
        """Learn from one transition of each trial. A truncated one is not `terminated`."""
        state = self._read_states("state", state)
        next_state = self._read_states("next_state", next_state)
        if self._checks:
            action = self._indices("action", action, self.n_actions)
            reward = as_numbers("reward", reward, (self.trials,), self._device)
            terminated = self._indices("terminated", terminated, 2).bool()
        self._learn(state, action, reward, next_state, terminated, self._read_mask(next_available))

    def end_episode(self, ended: Tensor) -> None:
        """A hook that does nothing. `explore` calls it after `observe` wherever an episode has
        terminated or was cut off. `ended` is (N,), and true for those trials."""

    def check_health(self) -> None:
        """Raise `ConvergenceError` if the values have diverged."""

    def state_dict(self) -> dict[str, Tensor]:
        """All that the agent has learned, without copies. No name starts with run. or domain."""
        raise NotImplementedError

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        """Go back to a `state_dict()`. `steps` has been set to that time already."""
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make this agent, on any device."""
        names = (each.name for each in fields(self) if each.init and each.name not in _PLACEMENT)
        return {name: getattr(self, name) for name in names}

    def save(self, path: PathLike) -> None:
        """Write the agent to a safetensors file, atomically. `load_agent` reads it."""
        save_container(path, formats.KIND, formats.VERSION, self.state_dict(), describe(self))

    @contextmanager
    def unchecked(self) -> Iterator[None]:
        """`act` and `observe` trust their tensors in here, and so need not wait for a GPU."""
        self._checks = False
        try:
            yield
        finally:
            self._checks = True

    @classmethod
    def _settings_from(cls, simulator: Any, settings: dict[str, Any]) -> dict[str, Any]:
        """The further settings that the agent takes from a simulator."""
        raise NotImplementedError

    def _read_states(self, name: str, states: Any) -> Any:
        """Each trial's state, as `_learn` takes it."""
        raise NotImplementedError

    def _learn(self, *transition: Any) -> None:
        """Take in the checked arguments of `observe`, and add 1 to `steps`."""
        raise NotImplementedError

    def _indices(self, name: str, values: Any, size: int) -> Tensor:
        return as_indices(name, values, size, self.trials, self._device)

    def _read_mask(self, mask: Any) -> Tensor | None:
        if mask is not None and self._checks:
            mask = as_numbers("available", mask, (self.trials, self.n_actions), self._device) != 0
        return None if mask is None else allowing_some(mask)

    def _check_trial(self, trial: int) -> int:
        if (trial := check_whole("trial", trial, least=0)) >= self.trials:
            raise InputError(f"trial must be below {self.trials}, the number of trials.")
        return trial


def built_in_name(kind: type[BaseAgent]) -> str | None:
    return vars(kind).get("registered_as")


def agent_name(kind: type[BaseAgent]) -> str:
    return built_in_name(kind) or kind.__name__


def describe(agent: BaseAgent) -> dict[str, Any]:
    """The metadata of a saved agent."""
    try:
        json.dumps(agent.settings)
    except TypeError as error:
        raise InputError(
            f"An agent's settings must be numbers, text or lists of them to be saved: {error}."
        ) from error
    described = {
        "name": agent_name(type(agent)),
        "built_in": built_in_name(type(agent)) is not None,
        "settings": agent.settings,
        "dtype": str(agent.dtype).removeprefix("torch."),
    }
    return {"agent": described, "steps": agent.steps}


def check_gamma(gamma: Any) -> float:
    if check_between("gamma", gamma, 0, 1) == 1:
        raise InputError("An exploring agent needs gamma below 1, such as 0.99.")
    return float(gamma)
