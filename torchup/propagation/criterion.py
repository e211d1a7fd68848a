"""What a policy is judged by: here the discounted return, and what all criteria share.

Under a horizon, whatever depends on the step has the step as its first dimension, before the
batch. The other criteria have no such dimension.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchup.models.chain import Chain
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import anywhere
from torchup.propagation.bellman import bellman, state_values

# The error of a large model's values, relative to their size.
TOLERANCE = 1e-9


class Values(NamedTuple):
    """V and the discounted next values, both (..., S), and the (...,) reward a step, if any."""

    v: Tensor
    continuation: Tensor
    gain: Tensor | None = None


class System(Protocol):
    """The linear equations that a criterion makes of a model and a policy."""

    def values(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        """Of the (..., S) rewards of states."""

    def occupancy(self, start: Tensor) -> Tensor:
        """d(s): the (..., S) derivative of the return by those rewards."""

    def start_values(self, values: Values) -> Tensor:
        """(*batch, S) whose mean and spread under the start are the return's."""


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    """`gamma` is 0-dimensional. The defaults are those of a criterion that ignores the step."""

    gamma: Tensor
    tolerance: float = field(default=TOLERANCE, kw_only=True)

    @property
    def horizon(self) -> int | None:
        return None

    @property
    def average(self) -> bool:
        return False

    @property
    def needs_ends(self) -> bool:
        """Whether only policies whose episodes end have values."""
        return False

    @abstractmethod
    def system(self, model: Model, policy: Tensor) -> System: ...

    @abstractmethod
    def level(self, offset: Tensor) -> Tensor:
        """What a (*batch,) constant in all rewards of a continuing task adds to V."""

    @abstractmethod
    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Q and the return of one dense model, plainly, with `shift` added to each backup."""

    def return_level(self, offset: Tensor) -> Tensor:
        """What that constant adds to the return."""
        return self.first(self.level(offset))

    def starting_at(self, start: Tensor) -> "Criterion":
        return self

    def broadcast(self, of_pairs: Tensor, start: Tensor) -> Tensor:
        """With the batch dimensions of `start` too, where the values depend on having them."""
        return of_pairs

    def at_every_step(self, values: Tensor) -> Tensor:
        return values

    def steps(self, values: Tensor) -> Tensor:
        """With the step as the first dimension, of size 1 if nothing depends on it."""
        return values[None]

    def each_step(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """The function of one step's values at a time, so that its temporaries stay small."""
        return function(values)

    def first(self, values: Tensor) -> Tensor:
        return values

    def total(self, values: Tensor) -> Tensor:
        """The sum over steps."""
        return values


@dataclass(frozen=True, eq=False)
class Discounted(Criterion):
    """The sum of γᵗ r over all steps."""

    @property
    def needs_ends(self) -> bool:
        return anywhere(self.gamma == 1)

    def system(self, model: Model, policy: Tensor) -> "DiscountedSystem":
        chain = Chain.of([model.dynamics], self.gamma * policy, self.tolerance)
        return DiscountedSystem(chain, self.gamma)

    def level(self, offset: Tensor) -> Tensor:
        return safe_divide(offset, 1 - self.gamma)

    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        reward = (p * r).sum(-1) + shift
        moves = (policy[..., None] * p[..., : len(p)]).sum(1)
        identity = torch.eye(len(p), dtype=p.dtype, device=p.device)
        v = torch.linalg.inv(identity - self.gamma * moves) @ state_values(reward, policy)
        return bellman(v[:, None].expand_as(policy), p, r, policy, self.gamma) + shift, start @ v


@dataclass(frozen=True, eq=False)
class DiscountedSystem:
    """V = r + γ P V."""

    chain: Chain
    gamma: Tensor

    def values(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        return self.known(self.chain.solve(reward, guess=guess))

    def known(self, v: Tensor) -> Values:
        return Values(v, self.gamma * v)

    def occupancy(self, start: Tensor) -> Tensor:
        return self.chain.solve(start, adjoint=True)

    def start_values(self, values: Values) -> Tensor:
        return values.v

    def sensitivity(self, on_values: Tensor, on_gain: Tensor | float = 0) -> Tensor:
        """The (..., S) derivative of Σ on_values·V by the rewards. There is no gain."""
        return self.occupancy(on_values)

    def response(self) -> tuple[Tensor, Tensor | None]:
        """The (*batch, S, S) derivative of V by the rewards, and that of the gain."""
        return self.chain.inverse(), None
