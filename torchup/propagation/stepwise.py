"""σQ and σV of the first step of a horizon, exact to first order.

Each is the σ of a return from one pair or state, which takes one pass forward. A later step is the
first of a shorter horizon.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.models.backup import backup
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.full import logged_term
from torchup.propagation.horizon import after_step

# In multiplications by a dense matrix; this many take some seconds.
MAX_WORK = 1e11
_SPARSE_COST, _STEP_COST = 30, 2e6
_CHUNK_ENTRIES = 2_000_000


def affordable(point: FixedPoint, *, every_step: bool) -> bool:
    model, length = point.model, len(point.policy)
    each = (
        _entries(point) * (model.n_actions + 2) * (_SPARSE_COST if model.storage == "sparse" else 1)
    )
    step = model.n_states * (model.n_actions + 1) * each + _STEP_COST
    return step * length * ((length + 1) / 2 if every_step else 1) <= MAX_WORK


def check_affordable(point: FixedPoint, *, every_step: bool) -> None:
    if not affordable(point, every_step=every_step):
        one_step = (
            "at_step(t) gives it for one step. " if affordable(point, every_step=False) else ""
        )
        raise TooLargeError(
            f"Exact σ for all of {point.model.n_states:,} states over {len(point.policy):,} steps "
            f"is past the limit of work. {one_step}expected_return, value_at and q_at stay exact "
            'at any size, and the method "duipi" approximates it.'
        )


def variances(point: FixedPoint) -> tuple[Tensor, Tensor]:
    """σQ² (*batch, S, A) and σV² (*batch, S)."""
    check_affordable(point, every_step=False)
    shape, ones = point.policy.shape[-2:], (1,) * len(point.batch_shape)
    chunk = max(1, _CHUNK_ENTRIES // max(_entries(point), point.policy.numel()))

    def each(variance: Callable[[FixedPoint, Tensor], Tensor], *shape: int) -> Tensor:
        places = torch.arange(torch.Size(shape).numel(), device=point.model.device)
        parts = [
            variance(point, (some[:, None] == places).to(point.policy).reshape(-1, *ones, *shape))
            for some in places.split(chunk)
        ]
        return torch.cat(parts).movedim(0, -1).unflatten(-1, shape)

    return each(pair_sum_variance, *shape), each(state_sum_variance, shape[0])


def state_sum_variance(point: FixedPoint, weights: Tensor) -> Tensor:
    """Var Σ weights·V₀ for (..., S) weights."""
    return _sum_variance(point, weights, weights[..., None] * point.policy[0])


def pair_sum_variance(point: FixedPoint, weights: Tensor) -> Tensor:
    """Var Σ weights·Q₀ for (..., S, A) weights."""
    pairs = weights + torch.zeros_like(point.policy[0])
    return _sum_variance(point, torch.zeros_like(pairs[..., 0]), pairs)


def _sum_variance(point: FixedPoint, states: Tensor, pairs: Tensor) -> Tensor:
    occupancy = point.system.following(states, pairs)
    later = occupancy[1:, ..., None] * after_step(point.policy, pairs.ndim + 1)[1:]
    terms = backup(point.model, point.continuation).variance_of_sum(torch.cat([pairs[None], later]))
    return terms.sum((-2, -1)) + logged_term([point], [occupancy])


def _entries(point: FixedPoint) -> int:
    members = point.batch_shape.numel() // point.model.batch_shape.numel()
    return members * point.model.dynamics.frequencies.numel()
