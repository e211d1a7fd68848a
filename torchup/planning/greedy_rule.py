"""The papers' rule, argmax(Q − ξσQ): Hans and Udluft (2010), equation 17.

It often has no deterministic fixed point, and plain iteration then cycles.
"""

import torch
from torch import Tensor

from torchup.errors import TooLargeError
from torchup.planning.backward_induction import highest_quantile
from torchup.planning.policies import best_actions, greedy
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem
from torchup.planning.solution import Solution
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.full import MAX_EXACT_STATES

_SWEEPS = 100


def damped(problem: Problem) -> FixedPoint:
    """The rule's deterministic fixed point if one turns up, else the mean of its choices."""
    return _follow_rule(problem, every_choice=False)


def best_deterministic(problem: Problem) -> FixedPoint:
    """That fixed point, else the choice with the highest Σ start·(V − ξσV)."""
    return _follow_rule(problem, every_choice=True)


def _scores(problem: Problem, policy: Tensor) -> tuple[Tensor, Tensor]:
    solution = Solution(problem.point(policy), problem.method, problem.start)
    if not solution.has_exact_std:
        raise TooLargeError(
            f"argmax(Q − ξσQ) needs σQ everywhere, which is exact up to {MAX_EXACT_STATES:,} "
            'states. Use the scheme "mirror-ascent" or the method "duipi".'
        )
    point = solution.point
    score = (problem.start * point.start_values).sum(-1) - problem.xi * solution.mean_value_std()
    return point.centred_q - problem.xi * solution.q_std, score


def _follow_rule(problem: Problem, *, every_choice: bool) -> FixedPoint:
    """Sweep t moves 1/t of the probability to the greedy actions.

    A choice is evaluated on its own if `every_choice` is set, or if it may be a fixed point: the
    mean led to it twice running.
    """
    if length := problem.criterion.horizon:
        return highest_quantile(problem, length)
    model, limit = problem.model, problem.limit(_SWEEPS)
    neutral = policy_iteration(problem.as_subtask()).policy
    mean = best = choice = tested = neutral
    of_pairs, best_score = _scores(problem, mean)
    settled = _is_greedy(problem, neutral, of_pairs)
    for sweep in range(1, limit + 1):
        if settled.all():
            break
        if sweep > 1:
            of_pairs = _scores(problem, mean)[0]
        previous, choice = (choice, problem.with_values(greedy(model, of_pairs), neutral))
        worth_testing = every_choice | _same(choice, previous)
        if (due := ~settled & worth_testing & ~_same(choice, tested)).any():
            tested = torch.where(due[..., None, None], choice, tested)
            own_pairs, score = _scores(problem, choice)
            fixed = due & _is_greedy(problem, choice, own_pairs)
            better = due & (fixed | (score > best_score))
            best = torch.where(better[..., None, None], choice, best)
            best_score, settled = torch.where(better, score, best_score), settled | fixed
        mean = mean + (choice - mean) / sweep
        problem.report(sweep, limit)
    return problem.point(
        best if every_choice else torch.where(settled[..., None, None], best, mean)
    )


def _same(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).flatten(-2).all(-1)


def _is_greedy(problem: Problem, policy: Tensor, score: Tensor) -> Tensor:
    return (best_actions(score, problem.model.available) | (policy == 0)).flatten(-2).all(-1)
