"""A policy on real-valued states: its cross-fitted return J + Σ wδ, its Q and its σQ."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchup.data.estimate import Estimate
from torchup.data.evaluated import MISFIT, Caution, Evidence, RowValues, ThinData
from torchup.data.influence import Influence
from torchup.data.spread import estimate_of
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.learners.encoding import Array
from torchup.learners.task import HeldOut, Learner, QFunction, Task
from torchup.models.arguments import as_number, as_tensor
from torchup.numerics.safe import safe_divide
from torchup.policies.choices import Policy


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A policy that was evaluated on a log with real-valued states.

    Its return is J = mean V(s₀) + Σ wδ, where each row's Q and w come from fits that never saw its
    unit. The error of J is the product of their errors, so either may be poor. States are (N, ...)
    arrays whose rows are shaped like the log's. Under a horizon, `step` counts from 0.

    Attributes:
        learned_here: whether the policy's own record says that it was learned on these rows.

    `task`, `learner`, `stated`, `held_out`, `evidence` and `along` are the engine's own.
    """

    task: Task
    learner: Learner
    stated: Policy | None
    held_out: HeldOut
    learned_here: bool = False

    @classmethod
    def of(cls, task: Task, learner: Learner, policy: Policy | None) -> Self:
        """Cross-fit a policy; or with None, the greedy one."""
        return cls(task, learner, policy, learner.held_out(task, policy))

    def __repr__(self) -> str:
        return f"Fit({len(self.log):,} rows, {self.method})"

    @property
    def log(self) -> Transitions:
        """The rows that assess the policy."""
        return self.task.log

    @property
    def gamma(self) -> float:
        return self.task.gamma

    @property
    def horizon(self) -> int | None:
        """The number of steps that count, or None for all."""
        return self.task.horizon

    @property
    def method(self) -> str:
        """What supplied Q and the weights, in words."""
        return self.held_out.method

    @property
    def logged(self) -> bool:
        """Whether the policy is the one that made the log."""
        return bool(self.held_out.choices.logged.all())

    @property
    def optimistic(self) -> bool:
        """Whether the policy was learned on this log, so that its values look too good."""
        return self.learned_here or self.stated is None

    @property
    def cross_fitted(self) -> bool:
        """Whether each row's values come from fits that did not see it."""
        return self.task.folds.count > 1

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What else a reader must know of the return."""
        return self.held_out.cautions

    @property
    def thin(self) -> ThinData:
        """`never` is the share of the policy's steps that no logged row resembles."""
        return ThinData(_tensor(self.held_out.unsupported), _tensor(0.0))

    @property
    def fits_the_noise(self) -> Tensor:
        """Always false: a policy on features is not searched for signs of reuse."""
        return torch.zeros((), dtype=torch.bool, device="cpu")

    @property
    def correction(self) -> Tensor:
        """Σ w δ: how far the log moves the return from the Q-function's own figure."""
        return self._influence.rows.sum()

    @property
    def effective_rows(self) -> Tensor:
        """(Σ w)² / Σ w²: on how many equally weighted rows the correction rests."""
        weights = self._influence.weights
        return safe_divide(weights.sum() ** 2, weights @ weights)

    @property
    def td_error(self) -> float:
        """The root mean square of the held-out TD errors."""
        return float(np.sqrt(np.mean((self._targets - self.held_out.q) ** 2)))

    @property
    def network(self) -> nn.Module:
        """A copy of the trained module, which maps states, or states and actions, to Q."""
        if not hasattr(self.q_function, "network"):
            raise InputError("No network was fitted. Pass a torch module as the learner.")
        return copy.deepcopy(self.q_function.network)

    def q(self, states: Any, actions: Any = None, *, step: Any = 0) -> Tensor:
        """(N, A) values; or for (N, K) continuous actions, (N,) values."""
        return self._asked(self.q_function.q, states, actions, step)

    def q_std(self, states: Any, actions: Any = None, *, step: Any = 0) -> Tensor:
        """The standard deviations of `q`."""
        return self._asked(self.q_function.q_std, states, actions, step)

    def policy(self, states: Any, *, step: Any = 0) -> Tensor:
        """(N, A) probabilities of the policy; or (N, M, K) equally likely continuous actions."""
        if self.stated is None:
            return self.greedy()(states, step)
        batch = self.task.read_states(states)
        found = self.task.choices(self.stated, batch, _steps(step, batch))
        return found.chances if found.actions is None else found.actions

    def greedy(self, *, xi: float = 0.0) -> Callable[..., Tensor]:
        """The policy that takes the action with the highest Q − ξσQ. Positive ξ is cautious."""
        xi = as_number("xi", xi)
        if self.log.continuous_actions:
            raise InputError("A greedy policy needs discrete actions.")

        def policy(states: Any, step: Any = 0) -> Tensor:
            scores = self.q(states, step=step) - (xi * self.q_std(states, step=step) if xi else 0)
            return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)

        return policy

    def expected_return(self, start_states: Any = None, *, corrected: bool = True) -> Estimate:
        """J and its σ over the log's units.

        By default the starts are the episodes' first states, or without episodes all the log's
        states, and σ includes that they are a sample. Given `start_states` count as known.
        With `corrected=False`, J is the mean of V by `q` alone, and σ is `mean_value_std`.
        """
        fit = self.starting_at(start_states)
        for caution in fit.cautions:
            warnings.warn(caution.sentence, TorchupWarning, stacklevel=2)
        if not corrected:
            return Estimate(fit._over_starts(fit.q), fit.mean_value_std())
        return replace(estimate_of(fit._influence, fit.log), method="clustered, but not audited")

    def starting_at(self, start_states: Any) -> Self:
        """The same policy with other start states, which are equally likely."""
        if start_states is None:
            return self
        task = self.task.starting_at(start_states)
        return replace(self, task=task, held_out=self.learner.held_out(task, self.stated))

    def mean_value_std(self) -> Tensor:
        """Σ μ σV over the start states, with a state's actions taken to err together."""
        return self._over_starts(self.q_std)

    def influence(self, log: Transitions) -> Influence:
        """The term that each row adds to the error of the return, on the log that it came from."""
        own, origin = self._influence, self.task.origin
        if log is self.log:
            return own
        if len(log) <= origin.max() or not torch.equal(log.action[origin], self.log.action):
            raise InputError("An influence needs the log that the policy was evaluated on.")

        def placed(terms: Any) -> Tensor:
            return log.reward.new_zeros(len(log)).index_add(0, origin, terms) / log.repeats

        moved: dict[str, Any] = {
            name: placed(getattr(own, name)) for name in ("rows", "weights", "errors", "starts")
        }
        return replace(own, count=log.repeats, **moved).filled_to(own.std)

    def evidence(self, old: "Fit | None" = None) -> Evidence:
        own = self._influence if old is None else self._influence - old._influence
        rounding = 1e-12 * self._influence.value.abs()
        return Evidence(estimate=Estimate(own.value, own.std), rounding=rounding)

    def along(self, log: Transitions, step: Tensor) -> list[RowValues]:
        from torchup.learners.members import smooth_basis

        task, found, own = self.task, self.held_out, self._influence
        start, chances = np.zeros(len(log)), found.choices.chances.numpy()
        start[[] if task.start_rows is None else task.start_rows] = 1
        taken = np.ones(len(log))
        if not log.continuous_actions:
            taken = chances[np.arange(len(log)), log.action.numpy()]
        values = RowValues(
            value=float(own.value - own.rows.sum()),
            cell=step.numpy() if self.horizon else np.zeros(len(log), np.int64),
            ends=log.terminated.numpy(),
            error=own.errors.numpy(),
            surprise=self._targets - found.q,
            v=found.v,
            policy=taken,
            logged=found.choices.logged.numpy(),
            weight=found.weight,
            start=start,
            start_term=np.asarray(own.starts),
            total=found.weight.sum() or 1.0,
            discount=self.gamma,
            chance=found.chance or (lambda: task.logging.taken),
            misfit=MISFIT * float(np.std(found.q - found.v)),
            shared=task.shared,
            basis=lambda: task.shared("basis", lambda: smooth_basis(task.inputs, task.seed)),
        )
        return [values]

    @cached_property
    def q_function(self) -> QFunction:
        """It is the engine's own."""
        return self.held_out.q_function()

    @property
    def _targets(self) -> Array:
        return self.log.reward.numpy() + self.gamma * self.held_out.next_v

    @cached_property
    def _influence(self) -> Influence:
        task, found = self.task, self.held_out
        errors = self._targets - np.where(found.choices.logged.numpy(), found.v, found.q)
        value = task.start_shares @ found.start_v + found.weight @ errors
        starts = np.zeros(len(errors))
        if task.start_rows is not None:
            starts[task.start_rows] = task.start_shares * (found.start_v - value)
        return Influence(
            value=_tensor(value),
            rows=_tensor(found.weight * errors),
            weights=_tensor(found.weight),
            errors=_tensor(errors),
            starts=_tensor(starts),
            count=self.log.repeats,
            rest=_tensor(found.guess),
            disagreement=_tensor(found.disagreement),
        )

    def _over_starts(self, figure: Callable[..., Tensor]) -> Tensor:
        starts, chosen = self.task.starts, self.policy(self.task.starts)
        if self.log.continuous_actions:
            each = torch.stack([figure(starts, actions) for actions in chosen.unbind(1)]).mean(0)
        else:
            each = (chosen * figure(starts)).sum(1)
        return _tensor(self.task.start_shares) @ each

    def _asked(self, figure: Callable[..., Tensor], states: Any, actions: Any, step: Any) -> Tensor:
        batch = self.task.read_states(states)
        if (actions is None) == self.log.continuous_actions:
            raise InputError("Pass actions if, and only if, the log's actions are continuous.")
        if actions is None:
            return figure(batch, _steps(step, batch))
        given = as_tensor("actions", actions, batch)
        if given.numel() != len(batch) * self.log.action.shape[1]:
            raise InputError(f"There are {len(batch)} states, but {len(given)} actions.")
        return figure(batch, _steps(step, batch), given.reshape(len(batch), -1))[:, 0]


def _tensor(values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64, device="cpu")


def _steps(step: Any, states: Tensor) -> Tensor:
    return torch.as_tensor(step, dtype=torch.int64, device="cpu").expand(len(states))
