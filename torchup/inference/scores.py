"""One number for the quality of a policy. Equations are those of Hans, Duell and Udluft (2011)."""

from typing import Any

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, ThinData
from torchup.errors import InputError, check_choice
from torchup.models.arguments import as_number
from torchup.numerics.safe import safe_divide

SCORES = ("bound", "quantile", "return")


def score(
    solution: Evaluated, kind: str = "bound", *, xi: float = 2.0, start: Any = None
) -> Tensor:
    """The (*batch,) score of an evaluated policy: a `Solution`, or a network's `Fit`.

    Args:
        kind: "return" is J = Σ μV (equation 6). "quantile" is J_u = Σ μ(V − ξσV) (equation 8).
            "bound" is J − ξσJ, a lower confidence bound of the return.
        start: μ, as in `evaluate`. All states equally gives equations 7 and 9.
    """
    check_choice("score", kind, SCORES)
    xi, policy = as_number("xi", xi), from_start(solution, start)
    return score_of(policy, policy.expected_return(), kind, xi)


def score_of(policy: Evaluated, estimate: Estimate, kind: str, xi: float) -> Tensor:
    """The score for an estimate of the return that may be clustered or corrected."""
    if kind == "return":
        return estimate.value
    if kind == "bound":
        return estimate.value - xi * estimate.std
    widening = safe_divide(estimate.std, policy.expected_return().std).clamp(min=1)
    return estimate.value - xi * widening * policy.mean_value_std()


def thin_data(solution: Evaluated, *, start: Any = None) -> ThinData:
    """How much of a policy's discounted occupancy rests on pairs seen never or once."""
    return from_start(solution, start).thin


def from_start(policy: Any, start: Any, makers: str = "evaluate or solve") -> Any:
    """The checked policy, with another start if one is given."""
    if not hasattr(policy, "starting_at"):
        raise InputError(f"Expected a result of {makers}, not {type(policy).__name__}.")
    return policy.starting_at(start)
