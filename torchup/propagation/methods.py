"""The three ways to σ, behind one face."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.errors import InputError, TooLargeError
from torchup.models.model import check_dense_size
from torchup.numerics.caching import cached_property
from torchup.propagation import autodiff, direct, duipi
from torchup.propagation.fixed_point import FixedPoint, sweep_work
from torchup.propagation.horizon import HorizonPoint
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

    @cached_property
    def variances(self) -> tuple[Tensor, Tensor]:
        """σQ² and σV², shaped like the point's Q and V."""
        if self.method == "full":
            return self.point.variances()
        if self.method == "duipi":
            return duipi.variances(self.point)
        of_q, of_v = (each.diagonal(dim1=-2, dim2=-1) for each in self._covariances)
        if length := self.point.criterion.horizon:
            of_q, of_v = (x.unflatten(-1, (length, -1)).movedim(-2, 0) for x in (of_q, of_v))
        return of_q.reshape(self.point.policy.shape), of_v

    @cached_property
    def first_variances(self) -> tuple[Tensor, Tensor]:
        """Under a horizon, those of the first step alone."""
        if self.method == "full" and isinstance(self.point, HorizonPoint):
            return self.point.first_variances()
        of_q, of_v = map(self.point.criterion.first, self.variances)
        return of_q, of_v

    def covariance(self) -> Tensor:
        """Cov(Q) as (*batch, S·A, S·A)."""
        point = self.point
        if point.criterion.horizon:
            raise InputError("The covariance of Q is not available under a horizon; q_std is.")
        size = point.policy.numel() * point.model.n_states * point.model.n_actions
        remedy = "expected_return, value_at, q_at and probe_std give σ without it."
        check_dense_size(size, "The covariance of Q", remedy)
        if self.method == "duipi":
            return torch.diag_embed(self.variances[0].flatten(-2))
        return self._covariances[0] if self.method == "autodiff" else point.covariance()

    def return_variance(self, start: Tensor) -> Tensor:
        """Var J by DUIPI or autodiff, which need no occupancy."""
        if self.method == "duipi":
            return (start**2 * self.first_variances[1]).sum(-1)
        if not self.point.criterion.discounted:
            return direct.return_variance([self.point], start)
        return (start * (self._covariances[1] @ start[..., None])[..., 0]).sum(-1)

    def check_affordable(self, n_pairs: int) -> None:
        """Refuse the σ of more single pairs than could be solved for in some minutes."""
        work = n_pairs * sweep_work(self.point.model) * (self.point.criterion.horizon or 1)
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
        return self.point.state_sum_variance(weights)

    def pair_variance(self, state: int, action: int) -> Tensor:
        """The same for σQ² of one pair."""
        if self.method != "full":
            return self.first_variances[0][..., state, action]
        weights = self.start.new_zeros(self.point.policy.shape[-2:])
        weights[state, action] = 1
        return self.point.pair_sum_variance(weights)

    @cached_property
    def _covariances(self) -> tuple[Tensor, Tensor]:
        if isinstance(self.point, OperatorPoint):
            return self.point.literal_covariances()
        if self.point.criterion.discounted:
            return autodiff.covariances(self.point)
        return direct.covariances(self.point, self.start)
