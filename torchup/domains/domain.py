"""A Markov decision process whose tables are known."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.scalars import check_between, check_whole
from torchup.domains.draws import OUTCOME, START, CategoricalRows, RandomStream
from torchup.domains.environment import Environment, Step
from torchup.domains.exact import exact_model
from torchup.errors import InputError
from torchup.models.arguments import as_device
from torchup.models.model import Model

_SUM_TOLERANCE = 1e-6
# A Gaussian reward has no bounds, so it counts as reaching this many σ from its mean.
_GAUSSIAN_REACH = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Domain:
    """A tabular MDP, stored as K branches for each state and action.

    Branches may repeat a successor with another reward, and may have probability 0.

    Attributes:
        successor: (S, A, K) int64 next states.
        probability: (S, A, K) float64; each pair's sum to 1.
        reward: (S, A, K) float64.
        terminated: (S, A, K) bool, true where the branch ends the episode.
        start: (S,) probabilities of the first state.
        gamma: The discount that the domain is usually solved with.
        horizon: Steps after which a run is cut off and restarted, if any.
        logging_policy: (S, A) probabilities of the policy that usually makes its logs, if any.
        available: (S, A) bool, the actions that may be taken, if not all.
        reward_std: (S, A, K) float64, the σ of Gaussian noise on each reward, if any.
    """

    name: str
    successor: Tensor
    probability: Tensor
    reward: Tensor
    terminated: Tensor
    start: Tensor
    gamma: float
    action_names: tuple[str, ...]
    horizon: int | None = None
    logging_policy: Tensor | None = None
    available: Tensor | None = None
    reward_std: Tensor | None = None

    def __post_init__(self) -> None:
        if self.successor.ndim != 3 or self.successor.numel() == 0:
            raise InputError("successor must have the shape (states, actions, branches).")
        table = tuple(self.successor.shape)
        for name, shape, dtype in (
            ("successor", table, torch.int64),
            ("probability", table, torch.float64),
            ("reward", table, torch.float64),
            ("terminated", table, torch.bool),
            ("start", table[:1], torch.float64),
            ("logging_policy", table[:2], torch.float64),
            ("available", table[:2], torch.bool),
            ("reward_std", table, torch.float64),
        ):
            given = getattr(self, name)
            if given is not None and (tuple(given.shape), given.dtype) != (shape, dtype):
                raise InputError(
                    f"{name} must be {dtype} of shape {shape}, "
                    f"not {given.dtype} of shape {tuple(given.shape)}."
                )
        self._check_values()

    def _check_values(self) -> None:
        if self.successor.min() < 0 or self.successor.max() >= self.n_states:
            raise InputError(f"successor must hold states from 0 to {self.n_states - 1}.")
        if not self.reward.isfinite().all():
            raise InputError("reward must be finite.")
        if (std := self.reward_std) is not None and not (std.isfinite() & (std >= 0)).all():
            raise InputError("reward_std must be finite, and 0 or more.")
        if len(self.action_names) != self.n_actions:
            raise InputError(f"action_names must name all {self.n_actions} actions.")
        for name in ("probability", "start", "logging_policy"):
            if getattr(self, name) is not None:
                _check_distributions(name, getattr(self, name))
        check_between("gamma", self.gamma, 0, 1)
        if self.horizon is not None:
            check_whole("horizon", self.horizon)

    def __repr__(self) -> str:
        return f"Domain({self.name!r}, states={self.n_states}, actions={self.n_actions})"

    @property
    def n_states(self) -> int:
        return self.successor.shape[0]

    @property
    def n_actions(self) -> int:
        return self.successor.shape[1]

    @property
    def states(self) -> Labels:
        return Labels(range(self.n_states))

    @property
    def actions(self) -> Labels:
        return Labels(range(self.n_actions))

    @property
    def device(self) -> torch.device:
        return self.successor.device

    @cached_property
    def episodic(self) -> bool:
        """Whether any transition ends the episode."""
        return bool((self.terminated & (self.probability > 0)).any())

    @cached_property
    def reward_bounds(self) -> tuple[float, float]:
        """The smallest and the largest reward of one step; for a Gaussian one, its mean ± 2σ."""
        possible = self.probability > 0
        reach = 0 if self.reward_std is None else _GAUSSIAN_REACH * self.reward_std[possible]
        means = self.reward[possible]
        return float((means - reach).min()), float((means + reach).max())

    @cached_property
    def branch_draws(self) -> CategoricalRows:
        """The engine's own: draws a pair's branch."""
        return CategoricalRows(self.probability)

    @cached_property
    def start_draws(self) -> CategoricalRows:
        """The engine's own: draws a first state."""
        return CategoricalRows(self.start)

    @cached_property
    def cached_model(self) -> Model:
        """The engine's own: `model()`, built once."""
        return self.model()

    def to(self, device: torch.device | str) -> "Domain":
        """The same domain with its tables on `device`."""
        device = as_device(device)
        if device == self.device:
            return self
        moved: Any = {k: x.to(device) for k, x in self.parts().items() if isinstance(x, Tensor)}
        return replace(self, **moved)

    def parts(self) -> dict[str, Any]:
        """The engine's own: the arguments that make this domain."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def model(
        self,
        *,
        storage: str = "auto",
        dtype: torch.dtype = torch.float64,
        device: torch.device | str | None = None,
    ) -> Model:
        """The true model, whose σ is 0. Its values are those of runs that are never cut off.

        `storage` is "auto", "dense" or "sparse".
        """
        return exact_model(self, storage, dtype, as_device(device or self.device))

    def reset(self, noise: Tensor) -> Tensor:
        """First states, one for each number of `noise`, which is uniform in [0, 1)."""
        return self.start_draws.entry(0, noise)

    def step(
        self, state: Tensor, action: Tensor, noise: Tensor, normal: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Next states, rewards and terminations. All the tensors have the same shape.

        `noise` is uniform in [0, 1), and `normal`, which Gaussian rewards need, standard normal.
        Indices are not checked, so that a GPU need not wait.
        """
        branch = self.branch_draws.entry(action.add(state, alpha=self.n_actions), noise)
        reward = self.reward.take(branch)
        if self.reward_std is not None:
            if normal is None:
                raise InputError(f"{self.name} has Gaussian rewards, so step needs normal=.")
            reward = reward + self.reward_std.take(branch) * normal
        return self.successor.take(branch), reward, self.terminated.take(branch)

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment:
        """`trials` independent runs that advance together."""
        domain = self if device is None else self.to(device)
        noise = RandomStream(seed, domain.device, check_whole("trials", trials))
        return TabularEnvironment(domain, noise)


