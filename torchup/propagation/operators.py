"""The values of a user's own Bellman operator, and their σ by autodiff.

The unknown is x = (Q, V). The model's errors are written as independent ones, 2K + 2 for each
pair: K in P, K in R, one in all its rewards at once, and one in the logged policy. A figure's
variance is then the sum of its squared gradients by them, times their variances.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from torchup.errors import InputError, TooLargeError
from torchup.models.model import MAX_DENSE_ENTRIES
from torchup.models.outcomes import OutcomeTables, all_outcomes, stored_outcomes
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import anywhere, is_tracked
from torchup.propagation import autodiff
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.contraction import Contraction
from torchup.propagation.fixed_point import FixedPoint, Values, total_of
from torchup.propagation.general import PropagatedFixedPoint

Operator = Callable[..., Tensor]
# In errors times values; this many take some minutes.
_MOST_WORK = 1e10


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorPoint(FixedPoint):
    """Q = operator(Q, P, R, π, γ), with V = Σₐ π Q. `pair_variance` stays that of `bellman`.

    Attributes:
        hidden: (*batch, S, A), the pairs whose Q the operator sees as hopelessly low.
        initial: a Q to start the sweeps from.
    """

    operator: Operator
    hidden: Tensor | None = None
    initial: Tensor | None = None

    @cached_property
    def values(self) -> Values:
        return self.known(self.split(self._contraction.value)[1] - self.level[..., None])

    @cached_property
    def centred_q(self) -> Tensor:
        return self.split(self._contraction.value)[0] - self.level[..., None, None]

    def starting_at(self, start: Tensor) -> FixedPoint:
        shape = np.broadcast_shapes(self.policy.shape, (*start.shape, 1))
        return (
            self if shape == self.policy.shape else replace(self, policy=self.policy.expand(shape))
        )

    def adjoint(self, start: Tensor) -> Tensor:
        """(*batch, S, A, 2K + 2) the gradient of the return by the errors."""
        return self.gradient(self.joined(0, start))

    def occupancy(self, adjoint: Tensor) -> Tensor:
        """How the return moves with each pair's reward."""
        return adjoint[..., -2].clone()

    def state_occupancy(self, start: Tensor) -> Tensor:
        return self.occupancy(self.adjoint(start)).sum(-1)

    def terms(self, adjoint: Tensor) -> tuple[Tensor, Tensor]:
        each = adjoint**2 * self.variance
        return each[..., :-1].sum(-1), each[..., -1].sum((-2, -1))

    def state_sum_variance(self, weights: Tensor) -> Tensor:
        return total_of(*self.terms(self.adjoint(weights)))

    def pair_sum_variance(self, weights: Tensor) -> Tensor:
        return total_of(*self.terms(self.gradient(self.joined(weights, 0))))

    def affordable(self, *, every_step: bool = True) -> bool:
        n = self.model.n_states * (self.model.n_actions + 1)
        fits = self.batch_shape.numel() * n**2 <= MAX_DENSE_ENTRIES / 8
        return fits and n * self.variance.numel() <= _MOST_WORK

    def variances(self) -> tuple[Tensor, Tensor]:
        each = torch.cat([total_of(*self.terms(rows)) for rows in self._all_gradients()])
        return self.split(each.movedim(0, -1))

    def covariance(self) -> Tensor:
        moved = self.propagated.responses(rows * self.variance for rows in self._all_gradients())
        n = self.model.n_states * self.model.n_actions
        return moved.movedim(0, -1)[..., :n, :n]

    def literal_covariances(self) -> tuple[Tensor, Tensor]:
        """Cov(Q) and Cov(V) by the papers' recursion."""
        if self.batch_shape:
            raise InputError("With an operator, the method autodiff takes one model, not a batch.")
        errors = autodiff.Input(torch.zeros_like(self.variance), self.variance)
        x, n = self.propagated.value, self.policy.numel()
        joint = autodiff.limit_of(autodiff.sweeps(self.with_errors, x, [errors]))[1]
        return joint[:n, :n], joint[n:, n:]

    def probed(self, probes: int, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """δQ and δV for errors of one σ each, with random signs."""
        std = safe_sqrt(self.variance)
        for _ in range(probes):
            signs = torch.from_numpy(random.integers(2, size=std.shape, dtype=np.int8) * 2 - 1)
            yield self.split(self.propagated.responses([(std * signs.to(std))[None]])[0])

    def improved(self, choose: Callable[[Tensor], Tensor], max_sweeps: int) -> "OperatorPoint":
        """The fixed point at which the policy is what `choose` makes of Q."""
        p, r = self.tables[:2]
        q = Contraction(lambda q: self.sweep(q, p, r, choose(q)), 0 * self.policy, max_sweeps).plain
        return replace(self, policy=choose(q), initial=q)

    def sweep(self, q: Tensor, p: Tensor, r: Tensor, policy: Tensor) -> Tensor:
        """The operator, on one member of a batch at a time."""
        options = {"at_next": self.tables.at_next} if self._takes_at_next else {}

        def one(*given: Tensor) -> Tensor:
            found, shape = self.operator(*given, self.gamma, **options), tuple(given[0].shape)
            if not isinstance(found, Tensor) or found.shape != shape:
                got = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
                raise InputError(f"The operator must keep the shape {shape} of Q; got {got}.")
            return found

        rest = p.expand(*q.shape, -1), r.expand(*q.shape, -1), policy
        if self.hidden is None:
            return self._each(one)(q, *rest)
        # −inf would give NaN where the policy weighs it by 0.
        low = -(torch.finfo(q.dtype).max ** 0.4)
        found = self._each(one)(q.masked_fill(self.hidden, low), *rest)
        if not anywhere(sunk := self.hidden & (found.abs() > (-low) ** 0.8)):
            return found
        # An operator that keeps a share of the old Q would hand that number back.
        plain = functools.partial(bellman, gamma=self.gamma, at_next=self.tables.at_next)
        return torch.where(sunk, self._each(plain)(q, *rest), found)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Q and V of an (..., S·A + S) x."""
        q, v = x.split([x.shape[-1] - self.model.n_states, self.model.n_states], -1)
        return q.unflatten(-1, self.policy.shape[-2:]), v

    def joined(self, q: Tensor | float, v: Tensor | float) -> Tensor:
        zeros = torch.zeros_like(self.policy)
        return torch.cat([(zeros + q).flatten(-2), zeros[..., 0] + v], -1)

    def gradient(self, weights: Tensor) -> Tensor:
        """Of Σ weights·x by the errors."""
        return next(self.propagated.gradients(weights[None])).view(self.variance.shape)

    def with_errors(self, x: Tensor, errors: Tensor) -> Tensor:
        """The next x. For independent z of variances f, Cov(z − f Σz) = diag f − f fᵀ."""
        p, r, f, own_reward = self.tables[:4]
        of_p, of_r, of_pair, of_policy = errors.split([p.shape[-1], p.shape[-1], 1, 1], -1)
        # Where nothing can move, the operator's slope need not be finite.
        of_p = torch.where((f > 0) | is_tracked(f), of_p - f * of_p.sum(-1, keepdim=True), 0)
        # An observation brings its own reward, where `r` also holds borrowed ones.
        moved = r + safe_divide(of_r + of_p * (own_reward - r), p) + of_pair
        policy = self.policy
        if self.logged is not None:
            shift = of_policy[..., 0] - policy * of_policy.sum(-2)
            policy = policy + torch.where(self.logged[..., None] & (policy > 0), shift, 0)
        return self._next(x, p + of_p, moved, policy)

    @cached_property
    def tables(self) -> OutcomeTables:
        model = self.model
        if self._takes_at_next and model.storage == "sparse":
            return stored_outcomes(model)
        if model.centred_reward.numel() * model.layout.n_outcomes > MAX_DENSE_ENTRIES / 10:
            raise TooLargeError(
                f"An operator on the dense P of {model.n_states:,} states is past the limit of "
                f"{MAX_DENSE_ENTRIES // 10:,} numbers. Give it the argument at_next, as bellman "
                'has, and the model storage="sparse".'
            )
        return all_outcomes(model)

    @cached_property
    def variance(self) -> Tensor:
        """Of the errors. What the tables leave out is sized as for `bellman`, at these values."""
        tables, noise, visits = self.tables, self.model.noise, self.model.visits
        of_p = noise.scale[..., None] * tables.frequencies
        if noise.unstored is None or not self._takes_at_next:
            of_pair = noise.added(self.continuation, self.continuation)
        else:
            g = tables.r + self._each(tables.at_next)(self.continuation)
            spread = (g - (tables.frequencies * g).sum(-1, keepdim=True)) ** 2
            of_pair = self.pair_variance - (of_p * spread + tables.reward_noise).sum(-1)
        of_policy = torch.zeros_like(self.policy)
        if self.logged is not None and visits is not None:
            of_policy = safe_divide(self.policy, visits.sum(-1, keepdim=True))
        parts = of_p, tables.reward_noise, of_pair[..., None], of_policy[..., None]
        return torch.cat([part.expand(*self.policy.shape, -1) for part in parts], -1)

    @cached_property
    def propagated(self) -> PropagatedFixedPoint:
        flat, errors = self.variance.flatten(), torch.zeros_like(self.variance)
        return PropagatedFixedPoint(
            self.with_errors, errors, self._contraction, lambda rows: rows * flat, flat == 0
        )

    @functools.cached_property
    def _contraction(self) -> Contraction:
        initial = self.joined(0 if self.initial is None else self.initial, 0)
        return Contraction(
            lambda x: self._next(x, self.tables.p, self.tables.r, self.policy), initial
        )

    @functools.cached_property
    def _takes_at_next(self) -> bool:
        return "at_next" in signature_of(self.operator).parameters

    def _all_gradients(self) -> Iterator[Tensor]:
        """The members of a batch are independent, so one gradient serves an entry of each."""
        if not self.affordable():
            raise TooLargeError(
                f"Exact σ for all of {self.policy.numel():,} values of an operator is past the "
                "limit. probe_std(probes=16, seed=0) estimates it; expected_return, value_at and "
                "q_at stay exact."
            )
        x = self.propagated.value
        units = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device).expand(*x.shape, -1)
        for rows in self.propagated.gradients(units.movedim(-1, 0)):
            yield rows.view(-1, *self.variance.shape)

    def _each(self, of_one: Operator) -> Operator:
        return functools.reduce(lambda f, _: torch.vmap(f), self.batch_shape, of_one)

    def _next(self, x: Tensor, p: Tensor, r: Tensor, policy: Tensor) -> Tensor:
        q = self.sweep(self.split(x)[0], p, r, policy)
        return torch.cat([q.flatten(-2), state_values(q, policy)], -1)


def signature_of(operator: Operator) -> inspect.Signature:
    return inspect.signature(operator.forward if isinstance(operator, nn.Module) else operator)
