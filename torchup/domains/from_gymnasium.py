"""Gymnasium environments with discrete spaces, as tasks for torchup."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchup.data.labels import Labels, check_size
from torchup.domains.domain import Domain
from torchup.domains.environment import Environment
from torchup.domains.gymnasium_trials import GymnasiumTrials, environment_name, single_environment
from torchup.domains.rules import Branch, from_rule
from torchup.domains.spaces import Numbering
from torchup.errors import InputError, import_extra

_GAMMA = 0.99


class GymnasiumSimulator:
    """A `Simulator` that steps real Gymnasium environments, one for each trial.

    `make_env()` returns a new environment. States and actions are numbered from 0; `states` and
    `actions` list what the environment calls them.
    """

    episodic = True
    gamma = _GAMMA

    def __init__(self, make_env: Callable[[], Any]) -> None:
        self._make_env = make_env
        self._env = env = single_environment(make_env)
        self._states = Numbering(env.observation_space, "observation")
        self._actions = Numbering(env.action_space, "action")
        self.name = environment_name(env)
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
        try:
            return self.tabulate().reward_bounds
        except InputError:
            return None

    def tabulate(self) -> Domain:
        """The `Domain` in the environment's table `P`, with its time limit and action masks."""
        if not (reason := self._why_no_table()):
            try:
                return self._table(self._env.unwrapped)
            except (LookupError, TypeError, ValueError) as error:
                reason = f"its tables do not fit its spaces ({type(error).__name__}: {error})"
        raise InputError(
            f"{self.name} has no exact model: {reason}. It can still be explored, and that "
            "writes a log."
        )

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment:
        """`trials` environments with independent seeds; their results are put on `device`."""
        spaces = self._states.index, self._actions
        return GymnasiumTrials(self._make_env, *spaces, trials=trials, seed=seed, device=device)

    def _wrappers(self) -> Iterator[Any]:
        env = self._env
        while env is not env.unwrapped:
            yield env
            env = env.env

    def _why_no_table(self) -> str | None:
        wrappers, env = import_extra("gymnasium", "gymnasium").wrappers, self._env.unwrapped
        harmless = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
        for wrapper in self._wrappers():
            if not isinstance(wrapper, harmless):
                return f"its {type(wrapper).__name__} wrapper may change what its table says"
        if not hasattr(env, "P") or not hasattr(env, "initial_state_distrib"):
            return "it does not publish its transitions"
        if getattr(env, "fickle_passenger", False):
            return "its table leaves out the fickle passenger"
        return None

    def _table(self, env: Any) -> Domain:
        def branches(state: int, action: int) -> list[Branch]:
            listed = env.P[self.states[state]][self.actions[action]]
            return [Branch(p, self._states.index(to), paid, ends) for p, to, paid, ends in listed]

        available = None
        if callable(getattr(env, "action_mask", None)):
            masks = [self._actions.allowed(env.action_mask(state)) for state in self.states]
            available = torch.from_numpy(np.stack(masks))
        # A TimeLimit shows its limit in `spec` only if it is the outermost, of a registered id.
        limits = [vars(wrapper).get("_max_episode_steps") for wrapper in self._wrappers()]
        start = np.array(env.initial_state_distrib, dtype=np.float64).ravel()
        if len(start) > self.n_states:
            # The states do not start at 0, and the table goes by their labels.
            start = start[list(self.states)]
        return from_rule(
            branches,
            name=self.name,
            n_states=self.n_states,
            action_names=self.action_names,
            start=torch.from_numpy(start),
            gamma=self.gamma,
            horizon=min(map(int, filter(None, limits)), default=None),
            available=available,
        )
