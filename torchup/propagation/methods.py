"""The three ways to σ, behind one face."""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from torchup.errors import InputError, TooLargeError
from torchup.models.model import check_dense_size
from torchup.numerics.caching import cached_property
from torchup.propagation import autodiff, direct, duipi, full, operators, stepwise
from torchup.propagation.criterion import Discounted
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.operators import OperatorPoint

METHODS = ("full", "duipi", "autodiff")
# So few pairs are solved for in a model of any size.
_FEW_PAIRS, _MOST_WORK = 500, 2e9


@dataclass(frozen=True, eq=False)
class Propagation:
    """The variances of a point's values by one method. `start` is the point's own."""

    point: FixedPoint
    method: str
    start: Tensor

    def affordable(self, *, every_step: bool) -> bool:
        """Whether `variances`, or else `first_variances`, are within their limit."""
        if self.method != "full":
            return True
        if self.point.criterion.horizon:
            return stepwise.affordable(self.point, every_step=every_step)
        return self._closed_form.exact_for_all_states(self.point)

    @cached_property
    def variances(self) -> tuple[Tensor, Tensor]:
        """σQ² and σV², shaped like the point's Q and V."""
        point, length = self.point, self.point.criterion.horizon
        if self.method == "autodiff":
            of_q, of_v = (each.diagonal(dim1=-2, dim2=-1) for each in self._covariances)
            if length:
                of_q, of_v = (x.unflatten(-1, (length, -1)).movedim(-2, 0) for x in (of_q, of_v))
            return of_q.reshape(point.policy.shape), of_v
        if self.method == "duipi":
            return duipi.variances(point)
        if not length:
            return self._closed_form.variances(point)
        stepwise.check_affordable(point, every_step=True)
        each = [stepwise.variances(point.from_step(step)) for step in range(length)]
        return torch.stack([q for q, _ in each]), torch.stack([v for _, v in each])

    @cached_property
    def first_variances(self) -> tuple[Tensor, Tensor]:
        """Under a horizon, those of the first step alone."""
        criterion = self.point.criterion
        if criterion.horizon and self.method == "full":
            return stepwise.variances(self.point)
        return criterion.first(self.variances[0]), criterion.first(self.variances[1])

    def covariance(self) -> Tensor:
        """Cov(Q) as (*batch, S·A, S·A)."""
        point, remedy = (
            self.point,
            "expected_return, value_at, q_at and probe_std give σ without it.",
        )
        if point.criterion.horizon:
            raise InputError("The covariance of Q is not available under a horizon; q_std is.")
        size = point.policy.numel() * point.model.n_states * point.model.n_actions
        check_dense_size(size, "The covariance of Q", remedy)
        if self.method == "duipi":
            return torch.diag_embed(self.variances[0].flatten(-2))
        if self.method == "autodiff":
            return self._covariances[0]
        return self._closed_form.covariance(point)

    def return_variance(self, start: Tensor) -> Tensor:
        """Var J by DUIPI or autodiff, which need no occupancy."""
        if self.method == "duipi":
            return (start**2 * self.first_variances[1]).sum(-1)
        if not isinstance(self.point.criterion, Discounted):
            return direct.return_variance([self.point], start)
        return (start * (self._covariances[1] @ start[..., None])[..., 0]).sum(-1)

    def check_affordable(self, n_pairs: int) -> None:
        """Refuse the σ of more single pairs than could be solved for in some minutes."""
        work = n_pairs * full.sweep_work(self.point) * (self.point.criterion.horizon or 1)
        if self.method == "full" and n_pairs > _FEW_PAIRS and work > _MOST_WORK:
            raise TooLargeError(
                f"Exact σQ of {n_pairs:,} pairs takes one solve each, which is past the limit of "
                "work for this model. Ask for fewer, or estimate it with probes."
            )

    def state_variance(self, state: int) -> Tensor:
        """(*batch,) σV² of one state at the first step, at any model size."""
        if self.method != "full":
            return self.first_variances[1][..., state]
        weights = self.start.new_zeros(self.point.model.n_states)
        weights[state] = 1
        return self._closed_form.state_sum_variance(self.point, weights)

    def pair_variance(self, state: int, action: int) -> Tensor:
        """The same for σQ² of one pair."""
        if self.method != "full":
            return self.first_variances[0][..., state, action]
        weights = self.start.new_zeros(self.point.policy.shape[-2:])
        weights[state, action] = 1
        return self._closed_form.pair_sum_variance(self.point, weights)

    @property
    def _closed_form(self) -> ModuleType:
        if isinstance(self.point, OperatorPoint):
            return operators
        return stepwise if self.point.criterion.horizon else full

    @cached_property
    def _covariances(self) -> tuple[Tensor, Tensor]:
        if isinstance(self.point, OperatorPoint):
            return operators.literal_covariances(self.point)
        if isinstance(self.point.criterion, Discounted):
            return autodiff.covariances(self.point)
        return direct.covariances(self.point, self.start)
