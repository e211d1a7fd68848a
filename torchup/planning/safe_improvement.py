"""Improve on the logged policy, and leave it only where the counts allow.

A search finds the pairs whose few observations were lucky, and luck also shrinks a pair's own σ.
So this scheme maximises J − ξ·risk, where the risk uses only the counts n and one pooled spread s
of the outcomes, which luck cannot move:

    risk = s · (Σ d(s) max(π − π_logged, 0) / √n  +  8 Σ d(s,a)² / n / Σ d)

The first term charges each visit moved onto a pair by that pair's standard error. The second
charges for returning to the same few observations again and again. Both are convex in the
occupancy, so policy iteration with a line search finds the best policy.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, InputError
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.penalties import avoided_penalties
from torchup.planning.policies import logged_policy, uniform
from torchup.planning.problem import Problem
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint

# Chosen on wet-chicken-2d, so that ξ = 1 balances the mean and the worst 5% of outcomes.
_REUSE_WEIGHT = 8
# Stop once the next step promises less than this share of the risk.
_TOLERANCE = 1e-3
_BISECTIONS = 30


class _Step(NamedTuple):
    """A policy's score, the policy to move towards, its first-order gain, and a negligible gain."""

    score: Tensor
    target: Tensor
    promise: Tensor
    negligible: Tensor


def safe_improvement(problem: Problem) -> FixedPoint:
    model, objective = problem.model, _Objective(problem)
    policy = _within(objective.logged, model.available & ~objective.avoided)
    policy = problem.with_values(problem.at_every_step(policy), uniform(model))
    score, target, promise, negligible = objective.step(policy)
    rate, limit = torch.ones_like(score), problem.limit(200)
    for iteration in range(limit):
        if not (active := rate * promise > negligible).any():
            return problem.point(policy)
        moved = torch.lerp(policy, target, rate[..., None, None])
        moved = problem.with_values(moved, policy)
        new = objective.step(moved)
        # A step that keeps little of its promise has overshot, and would only zigzag.
        accept = active & (new.score - score > rate * promise / 4)
        policy = torch.where(accept[..., None, None], moved, policy)
        target = torch.where(accept[..., None, None], new.target, target)
        score = torch.where(accept, new.score, score)
        promise = torch.where(accept, new.promise, promise)
        negligible = torch.where(accept, new.negligible, negligible)
        rate = (rate * torch.where(accept, 1.2, 0.5)).clamp(max=1)
        problem.report(iteration + 1, limit)
    raise ConvergenceError(
        f"The scheme safe could still gain {float(promise.max()):.1e} after {limit:,} iterations. "
        "Raise max_iterations."
    )


def _within(policy: Tensor, allowed: Tensor) -> Tensor:
    """The policy among the allowed actions; all of them equally where it takes none."""
    kept = policy * allowed
    kept = torch.where(kept.sum(-1, keepdim=True) > 0, kept, allowed.to(kept.dtype))
    return kept / kept.sum(-1, keepdim=True)


class _Objective:
    """`move_price` and `reuse_price` are the (*batch, S, A) factors of the two terms of ξ·risk."""

    def __init__(self, problem: Problem) -> None:
        model, visits = problem.model, problem.model.visits
        if visits is None:
            raise InputError("The scheme safe needs a model that was estimated from a log.")
        logged, n = logged_policy(model), visits.clamp(min=1)
        avoided = avoided_penalties(problem)
        ordinary = _within(logged, ~avoided) if avoided.any() else logged
        usual = problem.point(problem.with_values(problem.at_every_step(ordinary), uniform(model)))
        variance = problem.criterion.steps(usual.pair_variance).mean(0)
        squares = variance * visits**2 * ((visits > 1) & ~avoided)
        spread = safe_sqrt(safe_divide(squares.sum((-2, -1)), visits.sum((-2, -1))))
        weight = problem.xi * spread[..., None, None] * ~model.terminal[..., None]
        self.problem, self.logged, self.avoided = problem, logged, avoided
        self.move_price, self.reuse_price = weight / n.sqrt(), weight * _REUSE_WEIGHT / n

    def step(self, policy: Tensor) -> _Step:
        """One adjoint solve for the score, and one solve for its gradient."""
        model, point = self.problem.model, self.problem.point(policy)
        occupancy = point.state_occupancy(self.problem.start).clamp(min=0)
        live, total = ~model.terminal, self.problem.criterion.total
        share = safe_divide(total(occupancy), (total(occupancy) * live).sum(-1, keepdim=True))
        # Under a horizon, all steps draw on the same observations.
        mean_policy = policy
        if self.problem.criterion.horizon:
            mean_policy = safe_divide(
                total(occupancy[..., None] * policy), total(occupancy)[..., None]
            )
        curvature = share[..., None] * self.reuse_price

        def charges(policy: Tensor) -> tuple[Tensor, Tensor]:
            moved = state_values(self.move_price, (policy - self.logged).relu())
            return moved, state_values(curvature, policy**2)

        (moved, reused), reward = charges(policy), state_values(model.centred_reward, policy)
        shared = state_values(curvature * mean_policy, policy)
        whole = (share * state_values(curvature, mean_policy**2)).sum(-1, keepdim=True)
        values = point.values_of(reward - moved - 2 * shared + live * whole)
        q = point.q_of(values) - 2 * curvature * (mean_policy - policy)
        target = self._best_response(q, curvature)
        gain = state_values(q, target - policy) + moved + reused - sum(charges(target))
        rounding = torch.finfo(q.dtype).eps ** 0.75 * values.v.abs()
        per_visit = reward - moved - shared, gain, _TOLERANCE * (moved + shared) + rounding
        score, promise, negligible = (total(occupancy * each).sum(-1) for each in per_visit)
        return _Step(score, target, promise, negligible)

    def _best_response(self, q: Tensor, curvature: Tensor) -> Tensor:
        """In each state, the π that maximises Σ π q − move_price (π − logged)⁺ − curvature π².

        Every action is filled until its marginal value falls to a common level, found by bisection.
        """
        available = self.problem.model.available
        inverse = 0.5 / curvature.clamp(min=torch.finfo(q.dtype).tiny)
        kept, extra = self.logged * available, (1 - self.logged) * available
        q = q - torch.where(available, q, -torch.inf).amax(-1, keepdim=True)
        priced = q - self.move_price

        def filled(level: Tensor) -> Tensor:
            beyond = ((priced - level) * inverse - kept).relu().minimum(extra)
            return ((q - level) * inverse).relu().minimum(kept) + beyond

        # At `low` the best action alone takes everything; at `high` nothing is taken.
        low = -2 * (self.move_price + 1 / inverse).amax(-1, keepdim=True)
        high = torch.zeros_like(low)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            full = filled(middle).sum(-1, keepdim=True) >= 1
            low, high = torch.where(full, middle, low), torch.where(full, high, middle)
        under, over = filled(high), filled(low)
        missing, room = 1 - under.sum(-1, keepdim=True), (over - under).sum(-1, keepdim=True)
        return under + (over - under) * safe_divide(missing, room)
