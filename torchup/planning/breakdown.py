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
        state_occupancies: d(s) from `start`, (*batch, S) for each policy.
    """

    points: tuple[FixedPoint, ...]
    start: Tensor
    state_occupancies: tuple[Tensor, ...]

    @property
    def model(self) -> Model:
        return self.points[0].model

    def occupancy(self, which: int) -> Tensor:
        """d(s,a), (*batch, S, A)."""
        return self.state_occupancies[which][..., None] * self.points[which].policy

    @property
    def start_values(self) -> Tensor:
        """(*batch, S) the centred return, or the gain, from each state."""
        first, *others = (point.centred_v for point in self.points)
        return first - others[0] if others else first

    @cached_property
    def terms(self) -> tuple[Tensor, Tensor]:
        """The variance of each pair (*batch, S, A), and of the logged policy (*batch,)."""
        points, occupancies = self.points, self.state_occupancies
        alone = self.occupancy(0) ** 2 * points[0].pair_variance
        if len(points) == 1:
            return alone, (occupancies[0] ** 2 * points[0].state_variance).sum(-1)
        pairs, states = full.gain_variances(points[0], points[1], *occupancies)
        # Where the two policies' errors cancel, what is left is rounding.
        return pairs * (pairs > 16 * torch.finfo(pairs.dtype).eps * alone), states.sum(-1)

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
        sizes = [(self.start * point.centred_v.abs()).sum(-1) for point in self.points]
        return torch.finfo(self.model.dtype).eps ** 0.6 * torch.maximum(sizes[0], sizes[-1])
