"""Whether a policy has values under a criterion."""

from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.numerics.transforms import anywhere
from torchup.planning.recurrence import check_one_class
from torchup.planning.termination import check_policy_ends
from torchup.propagation.fixed_point import FixedPoint


def solved(point: FixedPoint, start: Tensor) -> FixedPoint:
    """The fixed point, once it is known to exist and to be finite."""
    if point.criterion.needs_ends:
        check_policy_ends(point.model, point.policy, start)
    if point.criterion.average:
        check_one_class(point.model, point.policy, start)
    if anywhere(~(point.centred_v[0] if point.criterion.horizon else point.q).isfinite()):
        raise ConvergenceError(
            f"The values are not finite in {point.model.dtype}. Lower gamma, or use float64."
        )
    return point
