"""Independent runs of a domain that advance together, for online agents."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.scalars import check_whole
from torchup.domains.draws import Noise

if TYPE_CHECKING:
    from torchup.domains.domain import Domain


class Step(NamedTuple):
    """One transition of each of N trials.

    `next_state` is where the action led, even if the trial was then restarted, and
    `next_available` is that state's (N, A) action mask, or None without masks.
    """

    next_state: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    next_available: Tensor | None


class Environment(Protocol):
    """N trials. A trial that terminates or is cut off restarts within the same `step`."""

    @property
    def state(self) -> Tensor:
        """(N,) the states to act in."""

    @property
    def available(self) -> Tensor | None:
        """(N, A) the actions allowed in `state`, or None without masks."""

    def step(self, action: Tensor) -> Step:
        """Take the (N,) actions."""

    def state_dict(self) -> dict[str, Tensor]:
        """All that is needed to resume."""

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        """Resume from `state_dict()`."""


class Simulator(Protocol):
    """What an online agent may know of its task, and a way to start trials of it."""

    @property
    def name(self) -> str: ...
    @property
    def n_states(self) -> int: ...
    @property
    def n_actions(self) -> int: ...
    @property
    def states(self) -> Labels: ...
    @property
    def actions(self) -> Labels: ...
    @property
    def action_names(self) -> tuple[str, ...]: ...
    @property
    def episodic(self) -> bool: ...
    @property
    def gamma(self) -> float: ...
    @property
    def reward_bounds(self) -> tuple[float, float] | None: ...

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment: ...


class TabularEnvironment:
    """The `Environment` of a `Domain`. No step waits for the device."""

    def __init__(self, domain: "Domain", trials: int, noise: Noise) -> None:
        self._domain = domain
        self._trials = check_whole("trials", trials)
        self._noise = noise
        self._restarts = domain.episodic or domain.horizon is not None
        self._age = torch.zeros(trials, dtype=torch.int64, device=domain.device)
        self._never = torch.zeros(trials, dtype=torch.bool, device=domain.device)
        self.state = domain.reset(self._noise(trials))

    @property
    def available(self) -> Tensor | None:
        return self._mask(self.state)

    def _mask(self, state: Tensor) -> Tensor | None:
        return None if self._domain.available is None else self._domain.available[state]

    def step(self, action: Tensor) -> Step:
        noise = self._noise(self._trials)
        next_state, reward, terminated = self._domain.step(self.state, action, noise)
        truncated = self.arrive(next_state, terminated)
        return Step(next_state, reward, terminated, truncated, self._mask(next_state))

    def arrive(self, next_state: Tensor, terminated: Tensor) -> Tensor:
        """Move on, restart the trials that have ended, and return which were cut off."""
        domain = self._domain
        self.state, truncated, ended = next_state, self._never, terminated
        if domain.horizon is not None:
            age = self._age + 1
            truncated = age >= domain.horizon
            ended = terminated | truncated
            self._age = age.masked_fill_(ended, 0)
        if self._restarts:
            self.state = torch.where(ended, domain.reset(self._noise(self._trials)), next_state)
        return truncated

    def state_dict(self) -> dict[str, Tensor]:
        return {"state": self.state, "age": self._age, "noise": self._noise.generator.get_state()}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.state = saved["state"].to(self._domain.device)
        self._age = saved["age"].to(self._domain.device)
        self._noise.generator.set_state(saved["noise"].cpu())
