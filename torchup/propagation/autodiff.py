"""Cov ← D Cov Dᵀ, with D from `torch.func.jacrev`: Hans and Udluft (2010), equations 8 to 11.

No hand-written derivative enters here, so this is the check on all the closed forms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, TooLargeError
from torchup.models.model import Model
from torchup.numerics.transforms import largest, peek
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import Criterion
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.parameters import Parameters, each_member, rebatch

MAX_JACOBIAN_ENTRIES = 10_000_000
MAX_SWEEPS = 50_000
_ALTERNATIVE = 'method="full" (--method full) gives the same result in closed form.'


class Input(NamedTuple):
    """An uncertain argument, independent of the others.

    Its entries may be correlated: `times_covariance` multiplies (n, *shape) rows by their
    covariance. Without it, `variance` is the whole of it.
    """

    mean: Tensor
    variance: Tensor
    times_covariance: Callable[[Tensor], Tensor] | None = None


def sweeps(
    operator: Callable[..., Tensor], x: Tensor, inputs: Sequence[Input]
) -> Iterator[tuple[Tensor, Tensor]]:
    """The flat x and Cov(x) after each sweep x ← operator(x, *inputs), from Cov(x) = 0.

    Only the x rows of D differ from the identity, so only those of the covariance are kept.
    """
    means = [item.mean for item in inputs]
    differentiate = torch.func.jacrev(operator, argnums=tuple(range(len(inputs) + 1)))
    variance = torch.cat([item.variance.flatten() for item in inputs])
    uncertain = peek(torch.where(variance > 0, torch.arange(len(variance), device=x.device), 0))
    uncertain = uncertain.unique()
    own, cross = x.new_zeros(len(x), len(x)), x.new_zeros(len(x), len(uncertain))
    moving = True
    while True:
        # Once x stands still, so does D.
        if moving:
            by_x, *blocks = differentiate(x, *means)
            weighted = [
                item.times_covariance(block) if item.times_covariance else block * item.variance
                for item, block in zip(inputs, blocks, strict=True)
            ]
            by_inputs, fresh = (
                torch.cat([block.flatten(1) for block in parts], 1)[:, uncertain]
                for parts in (blocks, weighted)
            )
            previous, x = x, operator(x, *means)
            moving = not _settled(x, previous)
        kept = by_x @ cross
        cross = kept + fresh
        own = by_x @ own @ by_x.mT + kept @ by_inputs.mT + by_inputs @ cross.mT
        yield x, own


def _settled(now: Tensor, before: Tensor) -> bool:
    return largest(now - before) <= 32 * torch.finfo(now.dtype).eps * largest(now)


def limit_of(iterates: Iterator[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The x and Cov(x) at which `sweeps` stands still."""
    x, covariance = next(iterates)
    for next_x, next_covariance in islice(iterates, MAX_SWEEPS):
        if _settled(next_covariance, covariance) and _settled(next_x, x):
            return next_x, (next_covariance + next_covariance.mT) / 2
        change = next_covariance - covariance
        x, covariance = next_x, next_covariance
    raise ConvergenceError(
        f"The covariance still moved by {largest(change):.1e} after {MAX_SWEEPS:,} sweeps. "
        f"{_ALTERNATIVE}"
    )


def jacobian_entries(n_states: int, n_actions: int, horizon: int | None = None) -> int:
    """The size of the rows of D that are kept."""
    steps = horizon or 1
    return steps * n_states * (n_actions + 1) * n_states * n_actions * (2 * n_states + 3 + steps)


def check_affordable(model: Model, criterion: Criterion) -> None:
    """Refuse at once what the recursion could not finish."""
    entries = jacobian_entries(model.n_states, model.n_actions, criterion.horizon)
    if entries > MAX_JACOBIAN_ENTRIES:
        raise TooLargeError(
            f"autodiff needs a Jacobian of {entries:,} numbers for {model.n_states:,} states and "
            f"{model.n_actions:,} actions; the limit is {MAX_JACOBIAN_ENTRIES:,}. {_ALTERNATIVE}"
        )
    slowest = math.exp(math.log(torch.finfo(model.dtype).eps) / MAX_SWEEPS)
    if (
        criterion.discounted
        and not model.episodic
        and (gamma := largest(criterion.gamma)) > slowest
    ):
        raise TooLargeError(
            f"autodiff would need more than {MAX_SWEEPS:,} sweeps at gamma = {gamma:g}. "
            f"{_ALTERNATIVE}"
        )


def bellman_sweeps(
    given: Parameters, gamma: Tensor, *, from_zero: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """`sweeps` of the Bellman operator on x = (Q, V), from 0 or from the fixed point."""
    n_pairs = given.q.numel()

    def operator(x: Tensor, p: Tensor, r: Tensor, shift: Tensor, v_shift: Tensor) -> Tensor:
        q = x[:n_pairs].reshape(given.q.shape) + v_shift[:, None]
        q = bellman(q, p, r, given.policy, gamma) + shift
        return torch.cat([q.flatten(), state_values(q, given.policy) + v_shift])

    inputs = (
        Input(given.p, given.p_variance, given.times_p_covariance),
        Input(given.r, given.r_variance),
        Input(given.shift, given.shift_variance),
        Input(torch.zeros_like(given.v), given.v_shift_variance),
    )
    x = torch.cat([given.q.flatten(), given.v])
    return sweeps(operator, torch.zeros_like(x) if from_zero else x, inputs)


def covariances(point: FixedPoint, *, from_zero: bool = False) -> tuple[Tensor, Tensor]:
    """Cov(Q) as (*batch, S·A, S·A) and Cov(V) as (*batch, S, S)."""
    limits = [
        limit_of(bellman_sweeps(given, point.gamma, from_zero=from_zero))[1]
        for given in each_member(point)
    ]
    joint, n_pairs = rebatch(point.batch_shape, limits), point.policy.shape[-2:].numel()
    return joint[..., :n_pairs, :n_pairs], joint[..., n_pairs:, n_pairs:]
