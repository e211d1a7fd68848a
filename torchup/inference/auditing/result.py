"""What an audit found."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.units import Units
from torchup.errors import check_choice, counted


@dataclass(frozen=True)
class Check:
    """One comparison of the model with the episodes.

    Attributes:
        result: "passed", "failed", or "skipped" where the log cannot show it.
        sentence: what was found and, after a failure, by how much and what to do.
    """

    name: str
    result: str
    sentence: str

    @property
    def passed(self) -> bool:
        """False only for a check that failed."""
        return self.result != "failed"


@dataclass(frozen=True, eq=False)
class Rung:
    """One step of the ladder of corrections.

    Attributes:
        memory: how many past steps it allows to matter; None for all of them, which is the
            per-decision doubly robust estimate.
        effective_rows: how many rows of the policy's own its weighted rows are worth.
        supported: whether that is enough to trust its interval.
    """

    memory: int | None
    estimate: Estimate
    effective_rows: float
    supported: bool

    @property
    def name(self) -> str:
        return memory_text(self.memory)


def memory_text(memory: int | None) -> str:
    if memory is None:
        return "whole episodes"
    return f"a memory of {counted(memory, 'step')}"


class Allowance(NamedTuple):
    """Something that the interval allows for, and the `estimate` that allows for that alone."""

    name: str
    sentence: str
    estimate: Estimate


@dataclass(frozen=True, eq=False)
class ObservedReturns:
    """The logged policy's return, by the episodes and by the model.

    Attributes:
        returns: (episodes,) each one's own. The model completes one that was cut off.
    """

    returns: Tensor
    observed: Estimate
    model: Estimate


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit:
    """The result of `audit`, and the `audit` of a comparison.

    Attributes:
        estimate: the return or gain to act on: the model's, or a rung's. Its interval holds
            all `allowances`.
        model_estimate: what the Markov model alone says, with its clustered σ.
        checks: empty if nothing was checked.
        sentence: the outcome in a line or two.
        advice: the sentence of the gravest failure, if there is one.
        supported: false if a check failed and the log cannot support a correction. `estimate` is
            then the model's, and is not to be trusted.
        units: what σ takes to be independent.
        ladder: the corrections, from the shortest memory to the longest.
        rung: the one that `estimate` comes from, if any.
        assumes_markov: whether the result rests on a Markov state that the user has not declared,
            and that nothing could check.
        observed: the episodes' own returns, where the log has enough episodes.
        members: for a batch, each member's own audit. `checks` then shows the first failure of
            each kind, and `supported` holds for all.
    """

    estimate: Estimate
    model_estimate: Estimate
    units: Units
    sentence: str
    checks: tuple[Check, ...] = ()
    advice: str = ""
    supported: bool = True
    ladder: tuple[Rung, ...] = ()
    rung: Rung | None = None
    allowances: tuple[Allowance, ...] = ()
    assumes_markov: bool = False
    observed: ObservedReturns | None = None
    members: tuple["Audit", ...] = ()

    def __repr__(self) -> str:
        return f"Audit({self.sentence})"

    @property
    def passed(self) -> bool | None:
        """Whether every check passed; None if nothing was checked."""
        ran = any(check.result != "skipped" for check in self.checks)
        return not self.failures if ran else None

    @property
    def is_thorough(self) -> bool:
        """Whether most checks could be run."""
        return 2 * sum(check.result != "skipped" for check in self.checks) > len(self.checks)

    def check(self, name: str) -> Check:
        """The check of this name."""
        by_name = {check.name: check for check in self.checks}
        check_choice("check", name, by_name)
        return by_name[name]

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if not check.passed)
