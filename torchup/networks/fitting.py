"""Fitted Q evaluation and fitted Q iteration."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchup.data.scalars import check_seed
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_gamma
from torchup.networks import adam, newton
from torchup.networks.covariance import DENSE_LIMIT, Sandwich
from torchup.networks.equation import Equation, Iterate, Returns
from torchup.networks.fit import Fit
from torchup.networks.function import QFunction
from torchup.networks.leverage import fitted_alone
from torchup.networks.network import (
    as_states,
    first_parameter,
    function_type,
    in_float64,
    last_layer_names,
    trainable_names,
    working_copy,
)
from torchup.networks.policies import CheckedPolicy, Policy
from torchup.networks.training import REMEDY, Monitor, Progress, Training

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_NEWTON_LIMIT = 500
_ADAM_STEPS = 3000


def evaluate(
    network: nn.Module,
    log: Transitions,
    policy: Policy,
    *,
    gamma: float,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fit a copy of a network to a policy's Q-function, and give its error bars.

    Args:
        network: maps (N, ...) states to (N, A) values. It is not changed. The fit starts from its
            parameters, runs on its device, and leaves frozen parameters as they are.
        log: transitions with vector states.
        policy: maps a batch of states to (N, A) action probabilities.
        gamma: the discount, from 0 to 1. At 1, the policy's episodes must end.
        logdir: the training curves go to a new folder in it, for TensorBoard.
    """
    states = _logged_states(network, log)
    checked = CheckedPolicy(policy, states, log.n_actions)
    return _fit(network, log, states, checked, gamma, training, seed, logdir, progress)


def solve(
    network: nn.Module,
    log: Transitions,
    *,
    gamma: float,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fitted Q iteration: as `evaluate`, for the policy that is greedy in the fitted values.

    The policy is chosen on the log, so its values look too good there. `compare` with "learn"
    assesses it honestly.
    """
    states = _logged_states(network, log)
    return _fit(network, log, states, None, gamma, training, seed, logdir, progress)


def check_log(log: object) -> None:
    if not isinstance(log, Transitions):
        raise InputError(f"The log must be a Transitions, not {type(log).__name__}.")
    if not log.has_vector_states:
        raise InputError(
            "A network needs vector states, but this log's states are labels. Give state and "
            "next_state the shape (N, D): one-hot rows for labels, or x[:, None] for one number. "
            "In read_log, pass vector=True."
        )
    if not len(log):
        raise InputError("The log is empty: it has no transitions.")


def _logged_states(network: nn.Module, log: Transitions) -> Tensor:
    parameter = first_parameter(network)
    check_log(log)
    like = log.state[:0].to(parameter.device, parameter.dtype)
    as_states("next_state", log.next_state, like)
    return as_states("state", log.state, like)


@torch.no_grad()
def _fit(
    network: nn.Module,
    log: Transitions,
    states: Tensor,
    policy: CheckedPolicy | None,
    gamma: float,
    training: Training | None,
    seed: int,
    logdir: str | Path | None,
    progress: Progress | None,
) -> Fit:
    gamma = float(as_gamma(gamma, log.reward))
    training = Training() if training is None else training
    if not isinstance(training, Training):
        raise InputError(f"training must be a neural.Training, not {type(training).__name__}.")
    generator = torch.Generator(device=states.device).manual_seed(check_seed(seed))
    module = working_copy(network, states, log.n_actions, Returns.of(log, gamma).scale)

    everything, last_layer = trainable_names(module), last_layer_names(module, states)
    size = QFunction(module, everything).size
    whole = size <= _NEWTON_LIMIT or last_layer == everything
    if whole or size <= DENSE_LIMIT:
        module = in_float64(module, states)
    kind = function_type(module, states)
    function = kind(module, everything)
    equation = Equation.of(log, policy, gamma, module.factor)
    default_steps = 0 if whole else _ADAM_STEPS
    adam_steps = default_steps if training.adam_steps is None else training.adam_steps

    with _writer(logdir, "solve" if policy is None else "evaluate") as writer:
        monitor = Monitor(writer, progress, adam_steps + training.max_newton_steps)
        if adam_steps:
            function.write(
                adam.descend(equation, function, adam_steps, training, generator, monitor)
            )
        moving = function if whole else kind(module, last_layer)
        start = Iterate(equation, moving, moving.read())
        end, exact = newton.settle(
            start, training.max_newton_steps, generator, monitor, whole=whole
        )
        moving.write(end.theta)
        monitor.advance()
    iterate = Iterate(equation, function, function.read(), uncut=True)
    _warn_of_impossible_values(iterate)
    if function.size > 1.5 * equation.size and not exact:
        warnings.warn(
            f"The network has {function.size:,} parameters for {equation.size:,.0f} transitions. "
            "If it fits their noise, σ comes out too small. Check it against a smaller network.",
            TorchupWarning,
            stacklevel=4,
        )
    last = kind(module, last_layer)
    return Fit(
        gamma=gamma,
        td_error=equation.typical(iterate.residual),
        optimistic=policy is None,
        log=log,
        _alone=fitted_alone(Iterate(equation, last, last.read())),
        _sandwich=Sandwich(iterate, exact=exact),
        _policy=policy,
        _starts=_default_starts(log, equation),
        _dtype=states.dtype,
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


def _default_starts(log: Transitions, equation: Equation) -> tuple[Tensor, Tensor]:
    first = log.first if log.first.any() else torch.ones_like(log.first)
    counts = equation.weight[first] ** 2
    return equation.state[first], counts / counts.sum()


def _warn_of_impossible_values(iterate: Iterate) -> None:
    returns, values = iterate.equation.returns, iterate.next_values
    impossible = float((values != values.clamp(*returns.widened(0.5))).double().mean())
    if impossible > 0.01:
        warnings.warn(
            f"The fit is diverging: {impossible:.0%} of the log's next states get values far "
            f"outside {returns.low:.3g} to {returns.high:.3g}, the range of returns. {REMEDY}",
            TorchupWarning,
            stacklevel=5,
        )
