"""One run of training: a copy of a network, fitted to the temporal-difference equation."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchup.data.transitions import Transitions
from torchup.errors import TorchupWarning
from torchup.networks import adam, newton
from torchup.networks.choices import Choices, OfPairs
from torchup.networks.covariance import DENSE_LIMIT
from torchup.networks.equation import Equation, Iterate, Returns
from torchup.networks.function import QFunction
from torchup.networks.network import (
    function_type,
    in_float64,
    last_layer_names,
    trainable_names,
    working_copy,
)
from torchup.networks.policies import Chooser
from torchup.networks.training import REMEDY, Monitor, Progress, Training

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_NEWTON_LIMIT = 500
_ADAM_STEPS = 3000
# A network can fit noise with fewer rows a parameter than this, given so many passes over them.
_ROWS_A_PARAMETER, _PASSES = 4, 10


@dataclass(frozen=True, eq=False)
class Trained:
    """The equation at the fitted parameters, with the derivatives by all and by the last layer.

    `exact` says that the fit is a root to rounding.
    """

    iterate: Iterate
    last_layer: Iterate
    exact: bool
    may_fit_noise: bool

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        return self.iterate.function.values(self.iterate.theta, inputs.to(self.iterate.theta))


@torch.no_grad()
def train(
    network: nn.Module,
    log: Transitions,
    policy: Chooser | None,
    *,
    like: Tensor,
    gamma: float,
    training: Training,
    seed: int,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Trained:
    """Without a policy, it fits the values of the greedy one."""
    generator = torch.Generator(device=like.device).manual_seed(seed)
    inputs = Choices.taken(log, like).inputs
    if log.continuous_actions:
        network = OfPairs(network, log)
    module = working_copy(network, inputs, log.n_actions or 1, Returns.of(log, gamma).scale)

    everything, last_layer = trainable_names(module), last_layer_names(module, inputs)
    size = QFunction(module, everything).size
    whole = size <= _NEWTON_LIMIT or last_layer == everything
    if whole or size <= DENSE_LIMIT:
        module = in_float64(module, inputs)
    kind = function_type(module, inputs)
    function, last = kind(module, everything), kind(module, last_layer)
    equation = Equation.of(log, policy, gamma, module.factor)
    default_steps = 0 if whole else _ADAM_STEPS
    adam_steps = default_steps if training.adam_steps is None else training.adam_steps

    with _writer(logdir, "solve" if policy is None else "evaluate") as writer:
        monitor = Monitor(writer, progress, adam_steps + training.max_newton_steps)
        if adam_steps:
            adam.descend(equation, function, adam_steps, training, generator, monitor)
        moving = function if whole else last
        start = Iterate(equation, moving, moving.read())
        end, exact = newton.settle(
            start, training.max_newton_steps, generator, monitor, whole=whole
        )
        moving.write(end.theta)
        monitor.advance()
    free = size if adam_steps * training.batch_size > _PASSES * len(log) else moving.size
    return Trained(
        iterate=Iterate(equation, function, function.read(), uncut=True),
        last_layer=end if moving is last else Iterate(equation, last, last.read()),
        exact=exact,
        may_fit_noise=not exact and _ROWS_A_PARAMETER * free > equation.size,
    )


@contextlib.contextmanager
def _writer(logdir: str | Path | None, job: str) -> Iterator["SummaryWriter | None"]:
    if logdir is None:
        yield None
        return
    from torch.utils.tensorboard import SummaryWriter

    from torchup.io.folders import new_folder

    with SummaryWriter(str(new_folder(logdir, "neural", job))) as writer:
        yield writer


def warn_of_impossible_values(iterate: Iterate) -> None:
    returns, values = iterate.equation.returns, iterate.next_values
    impossible = float((values != values.clamp(*returns.widened(0.5))).double().mean())
    if impossible > 0.01:
        warnings.warn(
            f"The fit is diverging: {impossible:.0%} of the log's next states get values far "
            f"outside {returns.low:.3g} to {returns.high:.3g}, the range of returns. {REMEDY}",
            TorchupWarning,
            stacklevel=4,
        )
