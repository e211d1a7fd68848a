"""The settings of a fit, and the watch kept on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchup.data.scalars import check_between, check_whole
from torchup.errors import ConvergenceError
from torchup.networks.equation import Iterate

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

Progress = Callable[[int, int], None]

REMEDY = (
    "Standardise the states, lower gamma, change the network's size, or use a log that takes "
    "the policy's actions more often."
)
_DIVERGED = 100


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a network is fitted.

    Attributes:
        adam_steps: minibatch steps before the Newton steps. By default 3,000 for a network that
            is too large for Newton steps on all its layers, and otherwise none.
        learning_rate, batch_size: of those steps. The rate decays to 0 along a cosine.
        max_newton_steps: a fit that has not settled by then raises `ConvergenceError`.
        cross_fit: whether the return is corrected on each half of the log with a network fitted
            on the other half. By default it is where the network could have fitted the noise.
    """

    adam_steps: int | None = None
    learning_rate: float = 3e-3
    batch_size: int = 256
    max_newton_steps: int = 300
    cross_fit: bool | None = None

    def __post_init__(self) -> None:
        if self.adam_steps is not None:
            check_whole("adam_steps", self.adam_steps, least=0)
        check_between("learning_rate", self.learning_rate, 0, math.inf)
        check_whole("batch_size", self.batch_size)
        check_whole("max_newton_steps", self.max_newton_steps)


class Monitor:
    """Counts the steps, writes their curves, and stops a fit that diverges."""

    def __init__(
        self, writer: "SummaryWriter | None", progress: Progress | None, total: int
    ) -> None:
        self._writer, self._progress, self._total = writer, progress, total
        self._done = 0

    def record(self, phase: str, step: int, iterate: Iterate, **scalars: float) -> None:
        """`phase` is "adam" or "newton", and `step` counts from 1 within it."""
        equation = iterate.equation
        size = equation.typical(iterate.q)
        if self._writer is not None:
            scalars["td_error"] = equation.typical(iterate.residual)
            scalars["mean_q"] = float(iterate.q @ equation.weight.double()) / equation.size
            for name, value in scalars.items():
                self._writer.add_scalar(f"{phase}/{name}", value, step)
        returns = equation.returns
        if not size <= max(map(abs, returns.widened(_DIVERGED))):
            lower_rate = "Lower learning_rate in Training. " if phase == "adam" else ""
            raise ConvergenceError(
                f"The fit diverged: at {phase} step {step} the values are about {size:.3g}, but "
                f"returns lie from {returns.low:.3g} to {returns.high:.3g}. {lower_rate}{REMEDY}"
            )

    def advance(self, steps: int | None = None) -> None:
        """Report `steps` more as done, or all of them."""
        self._done = self._total if steps is None else self._done + steps
        if self._progress is not None:
            self._progress(self._done, self._total)
