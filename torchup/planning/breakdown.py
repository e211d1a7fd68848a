"""A return or a gain, with the terms of its variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.numerics.transforms import peek
from torchup.propagation.fixed_point import FixedPoint, logged_term
from torchup.propagation.operators import OperatorPoint


@dataclass(frozen=True, eq=False)
class Breakdown:
    """The return of one policy, or the gain of the first over a second on the same model.

    Attributes:
        adjoints: each point's `adjoint` from `start`.
    """

    points: tuple[FixedPoint, ...]
    start: Tensor
    adjoints: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        if len(self.points) > 1:
            self._check_linear()

    @property
    def model(self) -> Model:
        return self.points[0].model

    @property
    def state_occupancies(self) -> tuple[Tensor, ...]:
        """d(s), (*batch, S) for each policy; under a horizon, with the step in front."""
        self._check_linear()
        return self.adjoints

    def occupancy_by_step(self, which: int) -> Tensor:
        """d(s,a), shaped like the policy."""
        return self.points[which].occupancy(self.adjoints[which])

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
        new, old = self.points[0], self.points[-1]
        if len(self.points) == 1:
            pairs, logged = new.terms(self.adjoints[0])
        else:
            d = self.occupancy_by_step(0)
            pairs = new.gain_terms(d, old, self.occupancy_by_step(1))
            # Where the two policies' errors cancel, what is left is rounding.
            pairs = pairs * (pairs > 16 * torch.finfo(d.dtype).eps * new.pair_terms(d))
            logged = logged_term(self.points, self.adjoints)
        return pairs, logged.expand(pairs.shape[:-2])

    @property
    def counted_starts(self) -> float:
        """From how many episodes `start` was counted, or without episodes from how many rows."""
        seen = self.model.statistics if self.start is self.model.start else None
        return float(peek(seen.starts.sum())) if seen else 0.0

    @property
    def start_variance(self) -> Tensor:
        """(*batch,) what the variance leaves out, if `start` was counted from the log."""
        start, values = self.start, self.start_values
        mean = (start * values).sum(-1, keepdim=True)
        spread = (start * (values - mean) ** 2).sum(-1)
        return spread / self.counted_starts if self.counted_starts else torch.zeros_like(spread)

    @property
    def rounding(self) -> Tensor:
        """(*batch,) a difference that the arithmetic alone could cause."""
        sizes = [(self.start * point.start_values.abs()).sum(-1) for point in self.points]
        share = max(torch.finfo(self.model.dtype).eps ** 0.6, self.points[0].criterion.tolerance)
        return share * torch.maximum(sizes[0], sizes[-1])

    def _check_linear(self) -> None:
        if any(isinstance(point, OperatorPoint) for point in self.points):
            raise InputError(
                "Audits, gains and rankings need expected returns, which your own operator need "
                "not give. Evaluate the solution's policy without operator= for them."
            )
