"""A fitted Q-network with its error bars."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Caution, Evidence, RowValues, ThinData
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_number
from torchup.networks.covariance import Sandwich
from torchup.networks.misfit import error_model
from torchup.networks.network import as_states
from torchup.networks.policies import CheckedPolicy, Policy, greedy_probabilities
from torchup.numerics.safe import safe_divide, safe_sqrt


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `evaluate` and `solve`.

    States are (N, ...) arrays, lists or tensors whose rows are shaped like the log's. Results have
    the device and dtype of the network. σ leaves out the network's approximation error.

    Attributes:
        gamma: the discount.
        td_error: the root mean square of the temporal-difference errors on the log.
        optimistic: whether the policy was learned on this log, so that its values look too good.
        log: the transitions that it was fitted on.
    """

    gamma: float
    td_error: float
    optimistic: bool
    log: Transitions
    _alone: Tensor
    _sandwich: Sandwich
    _policy: CheckedPolicy | None
    _starts: tuple[Tensor, Tensor]
    _dtype: torch.dtype
    _warns: bool = True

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
        fit = self.starting_at(start_states)
        for caution in fit.cautions if self._warns else ():
            warnings.warn(caution.sentence, TorchupWarning, stacklevel=2)
        return fit.evidence().estimate

    def starting_at(self, start_states: Any) -> "Fit":
        """The same policy with other start states, which are equally likely."""
        if start_states is None:
            return self
        states = self._read("start_states", start_states)
        return replace(self, _starts=(states, states.new_full((len(states),), 1 / len(states))))

    def quietly(self) -> "Fit":
        """The same, for a caller that shows the `cautions` itself."""
        return replace(self, _warns=False)

    @property
    def logged(self) -> bool:
        """Whether the policy is the one that made the log."""
        return False

    @property
    def fits_the_noise(self) -> Tensor:
        return torch.zeros((), dtype=torch.bool, device=self._starts[0].device)

    @property
    def thin(self) -> ThinData:
        """How much of the return's weight lies on rows that the network can fit by themselves."""
        mass = self._influence.count * self._influence.weights.abs()
        once = safe_divide((mass * self._alone).sum(), mass.sum())
        return ThinData(torch.zeros_like(once), once)

    @cached_property
    @torch.no_grad()
    def cautions(self) -> tuple[Caution, ...]:
        """What else a reader must know of the return."""
        own, undetermined = self._influence, self._row_weights[1]
        negligible, found = 1e-3 * self._sandwich.iterate.equation.returns.scale, []
        if undetermined > max(float(own.row_variance.sqrt()), negligible):
            found.append(_UNDETERMINED)
        missed = self._of(self._error_model, *self._error_model.row_weights(*self._start_weights))
        shifts = [
            float(shift)
            for part in (own, missed)
            if (shift := part.count.double() @ part.rows).abs()
            > max(2 * float(own.std), 2 * float(part.std), negligible)
        ]
        if shifts:
            found.append(_poor_fit(float(own.std), max(shifts, key=abs)))
        return tuple(found)

    def mean_value_std(self) -> Tensor:
        """Σ μ σV over the start states."""
        states, shares = self._starts
        variances = self._sandwich.variances(states, self._probabilities(states))
        return (shares * safe_sqrt(variances)).sum().to(self._dtype)

    def influence(self, log: Transitions) -> Influence:
        """The term that each row adds to the error of the return, for the fit's own log."""
        if len(log) != len(self.log) or not torch.equal(log.state, self.log.state):
            raise InputError("An influence needs the log that the network was fitted on.")
        own = self._influence
        cast = {k: v.to(self._dtype) for k, v in vars(own).items() if v.is_floating_point()}
        return replace(own, **cast)

    def evidence(self, old: "Fit | None" = None) -> Evidence:
        """Of the return, or of the gain over a policy fitted on the same log."""
        own, alone = self._influence, self._alone
        frequent = self._sandwich.iterate.equation.taken.square().mean(0)
        credit = self._thin_credit(frequent / frequent.sum())
        rounding = 100 * torch.finfo(self._dtype).eps * own.value.abs()
        if old is not None:
            own, alone = own - old._influence, alone | old._alone
            states = self._sandwich.iterate.equation.state
            credit = self._thin_credit(old._probabilities(states))
            credit = credit - old._thin_credit(self._probabilities(states))
        widespread = max(fit.thin.share for fit in (self, old or self)) > 0.1
        return Evidence(
            estimate=Estimate(own.value.to(self._dtype), own.std.to(self._dtype)),
            # A gain that finishing the fits could undo decides nothing.
            rounding=rounding + (own.count.double() @ own.rows).abs(),
            start_variance=torch.zeros_like(own.value),
            thin_variance=own.rest,
            firm_variance=own.row_variance,
            thin_credit=credit,
            thin_risk=widespread * self.td_error * (own.weights.abs() * alone).sum(),
            thin_sentence="it rests on rows so unlike all others that the network fits their noise",
        )

    def logged_models(self) -> Mapping[str, tuple["Fit", float | None]]:
        """None: a fit of the logged policy is not cheap."""
        return {}

    @torch.no_grad()
    def along(self, log: Transitions, step: Tensor) -> RowValues:
        """The values at the rows of a log, for the audit. All states count as one cell."""
        like = self._starts[0]
        here, there = (states.to(like) for states in (log.state, log.next_state))
        q, policy, taken = self._q(here), self._probabilities(here), log.action[:, None]
        onward = (self._q(there) * self._probabilities(there)).sum(1).cpu().double()
        q, policy = q.cpu().double(), policy.cpu().double()
        own, chance = q.gather(1, taken)[:, 0], policy.gather(1, taken)[:, 0]
        total = (self._influence.count * self._influence.weights).sum().cpu()
        return RowValues(
            cell=torch.zeros_like(log.action),
            ends=log.terminated,
            td_error=log.reward + self.gamma * onward * ~log.terminated - own,
            q=own,
            v=(q * policy).sum(1),
            policy=chance,
            logged=torch.zeros_like(log.first),
            weight=total * chance / log.action.bincount()[log.action],
            occupancy=total.expand_as(own),
            start=torch.ones_like(own),
            total=total,
            discount=self.gamma,
        )

    def _thin_credit(self, alternative: Tensor) -> Tensor:
        """What the policy earns by the actions of thin rows, in place of the alternative's."""
        q = self._q(self._sandwich.iterate.equation.state).double()
        taken = q.gather(1, self.log.action[:, None].to(q.device))[:, 0]
        return (self._influence.weights * self._alone) @ (taken - (alternative * q).sum(1))

    @cached_property
    def _start_weights(self) -> tuple[Tensor, Tensor]:
        states, shares = self._starts
        return states, shares[:, None] * self._probabilities(states)

    @cached_property
    @torch.no_grad()
    def _row_weights(self) -> tuple[Tensor, Tensor]:
        return self._sandwich.row_weights(*self._start_weights)

    @cached_property
    def _influence(self) -> Influence:
        found = self._of(self._sandwich, *self._row_weights)
        # The error left on a row that is fitted by itself says nothing of its noise.
        unseen = self.td_error**2 * (found.weights**2 * self._alone).sum()
        return replace(found, rest=found.rest + unseen)

    def _of(self, sandwich: Sandwich, weights: Tensor, undetermined: Tensor) -> Influence:
        states, shares = self._start_weights
        return Influence(
            value=(shares * self._q(states)).double().sum(),
            rows=weights
            * sandwich.iterate.residual
            / sandwich.iterate.equation.weight.clamp(min=1),
            weights=weights,
            count=self.log.repeats.to(weights.device),
            rest=undetermined**2,
        )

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


_UNDETERMINED = Caution(
    "undetermined",
    "The log does not determine this return: the start states or the policy lead to states or "
    "actions unlike any in the log. Most of σ is a guess at what they are worth.",
)


def _poor_fit(std: float, shift: float) -> Caution:
    return Caution(
        "poor fit",
        f"The network fits too poorly for this σ of {std:.3g}: the errors left on the log would "
        f"move the return by about {shift:+.3g}. Standardise the states, end the network in a "
        "linear layer, or use a wider one or more adam_steps.",
    )