def _check_distributions(name: str, probability: Tensor) -> None:
    """Refuse a (..., K) table unless each row is a distribution."""
    sound = ((probability.sum(-1) - 1).abs() <= _SUM_TOLERANCE) & (probability.amin(-1) >= 0)
    if not sound.all():
        row = zip(("state", "action"), (~sound).nonzero()[0].tolist(), strict=False)
        where = " and ".join(f"{axis} {index}" for axis, index in row)
        raise InputError(
            f"Each row of {name} must hold probabilities that sum to 1."
            + (f" That of {where} does not." if where else "")
        )


class TabularEnvironment:
    """The `Environment` of a `Domain`. No step waits for the device.

    `noise` is a `RandomStream`, or the `Draws` of an exploration, which go by the step.

    Attributes:
        state, age: (N,) the states to act in, and the steps since their episodes began.
        steps: Those taken so far.
    """

    def __init__(self, domain: Domain, noise: Any) -> None:
        self.domain, self._noise, self.steps = domain, noise, 0
        self.horizon = domain.horizon or torch.iinfo(torch.int64).max
        self.state = domain.reset(noise.at(0, START))
        self.age = torch.zeros_like(self.state)

    @property
    def available(self) -> Tensor | None:
        return self._mask(self.state)

    def _mask(self, state: Tensor) -> Tensor | None:
        return None if self.domain.available is None else self.domain.available[state]

    def step(self, action: Tensor) -> Step:
        noise = self._noise.at(self.steps, OUTCOME)
        normal = None if self.domain.reward_std is None else self._noise.normal_at(self.steps)
        next_state, reward, terminated = self.domain.step(self.state, action, noise, normal)
        truncated = self.arrive(next_state, terminated)
        return Step(next_state, reward, terminated, truncated, self._mask(next_state))

    def arrive(self, next_state: Tensor, terminated: Tensor) -> Tensor:
        """Move on, restart the trials that have ended, and return which were cut off."""
        self.state, self.age, self.steps = next_state, self.age + 1, self.steps + 1
        truncated = self.age >= self.horizon
        if self.domain.episodic or self.domain.horizon:
            ended = terminated | truncated
            first = self.domain.reset(self._noise.at(self.steps, START))
            self.state, self.age = first.where(ended, next_state), self.age.masked_fill(ended, 0)
        return truncated

    def state_dict(self) -> dict[str, Tensor]:
        return {"state": self.state, "age": self.age, "noise": self._noise.generator.get_state()}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.state, self.age = (saved[name].to(self.domain.device) for name in ("state", "age"))
        self._noise.generator.set_state(saved["noise"].cpu())
