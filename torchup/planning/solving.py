"""Find a policy."""

import math
from typing import Any

import torch
from torch import Tensor

from torchup.errors import InputError, check_choice
from torchup.models.model import Model
from torchup.planning.evaluation import read_problem, solved
from torchup.planning.greedy_rule import best_deterministic, damped
from torchup.planning.mirror_ascent import mirror_ascent
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem, Progress
from torchup.planning.q_modification import q_modification
from torchup.planning.safe_improvement import safe_improvement
from torchup.planning.solution import Solution
from torchup.propagation.fixed_point import FixedPoint

_SEARCHES = {
    "policy-iteration": policy_iteration,
    "mirror-ascent": mirror_ascent,
    "safe": safe_improvement,
    "damped": damped,
    "deterministic": best_deterministic,
}
SCHEMES = (*_SEARCHES, "duipi-qm")


def solve(
    model: Model,
    *,
    gamma: float | Tensor,
    xi: float = 0.0,
    method: str | None = None,
    scheme: str | None = None,
    start: Any = None,
    max_iterations: int | None = None,
    progress: Progress | None = None,
) -> Solution:
    """A policy that weighs return against uncertainty, with its Q and σQ.

    The data that chose the policy also assess it, so its interval is optimistic. Gradients flow
    through the values of the policy found, not through its choice.

    Args:
        xi: the weight of σ. Positive is cautious, negative explores.
        method: as in `evaluate`; "full" by default. "autodiff" searches with the closed form, and
            gives the result's σ by the recursion.
        scheme: by default "policy-iteration" at ξ = 0, "mirror-ascent" on J − ξσJ for ξ > 0, and
            for ξ < 0 or DUIPI the papers' argmax(Q − ξσQ), "damped". Also "deterministic" and
            "duipi-qm". "safe" improves on the logged policy only where the counts allow; use it
            with ξ = 1.
        start: as in `evaluate`.
    """
    xi = _as_xi(xi)
    method = method or ("duipi" if scheme == "duipi-qm" else "full")
    discount, start = read_problem(model, gamma, method, start)
    scheme = _choose_scheme(scheme, method, xi)
    if max_iterations is not None and max_iterations < 1:
        raise InputError(f"max_iterations must be 1 or more; got {max_iterations}.")
    search_method = "duipi" if method == "duipi" else "full"
    problem = Problem(model, discount, xi, start, search_method, max_iterations, progress)
    modified = None
    with torch.no_grad():
        if scheme == "duipi-qm":
            policy, q, variance = q_modification(problem)
            point, modified = problem.point(policy), (q, variance)
        else:
            point = _SEARCHES[scheme](problem)
    if _may_be_differentiated(model, discount):
        point = FixedPoint(model, point.policy.detach(), discount)
    return Solution(solved(point, start), method, start, xi, scheme, modified)


def _may_be_differentiated(model: Model, gamma: Tensor) -> bool:
    """The search's own values carry no gradient, so they are then solved once more."""
    inputs = gamma, model.centred_reward, model.dynamics.frequencies
    return any(tensor.requires_grad for tensor in inputs)


def _as_xi(xi: float) -> float:
    if not (isinstance(xi, int | float | Tensor) and math.isfinite(xi)):
        raise InputError(f"xi must be a finite number; got {xi!r}.")
    return float(xi)


def _choose_scheme(scheme: str | None, method: str, xi: float) -> str:
    if scheme is None:
        if xi == 0:
            return "policy-iteration"
        return "mirror-ascent" if xi > 0 and method != "duipi" else "damped"
    check_choice("scheme", scheme, SCHEMES)
    if scheme == "policy-iteration" and xi != 0:
        raise InputError("The scheme policy-iteration ignores σ, so it needs xi = 0.")
    if scheme == "safe" and xi <= 0:
        raise InputError("The scheme safe needs a positive xi. Start with xi = 1.")
    if scheme == "duipi-qm" and method != "duipi":
        raise InputError(f"The scheme duipi-qm needs the method duipi, not {method}.")
    return scheme
