"""The identities that tie the analytic formulas to autodiff."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

from torch import Tensor

from torchup.checks.analytic import Formulas
from torchup.checks.bounds import CLAIMS, Bound, check_bound
from torchup.checks.copies import copy_of
from torchup.checks.engine import engine_identities
from torchup.checks.measures import Identity, random_solution
from torchup.data.scalars import check_whole
from torchup.errors import InputError, TooLargeError, check_choice
from torchup.models.model import Model
from torchup.planning.evaluation import read_problem
from torchup.propagation import autodiff, formulas
from torchup.propagation.bellman import bellman

# Keeps a check to a few seconds.
_JACOBIAN_ENTRIES = 400_000
_MOST_SAMPLES = 200_000


@dataclass(frozen=True)
class CheckResult:
    """The identities, the number of states checked, and the `bound` of a variance formula."""

    identities: tuple[Identity, ...]
    n_states: int
    bound: Bound | None = None

    @property
    def passed(self) -> bool:
        bounded = self.bound is None or self.bound.passed
        return bounded and all(identity.passed for identity in self.identities)

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, name: str) -> Identity:
        return {identity.name: identity for identity in self.identities}[name]

    def __str__(self) -> str:
        lines = [
            f"{'ok    ' if each.passed else 'FAILED'} {each.error:8.1e}  {each.description}"
            for each in self.identities
        ]
        return "\n".join(lines if self.bound is None else [*lines, str(self.bound)])


def check(
    model: Model,
    *,
    gamma: float,
    seed: int = 0,
    operator: Callable[..., Tensor] | None = None,
    jacobian: Callable[..., Sequence[Tensor]] | None = None,
    duipi: Callable[..., Tensor] | None = None,
    covariance: Callable[..., Tensor] | None = None,
    variance: Callable[..., Tensor] | None = None,
    claim: str = "upper",
    samples: int = 4000,
) -> CheckResult:
    """Hold the analytic formulas, or the user's own, against `torch.func.jacrev`.

    Autodiff gives the Jacobian D of one sweep by Q, P and R, and the papers' recursion

        Cov ← D Cov Dᵀ

    then gives Cov(Q) with no derivative written by hand. A formula must give the same.

    It works in float64 with a random stochastic policy, to 1e-9. A large model is cut down to its
    most visited states. With any formula of the user's, only those formulas are checked. Shapes
    are those of `bellman`.

    Args:
        operator: `(q, p, r, policy, gamma)` → the next Q, to differentiate in place of `bellman`.
        jacobian: the same arguments → ∂Q'/∂Q (S, A, S, A), ∂Q'/∂P and ∂Q'/∂R (S, A, S, A, K).
        duipi: `(q, q_var, p, p_var, r, r_var, policy, gamma)` → the next σQ².
        covariance: `(q, p, p_cov, r, r_var, policy, gamma)` → Cov(Q) at the fixed point `q`, as
            (S·A, S·A). `p_cov` is (S, A, K, K).
        variance: the same arguments → σQ² as (S, A). The result's `bound` has its ratios to
            autodiff and to the variance of so many `samples` from the posterior.
        claim: `variance` is meant to be an "upper" bound, a "lower" one, or "equal".

    One state pays 2 ± 0.1 for ever, so σQ is 0.1 / (1 − γ):

    >>> import torchup as tu
    >>> model = tu.Model.from_tensors([[[1.0]]], [[2.0]], reward_std=0.1)
    >>> def mine(q, p, p_cov, r, r_var, policy, gamma):
    ...     return r_var[..., 0] / (1 - gamma) ** 2
    >>> tu.check(model, gamma=0.5, covariance=mine).passed
    True
    """
    read_problem(model, gamma, "full", None)
    check_choice("claim", claim, CLAIMS)
    samples = check_whole("samples", samples, least=100)
    if samples > _MOST_SAMPLES:
        raise TooLargeError(f"{samples:,} samples are past the limit of {_MOST_SAMPLES:,}.")
    if model.batch_shape:
        raise InputError("check takes one model, not a batch.")
    fitting = (
        n for n in count(2) if autodiff.jacobian_entries(n + 1, model.n_actions) > _JACOBIAN_ENTRIES
    )
    small = copy_of(model, min(model.n_states, next(fitting)), gamma)
    solution = random_solution(small, gamma, seed)
    autodiff.check_affordable(small, solution.point.criterion)
    own = Formulas(solution, operator or bellman)
    standard = not (jacobian or duipi or covariance or variance)
    identities = []
    if standard or jacobian:
        identities.append(own.jacobian(jacobian or formulas.jacobian, seed))
    if standard or duipi:
        identities.append(own.diagonal(duipi or formulas.duipi_sweep))
    if covariance:
        identities.append(own.covariance(covariance))
    if standard and not operator:
        identities += engine_identities(solution, seed)
    bound = check_bound(own, variance, claim, samples, seed) if variance else None
    return CheckResult(tuple(identities), small.n_states, bound)
