"""A policy, its values, and their error bars."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Caution, Evidence, RowValues, ThinData
from torchup.data.fingerprint import fingerprint
from torchup.data.influence import Influence
from torchup.data.scalars import check_whole
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TooLargeError
from torchup.models.arguments import as_indices, as_start
from torchup.models.model import Model, check_dense_size
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_sqrt
from torchup.planning.breakdown import Breakdown
from torchup.planning.existence import solved
from torchup.planning.mappings import never_acted_in
from torchup.planning.policies import ResolvedPolicy, by_label
from torchup.planning.reuse import fits_the_noise
from torchup.planning.rows import row_influence, row_values
from torchup.planning.thin import evidence_of, thin_shares
from torchup.policies.forms import ByStep
from torchup.propagation import autodiff, duipi
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint, total_of
from torchup.propagation.horizon import HorizonPoint
from torchup.propagation.operators import Operator, OperatorPoint
from torchup.propagation.probes import ProbedStd, probe_std
from torchup.propagation.sampling import sample_models, sample_q

_DUIPI = Caution(
    "duipi",
    "σ comes from DUIPI, which ignores correlations. It can be many times too small or too large; "
    "the method full is exact to first order.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The result of `evaluate` and `solve`. Each σ is computed on first use.

    Under a horizon H, `policy`, `q`, `v` and their σ have the step after the batch, as in
    (*batch, H, S, A); `at_step` leaves it out. Under the average, Q and V are relative values.

    Attributes:
        method: how σ is propagated.
        start: (*batch, S), the start distribution that `expected_return` uses by default.
        xi, scheme: how `solve` chose the policy; None from `evaluate`.
        learned_here: whether the policy's own record says that it was learned on this log.

    `point`, `modified` (DUIPI-QM's Q and σQ²), `one_step` and `breakdown` are the engine's own.
    So are `record`, and `evidence` and `along`, which `Evaluated` explains.
    """

    point: FixedPoint
    method: str
    start: Tensor
    xi: float | None = None
    scheme: str | None = None
    modified: tuple[Tensor, Tensor] | None = None
    one_step: bool = False
    learned_here: bool = False

    def __repr__(self) -> str:
        chosen = f", scheme={self.scheme!r}, xi={self.xi}" if self.scheme else ""
        remark = "" if self.q_is_return else "; its Q is not an expected return"
        asked = f", horizon={self.horizon}" if self.horizon else ", average" if self.average else ""
        if self.operator is not None:
            asked = f", operator={getattr(self.operator, '__name__', self.operator)}"
        return f"Solution({self.model}{asked}, method={self.method!r}{chosen}{remark})"

    @property
    def model(self) -> Model:
        return self.point.model

    @property
    def gamma(self) -> Tensor:
        return self.point.gamma

    @property
    def horizon(self) -> int | None:
        """The number of steps that count, or None for all."""
        return self.point.criterion.horizon

    @property
    def average(self) -> bool:
        """Whether the return is the long-run reward a step."""
        return self.point.criterion.average

    @property
    def operator(self) -> Operator | None:
        """The user's own Bellman operator, if Q is the fixed point of one."""
        return self.point.operator if isinstance(self.point, OperatorPoint) else None

    @property
    def policy(self) -> Tensor:
        """(*batch, S, A) probabilities."""
        return self._shown(self.point.policy, 2)

    @property
    def stated_policy(self) -> ResolvedPolicy:
        """The policy with its steps and logged states, to pass to `evaluate` on a like model."""
        return ResolvedPolicy(self.point.policy, self.point.logged, self.horizon is not None)

    @property
    def depends_on_step(self) -> bool:
        """Whether the policy differs between the steps of a horizon."""
        return bool(self.horizon and (self.point.policy != self.point.policy[0]).any())

    @property
    def optimistic(self) -> bool:
        """Whether the data that assess the policy also chose it, so that it looks too good."""
        return self.learned_here or (self.scheme is not None and self.model.visits is not None)

    @property
    def logged(self) -> bool:
        """Whether the policy is the log's own action frequencies, in every state."""
        logged = self.point.logged
        return logged is not None and bool((logged | never_acted_in(self.model)).all())

    @property
    def fits_the_noise(self) -> Tensor:
        """(*batch,) whether the policy wins so many close calls that these data likely chose it."""
        return fits_the_noise(self.point)

    @property
    def thin(self) -> ThinData:
        """How much of the policy's occupancy rests on pairs seen never or once."""
        return thin_shares(self.model, self.occupancy())

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What else a reader must know of the return."""
        return (_DUIPI,) if self.method == "duipi" else ()

    @property
    def q_is_return(self) -> bool:
        """False for DUIPI-QM, whose `q` and `v` include −ξσ. `expected_return` never does."""
        return self.modified is None

    @property
    def q(self) -> Tensor:
        """(*batch, S, A)"""
        if self.modified:
            return self.model.barred(self.modified[0])
        return self._shown(self.model.barred(self.point.q), 2)

    @property
    def v(self) -> Tensor:
        """(*batch, S)"""
        if self.modified:
            return state_values(self.modified[0], self.policy)
        return self._shown(self.point.v, 1)

    @cached_property
    def q_std(self) -> Tensor:
        """(*batch, S, A), exact. Past a size limit it raises; `probe_std` then estimates it."""
        return safe_sqrt(self.modified[1] if self.modified else self._shown(self._variances[0], 2))

    @cached_property
    def v_std(self) -> Tensor:
        """(*batch, S), like `q_std`."""
        if self.modified:
            return safe_sqrt(state_values(self.modified[1], self.policy**2))
        return safe_sqrt(self._shown(self._variances[1], 1))

    @property
    def has_exact_std(self) -> bool:
        """Whether `q_std` and `v_std` are within their size limit."""
        return self.method != "full" or self.point.affordable(every_step=not self.one_step)

    def covariance(self) -> Tensor:
        """Cov(Q) as (*batch, S·A, S·A); pair (s, a) has the index s·A + a."""
        if self.horizon:
            raise InputError("The covariance of Q is not available under a horizon; q_std is.")
        size = self.policy.numel() * self.model.n_states * self.model.n_actions
        remedy = "expected_return, value_at, q_at and probe_std give σ without it."
        check_dense_size(size, "The covariance of Q", remedy)
        if self.method == "duipi":
            return torch.diag_embed(self._variances[0].flatten(-2))
        return self._covariances[0] if self.method == "autodiff" else self.point.covariance()

    def expected_return(self, start: Any = None) -> Estimate:
        """J = Σ start·V and σJ, both (*batch,). The start counts as known; see `start_std`.

        `start` is (S,) probabilities, one label, or a mapping from label to probability.
        """
        own = self.starting_at(start)
        point, start, same = own.point, own.start, self if own.point is self.point else own
        if self.method == "full":
            variance = total_of(*point.terms(own._adjoint))
        elif self.method == "duipi":
            variance = (start**2 * point.criterion.first(same._variances[1])).sum(-1)
        elif point.criterion.discounted:
            variance = (start * (same._covariances[1] @ start[..., None])[..., 0]).sum(-1)
        else:
            variance = autodiff.return_variance([point], start)
        value = point.centred_return(start) + point.return_level
        return Estimate(value, safe_sqrt(variance), method="the model's own, with a known start")

    @property
    def start_std(self) -> Tensor:
        """(*batch,) the error of J that σJ leaves out where `start` was counted from episodes.

        The two are independent, so their squares add.
        """
        return safe_sqrt(self.breakdown().start_variance)

    def occupancy(self, start: Any = None) -> Tensor:
        """d(s,a): (*batch, S, A) the discounted visits to each pair, or their long-run share."""
        return self.starting_at(start).breakdown().occupancy(0)

    def value_at(self, states: Iterable[Any]) -> Estimate:
        """V and its exact σ at k states named by label, as (*batch, k), at any model size.

        Under a horizon it is that of the first step, and so is `q_at`.
        """
        index, first = as_indices(states, self.model.states), self.point.criterion.first
        if self.modified:
            return Estimate(self.v[..., index], self.v_std[..., index])
        if self.method == "full":
            each = [self.point.state_sum_variance(self._unit(i, 0)[:, 0]) for i in index]
            variance = torch.stack(each, -1)
        else:
            variance = first(self._variances[1])[..., index]
        return Estimate(first(self.point.v)[..., index], safe_sqrt(variance))

    def q_at(self, states: Iterable[Any]) -> Estimate:
        """Q and its exact σ at k states named by label, as (*batch, k, A), at any model size."""
        index, actions = as_indices(states, self.model.states), range(self.model.n_actions)
        if self.method == "full":
            self.point.check_pairs(len(index) * len(actions))
        each = zip(*(self.pair_q(s, a) for s in index for a in actions), strict=True)
        q, std = (torch.stack(part, -1).unflatten(-1, (len(index), -1)) for part in each)
        return Estimate(q, std)

    def pair_q(self, state: int, action: int) -> Estimate:
        """(*batch,) Q and its exact σ at one pair, given by its indices, at any model size."""
        q = self.at_step(0).q[..., state, action]
        if self.modified:
            return Estimate(q, self.q_std[..., state, action])
        if self.method == "full":
            variance = self.point.pair_sum_variance(self._unit(state, action))
        else:
            variance = self.point.criterion.first(self._variances[0])[..., state, action]
        return Estimate(q, safe_sqrt(variance))

    def probe_std(self, *, probes: int, seed: int) -> ProbedStd:
        """Estimate the full method's `q_std` and `v_std`, at the cost of one solve a probe."""
        if self.method == "duipi":
            raise InputError("Probes estimate the full σ. DUIPI's q_std is exact at any size.")
        return probe_std(self.point, probes, seed)

    def sample_q(self, *, samples: int, seed: int) -> Tensor:
        """(samples, *batch, S, A): the policy's Q in models drawn from the posterior."""
        return sample_q(self.point, samples, seed)

    def sample_models(self, *, samples: int, seed: int) -> Model:
        """Models drawn from the posterior, as one exact model of the batch (samples, *batch).

        `solve` and `evaluate` take it. The allowance that `Empirical` makes for thin data becomes
        noise in the rewards, and is sized by this policy's values.
        """
        return sample_models(self.point, samples, seed)

    def policy_by_label(self) -> Any:
        """{state: {action: probability}} for the states that were acted in.

        Where the policy depends on the step, it is a `ByStep` of one such mapping for each. One
        that `solve` chose from a log records that log, which then cannot judge it.
        """
        if self.depends_on_step and not self.one_step:
            table: Any = ByStep([by_label(self.model, each) for each in self.point.policy])
        else:
            table = by_label(self.model, self.point.criterion.first(self.point.policy))
        vars(table)["learned_on"] = self.record()
        return table

    def record(self, rows: StreamedLog | None = None) -> str | None:
        """The `learned_on` of a policy that its log chose. The `rows` tell more than the model."""
        data = self.model.statistics if rows is None else rows
        return fingerprint(data) if self.optimistic and data is not None else None

    def at_step(self, step: int) -> "Solution":
        """What is left of a horizon from this step on, with that step's Q, V and policy alone.

        Without a horizon all steps are alike, so it is the same solution.
        """
        if not isinstance(self.point, HorizonPoint):
            return self
        if (step := check_whole("step", step, least=0)) >= (length := len(self.point.policy)):
            raise InputError(f"The steps count from 0 to {length - 1}; got {step}.")
        if self.one_step and not step:
            return self
        return replace(self, point=self.point.from_step(step), one_step=True)

    def starting_at(self, start: Any) -> "Solution":
        """The same policy with another start distribution."""
        if start is None:
            return self
        weights = as_start(start, self.model.states, self.point.start_values)
        point = self.point.starting_at(weights)
        return replace(
            self, start=weights, point=point if point is self.point else solved(point, weights)
        )

    def mean_value_std(self) -> Tensor:
        """(*batch,) Σ start·σV, which is larger than σJ unless all states err together.

        The long-run average is the same from every state, so there it is σJ.
        """
        if self.average:
            return self.expected_return().std
        if not (first := self.at_step(0)).has_exact_std:
            raise TooLargeError(
                f"The score quantile needs σV of all {self.model.n_states:,} states, which is past "
                "the limit of the full method. The score bound works at any size."
            )
        return (self.start * first.v_std).sum(-1)

    def influence(self, log: Transitions) -> Influence:
        """The term that each row adds to the error of the return, for the model's own log."""
        return row_influence(self.breakdown(), self.expected_return(), log)

    def breakdown(self, old: "Solution | None" = None) -> Breakdown:
        both = (self,) if old is None else (self, old)
        adjoints = tuple(each._adjoint for each in both)
        return Breakdown(tuple(each.point for each in both), self.start, adjoints)

    def evidence(self, old: "Solution | None" = None) -> Evidence:
        breakdown = self.breakdown(old)
        if old is None:
            return evidence_of(breakdown, self.expected_return())
        if self.method == "duipi":
            # DUIPI drops every correlation, that between the two returns included.
            variance = self.expected_return().std ** 2 + old.expected_return().std ** 2
        elif self.method == "autodiff":
            variance = autodiff.return_variance(breakdown.points, self.start)
        else:
            variance = total_of(*breakdown.terms)
        gain = (self.start * breakdown.start_values).sum(-1)
        return evidence_of(breakdown, Estimate(gain, safe_sqrt(variance)))

    def along(self, log: Transitions, step: Tensor) -> list[RowValues]:
        return row_values(self.breakdown(), log, step)

    @cached_property
    def _adjoint(self) -> Tensor:
        return self.point.adjoint(self.start)

    def _shown(self, values: Tensor, rank: int) -> Tensor:
        """The engine's tensors have the step in front, and the user's after the batch."""
        if not self.horizon:
            return values
        return values[0] if self.one_step else values.movedim(0, -rank - 1)

    def _unit(self, state: int, action: int) -> Tensor:
        weights = self.start.new_zeros(self.model.n_states, self.model.n_actions)
        weights[state, action] = 1
        return weights

    @cached_property
    def _variances(self) -> tuple[Tensor, Tensor]:
        """σQ² and σV², with the step in front."""
        if self.method == "autodiff":
            return autodiff.variances(self.point, *self._covariances)
        if self.method == "duipi":
            return duipi.variances(self.point)
        if self.one_step and isinstance(self.point, HorizonPoint):
            of_q, of_v = self.point.first_variances()
            return of_q[None], of_v[None]
        return self.point.variances()

    @cached_property
    def _covariances(self) -> tuple[Tensor, Tensor]:
        if isinstance(self.point, OperatorPoint):
            return self.point.literal_covariances()
        return autodiff.covariances(self.point, self.start)
