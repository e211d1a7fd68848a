"""A policy's values on a model, and the errors that feed into them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.models.backup import Backup, backup
from torchup.models.chain import Chain
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_divide
from torchup.propagation.bellman import state_values
from torchup.propagation.criterion import Criterion, DiscountedSystem, Values
from torchup.propagation.horizon import Horizon, after_step


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """The solution of a criterion's Bellman equation, found on first use. Nothing is checked.

    The centred values leave out `level`, the part that the model's reward offset gives them.
    Under a horizon, the shapes below have the step in front.

    Attributes:
        policy: (*batch, S, A).
        logged: (*batch, S), true where the policy is the log's action frequencies, and so itself
            an estimate; None for nowhere.
        guess: centred (*batch, S) values for a sparse solve to start from. Under a horizon they
            are taken to be exact.
        chain: the policy's own under a discount, where a search has built it, and has found
            `guess` to the criterion's tolerance.
    """

    model: Model
    policy: Tensor
    criterion: Criterion
    logged: Tensor | None = None
    guess: Tensor | None = None
    chain: Chain | None = None

    @property
    def gamma(self) -> Tensor:
        return self.criterion.gamma

    @property
    def batch_shape(self) -> torch.Size:
        return self.criterion.first(self.policy).shape[:-2]

    @cached_property
    def system(self) -> Any:
        """The criterion's `System`."""
        if self.chain is not None:
            return DiscountedSystem(self.chain, self.gamma)
        return self.criterion.system(self.model, self.policy)

    @cached_property
    def level(self) -> Tensor:
        """(*batch,)"""
        return self.criterion.level(self.model.reward_offset.expand(self.batch_shape))

    @cached_property
    def values(self) -> Values:
        if self.guess is not None and (self.criterion.horizon or self.chain is not None):
            return self.system.known(self.guess)
        return self.system.values(state_values(self.model.centred_reward, self.policy), self.guess)

    @property
    def centred_v(self) -> Tensor:
        exact = self.guess if self.criterion.horizon else None
        return self.values.v if exact is None else exact

    @property
    def continuation(self) -> Tensor:
        """γ·V, centred: the part of g that depends on the policy."""
        return self.values.continuation

    @cached_property
    def backup(self) -> Backup:
        """Under a horizon, that of the first step."""
        return backup(self.model, self.criterion.first(self.continuation))

    @cached_property
    def centred_q(self) -> Tensor:
        return self.q_of(self.values)

    def q_of(self, values: Values) -> Tensor:
        """The centred Q that these values give the model's pairs."""
        q = self.criterion.each_step(lambda x: backup(self.model, x).mean, values.continuation)
        return q if values.gain is None else q - self.drift(values.gain)[..., None]

    def drift(self, gain: Tensor) -> Tensor:
        """(..., S) what the (...,) gain takes from each state's values."""
        return gain[..., None] * ~self.model.terminal

    @cached_property
    def v(self) -> Tensor:
        return self.centred_v + self.level[..., None]

    @cached_property
    def q(self) -> Tensor:
        return self.centred_q + self.level[..., None, None]

    @cached_property
    def start_values(self) -> Tensor:
        """(*batch, S) whose mean under the start is the centred return."""
        return self.system.start_values(self.values)

    @cached_property
    def pair_variance(self) -> Tensor:
        """u: the (*batch, S, A) variance of each pair's backup."""
        if not self.criterion.horizon:
            return self.backup.variance
        return self.criterion.each_step(lambda x: backup(self.model, x).variance, self.continuation)

    @property
    def logged_advantage(self) -> Tensor:
        """(*batch, S, A) Q − V where the policy is logged, and 0 elsewhere."""
        assert self.logged is not None
        return (self.centred_q - self.centred_v[..., None]) * self.logged[..., None]

    @cached_property
    def state_variance(self) -> Tensor:
        """(*batch, S) what estimating the logged policy adds to V(s)."""
        if self.logged is None:
            return torch.zeros_like(self.centred_v)
        return logged_variance(self.model, self.logged_advantage)

    def logged_exposure(self, occupancy: Tensor) -> Tensor | None:
        """(..., S, A) how Σ occupancy·V moves with the log's action frequencies, if it does."""
        if self.logged is None:
            return None
        advantage = self.logged_advantage
        if self.criterion.horizon:
            advantage = after_step(advantage, occupancy.ndim + 1)
        return self.criterion.total(occupancy[..., None] * advantage)

    def state_occupancy(self, start: Tensor) -> Tensor:
        """d(s): the (..., S) discounted visits from a start distribution; one adjoint solve."""
        return self.system.occupancy(start)

    def adjoint(self, start: Tensor) -> Tensor:
        """What the one solve for a return's σ gives. Here that is d(s)."""
        return self.state_occupancy(start)

    def occupancy(self, adjoint: Tensor) -> Tensor:
        """d(s,a), shaped like the policy."""
        return adjoint[..., None] * self.policy

    def starting_at(self, start: Tensor) -> "FixedPoint":
        """The point whose return from `start` can be read; itself, unless that changes it."""
        criterion = self.criterion.starting_at(start)
        policy = criterion.broadcast(self.policy, start)
        if criterion is self.criterion and policy is self.policy:
            return self
        logged = self.logged
        if logged is not None:
            logged = criterion.broadcast(logged[..., None], start)[..., 0]
        return FixedPoint(self.model, policy, criterion, logged)

    def from_step(self, step: int) -> "FixedPoint":
        """Under a horizon, the steps from this one on."""
        if not step:
            return self
        logged = None if self.logged is None else self.logged[step:]
        return FixedPoint(
            self.model, self.policy[step:], Horizon(self.gamma, len(self.policy) - step), logged
        )


def logged_variance(model: Model, exposure: Tensor) -> Tensor:
    """(..., S) Var_a[exposure] / n(s), under the log's action frequencies; the mean must be 0."""
    assert model.visits is not None
    return safe_divide(state_values(exposure**2, model.visits), model.visits.sum(-1) ** 2)
