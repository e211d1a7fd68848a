"""A Markov decision process whose tables are known."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.scalars import check_between, check_whole
from torchup.domains.draws import CategoricalRows, Noise
from torchup.domains.environment import Environment, TabularEnvironment
from torchup.domains.exact import exact_model
from torchup.errors import InputError
from torchup.models.arguments import as_device
from torchup.models.model import Model

_SUM_TOLERANCE = 1e-6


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
        """The smallest and the largest reward of one step."""
        possible = self.reward[self.probability > 0]
        return float(possible.min()), float(possible.max())

    @cached_property
    def _branches(self) -> CategoricalRows:
        return CategoricalRows(self.probability)

    @cached_property
    def _starts(self) -> CategoricalRows:
        return CategoricalRows(self.start)

    @cached_property
    def _model(self) -> Model:
        return self.model()

    def to(self, device: torch.device | str) -> "Domain":
        """The same domain with its tables on `device`."""
        device = as_device(device)
        if device == self.device:
            return self
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {
            name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)
        }
        return replace(self, **moved)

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
        return exact_model(self, storage, dtype, device or self.device)

    def reset(self, noise: Tensor) -> Tensor:
        """First states, one for each number of `noise`, which is uniform in [0, 1)."""
        return self._starts.entry(0, noise)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Next states, rewards and terminations. All six tensors have the same shape.

        `noise` is uniform in [0, 1). Indices are not checked, so that a GPU need not wait.
        """
        branch = self._branches.entry(action.add(state, alpha=self.n_actions), noise)
        return self.successor.take(branch), self.reward.take(branch), self.terminated.take(branch)

    def environment(
        self, *, trials: int, seed: int, device: torch.device | str | None = None
    ) -> Environment:
        """`trials` independent runs that advance together."""
        domain = self if device is None else self.to(device)
        return TabularEnvironment(domain, trials, Noise(seed, domain.device))


def _check_distributions(name: str, probability: Tensor) -> None:
    """Refuse a (..., K) table unless each row is a distribution."""
    error = (probability.sum(-1) - 1).abs().max()
    if not (probability.min() >= 0 and error <= _SUM_TOLERANCE):
        raise InputError(f"Each row of {name} must hold probabilities that sum to 1.")


class Branch(NamedTuple):
    """One outcome of an action, in the order of Gymnasium's transition tables."""

    probability: float
    successor: int
    reward: float = 0.0
    terminated: bool = False


def from_rule(
    branches: Callable[[int, int], Iterable[Branch]],
    *,
    n_states: int,
    action_names: Sequence[str],
    start: Sequence[int] | Tensor,
    **attributes: Any,
) -> Domain:
    """Tabulate `branches(state, action)`.

    `start` lists equally likely first states, or is a tensor of all states' probabilities.
    """
    n_actions = len(action_names)
    rows = [list(branches(s, a)) for s in range(n_states) for a in range(n_actions)]
    width = max(map(len, rows))
    padded = [row + [row[0]._replace(probability=0.0)] * (width - len(row)) for row in rows]
    table = torch.tensor(padded, dtype=torch.float64, device="cpu")
    probability, successor, reward, terminated = table.view(n_states, n_actions, -1, 4).unbind(-1)
    return Domain(
        successor=successor.long().contiguous(),
        probability=probability.contiguous(),
        reward=reward.contiguous(),
        terminated=terminated.bool().contiguous(),
        start=start if isinstance(start, Tensor) else equally_likely(start, n_states),
        action_names=tuple(action_names),
        **attributes,
    )


def equally_likely(states: Sequence[int], n_states: int) -> Tensor:
    """The (S,) distribution that is uniform over `states`."""
    start = torch.zeros(n_states, dtype=torch.float64, device="cpu")
    start[list(states)] = 1 / len(states)
    return start
