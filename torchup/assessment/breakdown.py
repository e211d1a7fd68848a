"""A return or a gain, with the terms of its variance."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.errors import InputError
from torchup.models.arguments import as_start
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_sqrt
from torchup.planning.solution import Solution
from torchup.propagation import full


def from_start(solution: Solution, start: Any) -> Solution:
    """The checked solution, with another start distribution if one is given."""
    if not isinstance(solution, Solution):
        raise InputError(f"Expected a result of evaluate or solve, not {type(solution).__name__}.")
    if start is None:
        return solution
    return replace(solution, start=as_start(start, solution.model.states, solution.point.v))


@dataclass(frozen=True, eq=False)
class Breakdown:
    """The return of one solution, or the gain of the first over a second on the same model.

    It costs one adjoint solve a policy.
    """

    solutions: tuple[Solution, ...]

    @property
    def model(self) -> Model:
        return self.solutions[0].model

    @cached_property
    def state_occupancies(self) -> tuple[Tensor, ...]:
        """d(s), (*batch, S) for each policy."""
        return tuple(each.point.state_occupancy(each.start) for each in self.solutions)

    def occupancy(self, which: int) -> Tensor:
        """d(s,a), (*batch, S, A)."""
        return self.state_occupancies[which][..., None] * self.solutions[which].policy

    def expected_return(self, which: int) -> Estimate:
        solution = self.solutions[which]
        if solution.method != "full":
            return solution.expected_return()
        variance = full.return_variance(solution.point, self.state_occupancies[which])
        return Estimate((solution.start * solution.point.v).sum(-1), safe_sqrt(variance))

    @cached_property
    def terms(self) -> tuple[Tensor, Tensor]:
        """The variance of each pair (*batch, S, A), and of the logged policy (*batch,)."""
        points, occupancies = [each.point for each in self.solutions], self.state_occupancies
        if len(points) == 1:
            pairs = self.occupancy(0) ** 2 * points[0].pair_variance
            states = occupancies[0] ** 2 * points[0].state_variance
        else:
            pairs, states = full.gain_variances(points[0], points[1], *occupancies)
            # Where the two policies' errors cancel, what is left is rounding.
            alone = self.occupancy(0) ** 2 * points[0].pair_variance
            pairs = pairs * (pairs > 16 * torch.finfo(pairs.dtype).eps * alone)
        return pairs, states.sum(-1)

    @cached_property
    def estimate(self) -> Estimate:
        if len(self.solutions) == 1:
            return self.expected_return(0)
        new, old = self.solutions
        gain = (new.start * (new.point.centred_v - old.point.centred_v)).sum(-1)
        if new.method == "duipi":
            # DUIPI drops every correlation, that between the two returns included.
            variance = self.expected_return(0).std ** 2 + self.expected_return(1).std ** 2
        else:
            variance = self.terms[0].sum((-2, -1)) + self.terms[1]
        return Estimate(gain, safe_sqrt(variance))

    @property
    def rounding(self) -> Tensor:
        """(*batch,) a difference that the arithmetic alone could cause."""
        sizes = [(each.start * each.point.centred_v.abs()).sum(-1) for each in self.solutions]
        return torch.finfo(self.model.dtype).eps ** 0.6 * torch.maximum(sizes[0], sizes[-1])
