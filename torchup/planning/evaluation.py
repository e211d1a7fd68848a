"""The value of a given policy."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from torchup.errors import ConvergenceError, InputError, check_choice
from torchup.models.arguments import as_gamma, as_start, check_shape
from torchup.models.model import Model
from torchup.numerics.transforms import anywhere
from torchup.planning.policies import as_policy, is_logged
from torchup.planning.solution import METHODS, Solution
from torchup.planning.termination import check_policy_ends
from torchup.propagation.autodiff import check_affordable
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.general import Propagated, propagate


def evaluate(
    model: Model, policy: Any, *, gamma: float | Tensor, method: str = "full", start: Any = None
) -> Solution:
    """Q, V and their σ for a policy.

    Args:
        policy: (*batch, S, A) probabilities; (S,) action indices; a mapping or a function from
            a state's label to an action or to {action: probability}; or "logged".
        gamma: the discount, from 0 to 1. At 1, the policy's episodes must end.
        method: "full", its literal form "autodiff", or the diagonal approximation "duipi".
        start: (S,) probabilities, one label or a mapping; by default `model.start`.
    """
    discount, start = read_problem(model, gamma, method, start)
    point = FixedPoint(model, as_policy(model, policy, start), discount, is_logged(policy))
    check_shape("start", start, (model.n_states,), point.policy.shape[:-2])
    return Solution(solved(point, start), method, start)


def read_problem(model: Model, gamma: Any, method: str, start: Any) -> tuple[Tensor, Tensor]:
    """Check what `evaluate` and `solve` share; gives γ and the start distribution."""
    if not isinstance(model, Model):
        raise InputError(f"Expected a Model, not {type(model).__name__}. estimate(log) makes one.")
    check_choice("method", method, METHODS)
    discount = as_gamma(gamma, model.centred_reward)
    if method == "autodiff":
        check_affordable(model, discount)
    return discount, model.start if start is None else as_start(start, model.states, model.start)


def solved(point: FixedPoint, start: Tensor) -> FixedPoint:
    """The fixed point, once it is known to exist and to be finite."""
    check_policy_ends(point.model, point.policy, point.gamma, start)
    if anywhere(~point.q.isfinite()):
        raise ConvergenceError(
            f"The values are not finite in {point.model.dtype}. Lower gamma, or use float64."
        )
    return point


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
