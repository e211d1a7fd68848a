"""What the judge needs to know of an evaluated policy, on a table or on features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from numpy import ndarray
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.numerics.safe import safe_sqrt

# Without noise, a residual is the learner's own error, which the past predicts. So the audit's
# tests allow for an error of this share of what the learner has to predict.
MISFIT = 0.03


@dataclass(frozen=True, eq=False)
class ThinData:
    """The (*batch,) shares of a policy's occupancy on pairs seen `never` and `once`."""

    never: Tensor
    once: Tensor

    @property
    def share(self) -> Tensor:
        """Both together, from 0 to 1."""
        return self.never + self.once


class Caution(NamedTuple):
    """A warning about a return. One that `blocks` is a guard: it leaves no verdict."""

    name: str
    sentence: str
    blocks: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """A return or a gain as the model sees it, and what it rests on. All are (*batch,).

    Attributes:
        estimate: with the σ of independent steps.
        rounding: a difference that the arithmetic, or an unfinished fit, could cause.
        start_variance: what the estimate leaves out where its start was counted from episodes.
        thin_variance: the part of its variance from thin data: pairs seen never or once.
        thin_credit: what it owes to thin data being as good as they look.
        thin_risk: how much further thin data could move it either way; it may be infinite.
    """

    estimate: Estimate
    rounding: Tensor
    start_variance: Tensor | float = 0.0
    thin_variance: Tensor | float = 0.0
    thin_credit: Tensor | float = 0.0
    thin_risk: Tensor | float = 0.0

    def without_trusting_thin_data(self, estimate: Estimate, sign: Tensor | int) -> Estimate:
        """An estimate after thin data have turned against a claim that it is high (`sign` 1)."""
        zero = torch.zeros_like(estimate.value)
        loss = sign * ((zero + sign * self.thin_credit).relu() + self.thin_risk)
        value = estimate.value - loss.masked_fill(loss.isnan(), 0)
        return Estimate(value, safe_sqrt(estimate.std**2 - self.thin_variance))


@dataclass(frozen=True, eq=False, kw_only=True)
class RowValues:
    """What one policy's values say of each row of a log, for the audit, as (N,) arrays.

    Attributes:
        value: Σ μV, to which Σ w `error` adds the correction.
        cell: numbers from 0, the same for rows whose states and steps count as alike.
        ends: true where nothing after the row counts.
        error: δ = r + γ V(s′) − Q(s,a), with V(s) for Q where the action is left to the log.
        surprise: δ with Q throughout, and without what an estimator's prior adds to it.
        v: V(s), up to one constant.
        policy: π(a|s) of the logged action.
        logged: true where the policy is the logged one, whatever that is.
        weight: w; a table's is d(s,a)/n(s,a), or d(s)/n(s) where the action is left to the log.
        start: the start's share μ of the row's cell; 0 where an episode cannot begin.
        start_term: the row's term as a start, as in `Influence.starts`.
        total: Σ d over all states, also those that no row shows.
        discount: γ.
        chance, basis: with features, these give the logging policy's chance of each row's action,
            and (N, P) functions of the state by which rows are alike.
        shared: makes a thing that no policy changes, once for each name.
        misfit: the size of an effect on `surprise` that a learner's own error could cause.
    """

    value: float
    cell: ndarray
    ends: ndarray
    error: ndarray
    surprise: ndarray
    v: ndarray
    policy: ndarray
    logged: ndarray
    weight: ndarray
    start: ndarray
    start_term: ndarray
    total: float
    discount: float
    chance: Callable[[], ndarray] | None = None
    basis: Callable[[], ndarray] | None = None
    shared: Callable[[str, Callable[[], Any]], Any] = lambda _, make: make()
    misfit: float = 0.0

    @cached_property
    def noise(self) -> float:
        """The mean square of the errors where the policy goes."""
        return float(self.weight @ self.error**2 / (self.weight.sum() or 1))


@runtime_checkable
class Evaluated(Protocol):
    """A policy with its values. A `Solution` is one, and so is a `Fit`."""

    @property
    def gamma(self) -> Any: ...

    @property
    def horizon(self) -> int | None: ...

    @property
    def logged(self) -> bool:
        """Whether it is the policy that made the log, and so itself an estimate."""

    @property
    def learned_here(self) -> bool:
        """Whether its own record says that it was learned on the rows that assess it."""

    @property
    def optimistic(self) -> bool:
        """Whether the data that assess it are known to have chosen it."""

    @property
    def fits_the_noise(self) -> Tensor:
        """(*batch,) whether they seem to have."""

    @property
    def thin(self) -> ThinData: ...

    @property
    def cautions(self) -> tuple[Caution, ...]: ...

    def starting_at(self, start: Any) -> "Evaluated":
        """The same policy from another start; itself for None."""

    def expected_return(self) -> Estimate: ...

    def mean_value_std(self) -> Tensor:
        """(*batch,) Σ μ σV."""

    def evidence(self, old: Any = None) -> Evidence:
        """Of its return, or of its gain over a policy evaluated alike on the same data."""

    def influence(self, log: Transitions) -> Influence:
        """Of its return, on the log that it was evaluated on, or on a piece of that."""

    def along(self, log: Transitions, step: Tensor) -> list[RowValues]:
        """For each member of a batch, on that log or a sample of it, with each row's step."""
