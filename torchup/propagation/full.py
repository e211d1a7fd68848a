"""The fixed point of the covariance recursion, in closed form.

An error ε in the backups moves the values by δV = N Σₐ π ε and δQ = ε + γ P δV, where
N = (I − γ P_π)⁻¹. The errors are independent with variances u, so Cov(Q) = M diag(u) Mᵀ with
M = I + γ P N Π. Only S × S systems are ever solved. The average has another N, and takes the
gain's error from δQ. `stepwise` has σQ under a horizon.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.models.backup import backup
from torchup.numerics.buffers import times
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint, logged_variance

MAX_EXACT_STATES = 5000
_MOST_WORK = 4e9
_CHUNK_ENTRIES = 4_000_000


def sweep_work(point: FixedPoint) -> int:
    """The numbers that one backup of all pairs reads."""
    return point.model.dynamics.frequencies.numel() + point.model.centred_reward.numel()


def exact_for_all_states(point: FixedPoint) -> bool:
    """Whether the S × S inverse and a backup of each of its columns are affordable.

    A dense model already holds more than that inverse.
    """
    n_states = point.model.n_states
    within = n_states <= MAX_EXACT_STATES and n_states * sweep_work(point) <= _MOST_WORK
    return within or point.model.storage == "dense"


def _source_variance(point: FixedPoint) -> Tensor:
    """(*batch, S) the variance of the error that enters V at each state."""
    return state_values(point.pair_variance, point.policy**2) + point.state_variance


def pair_terms(points: Sequence[FixedPoint], occupancies: Sequence[Tensor]) -> Tensor:
    """Each pair's (..., S, A) term d² u of Var J, from the (..., S) occupancy of the states.

    For two policies it is that of Var(J_new − J_old). Both returns move with the same errors,
    which cancel as far as the policies agree.
    """
    new, old = points[0], points[-1]
    # It comes first, so that its temporaries are gone before the others are made.
    both = None if len(points) == 1 or new.criterion.horizon else new.backup.covariance(old.backup)
    d_new = times(occupancies[0][..., None], new.policy)
    if new.criterion.horizon:
        alone = backup(new.model, new.continuation).variance_of_sum(d_new)
    else:
        alone = d_new**2 * new.pair_variance
    if len(points) == 1:
        return alone
    d_old = occupancies[1][..., None] * old.policy
    if both is None:
        weights = _joined(d_new, -d_old)
        pairs = backup(new.model, _joined(new.continuation, old.continuation)).variance_of_sum(
            weights
        )
    else:
        pairs = d_new * (d_new * new.pair_variance - d_old * both)
        pairs = pairs + d_old * (d_old * old.pair_variance - d_new * both)
    # Where the two policies' errors cancel, what is left is rounding.
    return pairs * (pairs > 16 * torch.finfo(pairs.dtype).eps * alone)


def _joined(new: Tensor, old: Tensor) -> Tensor:
    """The steps of one policy, and then those of the other."""
    both = torch.broadcast_tensors(new.movedim(0, -1), old.movedim(0, -1))
    return torch.cat(both, -1).movedim(-1, 0)


def logged_term(points: Sequence[FixedPoint], occupancies: Sequence[Tensor]) -> Tensor:
    """The (...,) term of that variance for not knowing the logged policy.

    Where two policies are both the logged one, they share its error.
    """
    exposures = (point.logged_exposure(d) for point, d in zip(points, occupancies, strict=True))
    moved = [
        sign * each for sign, each in zip((1, -1), exposures, strict=False) if each is not None
    ]
    if not moved:
        return torch.zeros_like(points[0].criterion.first(occupancies[0])[..., 0])
    return logged_variance(points[0].model, sum(moved[1:], moved[0])).sum(-1)


def return_variance(point: FixedPoint, occupancy: Tensor) -> Tensor:
    """Var J."""
    return pair_terms([point], [occupancy]).sum((-2, -1)) + logged_term([point], [occupancy])


def variances(point: FixedPoint) -> tuple[Tensor, Tensor]:
    """σQ² (*batch, S, A) and σV² (*batch, S), exact."""
    if not exact_for_all_states(point):
        raise TooLargeError(
            f"Exact σ for all of {point.model.n_states:,} states and {point.model.n_actions:,} "
            f"actions is past the limit of {MAX_EXACT_STATES:,} states, or of work. "
            "probe_std(probes=16, seed=0) estimates it; expected_return, "
            "value_at and q_at stay exact."
        )
    u, source, (inverse, gain) = (
        point.pair_variance,
        _source_variance(point),
        point.system.response(),
    )
    width = max(64, _CHUNK_ENTRIES // u.numel())
    through_states, returns = torch.zeros_like(u), []
    for first in range(0, point.model.n_states, width):
        columns = slice(first, first + width)
        reach = _reach(point, inverse, gain, columns)
        through_states = through_states + (reach**2 @ source[..., None, columns, None])[..., 0]
        returns.append(reach[..., columns, :, :].diagonal(dim1=-3, dim2=-1).clone())
    # A pair's error reaches its own Q twice: at once, and whenever the policy returns to it.
    own = u * (1 + 2 * point.policy * torch.cat(returns, -1).mT)
    return own + through_states, (inverse**2 @ source[..., None])[..., 0]


def _reach(point: FixedPoint, inverse: Tensor, gain: Tensor | None, states: slice) -> Tensor:
    """(*batch, S, A, k) the δQ that an error of 1 in each of k states causes through V."""
    reach = point.model.dynamics.expect_columns(point.gamma * inverse[..., states])
    if gain is None:
        return reach
    return reach - ~point.model.terminal[..., None, None] * gain[..., None, None, states]


def covariance(point: FixedPoint) -> Tensor:
    """Cov(Q) as (*batch, S·A, S·A)."""
    inverse, gain = point.system.response()
    reach = _reach(point, inverse, gain, slice(None)).flatten(-3, -2)
    u = point.pair_variance
    direct = (reach[..., None] * (point.policy * u)[..., None, :, :]).flatten(-2)
    through_states = (reach * _source_variance(point)[..., None, :]) @ reach.mT
    return torch.diag_embed(u.flatten(-2)) + direct + direct.mT + through_states


def state_sum_variance(point: FixedPoint, weights: Tensor) -> Tensor:
    """Var Σ weights·V for (..., S) weights; one adjoint solve."""
    return return_variance(point, point.system.sensitivity(weights))


def pair_sum_variance(point: FixedPoint, weights: Tensor) -> Tensor:
    """Var Σ weights·Q for (..., S, A) weights; one adjoint solve."""
    on_gain = -(weights.sum(-1) * ~point.model.terminal).sum(-1, keepdim=True)
    on_values = point.gamma * point.model.dynamics.arrivals(weights)
    occupancy = point.system.sensitivity(on_values, on_gain)
    direct = weights * (weights + 2 * occupancy[..., None] * point.policy) * point.pair_variance
    return direct.sum((-2, -1)) + return_variance(point, occupancy)
