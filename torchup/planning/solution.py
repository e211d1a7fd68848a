"""A policy, its values, and their error bars."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.errors import InputError
from torchup.models.arguments import as_start
from torchup.models.model import Model, check_dense_size
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_sqrt
from torchup.planning.policies import by_label
from torchup.propagation import autodiff, duipi, full
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.probes import ProbedStd, probe_std
from torchup.propagation.sampling import sample_q

METHODS = ("full", "duipi", "autodiff")


def start_variance(model: Model, start: Tensor, values: Tensor) -> Tensor:
    """The (*batch,) variance of Σ start·values, if `start` was counted from the log's episodes."""
    statistics = model.statistics if start is model.start else None
    episodes = int(statistics.start_counts.sum()) if statistics else 0
    mean = (start * values).sum(-1, keepdim=True)
    spread = (start * (values - mean) ** 2).sum(-1)
    return spread / episodes if episodes else torch.zeros_like(spread)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The result of `evaluate` and `solve`. Each σ is computed on first use.

    Attributes:
        method: how σ is propagated.
        start: (*batch, S), the start distribution that `expected_return` uses by default.
        xi, scheme: how `solve` chose the policy; None from `evaluate`.

    `point` and `modified` (DUIPI-QM's Q and σQ²) are the engine's own.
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
            variance = full.return_variance(self.point, self.point.state_occupancy(weights))
        value = (weights * self.point.centred_v).sum(-1) + self.point.level
        return Estimate(value, safe_sqrt(variance))

    @property
    def start_std(self) -> Tensor:
        """(*batch,) the error of J that σJ leaves out where `start` was counted from episodes.

        The two are independent, so their squares add.
        """
        return safe_sqrt(start_variance(self.model, self.start, self.point.centred_v))

    def occupancy(self, start: Any = None) -> Tensor:
        """d(s,a): the (*batch, S, A) discounted number of visits to each pair."""
        return self.point.state_occupancy(self._start(start))[..., None] * self.policy

    def value_at(self, states: Iterable[Any]) -> Estimate:
        """V and its exact σ at k states named by label, as (*batch, k), at any model size."""
        index = self._indices(states)
        if self.method != "full":
            return Estimate(self.v[..., index], self.v_std[..., index])
        std = [self.expected_return({self.model.states[i]: 1.0}).std for i in index]
        return Estimate(self.v[..., index], torch.stack(std, -1))

    def q_at(self, states: Iterable[Any]) -> Estimate:
        """Q and its exact σ at k states named by label, as (*batch, k, A), at any model size."""
        index, n_actions = self._indices(states), self.model.n_actions
        if self.method != "full":
            return Estimate(self.q[..., index, :], self.q_std[..., index, :])
        pairs = torch.arange(self.model.n_states * n_actions, device=self.model.device)
        each = [
            full.pair_sum_variance(self.point, (pairs == pair).to(self.q).reshape(-1, n_actions))
            for i in index
            for pair in range(i * n_actions, (i + 1) * n_actions)
        ]
        std = safe_sqrt(torch.stack(each, -1)).unflatten(-1, (len(index), n_actions))
        return Estimate(self.q[..., index, :], std)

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
