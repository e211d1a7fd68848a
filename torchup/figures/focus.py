"""What a figure or a page shows of each kind of result."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchup.assessment.allocation import Budget, budget
from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.data.estimate import Estimate
from torchup.errors import InputError
from torchup.planning.solution import Solution

Result = Solution | Comparison | Ranking | Budget

MOST_POLICIES = 12
DEFAULT_LEVEL = 0.95
NOTABLE_PROBABILITY = 0.05


@dataclass(frozen=True, eq=False)
class Policy:
    """One evaluated policy under the name that it is shown by."""

    name: Hashable
    solution: Solution

    @cached_property
    def expected_return(self) -> Estimate:
        return self.solution.expected_return()

    @cached_property
    def time(self) -> Tensor:
        """(S, A) each pair's share of the discounted steps."""
        acts = ~self.solution.model.terminal[:, None]
        occupancy = self.solution.occupancy().detach().clamp(min=0) * acts
        return occupancy / occupancy.sum().clamp(min=torch.finfo(occupancy.dtype).tiny)


@dataclass(frozen=True, eq=False)
class Focus:
    """The policies of a result, the one that it is about first.

    `subject` is the return or the gain whose variance the budget takes apart.
    """

    result: Result
    subject: Solution | Comparison
    policies: tuple[Policy, ...]
    level: float

    @staticmethod
    def of(result: "Result | Focus", level: float | None = None) -> "Focus":
        if isinstance(result, Focus):
            return result
        if not isinstance(result, Result):
            raise InputError(
                "Expected a result of evaluate, solve, compare, rank or budget, not "
                f"{type(result).__name__}."
            )
        about = result.subject if isinstance(result, Budget) else result
        if isinstance(about, Comparison):
            if level not in (None, about.level):
                raise InputError("A comparison has its own level. Pass level to compare.")
            policies = [Policy("New policy", about.new), Policy("Old policy", about.old)]
            level = about.level
        elif isinstance(about, Ranking):
            _check_single(about.order.ndim > 1)
            # The winner is the best policy that passes.
            order = sorted(about.order.tolist(), key=lambda i: not about.passes[i])
            policies = [Policy(about.names[i], about.solutions[i]) for i in order[:MOST_POLICIES]]
        else:
            policies = [Policy(_name_of(about), about)]
        _check_single(any(policy.solution.policy.ndim > 2 for policy in policies))
        subject = about if isinstance(about, Comparison) else policies[0].solution
        return Focus(result, subject, tuple(policies), DEFAULT_LEVEL if level is None else level)

    @property
    def lead(self) -> Policy:
        return self.policies[0]

    @cached_property
    def budget(self) -> Budget:
        """The result's own budget, or else the plan for as much data again."""
        if isinstance(self.result, Budget):
            return self.result
        visits = self.lead.solution.model.visits
        return budget(
            self.subject, observations=0 if visits is None else round(visits.sum().item())
        )


def _name_of(solution: Solution) -> str:
    if solution.logged:
        return "Logged policy"
    return "Policy found" if solution.scheme else "Policy"


def _check_single(is_batch: bool) -> None:
    if is_batch:
        raise InputError("A figure or a report shows one result, not a batch. Assess one member.")
