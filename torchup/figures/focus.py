"""What a figure or a page shows of each kind of result."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated
from torchup.errors import InputError
from torchup.inference.allocation import Budget, budget
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison
from torchup.inference.ranking import Ranking
from torchup.inference.reliance import time_shares
from torchup.inference.scores import from_start
from torchup.inference.wording import Outcome, figure, is_exact
from torchup.planning.solution import Solution

Result = Evaluated | Comparison | Ranking | Budget

MOST_POLICIES = 12
DEFAULT_LEVEL = 0.95
NOTABLE_PROBABILITY = 0.05


@dataclass(frozen=True, eq=False)
class Policy:
    """One evaluated policy under the name that it is shown by, with the return to act on."""

    name: Hashable
    solution: Evaluated
    expected_return: Estimate

    @property
    def is_table(self) -> bool:
        return isinstance(self.solution, Solution)

    @property
    def table(self) -> Solution:
        """For what only a table of states and actions has."""
        if not isinstance(self.solution, Solution):
            raise InputError("This shows states and actions, so it needs a table, not features.")
        return self.solution

    @cached_property
    def time(self) -> Tensor:
        """(S, A) each pair's share of the discounted steps."""
        return time_shares(self.table)


@dataclass(frozen=True, eq=False)
class Focus:
    """The policies of a result, the one that it is about first.

    `subject` is the return or the gain whose variance the budget takes apart, and `audit` its own.
    `unit` names what tells the audit's units apart.
    """

    result: Result
    subject: Any
    policies: tuple[Policy, ...]
    level: float
    audit: Audit | None
    outcome: Outcome = field(default_factory=Outcome)
    unit: str | None = None

    @staticmethod
    def of(
        result: "Result | Focus", level: float | None = None, audit: Audit | None = None
    ) -> "Focus":
        if isinstance(result, Focus):
            return result
        about: Any = result.subject if isinstance(result, Budget) else result
        if isinstance(about, Comparison):
            if level not in (None, about.level):
                raise InputError("A comparison has its own level. Pass level to compare.")
            policies = [
                Policy("New policy", about.new, about.new_return),
                Policy(
                    "Today's policy" if about.old.logged else "Old policy",
                    about.old,
                    about.old_return,
                ),
            ]
            level, audit = about.level, about.audit
        elif isinstance(about, Ranking):
            _check_single(about.order.ndim > 1)
            order = about.leaders()[:MOST_POLICIES]
            policies = [
                Policy(about.names[i], about.solutions[i], about.returns.member(i)) for i in order
            ]
            audit = about.audits[order[0]]
        else:
            about = from_start(about, None, "evaluate, solve, compare, rank or budget")
            estimate = audit.estimate if audit else about.expected_return()
            policies = [Policy(_name_of(about), about, estimate)]
        _check_single(any(policy.expected_return.value.ndim for policy in policies))
        subject = about if isinstance(about, Comparison) else policies[0].solution
        level = DEFAULT_LEVEL if level is None else level
        return Focus(result, subject, tuple(policies), level, audit)

    @property
    def lead(self) -> Policy:
        return self.policies[0]

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model is given, so that there is no σ to show."""
        return all(is_exact(policy.solution) for policy in self.policies)

    @property
    def comparison(self) -> Comparison[Any] | None:
        return self.subject if isinstance(self.subject, Comparison) else None

    def text(self, estimate: Estimate) -> str:
        return figure(estimate, self.is_exact)

    @cached_property
    def budget(self) -> Budget:
        """The result's own budget, or else the plan for as much data again."""
        if isinstance(self.result, Budget):
            return self.result
        visits = self.lead.table.model.visits
        return budget(
            self.subject, observations=0 if visits is None else round(visits.sum().item())
        )


def was_found(solution: Evaluated) -> bool:
    """Whether it is the result of a search."""
    return bool(getattr(solution, "scheme", None)) or hasattr(solution, "crossing")


def _name_of(solution: Evaluated) -> str:
    if solution.logged:
        return "Logged policy"
    return "Policy found" if was_found(solution) else "Policy"


def _check_single(is_batch: bool) -> None:
    if is_batch:
        raise InputError("A figure or a report shows one result, not a batch. Assess one member.")
