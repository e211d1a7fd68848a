"""Find a policy."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.errors import InputError, check_choice
from torchup.models.arguments import as_number
from torchup.models.model import Model
from torchup.numerics.transforms import plain_autograd
from torchup.planning.evaluation import check_operator, read_problem
from torchup.planning.existence import solved
from torchup.planning.greedy_rule import follow_rule
from torchup.planning.mirror_ascent import mirror_ascent
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem, Progress
from torchup.planning.q_modification import q_modification
from torchup.planning.restrictions import restricted
from torchup.planning.safe_improvement import safe_improvement
from torchup.planning.solution import Solution
from torchup.planning.untracked import untracked
from torchup.propagation.criterion import TOLERANCE
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.operators import Operator, OperatorPoint

_SEARCHES: dict[str, Callable[[Problem], FixedPoint]] = {
    "policy-iteration": policy_iteration,
    "mirror-ascent": mirror_ascent,
    "safe": safe_improvement,
    "damped": partial(follow_rule, every_choice=False),
    "deterministic": partial(follow_rule, every_choice=True),
}
SCHEMES = (*_SEARCHES, "duipi-qm")


def solve(
    model: Model,
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    xi: float = 0.0,
    method: str | None = None,
    scheme: str | None = None,
    start: Any = None,
    forbid: Any = None,
    min_count: int | None = None,
    max_iterations: int | None = None,
    progress: Progress | None = None,
    operator: Operator | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """A policy that weighs return against uncertainty, with its Q and σQ.

    With the return J of `evaluate`, it seeks the policy of the highest

        J − ξ σJ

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
        gamma, horizon, average, start, tolerance: as in `evaluate`. Under a horizon, the policy
            depends on the step.
        forbid: the pairs not to choose, as an (S, A) mask, a function of a state's and an
            action's label, or a formula such as "action == 'keep' and miles >= 50000".
        min_count: choose only pairs seen at least so often. A state without one keeps the action
            seen most often.
        operator: as in `evaluate`. At ξ = 0 each sweep hands it the greedy policy of its Q.

    The best return of three steps in a small store, for each stock at the start:

    >>> import torchup as tu
    >>> store = tu.domains.make("inventory").model()
    >>> tu.solve(store, horizon=3).v[0].tolist()
    [4.1875, 8.0625, 12.125, 14.1875]
    """
    xi = as_number("xi", xi)
    method = method or ("duipi" if scheme == "duipi-qm" else "full")
    criterion, start = read_problem(
        model, gamma, method, start, horizon=horizon, average=average, tolerance=tolerance
    )
    scheme = _choose_scheme(scheme, method, xi)
    check_operator(operator, criterion, method)
    if operator is not None and scheme == "safe":
        raise InputError("The scheme safe takes no operator. Use another scheme.")
    if scheme == "duipi-qm" and not criterion.discounted:
        raise InputError(
            "The scheme duipi-qm needs a discount, and no horizon. Use another scheme."
        )
    if max_iterations is not None:
        max_iterations = check_whole("max_iterations", max_iterations, least=1)
    search_method = "duipi" if method == "duipi" else "full"
    problem = Problem(
        model, criterion, xi, start, search_method, max_iterations, progress, operator
    )
    with plain_autograd():
        plain = untracked(problem)
        narrowed = restricted(plain.model, forbid, min_count)
    # What an operator holds may belong to a transform, and its greedy sweeps need no gradient.
    with nullcontext() if operator and scheme == "policy-iteration" else plain_autograd():
        point, modified = _search(replace(plain, model=narrowed), scheme)
    if isinstance(point, OperatorPoint):
        point = replace(point, model=model, criterion=criterion)
    elif plain is not problem:
        point = problem.point(point.policy)
    elif narrowed is not model:
        point = problem.point(point.policy, point.centred_v)
    return Solution(solved(point, start), method, start, xi, scheme, modified)


def _search(problem: Problem, scheme: str) -> tuple[FixedPoint, tuple[Tensor, Tensor] | None]:
    if scheme in ("safe", "duipi-qm") and problem.criterion.needs_ends:
        # Raises, as it does for the other schemes, if no policy ends or a loop pays.
        policy_iteration(problem.as_subtask())
    if scheme != "duipi-qm":
        return _SEARCHES[scheme](problem), None
    policy, q, variance = q_modification(problem)
    return problem.point(policy), (q, variance)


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
