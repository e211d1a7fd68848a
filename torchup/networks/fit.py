"""A fitted Q-network with its error bars."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.estimate import Estimate
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_number
from torchup.networks.corrected import Corrected
from torchup.networks.covariance import Sandwich
from torchup.networks.equation import Iterate
from torchup.networks.leverage import fitted_alone
from torchup.networks.policies import Policy, greedy_probabilities
from torchup.numerics.safe import safe_sqrt


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Corrected):
    """The result of `evaluate` and `solve`. It also has all that a `Corrected` has.

    The return is corrected for the network's approximation error. Q and σQ are not.

    Attributes:
        td_error: the root mean square of the temporal-difference errors on the log.
    """

    td_error: float
    _sandwich: Sandwich
    _last_layer: Iterate

    def __repr__(self) -> str:
        iterate = self._sandwich.iterate
        return f"Fit({iterate.function.size:,} parameters, {len(iterate.q):,} rows)"

    @property
    def network(self) -> nn.Module:
        """A copy of the trained module, which maps states, or states and actions, to Q."""
        return copy.deepcopy(self._sandwich.iterate.function.module).to(self._dtype)

    @property
    def cross_fitted(self) -> bool:
        """Whether each half of the log corrects a network that was fitted on the other half."""
        return len(self._folds) > 1

    @torch.no_grad()
    def q_std(self, states: Any, actions: Any = None) -> Tensor:
        """The standard deviations of `q`."""
        asked = self._asked(states, actions)
        n_states, options = asked.chances.shape
        each = torch.eye(options, dtype=asked.states.dtype, device=asked.states.device)
        variances = self._sandwich.variances(
            asked.inputs.repeat_interleave(options, 0), each.repeat(n_states, 1)
        )
        std = safe_sqrt(variances).to(self._dtype)
        return std.view(-1, options) if actions is None else std

    def greedy(self, *, xi: float = 0.0) -> Policy:
        """The policy that takes the action with the highest Q − ξσQ. Positive ξ is cautious."""
        xi = as_number("xi", xi)
        if self.log.continuous_actions:
            raise InputError("A greedy policy needs discrete actions.")

        def policy(states: Any) -> Tensor:
            return greedy_probabilities(self.q(states) - (xi * self.q_std(states) if xi else 0))

        return policy

    def expected_return(self, start_states: Any = None, *, corrected: bool = True) -> Estimate:
        """J, the policy's mean value over the start states, and σJ. The states count as known.

        By default they are the episodes' first states, or without episodes all the log's states.
        With `corrected=False`, J is the network's own, and σJ leaves out its approximation error.
        """
        fit = self.starting_at(start_states)
        return fit._warned_return() if corrected else fit._uncorrected_return()

    @torch.no_grad()
    def mean_value_std(self) -> Tensor:
        """Σ μ σV over the start states."""
        starts = self._first_choices
        variances = self._sandwich.variances(starts.inputs, starts.chances)
        return (self._starts[1] * safe_sqrt(variances)).sum().to(self._dtype)

    @torch.no_grad()
    def covariance_root(self) -> Tensor:
        """(P, P) R with Cov(θ) = R Rᵀ, for a small network. It is the engine's own."""
        return self._sandwich.root()

    def _uncorrected_return(self) -> Estimate:
        starts = self._first_choices
        shares = self._starts[1][:, None] * starts.chances
        with torch.no_grad():
            std = float(self._sandwich.std_of_sum(starts.inputs, shares))
        shift, sentences = float(self.correction), [each.sentence for each in self.cautions]
        if abs(shift) > max(2 * std, 2 * float(self._influence.std), 1e-3 * self._scale):
            sentences.append(
                f"The network fits too poorly for this σ of {std:.3g}: the errors left on the log "
                f"would move the return by about {shift:+.3g}. Use the corrected return."
            )
        for sentence in sentences if self._warns else ():
            warnings.warn(sentence, TorchupWarning, stacklevel=3)
        return Estimate(self._result(self._uncorrected), self._result(std))

    @torch.no_grad()
    def _fitted_alone(self) -> Tensor:
        if self.cross_fitted:
            return super()._fitted_alone()
        return fitted_alone(self._last_layer, self._own.weights)
