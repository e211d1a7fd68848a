"""What every scheme of `solve` is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from torchup.models.model import Model
from torchup.propagation.fixed_point import FixedPoint

Progress = Callable[[int, int], None]


@dataclass(frozen=True, eq=False)
class Problem:
    """Checked arguments of `solve`. `max_iterations` is None for the scheme's own default."""

    model: Model
    gamma: Tensor
    xi: float
    start: Tensor
    method: str
    max_iterations: int | None
    progress: Progress | None

    def point(self, policy: Tensor, guess: Tensor | None = None) -> FixedPoint:
        return FixedPoint(self.model, policy, self.gamma, guess=guess)

    def as_subtask(self) -> "Problem":
        """For a search within a search, to which the user's limit and progress do not apply."""
        return replace(self, max_iterations=None, progress=None)

    def limit(self, default: int) -> int:
        return default if self.max_iterations is None else self.max_iterations

    def report(self, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(done, total)
