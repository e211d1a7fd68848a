"""What every scheme of `solve` is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from torchup.models.model import Model
from torchup.planning.recurrence import with_one_class
from torchup.planning.termination import made_to_end
from torchup.propagation.average import AveragePoint
from torchup.propagation.criterion import Criterion
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.horizon import HorizonPoint
from torchup.propagation.operators import Operator, OperatorPoint

Progress = Callable[[int, int], None]


def point_of(
    model: Model, policy: Tensor, criterion: Criterion, start: Tensor, **known: Tensor | None
) -> FixedPoint:
    """The criterion's kind of `FixedPoint`, with the further fields that are `known`."""
    given: dict[str, Any] = {"model": model, "policy": policy, "criterion": criterion, **known}
    if criterion.average:
        return AveragePoint(**given, restart=start).starting_at(start)
    return (HorizonPoint if criterion.horizon else FixedPoint)(**given).starting_at(start)


@dataclass(frozen=True, eq=False)
class Problem:
    """Checked arguments of `solve`. `max_iterations` is None for the scheme's own default."""

    model: Model
    criterion: Criterion
    xi: float
    start: Tensor
    method: str
    max_iterations: int | None
    progress: Progress | None
    operator: Operator | None = None

    @property
    def gamma(self) -> Tensor:
        return self.criterion.gamma

    def point(self, policy: Tensor, guess: Tensor | None = None) -> FixedPoint:
        given = self.model, policy, self.criterion
        if self.operator is None:
            return point_of(*given, self.start, guess=guess)
        hidden = None if self.model.available.all() else ~self.model.available
        return OperatorPoint(*given, operator=self.operator, hidden=hidden).starting_at(self.start)

    def at_every_step(self, policy: Tensor) -> Tensor:
        """One (*batch, S, A) policy, in the shape that the criterion and the start call for."""
        return self.criterion.broadcast(self.criterion.at_every_step(policy), self.start)

    def with_values(self, policy: Tensor, fallback: Tensor) -> Tensor:
        """The policy, changed where it must be to have values. `fallback` has them."""
        if self.criterion.average:
            return with_one_class(self.model, policy, self.start)
        return made_to_end(self.model, policy, fallback) if self.criterion.needs_ends else policy

    def as_subtask(self) -> "Problem":
        """For a search within a search, to which the user's limit and progress do not apply."""
        return replace(self, max_iterations=None, progress=None)

    def limit(self, default: int) -> int:
        return default if self.max_iterations is None else self.max_iterations

    def report(self, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(done, total)
