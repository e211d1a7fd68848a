"""A policy's discounted values, and the fixed point of their covariance in closed form.

An error ε in the backups moves the values by δV = N Σₐ π ε and δQ = ε + γ P δV, where
N = (I − γ P_π)⁻¹. The errors are independent with variances u, so Cov(Q) = M diag(u) Mᵀ with
M = I + γ P N Π. Only S × S systems are ever solved.

The other criteria, and a user's operator, are subclasses that override what differs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.models.chain import Chain
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_divide
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import Criterion, after_step

MAX_EXACT_STATES = 5000
_MOST_WORK = 4e9
# So few pairs are solved for in a model of any size.
_FEW_PAIRS = 500
_CHUNK_ENTRIES = 4_000_000


class Values(NamedTuple):
    """V and the discounted next values, both (..., S), and the (...,) reward a step, if any."""

    v: Tensor
    continuation: Tensor
    gain: Tensor | None = None


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """The solution of V = r + γ P V, found on first use. Nothing is checked.

    The centred values leave out `level`, the part that the model's reward offset gives them.

    Attributes:
        policy: (*batch, S, A).
        logged: (*batch, S), true where the policy is the log's action frequencies, and so itself
            an estimate; None for nowhere.
        guess: centred (*batch, S) values for a sparse solve to start from.
        searched: the policy's chain, where a search has built it, and has found `guess` to the
            criterion's tolerance.
    """

    model: Model
    policy: Tensor
    criterion: Criterion
    logged: Tensor | None = None
    guess: Tensor | None = None
    searched: Chain | None = None

    @property
    def gamma(self) -> Tensor:
        return self.criterion.gamma

    @property
    def batch_shape(self) -> torch.Size:
        return self.criterion.first(self.policy).shape[:-2]

    def starting_at(self, start: Tensor) -> "FixedPoint":
        """The point whose return from `start` can be read; itself, unless that changes it."""
        if (policy := self.criterion.broadcast(self.policy, start)) is self.policy:
            return self
        logged = self.logged
        if logged is not None:
            logged = self.criterion.broadcast(logged[..., None], start)[..., 0]
        return replace(self, policy=policy, logged=logged, guess=None)

    @cached_property
    def chain(self) -> Chain:
        parts, tolerance = [self.model.dynamics], self.criterion.tolerance
        return self.searched or Chain.of(parts, self.gamma * self.policy, tolerance)

    def values_of(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        """The policy's values for any (..., S) rewards of states."""
        return self.known(self.chain.solve(reward, guess=guess))

    def known(self, v: Tensor) -> Values:
        return Values(v, self.gamma * v)

    def q_of(self, values: Values) -> Tensor:
        """The centred Q that these values give the model's pairs."""
        q = self.criterion.each_step(self.model.centred_backup, values.continuation)
        return self.less_gain(q, values)

    def less_gain(self, q: Tensor, values: Values) -> Tensor:
        """Under the average, each step pays the gain."""
        return q

    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Q and the return of one dense model, plainly, with `shift` added to each backup."""
        reward = (p * r).sum(-1) + shift
        moves = (policy[..., None] * p[..., : len(p)]).sum(1)
        identity = torch.eye(len(p), dtype=p.dtype, device=p.device)
        v = torch.linalg.inv(identity - self.gamma * moves) @ state_values(reward, policy)
        return bellman(v[:, None].expand_as(policy), p, r, policy, self.gamma) + shift, start @ v

    @cached_property
    def values(self) -> Values:
        if self.guess is not None and self.searched is not None:
            return self.known(self.guess)
        return self.values_of(state_values(self.model.centred_reward, self.policy), self.guess)

    @property
    def centred_v(self) -> Tensor:
        return self.values.v

    @property
    def continuation(self) -> Tensor:
        """γ·V, centred: the part of g that depends on the policy."""
        return self.values.continuation

    @cached_property
    def centred_q(self) -> Tensor:
        return self.q_of(self.values)

    @property
    def start_values(self) -> Tensor:
        """(*batch, S) whose mean and spread under the start are the centred return's."""
        return self.criterion.first(self.centred_v)

    def centred_return(self, start: Tensor) -> Tensor:
        return (start * self.start_values).sum(-1)

    @cached_property
    def level(self) -> Tensor:
        """(*batch,)"""
        return safe_divide(self.model.reward_offset.expand(self.batch_shape), 1 - self.gamma)

    @property
    def return_level(self) -> Tensor:
        """What the reward offset adds to the return."""
        return self.criterion.first(self.level)

    @cached_property
    def v(self) -> Tensor:
        return self.centred_v + self.level[..., None]

    @cached_property
    def q(self) -> Tensor:
        return self.centred_q + self.level[..., None, None]

    def state_occupancy(self, start: Tensor) -> Tensor:
        """d(s): the (..., S) derivative of the return by the rewards of states; one solve."""
        return self.chain.solve(start, adjoint=True)

    def sensitivity(self, on_values: Tensor, on_gain: Tensor | float = 0) -> Tensor:
        """That of Σ on_values·V + on_gain·gain. Under a discount there is no gain."""
        return self.state_occupancy(on_values)

    def adjoint(self, start: Tensor) -> Tensor:
        """What the one solve for a return's σ gives. Here that is d(s)."""
        return self.state_occupancy(start)

    def occupancy(self, adjoint: Tensor) -> Tensor:
        """d(s,a), shaped like the policy."""
        return adjoint[..., None] * self.policy

    @cached_property
    def pair_variance(self) -> Tensor:
        """u: the (*batch, S, A) variance of each pair's backup."""
        return self.criterion.each_step(self.model.noise.covariance, self.continuation)

    @property
    def first_pair_variance(self) -> Tensor:
        """Under a horizon, that of the first step alone."""
        return self.pair_variance

    @cached_property
    def state_variance(self) -> Tensor:
        """(*batch, S) what estimating the logged policy adds to V(s)."""
        if self.logged is None:
            return torch.zeros_like(self.centred_v)
        return _logged_variance(self.model, self._logged_advantage)

    def logged_exposure(self, occupancy: Tensor) -> Tensor | None:
        """(..., S, A) how Σ occupancy·V moves with the log's action frequencies, if it does."""
        if self.logged is None:
            return None
        advantage = self._logged_advantage
        if self.criterion.horizon:
            advantage = after_step(advantage, occupancy.ndim + 1)
        return self.criterion.total(occupancy[..., None] * advantage)

    def terms(self, adjoint: Tensor) -> tuple[Tensor, Tensor]:
        """Of Var J: each pair's (..., S, A) term, and that of the logged policy (...,)."""
        return self.pair_terms(self.occupancy(adjoint)), logged_term([self], [adjoint])

    def pair_terms(self, d: Tensor) -> Tensor:
        """d² u."""
        return d**2 * self.pair_variance

    def gain_terms(self, d: Tensor, old: "FixedPoint", d_old: Tensor) -> Tensor:
        """Those of Var(J − J_old). The same errors move both, and cancel where the two agree."""
        both = self.model.noise.covariance(self.continuation, old.continuation)
        of_new = d * (d * self.pair_variance - d_old * both)
        return of_new + d_old * (d_old * old.pair_variance - d * both)

    def state_sum_variance(self, weights: Tensor) -> Tensor:
        """Var Σ weights·V for (..., S) weights; one solve."""
        return total_of(*self.terms(self.sensitivity(weights)))

    def pair_sum_variance(self, weights: Tensor) -> Tensor:
        """Var Σ weights·Q for (..., S, A) weights; one solve."""
        on_gain = -(weights.sum(-1) * ~self.model.terminal).sum(-1, keepdim=True)
        occupancy = self.sensitivity(self.gamma * self.model.dynamics.arrivals(weights), on_gain)
        pairs = self.pair_terms(weights + self.occupancy(occupancy))
        return total_of(pairs, logged_term([self], [occupancy]))

    def check_pairs(self, n_pairs: int) -> None:
        """Refuse the σ of more single pairs than could be solved for in some minutes."""
        work = n_pairs * sweep_work(self.model) * (self.criterion.horizon or 1)
        if n_pairs > _FEW_PAIRS and work > _MOST_WORK / 2:
            raise TooLargeError(
                f"Exact σQ of {n_pairs:,} pairs takes one solve each, which is past the limit of "
                "work for this model. Ask for fewer, or estimate it with probes."
            )

    def affordable(self, *, every_step: bool = True) -> bool:
        """Whether `variances` is: an S × S inverse, and a backup of each of its columns.

        A dense model already holds more than that inverse.
        """
        n_states = self.model.n_states
        within = n_states <= MAX_EXACT_STATES and n_states * sweep_work(self.model) <= _MOST_WORK
        return within or self.model.storage == "dense"

    def variances(self) -> tuple[Tensor, Tensor]:
        """σQ² (*batch, S, A) and σV² (*batch, S), exact."""
        model = self.model
        if not self.affordable():
            raise TooLargeError(
                f"Exact σ for all of {model.n_states:,} states and {model.n_actions:,} "
                f"actions is past the limit of {MAX_EXACT_STATES:,} states, or of work. "
                "probe_std(probes=16, seed=0) estimates it; expected_return, "
                "value_at and q_at stay exact."
            )
        u, source, inverse = self.pair_variance, self._source_variance, self._response()
        width = max(64, _CHUNK_ENTRIES // u.numel())
        through_states, returns = torch.zeros_like(u), []
        for first in range(0, model.n_states, width):
            columns = slice(first, first + width)
            reach = self._reach(inverse, columns)
            through_states = through_states + (reach**2 @ source[..., None, columns, None])[..., 0]
            returns.append(reach[..., columns, :, :].diagonal(dim1=-3, dim2=-1).clone())
        # A pair's error reaches its own Q twice: at once, and whenever the policy returns to it.
        own = u * (1 + 2 * self.policy * torch.cat(returns, -1).mT)
        return own + through_states, (inverse**2 @ source[..., None])[..., 0]

    def covariance(self) -> Tensor:
        """Cov(Q) as (*batch, S·A, S·A)."""
        u, reach = self.pair_variance, self._reach(self._response(), slice(None)).flatten(-3, -2)
        direct = (reach[..., None] * (self.policy * u)[..., None, :, :]).flatten(-2)
        through_states = (reach * self._source_variance[..., None, :]) @ reach.mT
        return torch.diag_embed(u.flatten(-2)) + direct + direct.mT + through_states

    def _response(self) -> Tensor:
        """N: the (*batch, S, S) derivative of V by the rewards of states."""
        return self.chain.inverse()

    def _reach(self, inverse: Tensor, states: slice) -> Tensor:
        """(*batch, S, A, k) the δQ that an error of 1 in each of k states causes through V."""
        return self.model.dynamics.expect_columns(self.gamma * inverse[..., states])

    @property
    def _source_variance(self) -> Tensor:
        """(*batch, S) the variance of the error that enters V at each state."""
        return state_values(self.pair_variance, self.policy**2) + self.state_variance

    @property
    def _logged_advantage(self) -> Tensor:
        """(*batch, S, A) Q − V where the policy is logged, and 0 elsewhere."""
        assert self.logged is not None
        return (self.centred_q - self.centred_v[..., None]) * self.logged[..., None]


def sweep_work(model: Model) -> int:
    """The numbers that one backup of all pairs reads."""
    return model.dynamics.frequencies.numel() + model.centred_reward.numel()


def total_of(pairs: Tensor, logged: Tensor) -> Tensor:
    """The variance that has these `terms`."""
    return pairs.sum((-2, -1)) + logged


def logged_term(points: Sequence[FixedPoint], occupancies: Sequence[Tensor]) -> Tensor:
    """What not knowing the logged policy adds to the (...,) variance of a return, or of a gain.

    Where two policies are both the logged one, they share its error.
    """
    exposures = (point.logged_exposure(d) for point, d in zip(points, occupancies, strict=True))
    moved = [
        sign * each for sign, each in zip((1, -1), exposures, strict=False) if each is not None
    ]
    if not moved:
        return torch.zeros_like(points[0].criterion.first(occupancies[0])[..., 0])
    return _logged_variance(points[0].model, sum(moved[1:], moved[0])).sum(-1)


def _logged_variance(model: Model, exposure: Tensor) -> Tensor:
    """(..., S) Var_a[exposure] / n(s), under the log's action frequencies; the mean must be 0."""
    assert model.visits is not None
    return safe_divide(state_values(exposure**2, model.visits), model.visits.sum(-1) ** 2)
