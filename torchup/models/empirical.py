"""The default estimator, which takes its prior from the log itself."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar

import torch
from torch import Tensor

from torchup.models.dynamics import Dynamics
from torchup.models.noise import Moments, ParameterNoise, squares_of_sum
from torchup.models.outliers import find_outliers, ordinary_values
from torchup.models.table import CountTable, EstimatedParameters
from torchup.numerics.buffers import times
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import anywhere

# Below about this many observations, a sample's own spread understates its error.
_SMALL_SAMPLE = 20
# The rule of three: what N observations never showed may still have a chance of 3/N.
_UNSEEN = 3


@dataclass(frozen=True)
class Empirical:
    """Observed frequencies, with a little borrowed from the pair's state and from the whole log.

    Borrowing biases, so it is strong only where it is needed: for a pair never seen, or seen only
    to loop. A pair seen once is about as uncertain as a single outcome of its state.
    """

    tried_actions_only: ClassVar[bool] = True

    def fit(self, table: CountTable) -> EstimatedParameters:
        layout, n = table.layout, table.visits
        live, at_least_one = table.live[..., None], n.clamp(min=1)
        m = _borrowed(n, layout.staying(table.count))
        own, borrowed = n / (n + m), live * m / (n + m)
        state_visits = n.sum(-1, keepdim=True)
        from_log = 1 / (state_visits * state_visits.clamp(min=1) + 1)
        outcome_counts = layout.per_outcome(table.count)
        dynamics = Dynamics(
            layout,
            table.frequencies,
            own_share=own,
            pool_share=borrowed * (1 - from_log),
            pool_weights=safe_divide(n, state_visits),
            base_share=borrowed * from_log,
            base_distribution=_outcome_shares(outcome_counts, table.possible),
        )
        allowance = _allowance(n)
        noise = _EmpiricalNoise(
            layout,
            table.frequencies,
            table.reward,
            table.reward_ss,
            scatter_weight=allowance / (n + m) ** 2,
            weight=own,
            concentration=at_least_one / allowance - 1,
            visits=n,
            reward_ss=layout.per_pair(table.reward_ss),
            outcome_weight=live / (at_least_one.sqrt() * (n + m) ** 2),
        )

        def with_borrowed(reward: Tensor) -> Tensor:
            log_reward = safe_divide(_total(n * reward), _total(n))[..., 0]
            return dynamics.mix(reward[..., None], log_reward)[..., 0]

        scatter = safe_divide(noise.reward_ss, n)
        centre, mean, shrinkage, limit = find_outliers(
            layout, table.frequencies, table.reward, n > 0, scatter, table.reward_offset
        )
        if not anywhere(far := shrinkage < 1):
            return EstimatedParameters(dynamics, with_borrowed(mean), noise)
        # An outlier lends its full size only to itself, and to the thin pairs of its state.
        exposed = far | (n <= 1) & far.any(-1, keepdim=True)
        shift = centre * (1 - shrinkage)
        tamed = replace(
            noise,
            reward=layout.at_pair(shift) + layout.at_pair(shrinkage) * table.reward,
            reward_ss=shrinkage**2 * noise.reward_ss,
            outcome_weight=noise.outcome_weight * ~exposed,
        )
        reward = torch.where(exposed, with_borrowed(mean), with_borrowed(shift + shrinkage * mean))
        with_outliers = _NoiseWithOutliers(
            **{field.name: getattr(noise, field.name) for field in fields(noise)},
            exposed=replace(noise, outcome_weight=noise.outcome_weight * exposed),
            tamed=tamed,
            dynamics=dynamics,
            reward_limit=limit,
        )
        return EstimatedParameters(dynamics, reward, with_outliers)

    @staticmethod
    def relative_variance(n: Tensor) -> Tensor:
        """The mean variance of a backup from n observations, in units of one outcome's."""
        own = (n - 1).clamp(min=0) * _allowance(n)
        return (own + n.clamp(min=1).rsqrt()) / (n + _borrowed(n, 0)) ** 2


def _borrowed(n: Tensor, loops: Tensor | int) -> Tensor:
    """m: the observations that a pair borrows, if `loops` of its n stayed in the state."""
    return 1 / ((1 + n - loops) ** 3 * n.clamp(min=1).sqrt())


