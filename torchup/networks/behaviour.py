"""An estimate of the policy that made a log."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from torchup.data.policies import PartialPolicy, is_logged
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.networks.choices import Choices
from torchup.networks.policies import CheckedPolicy, Chooser
from torchup.networks.probe import Probe, standardiser


class LoggedPolicy:
    """Action probabilities, or a Gaussian around the mean action.

    It only shapes the network's values. The corrected return follows the logged actions themselves.
    """

    def __init__(self, log: Transitions, seed: int) -> None:
        states, self._spread = log.state.flatten(1), None
        if log.continuous_actions:
            self._mean, self._size = log.action.mean(0), log.action.std(0, correction=0)
            targets = (log.action - self._mean) * standardiser(log.action)[1]
            self._probe = Probe(states, targets, log.repeats, mse_loss, seed)
            self._spread = (targets - self._probe(states)).square().mean(0).sqrt() * self._size
        else:
            targets = one_hot(log.action, log.n_actions)
            self._seen = log.repeats @ targets > 0
            self._probe = Probe(states, targets, log.repeats, cross_entropy, seed)

    def __call__(self, states: Tensor) -> Tensor | Normal:
        outputs = self._probe(states.flatten(1).cpu().double())
        if self._spread is None:
            return outputs.masked_fill(~self._seen, -1e9).softmax(1)
        return Normal(self._mean + self._size * outputs, self._spread, validate_args=False)


class LeftToTheLog:
    """A policy that is the logged one in all states, or in those where `own` gives only zeros."""

    def __init__(self, own: Any, states: Tensor, log: Transitions, seed: int) -> None:
        if own is not None and log.continuous_actions:
            raise InputError("A policy of continuous actions is the logged one wholly, or not.")
        self.always_logged = own is None
        self._logging = CheckedPolicy(LoggedPolicy(log, seed), states, log, seed)
        self._own = None if own is None else CheckedPolicy(own, states, log, seed, gaps=True)

    def __call__(self, states: Tensor) -> Choices:
        logging = self._logging(states)
        if self._own is None:
            return replace(logging, logged=torch.ones(len(states), dtype=torch.bool, device="cpu"))
        own = self._own(states).chances
        left = own.sum(1) == 0
        return Choices(states, torch.where(left[:, None], logging.chances, own), logged=left.cpu())

    def ask(self, states: Tensor) -> Any:
        return self._logging.ask(states)


def chooser(policy: Any, states: Tensor, log: Transitions, seed: int) -> Chooser:
    """A user's policy: a function, "logged", or a `PartialPolicy` of the two."""
    if not (is_logged(policy) or isinstance(policy, PartialPolicy)):
        return CheckedPolicy(policy, states, log, seed)
    if isinstance(policy, PartialPolicy) and not is_logged(policy.otherwise):
        raise InputError('For a network, a PartialPolicy takes otherwise="logged" alone.')
    return LeftToTheLog(getattr(policy, "choices", None), states, log, seed)
