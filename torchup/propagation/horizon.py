"""The return of a fixed number of steps: values backward, and occupancy forward."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchup.models.backup import backup
from torchup.models.model import Model
from torchup.numerics.buffers import empty_like, times
from torchup.numerics.kernels.dispatch import array
from torchup.numerics.transforms import is_tracked
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import Criterion, Values


@dataclass(frozen=True, eq=False)
class Horizon(Criterion):
    """The sum of γᵗ r over the steps t < `length`."""

    length: int

    @property
    def horizon(self) -> int:
        return self.length

    def system(self, model: Model, policy: Tensor) -> "HorizonSystem":
        return HorizonSystem(model, policy, self.gamma)

    def level(self, offset: Tensor) -> Tensor:
        powers = self.gamma ** torch.arange(self.length, device=offset.device)
        return (offset[..., None] * powers.cumsum(0).flip(0)).movedim(-1, 0)

    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        q = [(p * r).sum(-1) + shift[-1]]
        for step in reversed(range(self.length - 1)):
            q.append(bellman(q[-1], p, r, policy[step + 1], self.gamma) + shift[step])
        return torch.stack(q[::-1]), start @ state_values(q[-1], policy[0])

    def broadcast(self, of_pairs: Tensor, start: Tensor) -> Tensor:
        batch = np.broadcast_shapes(of_pairs.shape[1:-2], start.shape[:-1])
        if batch == of_pairs.shape[1:-2]:
            return of_pairs
        wider = after_step(of_pairs, len(batch) + 3)
        return wider.expand(self.length, *batch, *of_pairs.shape[-2:])

    def at_every_step(self, values: Tensor) -> Tensor:
        return values.expand(self.length, *values.shape)

    def steps(self, values: Tensor) -> Tensor:
        return values

    def each_step(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        return torch.stack([function(each) for each in values])

    def first(self, values: Tensor) -> Tensor:
        return values[0]

    def total(self, values: Tensor) -> Tensor:
        return values.sum(0)


@dataclass(frozen=True, eq=False)
class HorizonSystem:
    """Vₜ = rₜ + γ Pₜ Vₜ₊₁, with V = 0 at the horizon."""

    model: Model
    policy: Tensor
    gamma: Tensor

    def values(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        rewards, policies = reward.unbind(0), self.policy.unbind(0)
        v = [rewards[-1]]
        for own, policy in zip(rewards[-2::-1], policies[-2::-1], strict=True):
            onward = backup(self.model, self.gamma * v[-1]).onward
            v.append(own + state_values(onward, policy))
        return self.known(torch.stack(v[::-1]))

    def known(self, v: Tensor) -> Values:
        later = torch.empty_like(v) if is_tracked(v) else empty_like(v)
        later[:-1], later[-1] = v[1:], 0
        return Values(v, times(later, self.gamma))

    def occupancy(self, start: Tensor) -> Tensor:
        policy, n_states = self.policy, self.model.n_states
        compiled = self.model.dynamics.compiled(policy, start, self.gamma, steps=len(policy))
        if compiled is None or policy.ndim > 3 or start.ndim > 1:
            return self.following(start, start[..., None] * policy[0])
        visits = np.zeros((len(policy), compiled.n_outcomes), compiled.rows.values.dtype)
        visits[0, :n_states], gamma = array(start), float(self.gamma.detach())
        for step in range(len(policy) - 1):
            compiled.carry(array(policy[step]), gamma, visits[step], visits[step + 1])
        return torch.from_numpy(visits[:, :n_states])

    def following(self, states: Tensor, pairs: Tensor) -> Tensor:
        """(H, ..., S) the weights on `states` at step 0, and then what those on `pairs` lead to."""
        visits = [states.expand(pairs.shape[:-1])]
        for policy in self.policy.unbind(0)[1:]:
            visits.append(self.gamma * self.model.dynamics.arrivals(pairs))
            pairs = visits[-1][..., None] * policy
        return torch.stack(visits)

    def start_values(self, values: Values) -> Tensor:
        return values.v[0]


def after_step(values: Tensor, ndim: int) -> Tensor:
    """With dimensions of size 1 after the step, so as to have `ndim`."""
    return values[(slice(None), *[None] * (ndim - values.ndim))]
