"""D Cov Dᵀ, with D from `torch.func.jacrev` of a criterion's plain solution.

It is the method autodiff where the papers' recursion says nothing: under a horizon, for the
average, and for a gain. No hand-written derivative enters.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchup.numerics.safe import safe_divide
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.parameters import Parameters, each_member, rebatch

# From each policy's (Q, V, return) to the (n,) figures of interest.
Outputs = Callable[[Sequence[tuple[Tensor, Tensor, Tensor]]], Tensor]


def covariance(points: Sequence[FixedPoint], start: Tensor, outputs: Outputs) -> Tensor:
    """(*batch, n, n), for policies on one model and criterion."""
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

    members = each_member(points[0], batch), itertools.product(*map(range, batch))
    return rebatch(batch, [*map(of_member, *members)])


def return_variance(points: Sequence[FixedPoint], start: Tensor) -> Tensor:
    """(*batch,) of one policy's return, or of the gain of the first over a second."""

    def difference(solved: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
        return (solved[0][2] - sum(each[2] for each in solved[1:]))[None]

    return covariance(points, start, difference)[..., 0, 0]


def covariances(point: FixedPoint, start: Tensor) -> tuple[Tensor, Tensor]:
    """Cov(Q) and Cov(V), with each flattened, the step first."""
    joint = covariance(
        [point], start, lambda solved: torch.cat([x.flatten() for x in solved[0][:2]])
    )
    n = point.policy.numel() // point.batch_shape.numel()
    return joint[..., :n, :n], joint[..., n:, n:]
