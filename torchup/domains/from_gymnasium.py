"""Gymnasium environments as tasks for torchup."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from torchup.data.labels import Labels, check_size
from torchup.domains.domain import Domain
from torchup.domains.environment import Environment
from torchup.domains.gymnasium_trials import GymnasiumTrials
from torchup.domains.rules import Branch, from_rule
from torchup.domains.spaces import Numbering, as_vector, is_countable, vector_shape
from torchup.errors import InputError, import_extra


class GymnasiumSimulator:
    """A `Simulator` that steps real Gymnasium environments, one for each trial.

    `make_env()` returns a new environment. States and actions are numbered from 0; `states` and
    `actions` list what the environment calls them. Observations that cannot be numbered become
    vectors of the `shape`, which is otherwise None.
    """

    episodic = True
    gamma = 0.99

    def __init__(self, make_env: Callable[[], Any]) -> None:
        gymnasium = import_extra("gymnasium", "gymnasium")
        self._make_env, self._env = make_env, (env := make_env())
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise InputError(
                "This is a vector environment. Give a function that makes a single one, and ask "
                "for several copies with trials=."
            )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"The function must make a gymnasium.Env, not a {type(env).__name__}.")
        self.name = env.spec.id if env.spec else type(env.unwrapped).__name__
        self._space, self._actions = env.observation_space, Numbering(env.action_space, "action")
        self.shape = None if is_countable(self._space) else vector_shape(self._space)
        self.n_actions = self._actions.size
        if not self.shape:
            check_size(self.n_states, self.n_actions)
        self.actions = self._actions.labels()
        self.action_names = tuple(map(str, self.actions))

    def __repr__(self) -> str:
        return f"GymnasiumSimulator({self.name!r})"

    @cached_property
    def _states(self) -> Numbering:
        """For vectors this raises, and so does all that needs a table."""
        return Numbering(self._space, "observation")

    @property
    def n_states(self) -> int:
        return self._states.size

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
        states = self._states
        if not (reason := self._why_no_table()):
            try:
                return self._table(self._env.unwrapped, states)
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
        encode = partial(as_vector, self._space) if self.shape else self._states.index
        return GymnasiumTrials(self._make_env, encode, self._actions, trials, seed, device)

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

    def _table(self, env: Any, states: Numbering) -> Domain:
        def branches(state: int, action: int) -> list[Branch]:
            listed = env.P[self.states[state]][self.actions[action]]
            return [Branch(p, states.index(to), paid, ends) for p, to, paid, ends in listed]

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
