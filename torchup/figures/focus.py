"""What a figure or a page shows of each kind of result."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated
from torchup.errors import InputError
from torchup.inference.allocation import Budget, budget
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison
from torchup.inference.ranking import Ranking
from torchup.inference.scores import from_start
from torchup.inference.wording import Outcome, figure, is_exact
from torchup.planning.solution import Solution

Result = Evaluated | Comparison | Ranking | Budget

MOST_POLICIES = 12
NOTABLE_PROBABILITY = 0.05


@dataclass(frozen=True, eq=False)
class Focus:
    """The policies of a result, the one that it is about first.

    Attributes:
        policies, returns: by the name that a policy is shown by. The returns are those to act on.
        audit: that of the gain, or of the first policy's return.
        unit: what tells the audit's units apart.
    """

    result: Result
    comparison: Comparison[Any] | None
    policies: dict[Any, Evaluated]
    returns: dict[Any, Estimate]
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
            level, audit = about.level, about.audit
            old = "Today's policy" if about.old.logged else "Old policy"
            policies = {"New policy": about.new, old: about.old}
            returns = [about.new_return, about.old_return]
        elif isinstance(about, Ranking):
            _check_single(about.order.ndim > 1)
            order = about.leaders()[:MOST_POLICIES]
            policies = {about.names[i]: about.solutions[i] for i in order}
            returns, audit = [*map(about.returns.member, order)], about.audits[order[0]]
        else:
            about = from_start(about, None, "evaluate, solve, compare, rank or budget")
            name = "Policy found" if was_found(about) else "Policy"
            policies = {"Logged policy" if about.logged else name: about}
            returns = [audit.estimate if audit else about.expected_return()]
        _check_single(any(each.value.ndim for each in returns))
        comparison = about if isinstance(about, Comparison) else None
        named = dict(zip(policies, returns, strict=True))
        return Focus(result, comparison, policies, named, 0.95 if level is None else level, audit)

    @property
    def name(self) -> Any:
        """That of the first policy."""
        return next(iter(self.policies))

    @property
    def lead(self) -> Evaluated:
        return self.policies[self.name]

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model is given, so that there is no σ to show."""
        return all(map(is_exact, self.policies.values()))

    def text(self, estimate: Estimate) -> str:
        return figure(estimate, self.is_exact)

    @cached_property
    def budget(self) -> Budget:
        """The result's own budget, or else the plan for as much data again."""
        if isinstance(self.result, Budget):
            return self.result
        table = as_table(self.lead)
        more = 0 if table.model.visits is None else round(table.model.visits.sum().item())
        return budget(self.comparison or table, observations=more)


def as_table(policy: Evaluated) -> Solution:
    """For what only a table of states and actions has."""
    if not isinstance(policy, Solution):
        raise InputError("This shows states and actions, so it needs a table, not features.")
    return policy


def was_found(solution: Evaluated) -> bool:
    """Whether it is the result of a search."""
    return bool(getattr(solution, "scheme", None)) or hasattr(solution, "crossing")


def _check_single(is_batch: bool) -> None:
    if is_batch:
        raise InputError("A figure or a report shows one result, not a batch. Assess one member.")
