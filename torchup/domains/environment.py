"""What an online agent's task must offer: independent runs that advance together."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchup.data.labels import Labels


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


def has_vectors(simulator: object) -> bool:
    """Whether its states are arrays of numbers, which no table can hold."""
    return getattr(simulator, "shape", None) is not None


def allowing_some(mask: Tensor) -> Tensor:
    """A final state may allow no action, which would make its value −∞; it then allows all."""
    return mask | ~mask.any(-1, keepdim=True)
