"""A fitted Q-network with its error bars."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.estimate import Estimate
from torchup.errors import TorchupWarning
from torchup.models.arguments import as_number
from torchup.networks.covariance import Sandwich, Sensitivity
from torchup.networks.misfit import error_model
from torchup.networks.network import as_states
from torchup.networks.policies import CheckedPolicy, Policy, greedy_probabilities
from torchup.numerics.safe import safe_sqrt


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `evaluate` and `solve`.

    States are (N, ...) arrays, lists or tensors whose rows are shaped like the log's. Results have
    the device and dtype of the network. σ leaves out the network's approximation error.

    Attributes:
        gamma: the discount.
        td_error: the root mean square of the temporal-difference errors on the log.
        optimistic: whether the policy was learned on this log, so that its values look too good.
    """

    gamma: float
    td_error: float
    optimistic: bool
    _sandwich: Sandwich
    _policy: CheckedPolicy | None
    _starts: tuple[Tensor, Tensor]
    _dtype: torch.dtype

    def __repr__(self) -> str:
        iterate = self._sandwich.iterate
        return f"Fit({iterate.function.size:,} parameters, {len(iterate.q):,} rows)"

    @property
    def network(self) -> nn.Module:
        """A copy of the trained module, which maps states to Q."""
        return copy.deepcopy(self._sandwich.iterate.function.module).to(self._dtype)

    def q(self, states: Any) -> Tensor:
        """(N, A) values."""
        return self._q(self._read("states", states)).to(self._dtype)

    @torch.no_grad()
    def q_std(self, states: Any) -> Tensor:
        """(N, A) standard deviations of `q`."""
        batch = self._read("states", states)
        n_actions = self._sandwich.iterate.next_q.shape[1]
        each = torch.eye(n_actions, dtype=batch.dtype, device=batch.device)
        variances = self._sandwich.variances(
            batch.repeat_interleave(n_actions, 0), each.repeat(len(batch), 1)
        )
        return safe_sqrt(variances).view(-1, n_actions).to(self._dtype)

    def policy(self, states: Any) -> Tensor:
        """(N, A) probabilities of the policy whose values these are."""
        return self._probabilities(self._read("states", states)).to(self._dtype)

    def greedy(self, *, xi: float = 0.0) -> Policy:
        """The policy that takes the action with the highest Q − ξσQ. Positive ξ is cautious."""
        xi = as_number("xi", xi)

        def policy(states: Any) -> Tensor:
            return greedy_probabilities(self.q(states) - (xi * self.q_std(states) if xi else 0))

        return policy

    def expected_return(self, start_states: Any = None) -> Estimate:
        """J, the policy's mean value over the start states, and σJ. The states count as known.

        By default they are the episodes' first states, or without episodes all the log's states.
        """
        return self._return(start_states)[0]

    @torch.no_grad()
    def _return(self, start_states: Any, name: str = "") -> tuple[Estimate, Sensitivity]:
        """`name` says in a warning which of several policies is meant."""
        states, shares = self._starts
        if start_states is not None:
            states = self._read("start_states", start_states)
            shares = states.new_full((len(states),), 1 / len(states))
        weights = shares[:, None] * self._probabilities(states)
        value = (weights * self._q(states)).double().sum()
        sensitivity = self._sandwich.sensitivity(states, weights)
        missed = self._error_model.sensitivity(states, weights)
        for doubt in _doubts(sensitivity, missed, self._sandwich.iterate.equation.returns.scale):
            warnings.warn(f"{name}: {doubt}" if name else doubt, TorchupWarning, stacklevel=4)
        return Estimate(value.to(self._dtype), sensitivity.std.to(self._dtype)), sensitivity

    @cached_property
    def _error_model(self) -> Sandwich:
        return error_model(self._sandwich.iterate)

    def _read(self, name: str, states: Any) -> Tensor:
        return as_states(name, states, self._starts[0])

    @torch.no_grad()
    def _q(self, states: Tensor) -> Tensor:
        iterate = self._sandwich.iterate
        return iterate.function.values(iterate.theta, states)

    def _probabilities(self, states: Tensor) -> Tensor:
        if self._policy is None:
            return greedy_probabilities(self._q(states))
        return self._policy(states).to(states.dtype)


def _doubts(own: Sensitivity, missed: Sensitivity, scale: float) -> Iterator[str]:
    negligible = 1e-3 * scale
    if own.undetermined > max(float(own.influence.norm()), negligible):
        yield (
            "The log does not determine this return: the start states or the policy lead to states "
            "or actions unlike any in the log. Most of σ is a guess at what they are worth."
        )
    shifts = [
        float(part.unsolved)
        for part in (own, missed)
        if part.unsolved.abs() > max(2 * float(own.std), 2 * float(part.std), negligible)
    ]
    if shifts:
        yield (
            f"The network fits too poorly for this σ of {float(own.std):.3g}: the errors left on "
            f"the log would move the return by about {max(shifts, key=abs):+.3g}. Standardise the "
            "states, end the network in a linear layer, or use a wider one or more adam_steps."
        )