def _allowance(n: Tensor) -> Tensor:
    return 1 + 1 / (1 + (n / _SMALL_SAMPLE) ** 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class _EmpiricalNoise(ParameterNoise):
    visits: Tensor
    reward_ss: Tensor
    outcome_weight: Tensor

    def added(self, continuation: Tensor, other: Tensor, moments: Moments | None = None) -> Tensor:
        """The covariance of one outcome of the state, fading with n.

        A state that was seldom visited may yet lead to any outcome of the log.
        """
        of_states = self._in_state(moments or self.moments(continuation, other), self._scatter)
        over_log = _pooled(of_states, self._state_visits, (-2, -1)).spread
        return self._faded(of_states.spread, over_log)

    def added_to_sum(self, weights: Tensor, continuations: Tensor) -> Tensor:
        in_state = []
        for own in weights.split(1, -1):
            total = own.sum(0).expand(weights.shape[1:])
            mean, within = self.moments_of_sum(own.expand_as(weights), total, continuations)
            scatter = total[..., :1] ** 2 * self._scatter
            in_state.append(self._in_state(Moments(mean, mean, within), scatter).spread)
        layout, n = self.layout, _total(self.visits)
        count = layout.at_pair(self.visits) * self.frequencies
        arrivals = layout.per_outcome(count)
        paid = safe_divide(layout.per_outcome(count * self.reward), arrivals)
        unexplained = layout.per_pair(count * (self.reward - layout.at_outcome(paid)) ** 2)
        g, shares = paid + layout.outcomes(continuations), safe_divide(arrivals, n[..., 0])
        between = squares_of_sum(weights, g - (shares * g).sum(-1, keepdim=True), shares)
        within = weights.sum(0) ** 2 * safe_divide(_total(unexplained + self.reward_ss), n)
        return self._faded(torch.cat(in_state, -1), within + between)

    @cached_property
    def _state_visits(self) -> Tensor:
        return self.visits.sum(-1, keepdim=True)

    @cached_property
    def _scatter(self) -> Tensor:
        """(*batch, S, 1) the variance of a state's rewards around those of their entries."""
        return safe_divide(self.reward_ss.sum(-1, keepdim=True), self._state_visits)

    def _in_state(self, of_pairs: Moments, scatter: Tensor) -> Moments:
        first, second, spread = _pooled(of_pairs, self.visits, (-1,), self._state_visits)
        return Moments(first, second, spread + scatter)

    def _faded(self, in_state: Tensor, over_log: Tensor) -> Tensor:
        unseen = _UNSEEN / self._state_visits.clamp(min=_UNSEEN)
        return self.outcome_weight * (in_state + unseen * over_log)


@dataclass(frozen=True, eq=False, kw_only=True)
class _NoiseWithOutliers(_EmpiricalNoise):
    """Pairs pool their spread with the outliers shrunk, in the rewards and in the values.

    What that cuts off the values counts only as far as it is in a pair's own backup.

    Attributes:
        exposed: the log as it is, for the outliers and the thin pairs of their states.
        tamed: the log with its outlying rewards shrunk, for all other pairs.
    """

    exposed: _EmpiricalNoise
    tamed: _EmpiricalNoise
    dynamics: Dynamics
    reward_limit: Tensor

    def added(self, continuation: Tensor, other: Tensor, moments: Moments | None = None) -> Tensor:
        x, x_errors = self._split(continuation)
        y, y_errors = (x, x_errors) if other is continuation else self._split(other)
        beyond = sum(map(torch.mul, x_errors, y_errors))
        return self.exposed.added(x, y) + self.tamed.added(x, y) + beyond

    def added_to_sum(self, weights: Tensor, continuations: Tensor) -> Tensor:
        x, errors = self._split(continuations)
        by_step = weights.movedim(0, -1)
        beyond = sum((by_step * each.movedim(0, -1)).sum(-1) ** 2 for each in errors)
        return self.exposed.added_to_sum(weights, x) + self.tamed.added_to_sum(weights, x) + beyond

    def _split(self, continuation: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The ordinary values, and the σ of the independent errors that the rest brings a pair.

        One is all that its borrowed outcomes move the backup by. What the log lends moves all S
        states the same way, which S independent errors match if each is √S times as large. The
        other is the pair's own share of the spread in its state.
        """
        layout, dynamics = self.layout, self.dynamics
        near = ordinary_values(continuation, self._state_visits[..., 0] > 0, self.reward_limit)
        if not anywhere((rest := continuation - near) != 0):
            return near, ()
        own = layout.apply(self.frequencies, layout.outcomes(rest)[..., None])[..., 0]
        share = safe_sqrt(self.outcome_weight * safe_divide(self.visits, self._state_visits))
        lender = replace(dynamics, base_share=dynamics.base_share * layout.n_states**0.5)
        return near, (lender.expect(rest) - own, share * (own - rest[..., None]))


def _pooled(
    parts: Moments, n: Tensor, dims: tuple[int, ...], total: Tensor | None = None
) -> Moments:
    """The moments of one outcome among the parts along `dims`, which have n observations each."""
    total = n.sum(dims, keepdim=True) if total is None else total
    total = torch.where(total > 0, total, 1)

    def mean(values: Tensor) -> Tensor:
        return times(n, values).sum(dims, keepdim=True) / total

    def products() -> Tensor:
        x = parts.first - first
        return torch.addcmul(parts.spread, x, x if same else parts.second - second)

    same, first = parts.second is parts.first, mean(parts.first)
    second = first if same else mean(parts.second)
    return Moments(first, second, mean(products()))


def _outcome_shares(counts: Tensor, possible: Tensor) -> Tensor:
    """The log's outcomes as a distribution; all alike while nothing has been seen."""
    counts = torch.where(counts.sum(-1, keepdim=True) > 0, counts, possible.to(counts.dtype))
    return counts / counts.sum(-1, keepdim=True)


def _total(values: Tensor) -> Tensor:
    return values.sum((-2, -1), keepdim=True)
