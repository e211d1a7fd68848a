"""Maximise J − ξσJ over stochastic policies."""

import warnings

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, TorchupWarning
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.penalties import avoided_penalties
from torchup.planning.policies import greedy
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem
from torchup.planning.solution import Solution
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import MAX_EXACT_STATES, FixedPoint

# The factors of a state's η: after a gain, after one that overshot there, and after a loss.
_GROW, _EASE, _SHRINK = 1.5, 0.7, 0.3
_MOST_GROWTH = 1e12
# Stop once so many steps in a row change the score by less than this share of σJ.
_CALM_STEPS, _TOLERANCE = 4, 1e-4
_NEGLIGIBLE = 1e-6
_STEPS, _UNREACHED_ROUNDS = 5000, 10


def mirror_ascent(problem: Problem) -> FixedPoint:
    """Add η·∇(J − ξσJ)/d(s) to the logits, and keep only improvements.

    Each state has its own η, and a run of gains builds momentum. Without either, a narrow ridge
    takes thousands of steps.
    """
    model = problem.model
    neutral = policy_iteration(problem.as_subtask())
    counts = torch.ones_like(model.centred_reward) if model.visits is None else model.visits + 1
    allowed = model.available & ~avoided_penalties(problem, neutral)
    logits = torch.where(allowed, counts.log(), -torch.inf)
    logits = problem.at_every_step(logits + torch.zeros_like(problem.start)[..., None])
    if (near := _near_neutral(problem, neutral, allowed)) is not None:
        logits = (logits + near[0] * near[1]).log_softmax(-1)
    policy = logits.softmax(-1)
    score, std, direction = _assess(problem, policy)
    spread = problem.criterion.steps(direction * allowed).abs().amax((0, -2, -1))
    first_step = safe_divide(torch.ones_like(spread), spread)[..., None, None]
    step = first_step = first_step if near is None else near[0]
    rounding, calm = 16 * torch.finfo(model.dtype).eps, torch.zeros_like(spread)
    active, limit = spread > 0, problem.limit(_STEPS)
    move = run = torch.zeros_like(step)
    for iteration in range(limit):
        move = torch.addcmul(move * (run / (run + 3)), step, direction)
        moved = (logits + move).log_softmax(-1)
        tried = _usable(problem, moved.exp(), neutral)
        new_score, new_std, new_direction = _assess(problem, tried)
        change = new_score - score
        accept = active & (change > 0)
        taken = accept[..., None, None]
        overshot = state_values(new_direction, tried - policy)[..., None] < 0
        grown = torch.where(overshot, _EASE * step, _GROW * step).minimum(_MOST_GROWTH * first_step)
        step, run = torch.where(taken, grown, _SHRINK * step), (run + 1) * taken
        logits, policy = torch.where(taken, moved, logits), torch.where(taken, tried, policy)
        direction = torch.where(taken, new_direction, direction)
        score, std = torch.where(accept, new_score, score), torch.where(accept, new_std, std)
        calm = (calm + 1) * (change.abs() <= _TOLERANCE * std + rounding * score.abs())
        active = active & (calm < _CALM_STEPS)
        problem.report(iteration + 1, limit)
        if not active.any():
            break
    else:
        _report_unfinished(active, change, limit)
    return _finish(problem, _usable(problem, policy, neutral), neutral)


def _near_neutral(
    problem: Problem, neutral: FixedPoint, allowed: Tensor
) -> tuple[Tensor, Tensor] | None:
    """η and the direction of a first step that ends near the risk-neutral policy, if it is safe.

    No policy gains more than ξσJ over that one, so none that is better loses more than ξσJ / Σd a
    step, which sets η. The long way from the logged policy finds better local maxima on thin data.
    So this is for a large model, where all of ξσJ is less than a typical wrong action costs.
    """
    if problem.model.n_states <= MAX_EXACT_STATES or neutral.batch_shape or problem.start.ndim > 1:
        return None
    _, std, direction = _assess(problem, neutral.policy)
    if not 0 < problem.xi * std < direction[allowed & (neutral.policy == 0)].abs().nanmedian():
        return None
    visits = neutral.state_occupancy(problem.start).sum()
    return (visits / (problem.xi * std)).expand(1, 1), direction


def _report_unfinished(active: Tensor, change: Tensor, limit: int) -> None:
    """An error, unless it would cost the members of a batch that did finish their result."""
    message = (
        f"J − ξσJ still changed by {float((change * active).abs().max()):.1e} after {limit:,} "
        "steps of mirror ascent. Raise max_iterations."
    )
    if active.all():
        raise ConvergenceError(message)
    warnings.warn(
        f"{int(active.sum()):,} of {active.numel():,} members of the batch did not finish, first "
        f"that at index {active.nonzero()[0].tolist()}. Each keeps its best policy so far, whose "
        f"value and σ are right. {message}",
        TorchupWarning,
        stacklevel=5,
    )


def _usable(problem: Problem, policy: Tensor, neutral: FixedPoint) -> Tensor:
    """The policy without its negligible probabilities."""
    policy = policy * (policy > _NEGLIGIBLE)
    policy = policy / policy.sum(-1, keepdim=True)
    return problem.with_values(policy, neutral.policy)


def _score(problem: Problem, point: FixedPoint) -> tuple[Tensor, Tensor]:
    """J − ξσJ, without the level that no policy changes, and σJ."""
    std = Solution(point, problem.method, problem.start).expected_return().std
    return point.centred_return(problem.start) - problem.xi * std, std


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
