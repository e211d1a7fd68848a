"""The value of a given policy."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from torchup.data.scalars import check_between
from torchup.errors import InputError, check_choice
from torchup.models.arguments import as_gamma, as_start, check_shape
from torchup.models.model import Model
from torchup.numerics.memory import check_fits
from torchup.numerics.transforms import anywhere
from torchup.planning.existence import solved
from torchup.planning.policies import resolve_policy
from torchup.planning.problem import point_of
from torchup.planning.solution import Solution
from torchup.policies.forms import SHORTER_WAYS, check_horizon
from torchup.propagation.autodiff import check_affordable
from torchup.propagation.criterion import TOLERANCE, Criterion
from torchup.propagation.general import Propagated, propagate
from torchup.propagation.operators import Operator, OperatorPoint, signature_of

METHODS = ("full", "duipi", "autodiff")
# Such as the policy, Q and the occupancy, which have one number for each step and pair.
_TABLES_BY_STEP = 5


def evaluate(
    model: Model,
    policy: Any,
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    method: str = "full",
    start: Any = None,
    operator: Operator | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Q, V and their σ for a policy.

    Q is the fixed point of the Bellman operator. An error in one pair's backup, of variance u,
    reaches the return J = Σ start·V as often as the policy visits that pair, which is d times:

        Q = R + γ P V,     V = Σₐ π Q,     Var J = Σ d² u

    Args:
        policy: (*batch, S, A) probabilities; (S,) action indices; "logged"; a mapping or a
            function from a state's label to an action, to {action: probability} or to "logged";
            a `PartialPolicy` or `Rules`; or, under a horizon, a `ByStep`.
        gamma: the discount, from 0 to 1. At 1 and without a horizon, episodes must end.
        horizon: count only so many steps; `gamma` is then 1 unless given.
        average: the return is the long-run reward a step, and Q is relative to the start. An
            episode that ends starts again.
        method: "full", its literal form "autodiff", or the diagonal approximation "duipi".
        start: (S,) probabilities, one label or a mapping; by default `model.start`.
        operator: your own in place of `bellman`, with its arguments. σ follows by autodiff.
        tolerance: the relative error that iteration may leave in a large model's values. σJ may
            have its cube root. 0 asks for all digits.

    One uncertain reward is earned ten times, so its error adds up, and does not average out:

    >>> import torchup as tu
    >>> coin = tu.Model.from_tensors([[[1.0]]], [[2.0]], reward_std=0.1)
    >>> print(tu.evaluate(coin, [0], horizon=10).expected_return())
    20.0 ± 1.0
    """
    criterion, start = read_problem(
        model, gamma, method, start, horizon=horizon, average=average, tolerance=tolerance
    )
    check_operator(operator, criterion, method)
    table, logged, _ = resolve_policy(model, policy, start, criterion.horizon)
    check_shape("start", start, (model.n_states,), criterion.first(table).shape[:-2])
    if operator is None:
        point = point_of(model, table, criterion, start, logged=logged)
    else:
        given = model, table, criterion, logged
        point = OperatorPoint(*given, operator=operator, hidden=model.forbidden).starting_at(start)
    return Solution(solved(point, start), method, start)


def check_operator(operator: Operator | None, criterion: Criterion, method: str) -> None:
    if operator is None:
        return
    try:
        signature_of(operator).bind_partial(*range(5))
    except (TypeError, ValueError) as error:
        raise InputError(
            "The operator must be a function of q, p, r, policy and gamma, as bellman is."
        ) from error
    if not criterion.discounted:
        raise InputError("An operator has a fixed point under a discount only. Give just gamma.")
    if method == "duipi":
        raise InputError("DUIPI is a formula for bellman alone. Use the method full.")


def read_problem(
    model: Model,
    gamma: Any,
    method: str,
    start: Any,
    *,
    horizon: int | None = None,
    average: bool = False,
    tolerance: float = TOLERANCE,
) -> tuple[Criterion, Tensor]:
    """Check what `evaluate` and `solve` share; gives the criterion and the start distribution."""
    if not isinstance(model, Model):
        raise InputError(f"Expected a Model, not {type(model).__name__}. estimate(log) makes one.")
    check_choice("method", method, METHODS)
    start = model.start if start is None else as_start(start, model.states, model.start)
    discount, length = _discount(model, gamma, horizon, average), _length(model, horizon)
    tolerance = check_between("tolerance", tolerance, 0, 1e-3)
    criterion = Criterion(discount, length, bool(average), tolerance)
    if method == "autodiff":
        check_affordable(model, criterion)
    if method == "duipi" and average:
        raise InputError("DUIPI has no form for the long-run average. Use the method full.")
    return criterion, start


def _discount(model: Model, gamma: Any, horizon: Any, average: bool) -> Tensor:
    if gamma is None and horizon is None and not average:
        raise InputError("Give a discount gamma, a horizon, or average=True.")
    discount = as_gamma(1 if gamma is None else gamma, model.centred_reward)
    if average and horizon is not None:
        raise InputError("The long-run average has no horizon. Ask for one or the other.")
    if average and anywhere(discount != 1):
        raise InputError("The long-run average has no discount. Leave gamma out.")
    return discount.detach() if average else discount


def _length(model: Model, horizon: Any) -> int | None:
    if horizon is None:
        return None
    length = check_horizon(horizon)
    n_bytes = _TABLES_BY_STEP * length * model.centred_reward.numel() * model.dtype.itemsize
    check_fits(n_bytes, f"A horizon of {length:,} steps", SHORTER_WAYS, model.device)
    return length


def propagate_model(
    build: Callable[[Tensor], tuple[Tensor, Tensor]],
    mean: Any,
    cov: Any,
    *,
    policy: Any,
    gamma: float | Tensor,
) -> Propagated:
    """Q and its covariance, for a model that is the user's function of uncertain parameters.

    Args:
        build: a torch function from the parameters to (p, r), as `Model.from_tensors` takes them.
        mean, cov: the parameters and their covariance, as in `propagate`.
        policy: (S, A) probabilities, or (S,) action indices.
    """

    def q_of(parameters: Tensor) -> Tensor:
        return evaluate(Model.from_tensors(*build(parameters)), policy, gamma=gamma).q

    return propagate(q_of, mean, cov)
