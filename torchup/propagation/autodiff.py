"""Cov ← D Cov Dᵀ, with D from `torch.func.jacrev`: Hans and Udluft (2010), equations 8 to 11.

Where that recursion says nothing, which is under a horizon, for the average and for a gain, D is
that of the criterion's plain solution. No hand-written derivative enters here, so this is the
check on all the closed forms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, TooLargeError
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import largest, peek
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import Criterion
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.parameters import Parameters, each_member, rebatch

MAX_JACOBIAN_ENTRIES = 10_000_000
MAX_SWEEPS = 50_000
_ALTERNATIVE = 'method="full" (--method full) gives the same result in closed form.'
# From each policy's (Q, V, return) to the (n,) figures of interest.
Outputs = Callable[[Sequence[tuple[Tensor, Tensor, Tensor]]], Tensor]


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


def _bellman_sweeps(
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


def covariances(
    point: FixedPoint, start: Tensor, *, from_zero: bool = False
) -> tuple[Tensor, Tensor]:
    """Cov(Q) and Cov(V), both (*batch, n, n). Each is flattened, with the step first."""
    if point.criterion.discounted:
        each = (_bellman_sweeps(x, point.gamma, from_zero=from_zero) for x in each_member(point))
        joint = rebatch(point.batch_shape, [limit_of(iterates)[1] for iterates in each])
    else:
        joint = _of_solutions(
            [point], start, lambda solved: torch.cat([x.flatten() for x in solved[0][:2]])
        )
    n = point.policy.numel() // point.batch_shape.numel()
    return joint[..., :n, :n], joint[..., n:, n:]


def variances(point: FixedPoint, *covariances: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonals of Cov(Q) and Cov(V), shaped like the point's Q and V."""
    of_q, of_v = (each.diagonal(dim1=-2, dim2=-1) for each in covariances)
    if length := point.criterion.horizon:
        of_q, of_v = (x.unflatten(-1, (length, -1)).movedim(-2, 0) for x in (of_q, of_v))
    return of_q.reshape(point.policy.shape), of_v


def _of_solutions(points: Sequence[FixedPoint], start: Tensor, outputs: Outputs) -> Tensor:
    """(*batch, n, n), the covariance of the outputs, for policies on one model and criterion."""
    model, criterion = points[0].model, points[0].criterion
    batch = torch.broadcast_shapes(start.shape[:-1], *(point.batch_shape for point in points))

    def by_member(values: Sequence[Tensor], rank: int) -> Tensor:
        """(*batch, T, ...), where T counts the steps of all policies."""
        moved = [criterion.steps(each).movedim(0, -rank - 1) for each in values]
        return torch.cat([x.expand(*batch, *x.shape[-rank - 1 :]) for x in moved], -rank - 1)

    policies = by_member([point.policy for point in points], 2)
    logged = by_member(
        [torch.zeros_like(p.centred_v) if p.logged is None else p.logged.to(start) for p in points],
        1,
    )
    onward = by_member([point.continuation for point in points], 1).movedim(-2, 0)
    rows = [model.noise.added(x, onward) for x in onward]
    added = torch.stack([row.expand(len(rows), *batch, *row.shape[-2:]) for row in rows])
    added = added.movedim((0, 1), (-4, -3))
    visits = torch.zeros_like(model.centred_reward) if model.visits is None else model.visits
    visits, start = visits.expand(*batch, -1, -1), start.expand(*batch, -1)

    def of_member(given: Parameters, i: tuple[int, ...]) -> Tensor:
        def figures(p: Tensor, r: Tensor, shift: Tensor, frequencies: Tensor) -> Tensor:
            moved = policies[i] + logged[i][..., None] * frequencies
            solved = []
            for policy, own in zip(moved.chunk(len(points)), shift.chunk(len(points)), strict=True):
                policy, own = (x if criterion.horizon else x[0] for x in (policy, own))
                q, value = points[0].written_out(p, r, own, policy, start[i])
                solved.append((q, state_values(q, policy), value))
            return outputs(solved)

        means = given.p, given.r, given.shift.expand_as(policies[i]), torch.zeros_like(given.shift)
        blocks = by_p, by_r, by_shift, by_policy = torch.func.jacrev(figures, (0, 1, 2, 3))(*means)
        n = visits[i].sum(-1, keepdim=True)
        f = safe_divide(visits[i], n)
        weighted = (
            given.times_p_covariance(by_p),
            by_r * given.r_variance,
            torch.einsum("ntsa,tusa->nusa", by_shift, added[i]),
            safe_divide(f, n) * (by_policy - (by_policy * f).sum(-1, keepdim=True)),
        )
        left, right = (torch.cat([x.flatten(1) for x in each], 1) for each in (weighted, blocks))
        return left @ right.mT

    members = each_member(points[0], batch), product(*map(range, batch))
    return rebatch(batch, [*map(of_member, *members)])


def return_variance(points: Sequence[FixedPoint], start: Tensor) -> Tensor:
    """(*batch,) of one policy's return, or of the gain of the first over a second."""

    def difference(solved: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
        return (solved[0][2] - sum(each[2] for each in solved[1:]))[None]

    return _of_solutions(points, start, difference)[..., 0, 0]
