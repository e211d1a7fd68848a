"""What the judge needs to know of an evaluated policy, be it a table's or a network's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy import ndarray
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.numerics.safe import safe_sqrt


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
        thin_variance, firm_variance: the parts of its variance from thin data, and from the rest.
        thin_credit: what it owes to thin data being as good as they look.
        thin_risk: how much further thin data could move it either way; it may be infinite.
        thin_sentence: what thin data are, for the user.
    """

    estimate: Estimate
    rounding: Tensor
    start_variance: Tensor
    thin_variance: Tensor
    firm_variance: Tensor
    thin_credit: Tensor
    thin_risk: Tensor
    thin_sentence: str

    def without_trusting_thin_data(self, sign: Tensor | int) -> Estimate:
        """The estimate after thin data have turned against a claim that it is high (`sign` 1)."""
        loss = sign * ((sign * self.thin_credit).relu() + self.thin_risk)
        value = self.estimate.value - loss.masked_fill(loss.isnan(), 0)
        return Estimate(value, safe_sqrt(self.firm_variance))


class Approximation(NamedTuple):
    """What the audit must know of values that are not a table's own.

    Attributes:
        included: the Σ w δ by which the estimate is already corrected.
        surprise: (*batch, N) the TD errors, less those of the rows with the nearest state and
            action. Under a horizon, a table gives its own without the estimator's prior.
        tolerance: how far a predictor could seem to move those, as neighbours' states differ.
    """

    included: float
    surprise: ndarray
    tolerance: float


@dataclass(frozen=True, eq=False, kw_only=True)
class RowValues:
    """What a policy's values say of each row of a log, for the audit. All are on the CPU.

    Attributes:
        cell: (N,) numbers from 0, the same for rows whose states count as alike.
        ends: (N,) true where nothing after the row counts.
        td_error: (*batch, N) δ = r + γ V(s') − Q(s,a).
        q, v: (*batch, N) Q(s,a) and V(s), up to one constant.
        policy: (*batch, N) π(a|s) of the logged action.
        logged: (*batch, N) true where the policy is the logged one, whatever that is.
        weight: (*batch, N) w, for these rows alone; a table's is d(s,a) / n(s,a).
        occupancy, start: (*batch, N) the discounted visits d and the start share μ of the cell.
        total: (*batch,) Σ d over all states, also those that no row shows.
        discount: γ.
    """

    cell: Tensor
    ends: Tensor
    td_error: Tensor
    q: Tensor
    v: Tensor
    policy: Tensor
    logged: Tensor
    weight: Tensor
    occupancy: Tensor
    start: Tensor
    total: Tensor
    discount: float
    approximation: Approximation | None = None


@runtime_checkable
class Evaluated(Protocol):
    """A policy with its values. A `Solution` is one, and so is a network's `Fit`."""

    @property
    def gamma(self) -> Any: ...

    @property
    def logged(self) -> bool:
        """Whether it is the policy that made the log, and so itself an estimate."""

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

    def along(self, log: Transitions, step: Tensor) -> RowValues:
        """On that log or a sample of it. `step` is each row's number in its episode, from 0."""

    def logged_models(self) -> Mapping[str, tuple["Evaluated", float | None]]:
        """What the model says of the logged policy, as far as that is cheap, by what is measured.

        Each comes with the reward that it takes every row to pay, or None for the log's own.
        """
