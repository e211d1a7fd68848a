"""Gymnasium environments with discrete spaces, as tasks for torchup."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import Labels, check_size
from torchup.data.scalars import check_seed, check_whole
from torchup.domains.domain import Branch, Domain, from_rule
from torchup.domains.environment import Environment, Step
from torchup.errors import InputError, import_extra
from torchup.models.arguments import as_device

_GAMMA = 0.99
_NOT_SAVED = (
    "The inner state of a Gymnasium environment cannot be saved. To resume a run, explore the "
    "environment's table, from torchup.domains.make."
)

_Seen = tuple[int, np.ndarray | None]


class _Numbering:
    """Numbers the elements of a Discrete, MultiDiscrete or Tuple space from 0, row-major."""

    def __init__(self, space: Any, role: str) -> None:
        spaces = import_extra("gymnasium", "gymnasium").spaces
        self._parts: list[_Numbering] | None = None
        self._join: Callable[[list[Any]], Any] = tuple
        if isinstance(space, spaces.Discrete):
            self.size, self._first = int(space.n), int(space.start)
        elif isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
            self._parts = [_Numbering(space[i], role) for i in range(len(space))]
            self.size = math.prod(part.size for part in self._parts)
            if isinstance(space, spaces.MultiDiscrete):
                self._join = np.array
        else:
            raise InputError(
                f"The {role} space is a {type(space).__name__}, but a table needs a Discrete "
                "space or a Tuple of them. Wrap the environment to bin it (see "
                f"gymnasium.wrappers.Discretize{role.title()}), or give a log of it to "
                "torchup.neural."
            )

    def index(self, element: Any) -> int:
        if self._parts is None:
            index = int(element) - self._first
            if not 0 <= index < self.size:
                raise InputError(f"The environment returned {element}, outside its own space.")
            return index
        index = 0
        for part, value in zip(self._parts, element, strict=True):
            index = index * part.size + part.index(value)
        return index

    def labels(self) -> Labels:
        if self._parts is None:
            return Labels(range(self._first, self._first + self.size))
        return Labels(list(itertools.product(*(part.labels() for part in self._parts))))

    def element(self, index: int) -> Any:
        if self._parts is None:
            return index + self._first
        digits = np.unravel_index(index, [part.size for part in self._parts])
        return self._join([p.element(int(d)) for p, d in zip(self._parts, digits, strict=True)])


class GymnasiumSimulator:
    """A `Simulator` that steps real Gymnasium environments, one for each trial.

    `make_env()` returns a new environment. States and actions are numbered from 0; `states` and
    `actions` list what the environment calls them.
    """

    episodic = True
    gamma = _GAMMA

    def __init__(self, make_env: Callable[[], Any]) -> None:
        self._make_env = make_env
        self._env = env = make_env()
        self._states = _Numbering(env.observation_space, "observation")
        self._actions = _Numbering(env.action_space, "action")
        self.name: str = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.n_states, self.n_actions = self._states.size, self._actions.size
        check_size(self.n_states, self.n_actions)
        self.actions = self._actions.labels()
        self.action_names = tuple(map(str, self.actions))

    def __repr__(self) -> str:
        return f"GymnasiumSimulator({self.name!r})"

    @cached_property
    def states(self) -> Labels:
        return self._states.labels()

    @cached_property
    def reward_bounds(self) -> tuple[float, float] | None:
        """The smallest and largest reward, if the environment publishes its transitions."""
        return None if self._why_no_table() else self.tabulate().reward_bounds

    def _why_no_table(self) -> str | None:
        wrappers = import_extra("gymnasium", "gymnasium").wrappers
        harmless = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
        env = self._env
        while env is not env.unwrapped:
            if not isinstance(env, harmless):
                return f"its {type(env).__name__} wrapper may change what its table says"
            env = env.env
        if not hasattr(env, "P") or not hasattr(env, "initial_state_distrib"):
            return "it does not publish its transitions"
        if getattr(env, "fickle_passenger", False):
            return "its table leaves out the fickle passenger"
        return None

    def tabulate(self) -> Domain:
        """The `Domain` in the environment's table `P`, with its time limit and action masks."""
        if reason := self._why_no_table():
            raise InputError(
                f"{self.name} has no exact model: {reason}. It can still be explored, and that "
                "writes a log."
            )
        env, spec = self._env.unwrapped, self._env.spec
        available = None
        if hasattr(env, "action_mask"):
            masks = np.stack([env.action_mask(s) for s in range(self.n_states)])
            available = torch.from_numpy(masks != 0)
        return from_rule(
            lambda state, action: map(Branch._make, env.P[state][action]),
            name=self.name,
            n_states=self.n_states,
            action_names=self.action_names,
            start=torch.tensor(env.initial_state_distrib, dtype=torch.float64, device="cpu"),
            gamma=self.gamma,
            horizon=spec.max_episode_steps if spec else None,
            available=available,
        )

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment:
        """`trials` environments with independent seeds; their results are put on `device`."""
        seeds = np.random.SeedSequence(check_seed(seed)).generate_state(
            check_whole("trials", trials), np.uint64
        )
        envs = {int(own_seed): self._make_env() for own_seed in seeds}
        return _Trials(envs, self._states, self._actions, as_device(device or "cpu"))


class _Trials:
    """Resets by hand, since a vector environment's automatic reset passes for a transition."""

    def __init__(
        self, envs: dict[int, Any], states: _Numbering, actions: _Numbering, device: torch.device
    ) -> None:
        self._envs, self._states, self._device = list(envs.values()), states, device
        self._actions = [actions.element(action) for action in range(actions.size)]
        first = [self._read(*env.reset(seed=seed)) for seed, env in envs.items()]
        self.state, self.available = self._stack(first)

    def _read(self, observation: Any, info: dict[str, Any]) -> _Seen:
        # Copied at once, because an environment may overwrite its arrays when it is reset.
        mask = np.not_equal(info["action_mask"], 0) if "action_mask" in info else None
        return self._states.index(observation), mask

    def _stack(self, seen: list[_Seen]) -> tuple[Tensor, Tensor | None]:
        states, masks = zip(*seen, strict=True)
        state = torch.tensor(states, dtype=torch.int64, device=self._device)
        if all(mask is None for mask in masks):
            return state, None
        everything = np.ones(len(self._actions), dtype=bool)
        stacked = np.stack([everything if mask is None else mask for mask in masks])
        return state, torch.as_tensor(stacked, device=self._device)

    def step(self, action: Tensor) -> Step:
        arrived, current, outcomes = [], [], []
        for env, chosen in zip(self._envs, action.tolist(), strict=True):
            observation, reward, terminated, truncated, info = env.step(self._actions[chosen])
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
