"""One number for the quality of a policy. Equations are those of Hans, Duell and Udluft (2011)."""

from typing import Any

from torch import Tensor

from torchup.assessment.breakdown import from_start
from torchup.errors import TooLargeError, check_choice
from torchup.models.arguments import as_number
from torchup.planning.solution import Solution

SCORES = ("bound", "quantile", "return")


def score(solution: Solution, kind: str = "bound", *, xi: float = 2.0, start: Any = None) -> Tensor:
    """The (*batch,) score of an evaluated policy.

    Args:
        kind: "return" is J = Σ μV (equation 6). "quantile" is J_u = Σ μ(V − ξσV) (equation 8).
            "bound" is J − ξσJ, a lower confidence bound of the return.
        start: μ, as in `evaluate`. All states equally gives equations 7 and 9.
    """
    check_choice("score", kind, SCORES)
    xi = as_number("xi", xi)
    solution = from_start(solution, start)
    value = (solution.start * solution.point.v).sum(-1)
    if kind == "return":
        return value
    if kind == "bound":
        return value - xi * solution.expected_return().std
    if not solution.has_exact_std:
        raise TooLargeError(
            f"The score quantile needs σV of all {solution.model.n_states:,} states, which is past "
            "the limit of the full method. The score bound works at any size."
        )
    return value - xi * (solution.start * solution.v_std).sum(-1)
