"""Whether a policy has values under a criterion."""

from torch import Tensor

from torchup.errors import ConvergenceError, InputError
from torchup.numerics.transforms import anywhere
from torchup.planning.policies import tie_tolerance
from torchup.planning.recurrence import check_one_class
from torchup.planning.termination import check_policy_ends
from torchup.propagation.fixed_point import FixedPoint

_NEGLIGIBLE_SHARE = 0.01


def solved(point: FixedPoint, start: Tensor) -> FixedPoint:
    """The fixed point, once it is known to exist and to be finite."""
    model = point.model
    if model.forbidden is not None and anywhere(taken := model.forbidden & (point.policy > 0)):
        raise InputError(
            "The policy takes an action whose reward is −inf, in state "
            f"{model.states.first_few(taken.any(-1))}."
        )
    if point.criterion.needs_ends:
        check_policy_ends(point.model, point.policy, start)
    if point.criterion.average:
        check_one_class(point.model, point.policy, start)
    if point.searched is None and anywhere(
        ~(point.centred_v[0] if point.criterion.horizon else point.centred_q).isfinite()
    ):
        raise ConvergenceError(
            f"The values are not finite in {point.model.dtype}. Lower gamma, or use float64."
        )
    _check_guess_has_a_scale(point, start)
    return point


def _check_guess_has_a_scale(point: FixedPoint, start: Tensor) -> None:
    """What follows a dead end is guessed from the log, whose spread is that guess's only σ."""
    model, data = point.model, point.model.statistics
    if data is None or data.marks_termination or model.episodic or not anywhere(data.dead_ends):
        return
    rounding = tie_tolerance(model.reward_offset)
    if anywhere(point.first_pair_variance.sqrt() >= rounding):
        return
    visits = point.criterion.total(point.state_occupancy(start))
    guessed = (visits * data.dead_ends.to(model.device)).sum(-1)
    if anywhere(guessed > _NEGLIGIBLE_SHARE * visits.sum(-1)):
        raise InputError(
            f"The policy reaches state {model.states.first_few(data.dead_ends)}, after which the "
            "log shows nothing. As all rewards are equal, a guess of what follows would look "
            'exact. If episodes end there, pass --dead-ends terminal (dead_ends="terminal" in '
            "Python); if not, give a prior with --alpha."
        )
