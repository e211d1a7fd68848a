"""A return or a gain, with the terms of its variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.propagation import full
from torchup.propagation.fixed_point import FixedPoint


@dataclass(frozen=True, eq=False)
class Breakdown:
    """The return of one policy, or the gain of the first over a second on the same model.

    Attributes:
        state_occupancies: d(s) from `start`, (*batch, S) for each policy; under a horizon, with
            the step in front.
    """

    points: tuple[FixedPoint, ...]
    start: Tensor
    state_occupancies: tuple[Tensor, ...]

    @property
    def model(self) -> Model:
        return self.points[0].model

    def occupancy_by_step(self, which: int) -> Tensor:
        """d(s,a), shaped like the policy."""
        return self.state_occupancies[which][..., None] * self.points[which].policy

    def occupancy(self, which: int) -> Tensor:
        """d(s,a) over all steps, (*batch, S, A)."""
        return self.points[0].criterion.total(self.occupancy_by_step(which))

    @property
    def start_values(self) -> Tensor:
        """(*batch, S) the centred return, or the gain, from each state."""
        first, *others = (point.start_values for point in self.points)
        return first - others[0] if others else first

    @cached_property
    def terms(self) -> tuple[Tensor, Tensor]:
        """The variance of each pair (*batch, S, A), and of the logged policy (*batch,)."""
        given = self.points, self.state_occupancies
        pairs = full.pair_terms(*given)
        return pairs, full.logged_term(*given).expand(pairs.shape[:-2])

    @property
    def start_variance(self) -> Tensor:
        """(*batch,) what the variance leaves out, if `start` was counted from episodes."""
        model, start, values = self.model, self.start, self.start_values
        statistics = model.statistics if start is model.start else None
        episodes = int(statistics.start_counts.sum()) if statistics else 0
        mean = (start * values).sum(-1, keepdim=True)
        spread = (start * (values - mean) ** 2).sum(-1)
        return spread / episodes if episodes else torch.zeros_like(spread)

    @property
    def rounding(self) -> Tensor:
        """(*batch,) a difference that the arithmetic alone could cause."""
        sizes = [(self.start * point.start_values.abs()).sum(-1) for point in self.points]
        return torch.finfo(self.model.dtype).eps ** 0.6 * torch.maximum(sizes[0], sizes[-1])
