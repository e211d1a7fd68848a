"""A policy, its values, and their error bars."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Caution, Evidence, RowValues, ThinData
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TooLargeError
from torchup.models.arguments import as_start
from torchup.models.estimation import fit_model
from torchup.models.model import Model, check_dense_size
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_sqrt
from torchup.planning.breakdown import Breakdown
from torchup.planning.policies import by_label, logged_policy
from torchup.planning.reuse import fits_the_noise
from torchup.planning.rows import row_influence, row_values
from torchup.planning.thin import evidence_of, thin_shares
from torchup.propagation import autodiff, duipi, full
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.probes import ProbedStd, probe_std
from torchup.propagation.sampling import sample_q

METHODS = ("full", "duipi", "autodiff")
_DUIPI = Caution(
    "duipi",
    "σ comes from DUIPI, which ignores correlations. It can be many times too small or too large; "
    "the method full is exact to first order.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The result of `evaluate` and `solve`. Each σ is computed on first use.

    Attributes:
        method: how σ is propagated.
        start: (*batch, S), the start distribution that `expected_return` uses by default.
        xi, scheme: how `solve` chose the policy; None from `evaluate`.

    `point`, `modified` (DUIPI-QM's Q and σQ²) and `breakdown` are the engine's own. So are
    `evidence`, `along` and `logged_models`, which `Evaluated` explains.
    """

    point: FixedPoint
    method: str
    start: Tensor
    xi: float | None = None
    scheme: str | None = None
    modified: tuple[Tensor, Tensor] | None = None

    def __repr__(self) -> str:
        chosen = f", scheme={self.scheme!r}, xi={self.xi}" if self.scheme else ""
        remark = "" if self.q_is_return else "; its Q is not an expected return"
        return f"Solution({self.model}, method={self.method!r}{chosen}{remark})"

    @property
    def model(self) -> Model:
        return self.point.model

    @property
    def gamma(self) -> Tensor:
        return self.point.gamma

    @property
    def policy(self) -> Tensor:
        """(*batch, S, A) probabilities."""
        return self.point.policy

    @property
    def optimistic(self) -> bool:
        """Whether the data that assess the policy also chose it, so that it looks too good."""
        return self.scheme is not None and self.model.visits is not None

    @property
    def logged(self) -> bool:
        """Whether the policy is the log's own action frequencies."""
        return self.point.logged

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
        return (_DUIPI,) * (self.method == "duipi")

    @property
    def q_is_return(self) -> bool:
        """False for DUIPI-QM, whose `q` and `v` include −ξσ. `expected_return` never does."""
        return self.modified is None

    @property
    def q(self) -> Tensor:
        """(*batch, S, A)"""
        return self.modified[0] if self.modified else self.point.q

    @property
    def v(self) -> Tensor:
        """(*batch, S)"""
        return state_values(self.q, self.policy) if self.modified else self.point.v

    @cached_property
    def q_std(self) -> Tensor:
        """(*batch, S, A), exact. Past a size limit it raises; `probe_std` then estimates it."""
        return safe_sqrt(self.modified[1] if self.modified else self._variances[0])

    @cached_property
    def v_std(self) -> Tensor:
        """(*batch, S), like `q_std`."""
        if self.modified:
            return safe_sqrt(state_values(self.modified[1], self.policy**2))
        return safe_sqrt(self._variances[1])

    @property
    def has_exact_std(self) -> bool:
        """Whether `q_std` and `v_std` are within their size limit."""
        return self.method != "full" or full.exact_for_all_states(self.point)

    def covariance(self) -> Tensor:
        """Cov(Q) as (*batch, S·A, S·A); pair (s, a) has the index s·A + a."""
        size = self.q.numel() * self.model.n_states * self.model.n_actions
        remedy = "expected_return, value_at, q_at and probe_std give σ without it."
        check_dense_size(size, "The covariance of Q", remedy)
        if self.method == "duipi":
            return torch.diag_embed(self.q_std.flatten(-2) ** 2)
        return self._covariances[0] if self.method == "autodiff" else full.covariance(self.point)

    def expected_return(self, start: Any = None) -> Estimate:
        """J = Σ start·V and σJ, both (*batch,). The start counts as known; see `start_std`.

        `start` is (S,) probabilities, one label, or a mapping from label to probability.
        """
        weights = self._start(start)
        if self.method == "duipi":
            variance = (weights**2 * self._variances[1]).sum(-1)
        elif self.method == "autodiff":
            variance = (weights * (self._covariances[1] @ weights[..., None])[..., 0]).sum(-1)
        else:
            variance = full.return_variance(self.point, self._state_occupancy(start))
        value = (weights * self.point.centred_v).sum(-1) + self.point.level
        return Estimate(value, safe_sqrt(variance))

    @property
    def start_std(self) -> Tensor:
        """(*batch,) the error of J that σJ leaves out where `start` was counted from episodes.

        The two are independent, so their squares add.
        """
        return safe_sqrt(self.breakdown().start_variance)

    def occupancy(self, start: Any = None) -> Tensor:
        """d(s,a): the (*batch, S, A) discounted number of visits to each pair."""
        return self._state_occupancy(start)[..., None] * self.policy

    def value_at(self, states: Iterable[Any]) -> Estimate:
        """V and its exact σ at k states named by label, as (*batch, k), at any model size."""
        index = self._indices(states)
        if self.method != "full":
            return Estimate(self.v[..., index], self.v_std[..., index])
        std = [self.expected_return({self.model.states[i]: 1.0}).std for i in index]
        return Estimate(self.v[..., index], torch.stack(std, -1))

    def q_at(self, states: Iterable[Any]) -> Estimate:
        """Q and its exact σ at k states named by label, as (*batch, k, A), at any model size."""
        index, actions = self._indices(states), range(self.model.n_actions)
        std = torch.stack([self.pair_q(s, a).std for s in index for a in actions], -1)
        return Estimate(self.q[..., index, :], std.unflatten(-1, (len(index), len(actions))))

    def pair_q(self, state: int, action: int) -> Estimate:
        """(*batch,) Q and its exact σ at one pair, given by its indices, at any model size."""
        if self.method != "full":
            return Estimate(self.q[..., state, action], self.q_std[..., state, action])
        weights = self.q.new_zeros(self.q.shape[-2:])
        weights[state, action] = 1
        std = safe_sqrt(full.pair_sum_variance(self.point, weights))
        return Estimate(self.q[..., state, action], std)

    def probe_std(self, *, probes: int, seed: int) -> ProbedStd:
        """Estimate the full method's `q_std` and `v_std`, at the cost of one solve a probe."""
        if self.method == "duipi":
            raise InputError("Probes estimate the full σ. DUIPI's q_std is exact at any size.")
        return probe_std(self.point, probes, seed)

    def sample_q(self, *, samples: int, seed: int) -> Tensor:
        """(samples, *batch, S, A): the policy's Q in models drawn from the posterior."""
        return sample_q(self.point, samples, seed)

    def policy_by_label(self) -> dict[Any, dict[Any, float]]:
        """{state: {action: probability}} for the states that were acted in."""
        return by_label(self.model, self.policy)

    def starting_at(self, start: Any) -> "Solution":
        """The same policy with another start distribution."""
        return self if start is None else replace(self, start=self._start(start))

    def mean_value_std(self) -> Tensor:
        """(*batch,) Σ start·σV, which is larger than σJ unless all states err together."""
        if not self.has_exact_std:
            raise TooLargeError(
                f"The score quantile needs σV of all {self.model.n_states:,} states, which is past "
                "the limit of the full method. The score bound works at any size."
            )
        return (self.start * self.v_std).sum(-1)

    def influence(self, log: Transitions) -> Influence:
        """The term that each row adds to the error of the return, for the model's own log."""
        return row_influence(self.breakdown(), self.expected_return(), log)

    def breakdown(self, old: "Solution | None" = None) -> Breakdown:
        both = (self,) if old is None else (self, old)
        occupancies = tuple(each._own_occupancy for each in both)
        return Breakdown(tuple(each.point for each in both), self.start, occupancies)

    def evidence(self, old: "Solution | None" = None) -> Evidence:
        breakdown = self.breakdown(old)
        if old is None:
            return evidence_of(breakdown, self.expected_return())
        if self.method == "duipi":
            # DUIPI drops every correlation, that between the two returns included.
            variance = self.expected_return().std ** 2 + old.expected_return().std ** 2
        else:
            variance = breakdown.terms[0].sum((-2, -1)) + breakdown.terms[1]
        gain = (self.start * breakdown.start_values).sum(-1)
        return evidence_of(breakdown, Estimate(gain, safe_sqrt(variance)))

    def along(self, log: Transitions, step: Tensor) -> RowValues:
        return row_values(self.breakdown(), log, step)

    def logged_models(self) -> Mapping[str, tuple["Solution", float | None]]:
        model, table = self.model, self.model.table
        if table is None:
            return {}
        models: dict[str, tuple[Model, float | None]] = {"return": (model, None)}
        if model.episodic:
            paid = (table.count > 0).to(model.dtype)
            steps = replace(table, reward=paid, reward_ss=torch.zeros_like(paid))
            labels = model.states, model.actions
            models["length"] = fit_model(steps, model.estimator, *labels, None, None), 1.0
        policy, start = logged_policy(model), model.start
        return {
            name: (Solution(FixedPoint(each, policy, self.gamma, True), "full", start), reward)
            for name, (each, reward) in models.items()
        }

    @cached_property
    def _own_occupancy(self) -> Tensor:
        return self.point.state_occupancy(self.start)

    def _state_occupancy(self, start: Any) -> Tensor:
        return self.starting_at(start)._own_occupancy

    def _start(self, start: Any) -> Tensor:
        return self.start if start is None else as_start(start, self.model.states, self.point.v)

    def _indices(self, states: Iterable[Any]) -> list[int]:
        one = isinstance(states, str) or getattr(states, "ndim", 1) == 0
        if one or not isinstance(states, Iterable):
            states = [states]
        if not (index := self.model.states.indices(states, "state")):
            raise InputError("Name at least one state.")
        return index

    @cached_property
    def _covariances(self) -> tuple[Tensor, Tensor]:
        return autodiff.covariances(self.point)

    @cached_property
    def _variances(self) -> tuple[Tensor, Tensor]:
        if self.method == "autodiff":
            of_q, of_v = (each.diagonal(dim1=-2, dim2=-1) for each in self._covariances)
            return of_q.reshape(self.q.shape), of_v
        return (duipi if self.method == "duipi" else full).variances(self.point)
