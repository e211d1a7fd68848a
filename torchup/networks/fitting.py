"""Fitted Q evaluation, fitted Q iteration, and the correction of a given Q-function."""

import copy
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.policies import PartialPolicy
from torchup.data.scalars import check_seed
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_gamma
from torchup.networks.behaviour import chooser
from torchup.networks.choices import Values
from torchup.networks.corrected import Corrected
from torchup.networks.correction import Correction
from torchup.networks.covariance import Sandwich
from torchup.networks.equation import Returns
from torchup.networks.fit import Fit
from torchup.networks.folds import Folds
from torchup.networks.network import as_states, first_parameter, given_values
from torchup.networks.policies import Chooser, Policy, greedy_probabilities
from torchup.networks.trainer import train, warn_of_impossible_values
from torchup.networks.training import Progress, Training
from torchup.numerics.dealing import dealt

_LEAST_EPISODES, _BLOCKS = 10, 20


def evaluate(
    network: nn.Module,
    log: Transitions,
    policy: Policy | PartialPolicy | str,
    *,
    gamma: float,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fit a copy of a network to a policy's Q-function, and give its error bars.

    Args:
        network: maps (N, ...) states to (N, A) values. For continuous actions it maps
            (states, actions) to N values. It is not changed. The fit starts from its parameters,
            runs on its device, and leaves frozen parameters as they are.
        log: transitions with vector states.
        policy: maps a batch of states to (N, A) action probabilities, or to (N, K) continuous
            actions or a torch distribution of them. "logged" is the policy that made the log.
            `PartialPolicy(function)` is the logged one where the function gives a row of zeros.
        gamma: the discount, from 0 to 1. At 1, the policy's episodes must end.
        logdir: the training curves go to a new folder in it, for TensorBoard.

    In one state, one action pays 1 and the other 0:

    >>> import torchup as tu
    >>> import torch
    >>> ones, action = torch.ones(100, 1), torch.arange(100) % 2
    >>> log = tu.Transitions(ones, action, action, ones)
    >>> fit = tu.neural.evaluate(torch.nn.Linear(1, 2), log, "logged", gamma=0.9)
    >>> print(fit.expected_return())
    5.00 ± 0.50
    """
    setting = _Setting(log, first_parameter(network), gamma, seed)
    checked = setting.checked(policy)
    return _fit(network, setting, checked, training, logdir, progress)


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
    setting = _Setting(log, first_parameter(network), gamma, seed)
    if log.continuous_actions:
        raise InputError("Learning a policy needs discrete actions. Continuous ones are evaluated.")
    return _fit(network, setting, None, training, logdir, progress)


def correct(
    q: Callable[..., Any],
    log: Transitions,
    policy: Policy | PartialPolicy | str,
    *,
    gamma: float,
    seed: int = 0,
) -> Corrected:
    """A policy's return and its error bar, from a Q-function that was trained elsewhere.

    The function is not refitted, and need not be differentiable. It should not have been trained
    on this log: noise that it has learned by heart is missing from σ.

    Args:
        q: a module or a function that maps (N, ...) states to (N, A) values, or for continuous
            actions maps (states, actions) to N values. It estimates Q of `policy` at `gamma`.
        log, policy, gamma: as in `evaluate`.
    """
    like = torch.zeros(0, device="cpu")
    if isinstance(q, nn.Module):
        q = copy.deepcopy(q).eval()
        like = next(q.parameters(), like)
    setting = _Setting(log, like, gamma, seed)
    values, checked = given_values(q, log, setting.like), setting.checked(policy)
    return Corrected(**setting.fields(values, checked, {}), optimistic=False)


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


class _Setting:
    """A checked log and discount, with the dtype and device in which the states are given out."""

    def __init__(self, log: Transitions, parameter: Tensor, gamma: float, seed: int) -> None:
        check_log(log)
        self.log, self.seed = log, check_seed(seed)
        self.like = log.state[:0].to(parameter.device, parameter.dtype)
        as_states("next_state", log.next_state, self.like)
        self._states = as_states("state", log.state, self.like)
        self.gamma = float(as_gamma(gamma, log.reward))
        Returns.of(log, self.gamma)
        self.options: dict[str, Any] = {"gamma": self.gamma, "like": self.like, "seed": self.seed}

    def checked(self, policy: Any) -> Chooser:
        return chooser(policy, self._states, self.log, self.seed)

    def fields(
        self, values: Values, policy: Chooser, halves: Mapping[Tensor, Values]
    ) -> dict[str, Any]:
        """Those of a `Corrected`. `halves` has, by their rows, values to correct in its place."""
        parts = halves or {torch.arange(len(self.log), device="cpu"): values}
        corrections = [
            Correction(self.log[rows], each, policy, **self.options) for rows, each in parts.items()
        ]
        log = self.log
        first = log.first if log.first.any() else torch.ones_like(log.first)
        counts = log.repeats[first].to(self.like.device, torch.float64)
        return {
            "gamma": self.gamma,
            "logged": policy.always_logged,
            "log": log,
            "_values": values,
            "_policy": policy,
            "_folds": Folds(log, tuple(parts), tuple(corrections)),
            "_starts": (log.state[first].to(self.like), counts / counts.sum()),
            "_dtype": self.like.dtype,
            "_warns": True,
        }


def _fit(
    network: nn.Module,
    setting: _Setting,
    policy: Chooser | None,
    training: Training | None,
    logdir: str | Path | None,
    progress: Progress | None,
) -> Fit:
    training = Training() if training is None else training
    if not isinstance(training, Training):
        raise InputError(f"training must be a neural.Training, not {type(training).__name__}.")
    log, options = setting.log, setting.options
    whole = train(
        network, log, policy, training=training, logdir=logdir, progress=progress, **options
    )
    iterate = whole.iterate
    warn_of_impossible_values(iterate)
    if iterate.function.size > 1.5 * iterate.equation.size and not whole.exact:
        warnings.warn(
            f"The network has {iterate.function.size:,} parameters for "
            f"{iterate.equation.size:,.0f} transitions. If it fits their noise, σQ comes out too "
            "small. Check it against a smaller network.",
            TorchupWarning,
            stacklevel=3,
        )
    checked = policy or setting.checked(lambda states: greedy_probabilities(whole(states)))
    crossing = whole.may_fit_noise if training.cross_fit is None else training.cross_fit
    halves = {
        half.nonzero()[:, 0]: train(network, log[~half], checked, training=training, **options)
        for half in (_halves(log, setting.gamma, setting.seed) if crossing else ())
    }
    return Fit(
        **setting.fields(whole, checked, halves),
        optimistic=policy is None,
        td_error=iterate.equation.typical(iterate.residual),
        _sandwich=Sandwich(iterate, exact=whole.exact),
        _last_layer=whole.last_layer,
    )


def _halves(log: Transitions, gamma: float, seed: int) -> tuple[Tensor, ...]:
    """Two masks that share out episodes, or else stretches of rows; none if one is useless."""
    if log.episode is not None and len(log.episode.unique()) >= _LEAST_EPISODES:
        number = log.episode.unique(return_inverse=True)[1]
    else:
        number = torch.arange(len(log), device="cpu") * min(_BLOCKS, len(log)) // len(log)
    first = torch.from_numpy(dealt(int(number.max()) + 1, 2, seed) == 0)[number]
    halves = first, ~first
    needed = (log.repeats > 0) & (log.terminated | (gamma < 1))
    return halves if all(needed[half].any() for half in halves) else ()
