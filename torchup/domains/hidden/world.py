"""What the worlds with a hidden state share: logs, and truths by simulation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.labels import Labels
from torchup.data.scalars import check_between, check_seed, check_whole
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.model import Model
from torchup.numerics.memory import check_fits
from torchup.planning.policies import as_policy
from torchup.policies.forms import PartialPolicy

Array = np.ndarray
# A simulated return leaves out the steps that are discounted below this.
_NEGLIGIBLE = 1e-5
_BYTES_A_ROW = 250
_TOO_MANY = "So many steps", "Draw fewer episodes, or set a horizon."


class HiddenWorld(ABC):
    """A world with two actions whose log shows less than its true state.

    It has no exact model. A policy is the chance of the second action, the same in every state,
    or anything that `evaluate` takes.

    Attributes:
        states, actions: the labels of what is logged.
        gamma, episodes, horizon, logging_policy: those of the world's usual log.
    """

    name: ClassVar[str]
    states: ClassVar[Labels]
    actions: ClassVar[Labels] = Labels((0, 1))
    gamma: ClassVar[float]
    episodes: ClassVar[int]
    horizon: ClassVar[int]
    logging_policy: ClassVar[float]
    logs_propensities: ClassVar[bool] = False

    @abstractmethod
    def begin(self, age: Array, random: np.random.Generator) -> Array:
        """The (K, N) true states of N new episodes. `age` runs from 0 to 1 over a log."""

    def observe(self, hidden: Array) -> Array:
        """The (N,) indices of the states that are logged; by default the first part of each."""
        return hidden[0].astype(np.int64)

    @abstractmethod
    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """The next true states, the rewards, and which episodes end."""

    def logging_chance(self, hidden: Array, chance: Array) -> Array:
        """The chance of the second action in a log, where the policy alone would give `chance`."""
        return chance

    def policy(self, given: Any = None) -> Tensor:
        """The (S, 2) probabilities of a policy; by default the logging policy's."""
        given = self.logging_policy if given is None else given
        given = 0.5 if isinstance(given, str) and given == "uniform" else given
        if isinstance(given, Real):
            chance = check_between("The chance of the second action", given, 0, 1)
            row = torch.tensor([1 - chance, chance], dtype=torch.float64, device="cpu")
            return row.repeat(len(self.states), 1)
        if isinstance(given, Mapping):
            given = PartialPolicy(given, otherwise=[0.5, 0.5])
        anywhere = np.full((len(self.states), 2, len(self.states)), 1 / len(self.states))
        frame = Model.from_tensors(anywhere, anywhere, states=self.states, actions=self.actions)
        return as_policy(frame, given, frame.start)

    def sample(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        policy: Any = None,
        horizon: int | None = None,
        seed: int,
    ) -> Transitions:
        """A log, as `domains.sample` gives it. By default it is the world's usual one."""
        if steps is not None and episodes is not None:
            raise InputError("Give either steps or episodes.")
        horizon = self.horizon if horizon is None else check_whole("horizon", horizon)
        table, random = self.policy(policy), np.random.default_rng(check_seed(seed))
        if steps is None:
            count = self.episodes if episodes is None else check_whole("episodes", episodes)
            return self._log(table, count, horizon, random)
        count = -(-check_whole("steps", steps) // horizon)
        while len(log := self._log(table, count, horizon, random)) < steps:
            count = int(1.1 * count * steps / len(log)) + 1
        log = log[: int(steps)]
        log.truncated[-1] = ~log.terminated[-1]
        return log

    def simulate(
        self, policy: Any, *, gamma: float | None = None, episodes: int = 100_000, seed: int = 0
    ) -> Estimate:
        """A policy's true return after the log has ended, and the simulation's standard error."""
        gamma = self.gamma if gamma is None else check_between("gamma", gamma, 0, 1)
        check_fits(_BYTES_A_ROW * check_whole("episodes", episodes, least=2), *_TOO_MANY)
        random, returns = np.random.default_rng(check_seed(seed)), np.zeros(episodes)
        rounds = self._rounds(self.policy(policy), np.ones(episodes), random, logging=False)
        for step, taken in zip(range(self.horizon), rounds, strict=False):
            returns[taken["episode"]] += gamma**step * taken["reward"]
            if gamma**step < _NEGLIGIBLE:
                break
        drawn = torch.from_numpy(returns)
        return Estimate(drawn.mean(), drawn.std() / episodes**0.5)

    def _rounds(
        self, policy: Tensor, age: Array, random: np.random.Generator, *, logging: bool
    ) -> Iterator[dict[str, Any]]:
        """A step of every episode that is still running, as the columns of a log."""
        chances = policy[:, 1].detach().numpy()
        episode, hidden = np.arange(len(age)), self.begin(age, random)
        while len(episode):
            state = self.observe(hidden)
            chance = self.logging_chance(hidden, chances[state]) if logging else chances[state]
            action = (random.random(len(episode)) < chance).astype(np.int64)
            hidden, reward, ends = self.advance(hidden, action, random)
            yield {
                "episode": episode,
                "state": state,
                "action": action,
                "propensity": np.where(action, chance, 1 - chance),
                "reward": reward,
                "next_state": self.observe(hidden),
                "terminated": ends,
            }
            episode, hidden = episode[~ends], hidden[:, ~ends]

    def _log(
        self, policy: Tensor, episodes: int, horizon: int, random: np.random.Generator
    ) -> Transitions:
        check_fits(_BYTES_A_ROW * episodes, *_TOO_MANY)
        rounds = self._rounds(policy, np.linspace(0, 1, episodes), random, logging=True)
        taken, rows = [], 0
        for step, each in zip(range(horizon), rounds, strict=False):
            taken.append(each)
            rows += len(each["episode"])
            if step % 16 == 0:
                check_fits(_BYTES_A_ROW * rows, *_TOO_MANY)
        order = np.concatenate([each["episode"] for each in taken]).argsort(kind="stable")
        log: Any = {
            name: np.concatenate([each[name] for each in taken])[order] for name in taken[0]
        }
        log["truncated"] = np.append(np.diff(log["episode"]) > 0, True) & ~log["terminated"]
        if not log["terminated"].any():
            del log["terminated"]
        if not self.logs_propensities:
            del log["propensity"]
        return Transitions(**log, states=self.states, actions=self.actions)


def wander(level: Array, rise: Array | float, fall: float, random: np.random.Generator) -> Array:
    """The next of the levels 0, 1 and 2."""
    draw = random.random(len(level))
    return np.clip(level + (draw < rise) - (draw >= 1 - fall), 0, 2)
