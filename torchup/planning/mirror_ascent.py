"""Maximise J − ξσJ over stochastic policies."""

import torch
from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.penalties import avoided_penalties
from torchup.planning.policies import greedy
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem
from torchup.planning.solution import Solution
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint

_GROW, _SHRINK = 1.5, 0.3
# Stop once so many steps in a row change the score by less than this share of σJ.
_CALM_STEPS, _TOLERANCE = 4, 1e-4
_NEGLIGIBLE = 1e-6
_UNREACHED_ROUNDS = 10


def mirror_ascent(problem: Problem) -> FixedPoint:
    """Add η·∇(J − ξσJ)/d(s) to the logits, and keep only improvements."""
    model = problem.model
    neutral = policy_iteration(problem.as_subtask())
    counts = torch.ones_like(model.centred_reward) if model.visits is None else model.visits + 1
    allowed = model.available & ~avoided_penalties(problem, neutral)
    logits = torch.where(allowed, counts.log(), -torch.inf)
    logits = problem.at_every_step(logits + torch.zeros_like(problem.start)[..., None])
    score, std, direction = _assess(problem, logits.softmax(-1))
    spread = problem.criterion.steps(direction * allowed).abs().amax((0, -2, -1))
    step = safe_divide(torch.ones_like(spread), spread)
    rounding, calm = 16 * torch.finfo(model.dtype).eps, torch.zeros_like(spread)
    active, limit = spread > 0, problem.limit(5000)
    for iteration in range(limit):
        moved = (logits + step[..., None, None] * direction).log_softmax(-1)
        new_score, new_std, new_direction = _assess(problem, _usable(problem, moved, neutral))
        change = new_score - score
        accept = active & (change > 0)
        logits = torch.where(accept[..., None, None], moved, logits)
        direction = torch.where(accept[..., None, None], new_direction, direction)
        score, std = torch.where(accept, new_score, score), torch.where(accept, new_std, std)
        step = step * torch.where(accept, _GROW, _SHRINK)
        calm = (calm + 1) * (change.abs() <= _TOLERANCE * std + rounding * score.abs())
        active = active & (calm < _CALM_STEPS)
        problem.report(iteration + 1, limit)
        if not active.any():
            return _finish(problem, _usable(problem, logits, neutral), neutral)
    raise ConvergenceError(
        f"J − ξσJ still changed by {float((change * active).abs().max()):.1e} after {limit:,} "
        "steps of mirror ascent. Raise max_iterations."
    )


def _usable(problem: Problem, logits: Tensor, neutral: FixedPoint) -> Tensor:
    """The policy without its negligible probabilities."""
    policy = logits.softmax(-1)
    policy = policy * (policy > _NEGLIGIBLE)
    policy = policy / policy.sum(-1, keepdim=True)
    return problem.with_values(policy, neutral.policy)


def _score(problem: Problem, point: FixedPoint) -> tuple[Tensor, Tensor]:
    """J − ξσJ, without the level that no policy changes, and σJ."""
    std = Solution(point, problem.method, problem.start).expected_return().std
    return (problem.start * point.start_values).sum(-1) - problem.xi * std, std


def _reached(problem: Problem, point: FixedPoint) -> tuple[Tensor, Tensor]:
    occupancy = point.state_occupancy(problem.start)[..., None]
    noise = torch.finfo(occupancy.dtype).eps ** 0.5
    return occupancy, occupancy > noise * occupancy.amax(-2, keepdim=True)


def _local_score(problem: Problem, point: FixedPoint) -> Tensor:
    """What guides the states that J does not depend on: Q, less ξ times one backup's σ."""
    return point.centred_q - problem.xi * safe_sqrt(point.pair_variance)


def _assess(problem: Problem, policy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    point = problem.point(policy.detach().contiguous().requires_grad_())
    score, std = _score(problem, point)
    (gradient,) = torch.autograd.grad(score.sum(), point.policy)
    with torch.no_grad():
        occupancy, reached = _reached(problem, point)
        local = _local_score(problem, point)
    direction = torch.where(reached, safe_divide(gradient, occupancy), local)
    return score.detach(), std.detach(), direction - state_values(direction, policy)[..., None]


def _finish(problem: Problem, policy: Tensor, neutral: FixedPoint) -> FixedPoint:
    """Keep the risk-neutral policy if the ascent fell short of it; settle unreached states."""
    model = problem.model
    behind = _score(problem, problem.point(policy))[0] <= _score(problem, neutral)[0]
    point = problem.point(torch.where(behind[..., None, None], neutral.policy, policy))
    _, reached = _reached(problem, point)
    for _ in range(_UNREACHED_ROUNDS):
        policy = torch.where(reached, point.policy, greedy(model, _local_score(problem, point)))
        policy = problem.with_values(policy, point.policy)
        if torch.equal(policy, point.policy):
            break
        point = problem.point(policy)
    return point
