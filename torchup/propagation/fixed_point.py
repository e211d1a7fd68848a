"""A policy's values on a model, and the errors that feed into them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.models.backup import Backup, backup
from torchup.models.chain import Chain
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_divide
from torchup.propagation.bellman import state_values


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """Q = bellman(Q), solved on first use. Nothing here checks its arguments.

    The centred values leave out `level`, the part that the model's reward offset gives them.

    Attributes:
        policy: (*batch, S, A).
        gamma: 0-dimensional.
        logged: whether the policy is the log's action frequencies, and so itself an estimate.
        guess: centred (S,) values for a sparse solve to start from.
    """

    model: Model
    policy: Tensor
    gamma: Tensor
    logged: bool = False
    guess: Tensor | None = None

    @cached_property
    def chain(self) -> Chain:
        return Chain.of([self.model.dynamics], self.gamma * self.policy)

    @cached_property
    def level(self) -> Tensor:
        """(*batch,)"""
        return safe_divide(self.model.reward_offset, 1 - self.gamma)

    @cached_property
    def centred_v(self) -> Tensor:
        reward = state_values(self.model.centred_reward, self.policy)
        return self.chain.solve(reward, guess=self.guess)

    @cached_property
    def continuation(self) -> Tensor:
        """γ·V, centred: the part of g that depends on the policy."""
        return self.gamma * self.centred_v

    @cached_property
    def backup(self) -> Backup:
        return backup(self.model, self.continuation)

    @cached_property
    def centred_q(self) -> Tensor:
        return self.backup.mean

    @cached_property
    def v(self) -> Tensor:
        return self.centred_v + self.level[..., None]

    @cached_property
    def q(self) -> Tensor:
        return self.centred_q + self.level[..., None, None]

    @cached_property
    def pair_variance(self) -> Tensor:
        """u: the (*batch, S, A) variance of each pair's backup."""
        return self.backup.variance

    @cached_property
    def added_variance(self) -> Tensor:
        """The part of u that comes from neither P nor R."""
        return self.backup.added_covariance(self.backup)

    @cached_property
    def state_variance(self) -> Tensor:
        """(*batch, S) what estimating the logged policy adds to V(s): Var_{a∼π}[Q] / n(s)."""
        if not self.logged or self.model.visits is None:
            return torch.zeros_like(self.centred_v)
        spread = state_values((self.centred_q - self.centred_v[..., None]) ** 2, self.policy)
        return safe_divide(spread, self.model.visits.sum(-1))

    def state_occupancy(self, start: Tensor) -> Tensor:
        """d(s): the (..., S) discounted visits from a start distribution; one adjoint solve."""
        return self.chain.solve(start, adjoint=True)
