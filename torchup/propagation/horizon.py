"""The return of a fixed number of steps: values backward, and occupancy forward.

A σQ or σV is the σ of a return from one pair or state, which takes one pass forward. A later step
is the first of a shorter horizon.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.numerics.buffers import times
from torchup.numerics.caching import cached_property
from torchup.numerics.kernels.dispatch import array
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import after_step
from torchup.propagation.fixed_point import FixedPoint, Values, logged_term, total_of

# In multiplications by a dense matrix; this many take some seconds.
_MOST_WORK = 1e11
_SPARSE_COST, _STEP_COST = 30, 2e6
_CHUNK_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class HorizonPoint(FixedPoint):
    """Vₜ = rₜ + γ Pₜ Vₜ₊₁, with V = 0 at the horizon.

    All shapes have the step in front, and a `guess` is taken to be exact.
    """

    def from_step(self, step: int) -> "HorizonPoint":
        """The steps from this one on."""
        if not step:
            return self
        policy, logged = self.policy[step:], None if self.logged is None else self.logged[step:]
        return HorizonPoint(
            self.model, policy, replace(self.criterion, horizon=len(policy)), logged
        )

    def values_of(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        rewards, policies = reward.unbind(0), self.policy.unbind(0)
        v = [rewards[-1]]
        for own, policy in zip(rewards[-2::-1], policies[-2::-1], strict=True):
            v.append(own + state_values(self.model.dynamics.expect(self.gamma * v[-1]), policy))
        return self.known(torch.stack(v[::-1]))

    def known(self, v: Tensor) -> Values:
        return Values(v, times(torch.cat([v[1:], torch.zeros_like(v[:1])]), self.gamma))

    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        q = [(p * r).sum(-1) + shift[-1]]
        for step in reversed(range(len(policy) - 1)):
            q.append(bellman(q[-1], p, r, policy[step + 1], self.gamma) + shift[step])
        return torch.stack(q[::-1]), start @ state_values(q[-1], policy[0])

    @cached_property
    def values(self) -> Values:
        if self.guess is not None:
            return self.known(self.guess)
        return self.values_of(state_values(self.model.centred_reward, self.policy))

    @property
    def centred_v(self) -> Tensor:
        return self.values.v if self.guess is None else self.guess

    @cached_property
    def level(self) -> Tensor:
        powers = self.gamma ** torch.arange(len(self.policy), device=self.model.device)
        offset = self.model.reward_offset.expand(self.batch_shape)
        return (offset[..., None] * powers.cumsum(0).flip(0)).movedim(-1, 0)

    def state_occupancy(self, start: Tensor) -> Tensor:
        policy, n_states = self.policy, self.model.n_states
        compiled = self.model.dynamics.compiled(policy, start, self.gamma, steps=len(policy))
        if compiled is None or policy.ndim > 3 or start.ndim > 1:
            return self._following(start, start[..., None] * policy[0])
        visits = np.zeros((len(policy), compiled.n_outcomes), compiled.rows.values.dtype)
        visits[0, :n_states], gamma = array(start), float(self.gamma.detach())
        for step in range(len(policy) - 1):
            compiled.carry(array(policy[step]), gamma, visits[step], visits[step + 1])
        return torch.from_numpy(visits[:, :n_states])

    def occupancy(self, adjoint: Tensor) -> Tensor:
        return times(adjoint[..., None], self.policy)

    @cached_property
    def first_pair_variance(self) -> Tensor:
        return self.model.noise.covariance(self.continuation[0])

    def pair_terms(self, d: Tensor) -> Tensor:
        """One estimated row serves every step, so this is not the sum of their d² u."""
        return self.model.noise.variance_of_sum(d, self.continuation)

    def gain_terms(self, d: Tensor, old: FixedPoint, d_old: Tensor) -> Tensor:
        continuations = _joined(self.continuation, old.continuation)
        return self.model.noise.variance_of_sum(_joined(d, -d_old), continuations)

    def state_sum_variance(self, weights: Tensor) -> Tensor:
        """Of the first step, as is `pair_sum_variance`."""
        return self._sum_variance(weights, weights[..., None] * self.policy[0])

    def pair_sum_variance(self, weights: Tensor) -> Tensor:
        pairs = weights + torch.zeros_like(self.policy[0])
        return self._sum_variance(torch.zeros_like(pairs[..., 0]), pairs)

    def affordable(self, *, every_step: bool = True) -> bool:
        model, length = self.model, len(self.policy)
        cost = _SPARSE_COST if model.storage == "sparse" else 1
        each = self._entries * (model.n_actions + 2) * cost
        step = model.n_states * (model.n_actions + 1) * each + _STEP_COST
        return step * length * ((length + 1) / 2 if every_step else 1) <= _MOST_WORK

    def check_affordable(self, *, every_step: bool) -> None:
        if self.affordable(every_step=every_step):
            return
        hint = "at_step(t) gives it for one step. " if self.affordable(every_step=False) else ""
        raise TooLargeError(
            f"Exact σ for all of {self.model.n_states:,} states over {len(self.policy):,} steps "
            f"is past the limit of work. {hint}expected_return, value_at and q_at stay exact "
            'at any size, and the method "duipi" approximates it.'
        )

    def variances(self) -> tuple[Tensor, Tensor]:
        self.check_affordable(every_step=True)
        each = [self.from_step(step).first_variances() for step in range(len(self.policy))]
        return torch.stack([q for q, _ in each]), torch.stack([v for _, v in each])

    def first_variances(self) -> tuple[Tensor, Tensor]:
        """σQ² (*batch, S, A) and σV² (*batch, S) of the first step."""
        self.check_affordable(every_step=False)
        shape, ones = self.policy.shape[-2:], (1,) * len(self.batch_shape)
        chunk = max(1, _CHUNK_ENTRIES // max(self._entries, self.policy.numel()))

        def each(variance: Callable[[Tensor], Tensor], *shape: int) -> Tensor:
            places = torch.arange(torch.Size(shape).numel(), device=self.model.device)
            parts = [
                variance((some[:, None] == places).to(self.policy).reshape(-1, *ones, *shape))
                for some in places.split(chunk)
            ]
            return torch.cat(parts).movedim(0, -1).unflatten(-1, shape)

        return each(self.pair_sum_variance, *shape), each(self.state_sum_variance, shape[0])

    def _following(self, states: Tensor, pairs: Tensor) -> Tensor:
        """(H, ..., S) the weights on `states` at step 0, and then what those on `pairs` lead to."""
        visits = [states.expand(pairs.shape[:-1])]
        for policy in self.policy.unbind(0)[1:]:
            visits.append(self.gamma * self.model.dynamics.arrivals(pairs))
            pairs = visits[-1][..., None] * policy
        return torch.stack(visits)

    def _sum_variance(self, states: Tensor, pairs: Tensor) -> Tensor:
        occupancy = self._following(states, pairs)
        later = occupancy[1:, ..., None] * after_step(self.policy, pairs.ndim + 1)[1:]
        terms = self.pair_terms(torch.cat([pairs[None], later]))
        return total_of(terms, logged_term([self], [occupancy]))

    @property
    def _entries(self) -> int:
        members = self.batch_shape.numel() // self.model.batch_shape.numel()
        return members * self.model.dynamics.frequencies.numel()


def _joined(new: Tensor, old: Tensor) -> Tensor:
    """The steps of one policy, and then those of the other."""
    both = torch.broadcast_tensors(new.movedim(0, -1), old.movedim(0, -1))
    return torch.cat(both, -1).movedim(-1, 0)
