"""Gymnasium environments whose observations are arrays of numbers."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from torchup.domains.environment import Environment
from torchup.domains.from_gymnasium import GymnasiumSimulator
from torchup.domains.gymnasium_trials import GymnasiumTrials, environment_name, single_environment
from torchup.domains.spaces import Numbering, is_countable, not_countable
from torchup.errors import InputError, import_extra


class VectorSimulator:
    """Steps real Gymnasium environments whose observations no table can hold.

    A Box keeps its shape. Any other space is flattened, with its discrete parts as one-hot vectors.
    """

    gamma = GymnasiumSimulator.gamma

    def __init__(self, make_env: Callable[[], Any]) -> None:
        self._spaces = import_extra("gymnasium", "gymnasium").spaces
        self._make_env, env = make_env, single_environment(make_env)
        self.name, self._space = environment_name(env), env.observation_space
        if not self._space.is_np_flattenable:
            raise InputError(
                f"The observations of {self.name} are a {type(self._space).__name__} space without "
                "a fixed size. Turn them into vectors with gymnasium.wrappers.TransformObservation."
            )
        self._is_box = isinstance(self._space, self._spaces.Box)
        flat = (int(self._spaces.flatdim(self._space)),)
        self.shape: tuple[int, ...] = (self._is_box and self._space.shape) or flat
        self._actions = Numbering(env.action_space, "action")
        self.n_actions, self.actions = self._actions.size, self._actions.labels()
        self.action_names = tuple(map(str, self.actions))

    def __repr__(self) -> str:
        return f"VectorSimulator({self.name!r})"

    def tabulate(self) -> NoReturn:
        raise InputError(self.why_no_table)

    @property
    def why_no_table(self) -> str:
        return not_countable(self._space, "observation")

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment:
        """`trials` environments with independent seeds, whose states are float64."""
        spaces = self._encode, self._actions
        return GymnasiumTrials(self._make_env, *spaces, trials=trials, seed=seed, device=device)

    def _encode(self, observation: Any) -> np.ndarray:
        try:
            numbers = (
                observation if self._is_box else self._spaces.flatten(self._space, observation)
            )
            return np.array(numbers, dtype=np.float64).reshape(self.shape)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.name} returned an observation that does not fit its own space: {error}"
            ) from error


def gymnasium_simulator(make_env: Callable[[], Any]) -> GymnasiumSimulator | VectorSimulator:
    """The simulator that suits the environment's observations."""
    countable = is_countable(single_environment(make_env).observation_space)
    return GymnasiumSimulator(make_env) if countable else VectorSimulator(make_env)
