"""The fixed point of the covariance recursion, in closed form.

An error ε in the backups moves the values by δV = N Σₐ π ε and δQ = ε + γ P δV, where
N = (I − γ P_π)⁻¹. The errors are independent with variances u, so Cov(Q) = M diag(u) Mᵀ with
M = I + γ P N Π. Only S × S systems are ever solved.
"""

import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint

MAX_EXACT_STATES = 5000
_CHUNK_ENTRIES = 4_000_000


def exact_for_all_states(point: FixedPoint) -> bool:
    """Whether the S × S inverse is affordable. A dense model already holds more than that."""
    return point.model.n_states <= MAX_EXACT_STATES or point.model.storage == "dense"


def _source_variance(point: FixedPoint) -> Tensor:
    """(*batch, S) the variance of the error that enters V at each state."""
    return state_values(point.pair_variance, point.policy**2) + point.state_variance


def return_variance(point: FixedPoint, occupancy: Tensor) -> Tensor:
    """Var J = Σ d² u, from the (..., S) occupancy of the states."""
    return (occupancy**2 * _source_variance(point)).sum(-1)


def gain_variances(
    new: FixedPoint, old: FixedPoint, new_occupancy: Tensor, old_occupancy: Tensor
) -> tuple[Tensor, Tensor]:
    """The terms of Var(J_new − J_old) on one model: (..., S, A) of pairs and (..., S) of states.

    Both returns move with the same errors, which cancel as far as the policies agree.
    """
    d_new, d_old = new_occupancy[..., None] * new.policy, old_occupancy[..., None] * old.policy
    both = new.backup.covariance(old.backup)
    pairs = d_new * (d_new * new.pair_variance - d_old * both)
    pairs = pairs + d_old * (d_old * old.pair_variance - d_new * both)
    states = new_occupancy**2 * new.state_variance + old_occupancy**2 * old.state_variance
    return pairs.clamp(min=0), states * (not (new.logged and old.logged))


def variances(point: FixedPoint) -> tuple[Tensor, Tensor]:
    """σQ² (*batch, S, A) and σV² (*batch, S), exact."""
    if not exact_for_all_states(point):
        raise TooLargeError(
            f"Exact σ for all of {point.model.n_states:,} states is past the limit of "
            f"{MAX_EXACT_STATES:,}. probe_std(probes=16, seed=0) estimates it; expected_return, "
            "value_at and q_at stay exact."
        )
    u, source, inverse = point.pair_variance, _source_variance(point), point.chain.inverse()
    width = max(64, _CHUNK_ENTRIES // u.numel())
    through_states, returns = torch.zeros_like(u), []
    for first in range(0, point.model.n_states, width):
        columns = slice(first, first + width)
        reach = point.model.dynamics.expect_columns(point.gamma * inverse[..., columns])
        through_states = through_states + (reach**2 @ source[..., None, columns, None])[..., 0]
        returns.append(reach[..., columns, :, :].diagonal(dim1=-3, dim2=-1).clone())
    # A pair's error reaches its own Q twice: at once, and whenever the policy returns to it.
    own = u * (1 + 2 * point.policy * torch.cat(returns, -1).mT)
    return own + through_states, (inverse**2 @ source[..., None])[..., 0]


def covariance(point: FixedPoint) -> Tensor:
    """Cov(Q) as (*batch, S·A, S·A)."""
    reach = point.model.dynamics.expect_columns(point.gamma * point.chain.inverse()).flatten(-3, -2)
    u = point.pair_variance
    direct = (reach[..., None] * (point.policy * u)[..., None, :, :]).flatten(-2)
    through_states = (reach * _source_variance(point)[..., None, :]) @ reach.mT
    return torch.diag_embed(u.flatten(-2)) + direct + direct.mT + through_states


def pair_sum_variance(point: FixedPoint, weights: Tensor) -> Tensor:
    """Var Σ weights·Q for (..., S, A) weights; one adjoint solve."""
    occupancy = point.state_occupancy(point.gamma * point.model.dynamics.arrivals(weights))
    direct = weights * (weights + 2 * occupancy[..., None] * point.policy) * point.pair_variance
    return direct.sum((-2, -1)) + return_variance(point, occupancy)
